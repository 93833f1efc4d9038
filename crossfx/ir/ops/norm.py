"""Normalisation layers. Half-precision inputs may come with float32 weights."""

from __future__ import annotations

from crossfx.ir import dims
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32, require
from crossfx.ir.ops import elementwise as el
from crossfx.ir.ops.reduction import Axes, deviations, mean
from crossfx.ir.ops.shape import along, reshape


@composite
@in_float32
def batch_norm(
    x: Value,
    mean: Value | None,
    variance: Value | None,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float,
    axis: int = 1,
    momentum: float | None = None,
) -> Value:
    """Without `mean` and `variance` it uses those of the batch.

    `momentum`, where known, is the share of each training batch in the running statistics.
    """
    if mean is None or variance is None:
        others = [each for each in range(x.ndim) if each != axis]
        return _per_channel(_standardise(x, others, epsilon), weight, bias, axis)
    scale = el.rsqrt(variance + epsilon)
    scale = scale if weight is None else scale * weight
    return _per_channel(x - along(mean, axis, x.ndim), scale, bias, axis)


@composite
@in_float32
def layer_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, axes: Axes, epsilon: float
) -> Value:
    """`weight` and `bias` broadcast against `x`."""
    return _affine(_standardise(x, axes, epsilon), weight, bias)


@composite
@in_float32
def rms_norm(x: Value, weight: Value | None = None, *, axes: Axes, epsilon: float) -> Value:
    return _affine(x * el.rsqrt(mean(x * x, axes=axes, keepdims=True) + epsilon), weight, None)


@composite
@in_float32
def group_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, groups: int, epsilon: float
) -> Value:
    """`x` is [batch, channels, ...]."""
    require(x.shape[1] % groups == 0, f"{groups} groups do not divide {x.shape[1]} channels")
    grouped = reshape(
        x, shape=(x.shape[0], groups, x.shape[1] // groups, dims.product(x.shape[2:]))
    )
    standard = reshape(_standardise(grouped, (2, 3), epsilon), shape=x.shape)
    return _per_channel(standard, weight, bias, 1)


@composite
@in_float32
def instance_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, epsilon: float
) -> Value:
    """`x` is [batch, channels, ...]."""
    return _per_channel(_standardise(x, tuple(range(2, x.ndim)), epsilon), weight, bias, 1)


def _standardise(x: Value, axes: Axes, epsilon: float) -> Value:
    centred = deviations(x, axes)
    return centred * el.rsqrt(mean(centred * centred, axes=axes, keepdims=True) + epsilon)


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _per_channel(x: Value, weight: Value | None, bias: Value | None, axis: int) -> Value:
    return _affine(x, *(None if v is None else along(v, axis, x.ndim) for v in (weight, bias)))
