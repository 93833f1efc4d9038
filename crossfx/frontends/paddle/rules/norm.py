"""Normalisation."""

from __future__ import annotations

from crossfx.frontends.paddle.rules.operands import Integers, as_dims, axis_of, channels_first
from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value


@KERNELS.rule("batch_norm", "sync_batch_norm_")
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Value | None, ...]:
    """The next two results are the running statistics, if they change. The rest serve gradients."""
    axis = 1 if data_format.startswith("NC") else x.ndim - 1
    is_global = use_global_stats or (is_test and not trainable_statistics)
    centre, spread = (mean, variance) if is_global else (None, None)
    # Paddle's momentum is the share that the running statistics keep.
    share = round(1 - momentum, 7)
    y = ops.batch_norm(x, centre, spread, scale, bias, epsilon=epsilon, axis=axis, momentum=share)
    # A layer with use_global_stats=False updates them in eval mode too, but never reads them.
    if is_global or (is_test and mean.node.op == "get_attr"):
        return y, *[None] * 5
    wide, others = ops.cast(x, dtype=mean.dtype), [each for each in range(x.ndim) if each != axis]
    found = ops.mean(wide, axes=others), ops.variance(wide, axes=others)
    updated = (
        old * momentum + new * share for old, new in zip((mean, variance), found, strict=True)
    )
    return y, *updated, None, None, None


@KERNELS.rule()
def layer_norm(
    x: Value, scale: Value | None, bias: Value | None, epsilon: float, begin_norm_axis: int
) -> Value:
    shape = x.shape[begin_norm_axis:]
    scale, bias = (None if v is None else ops.reshape(v, shape=shape) for v in (scale, bias))
    return ops.layer_norm(x, scale, bias, axes=range(-len(shape), 0), epsilon=epsilon)


@KERNELS.rule()
def rms_norm(
    x: Value, scale: Value | None, normalized_shape: Integers, epsilon: float
) -> tuple[Value, Value]:
    axes = range(-len(as_dims(normalized_shape)), 0)
    wide = ops.cast(x, dtype=dtypes.widened(x.dtype))
    inverse = ops.rsqrt(ops.mean(wide * wide, axes=axes) + epsilon)
    return ops.rms_norm(x, scale, axes=axes, epsilon=epsilon), inverse


@KERNELS.rule()
def group_norm(
    x: Value, scale: Value | None, bias: Value | None, epsilon: float, groups: int, data_format: str
) -> Value:
    return channels_first(
        x, data_format, lambda x: ops.group_norm(x, scale, bias, groups=groups, epsilon=epsilon)
    )


@KERNELS.rule()
def instance_norm(x: Value, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    return ops.instance_norm(x, scale, bias, epsilon=epsilon)


@KERNELS.rule()
def renorm(x: Value, p: float, axis: int, max_norm: float) -> Value:
    others = [each for each in range(x.ndim) if each != axis_of(x, axis)]
    norms = ops.sum(abs(x) ** p, axes=others, keepdims=True) ** (1 / p)
    return ops.where(norms > max_norm, x * (max_norm / norms), x)


@KERNELS.rule()
def spectral_norm(
    weight: Value, u: Value, v: Value, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    def unit(vector: Value) -> Value:
        return vector / (ops.vector_norm(vector) + eps)

    matrix = ops.flatten(ops.move_axis(weight, dim, 0), 1)
    u, v = ops.flatten(u), ops.flatten(v)
    for _ in range(power_iters):
        v = unit(u @ matrix)
        u = unit(matrix @ v)
    return weight / (u @ (matrix @ v))
