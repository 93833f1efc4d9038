"""Activations, and dropout as it is in inference."""

from __future__ import annotations

import math

import paddle.nn.functional as F

from crossfx.errors import EVAL_REMEDY, Unsupported
from crossfx.frontends.paddle.rules.operands import (
    Number,
    along_axis,
    as_float,
    axis_of,
    scalar_for,
)
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require

# On the CPU, Paddle's softmax counts no logit as lying further than this below the largest.
SOFTMAX_FLOOR = -64.0


KERNELS.rule("relu", "legacy.relu")(lambda x: ops.relu(x, keeps_nan=False))
KERNELS.rule("relu6", "legacy.relu6")(lambda x: ops.clip(x, low=0.0, high=6.0))
KERNELS.rule("sigmoid", "legacy.sigmoid")(lambda x: ops.sigmoid(as_float(x)))
KERNELS.rule("silu", "swish", "legacy.silu", "legacy.swish")(lambda x: ops.silu(x))
KERNELS.rule("hardswish", "legacy.hard_swish")(lambda x: ops.hardswish(x))
KERNELS.rule("legacy.tanh")(lambda x: ops.tanh(x))
KERNELS.rule("logsigmoid")(lambda x: ops.log_sigmoid(x))
KERNELS.rule("softsign")(lambda x: x / (abs(x) + 1))
KERNELS.rule("tanh_shrink")(lambda x: x - ops.tanh(x))


@KERNELS.rule()
def hardsigmoid(x: Value, slope: float = 0.2, offset: float = 0.5) -> Value:
    # Paddle's default slope is a sixth, written to seven places.
    slope = 1 / 6 if math.isclose(slope, 1 / 6, rel_tol=1e-6) else slope
    return ops.hardsigmoid(x, slope=slope, offset=offset)


@KERNELS.rule()
def hardtanh(x: Value, t_min: float = 0, t_max: float = 24) -> Value:
    return ops.clip(x, low=float(t_min), high=float(t_max))


@KERNELS.rule("leaky_relu", "legacy.leaky_relu")
def leaky_relu(x: Value, negative_slope: float = 0.02) -> Value:
    return ops.leaky_relu(x, slope=float(negative_slope))


@KERNELS.rule()
def prelu(x: Value, alpha: Value, data_format: str = "NCHW", mode: str = "all") -> Value:
    if mode == "all":
        alpha = ops.reshape(alpha, shape=())
    elif mode == "channel":
        alpha = ops.along(alpha, 1 if data_format == "NCHW" else x.ndim - 1, x.ndim)
    return ops.prelu(x, alpha)


@KERNELS.rule()
def rrelu(x: Value, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Value:
    if not is_test:
        raise Unsupported("it is random in training mode", EVAL_REMEDY)
    return ops.leaky_relu(x, slope=(lower + upper) / 2)


@KERNELS.rule()
def elu(x: Value, alpha: float = 1.0) -> Value:
    return ops.elu(x, alpha=float(alpha))


@KERNELS.rule()
def celu(x: Value, alpha: float = 1.0) -> Value:
    return ops.elu(x, alpha=float(alpha), input_scale=1 / alpha)


@KERNELS.rule()
def selu(x: Value, scale: float, alpha: float) -> Value:
    return ops.elu(x, alpha=alpha, scale=scale)


@KERNELS.rule("gelu", "legacy.gelu")
def gelu(x: Value, approximate: bool | str = False) -> Value:
    require(approximate in (False, True, "none", "tanh"), f"{approximate!r} is no approximation")
    return ops.gelu(x, approximate=approximate in (True, "tanh"))


@KERNELS.rule()
def softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return ops.softplus(x, beta=float(beta), threshold=float(threshold))


@KERNELS.rule()
def mish(x: Value, threshold: float) -> Value:
    return ops.mish(x) if threshold == 20 else x * ops.tanh(softplus(x, threshold=threshold))


@KERNELS.rule()
def stanh(x: Value, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return ops.tanh(x * scale_a) * scale_b


def _masked(x: Value, mask: Value) -> Value:
    """Paddle multiplies by the mask, which makes NaN of an infinity behind it."""
    return x * ops.cast(mask, dtype=x.dtype)


@KERNELS.rule()
def hardshrink(x: Value, threshold: float = 0.5) -> Value:
    return _masked(x, (x <= -threshold) | (x >= threshold))


@KERNELS.rule()
def softshrink(x: Value, threshold: float = 0.5) -> Value:
    return _masked(x - threshold, x > threshold) + _masked(x + threshold, x < -threshold)


@KERNELS.rule()
def thresholded_relu(x: Value, threshold: float = 1.0, value: float = 0.0) -> Value:
    return _masked(x, x > threshold) + ops.cast(x <= threshold, dtype=x.dtype) * value


@KERNELS.rule()
def swiglu(x: Value, y: Value | None) -> Value:
    if y is None:
        x, y = ops.split(x, [x.shape[-1] // 2] * 2, -1)
    return ops.silu(x) * y


@KERNELS.rule()
def maxout(x: Value, groups: int, axis: int = 1) -> Value:
    axis = axis_of(x, axis)
    shape = ops.replaced(x.shape, axis, x.shape[axis] // groups, groups)
    return ops.max(ops.reshape(x, shape=shape), axes=[axis + 1])


@KERNELS.rule("softmax", "legacy.softmax")
def softmax(x: Value, axis: int = -1) -> Value:
    return along_axis(x, axis, lambda x, a: ops.softmax(x, axis=a, floor=SOFTMAX_FLOOR))


@KERNELS.rule()
def log_softmax(x: Value, axis: int = -1) -> Value:
    return along_axis(x, axis, lambda x, a: ops.log_softmax(x, axis=a, floor=SOFTMAX_FLOOR))


@KERNELS.rule()
def dropout(
    x: Value, _seed_tensor: object, p: Number, is_test: bool, mode: str, _seed: int, _fix_seed: bool
) -> Value:
    if not is_test:
        raise Unsupported("it is random in training mode", EVAL_REMEDY)
    x = ops.maybe_dropout(x, p) if isinstance(p, float | int) else x
    return x if mode == "upscale_in_train" else x * (1 - scalar_for(p, x.dtype))


@FUNCTIONS.rule(F.dropout2d, F.dropout3d)
def _channel_dropout(x: Value, p: float, training: bool, data_format: str) -> Value:
    """In eval mode Paddle's code calls no kernel, and the rate would be lost."""
    is_plain = not training and data_format.startswith("NC") and x.ndim == len(data_format)
    return ops.maybe_dropout(x, p, "channel") if is_plain and p else NotImplemented
