"""Special functions, from series that are summed in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from crossfx.frontends.paddle.rules.table import KERNELS, as_float
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value

# B(2), B(4) and so on. From _FAR on, the series that they head is exact to float64.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_FAR = 12
# Bessel functions are integrals of a periodic function up to here, and asymptotic series beyond.
_BESSEL_FAR, _BESSEL_POINTS, _BESSEL_TERMS = 30, 24, 12


def _special(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        @functools.wraps(function)
        def rule(x: Value, *args: int, **kwargs: int) -> Value:
            result = function(ops.cast(x, dtype="float64"), *args, **kwargs)
            return ops.cast(result, dtype=as_float(x).dtype)

        KERNELS.rule(*names, family="elementwise")(rule)
        return function

    return register


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    last, *others = reversed(coefficients)
    return functools.reduce(lambda total, c: total * x + c, others, ops.scalar(last, x.dtype))


def _steps_to_far(x: Value, term: Callable[[Value], Value]) -> Value:
    """``term(x) + term(x + 1) + ...``, by which a recurrence gets from `x` to ``x + _FAR``."""
    return ops.sum(term(ops.unsqueeze(x, -1) + ops.arange(0, 1, _FAR, x.dtype)), axes=[-1])


def _angle(x: Value) -> Value:
    """Pi times `x`, less whole half turns, so that its sine is exactly 0 at an integer."""
    return (x - ops.round(x)) * math.pi


@_special("lgamma", "gammaln")
def lgamma(x: Value) -> Value:
    right = ops.where(x < 0, 1 - x, x)
    far = right + _FAR
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (far - 0.5) * ops.log(far) - far + _polynomial(1 / (far * far), terms) / far
    result = stirling + math.log(2 * math.pi) / 2 - _steps_to_far(right, ops.log)
    result = ops.where((right == 1) | (right == 2), 0, result)
    reflected = ops.log(math.pi / abs(ops.sin(_angle(x)))) - result
    return ops.where(ops.isinf(x), math.inf, ops.where(x < 0, reflected, result))


@_special("digamma")
def digamma(x: Value) -> Value:
    right = ops.where(x < 0, 1 - x, x)
    far = right + _FAR
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    result = ops.log(far) - 0.5 / far - _polynomial(1 / (far * far), terms)
    result = result - _steps_to_far(right, lambda y: 1 / y)
    result = ops.where(x < 0, result - math.pi / ops.tan(_angle(x)), result)
    return ops.where((x < 0) & (x == ops.floor(x)), math.nan, result)


@_special("polygamma")
def polygamma(x: Value, n: int) -> Value:
    """By Hurwitz's zeta function, which is the sum of ``(x + k) ** -(n + 1)``."""
    message = "polygamma is compiled only for arguments above -2. Reflect them first."
    x = ops.where((x < 0) & (x == ops.floor(x)), 0, x)  # Every pole is like the one at 0.
    x = ops.check(x, ~(x <= -2), message=message)
    far = x + _FAR
    terms = [b * math.comb(2 * k + n - 1, 2 * k) / n for k, b in enumerate(_BERNOULLI, 1)]
    tail = (_polynomial(1 / (far * far), [1 / n, *terms]) + 0.5 / far) * far**-n
    zeta = _steps_to_far(x, lambda y: y ** -(n + 1)) + tail
    return ops.where(x == math.inf, math.nan, zeta * ((-1) ** (n + 1) * math.factorial(n)))


def _bessel(x: Value, order: int) -> Value:
    """The modified function of the first kind, times ``exp(-|x|)``."""
    size = abs(x)
    angles = (np.arange(_BESSEL_POINTS) + 0.5) * math.pi / _BESSEL_POINTS
    heights = ops.exp(ops.unsqueeze(size, -1) * ops.constant(np.cos(angles) - 1))
    near = ops.mean(heights * ops.constant(np.cos(order * angles)), axes=[-1])
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, _BESSEL_TERMS)]
    far = _polynomial(1 / size, np.cumprod([1, *ratios]).tolist()) / ops.sqrt(size * 2 * math.pi)
    result = ops.where(size > _BESSEL_FAR, far, near)
    return result * ops.sign(x) if order else result


_special("i0e")(lambda x: _bessel(x, 0))
_special("i1e")(lambda x: _bessel(x, 1))
_special("i0")(lambda x: _bessel(x, 0) * ops.exp(abs(x)))
_special("i1")(lambda x: _bessel(x, 1) * ops.exp(abs(x)))


@_special("erfinv")
def erfinv(x: Value) -> Value:
    """Winitzki's estimate, which is good to three digits, and then Halley's method."""
    shape = 0.147
    logarithm = ops.log1p(-x * x)
    middle = logarithm / 2 + 2 / (math.pi * shape)
    y = ops.sign(x) * ops.sqrt(abs(ops.sqrt(middle * middle - logarithm / shape) - middle))
    for _ in range(3):
        step = (ops.erf(y) - x) * ops.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return ops.where(abs(x) >= 1, x * math.inf, y)
