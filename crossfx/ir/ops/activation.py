"""Activation functions, written so that they neither overflow nor lose NaN."""

from __future__ import annotations

import math

from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32
from crossfx.ir.ops import elementwise as el
from crossfx.ir.ops.reduction import max_, sum_


@composite
def relu(x: Value, *, keeps_nan: bool = True) -> Value:
    """Paddle's turns NaN into 0."""
    return el.maximum(x, 0) if keeps_nan else el.where(x > 0, x, 0)


@composite
def leaky_relu(x: Value, *, slope: float) -> Value:
    return el.where(x > 0, x, x * slope)


@composite
def prelu(x: Value, slope: Value) -> Value:
    """`slope` broadcasts against `x`."""
    return el.where(x > 0, x, x * slope)


@composite
@in_float32
def elu(x: Value, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Value:
    """With its scales, also SELU and CELU."""
    return el.where(x > 0, x * scale, el.expm1(x * input_scale) * (alpha * scale))


@composite
@in_float32
def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        gate = el.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        gate = el.erf(x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1)


@composite
@in_float32
def sigmoid(x: Value) -> Value:
    return 1 / (el.exp(-x) + 1)


@composite
@in_float32
def log_sigmoid(x: Value) -> Value:
    return el.minimum(x, 0) - el.log1p(el.exp(-abs(x)))


@composite
@in_float32
def silu(x: Value) -> Value:
    return x * sigmoid(x)


@composite
@in_float32
def softplus(x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return el.where(x * beta > threshold, x, el.log1p(el.exp(x * beta)) / beta)


@composite
@in_float32
def mish(x: Value) -> Value:
    return x * el.tanh(softplus(x))


@composite
@in_float32
def hardsigmoid(x: Value, *, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return el.clip(x * slope + offset, low=0, high=1)


@composite
@in_float32
def hardswish(x: Value) -> Value:
    # A rounded sixth times six is not one, and that bias would add up from layer to layer.
    return x * hardsigmoid(x)


@composite
@in_float32
def softmax(x: Value, *, axis: int, floor: float | None = None) -> Value:
    """`floor` bounds how far below the largest value any other counts, as in Paddle."""
    if x.size == 0:
        return x
    powers = el.exp(_below_peak(x, axis, floor))
    return powers / sum_(powers, axes=[axis], keepdims=True)


@composite
@in_float32
def log_softmax(x: Value, *, axis: int, floor: float | None = None) -> Value:
    if x.size == 0:
        return x
    shifted = _below_peak(x, axis, floor)
    return shifted - el.log(sum_(el.exp(shifted), axes=[axis], keepdims=True))


def _below_peak(x: Value, axis: int, floor: float | None) -> Value:
    shifted = x - max_(x, axes=[axis], keepdims=True)
    return shifted if floor is None else el.maximum(shifted, floor)
