"""Special functions, from series that are summed in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Concatenate

import numpy as np

from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import P
from crossfx.ir.ops import elementwise as el
from crossfx.ir.ops.creation import arange, constant, scalar
from crossfx.ir.ops.indexing import check
from crossfx.ir.ops.reduction import mean, sum_
from crossfx.ir.ops.shape import unsqueeze

# The Bernoulli numbers B(2), B(4) and so on. From _FAR on, their series are exact to float64.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_FAR = 12
# Bessel functions are integrals of a periodic function up to here, and asymptotic series beyond.
_BESSEL_FAR, _BESSEL_POINTS, _BESSEL_TERMS = 30, 24, 12


def _in_float64(
    function: Callable[Concatenate[Value, P], Value],
) -> Callable[Concatenate[Value, P], Value]:
    @functools.wraps(function)
    def widened(x: Value, /, *args: P.args, **kwargs: P.kwargs) -> Value:
        return el.cast(function(el.cast(x, dtype="float64"), *args, **kwargs), dtype=x.dtype)

    return widened


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    last, *others = reversed(coefficients)
    return functools.reduce(lambda total, c: total * x + c, others, scalar(last, x.dtype))


def _steps_to_far(x: Value, term: Callable[[Value], Value]) -> Value:
    """``term(x) + term(x + 1) + ...``, by which a recurrence gets from `x` to ``x + _FAR``."""
    return term(x) + sum_(term(unsqueeze(x, -1) + arange(1, 1, _FAR - 1, x.dtype)), axes=[-1])


def _angle(x: Value) -> Value:
    """Pi times `x`, less whole half turns, so that its sine is exactly 0 at an integer."""
    return (x - el.round_(x)) * math.pi


@_in_float64
def hypot(x: Value, y: Value) -> Value:
    y = el.cast(y, dtype=x.dtype)
    large, small = el.maximum(abs(x), abs(y)), el.minimum(abs(x), abs(y))
    length = large * el.where(large == 0, 1, el.sqrt((small / large) ** 2 + 1))
    return el.where(el.isinf(x) | el.isinf(y), math.inf, length)


def _erfc_tail(x: Value) -> Value:
    """``exp(x * x) * erfc(x)`` from 2 upward, by Laplace's continued fraction."""
    denominator = functools.reduce(lambda rest, k: x + k / 2 / rest, range(48, 0, -1), x)
    return 1 / (denominator * math.sqrt(math.pi))


@_in_float64
def erfc(x: Value) -> Value:
    return el.where(x > 2, _erfc_tail(x) * el.exp(-x * x), 1 - el.erf(x))


@_in_float64
def erfcx(x: Value) -> Value:
    return el.where(x > 2, _erfc_tail(x), (1 - el.erf(x)) * el.exp(x * x))


def _inverse_erfc(y: Value) -> Value:
    """For `y` from 0 to 1: Newton's method on the logarithm, which is concave."""
    target = el.log(y)
    x = el.sqrt(-target)
    for _ in range(6):
        scaled = erfcx(x)
        x = x + (el.log(scaled) - x * x - target) * scaled * (math.sqrt(math.pi) / 2)
    return el.where(y == 0, math.inf, x)


@_in_float64
def erfinv(y: Value) -> Value:
    series = y * (math.sqrt(math.pi) / 2) * (y * y * (math.pi / 12) + 1)
    return el.where(abs(y) < 1e-3, series, el.sign(y) * _inverse_erfc(1 - abs(y)))


@_in_float64
def ndtri(p: Value) -> Value:
    """The quantile of the standard normal distribution."""
    distance = _inverse_erfc(el.minimum(p, 1 - p) * 2) * math.sqrt(2)
    return el.where(p < 0.5, -distance, distance)


@_in_float64
def lgamma(x: Value) -> Value:
    """Stirling's series, after a reflection to the right of 0 and a shift away from it."""
    right = el.where(x < 0, 1 - x, x)
    far = right + _FAR
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (far - 0.5) * el.log(far) - far + _polynomial(1 / (far * far), terms) / far
    result = stirling + math.log(2 * math.pi) / 2 - _steps_to_far(right, el.log)
    result = el.where((right == 1) | (right == 2), 0, result)
    reflected = el.log(math.pi / abs(el.sin(_angle(x)))) - result
    return el.where(el.isinf(x), math.inf, el.where(x < 0, reflected, result))


@_in_float64
def digamma(x: Value) -> Value:
    right = el.where(x < 0, 1 - x, x)
    far = right + _FAR
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    result = el.log(far) - 0.5 / far - _polynomial(1 / (far * far), terms)
    result = result - _steps_to_far(right, lambda y: 1 / y)
    result = el.where(x < 0, result - math.pi / el.tan(_angle(x)), result)
    return el.where((x < 0) & (x == el.floor(x)), math.nan, result)


@_in_float64
def polygamma(x: Value, n: int) -> Value:
    """For `n` from 1, by Hurwitz's zeta function, which is the sum of ``(x + k) ** -(n + 1)``."""
    message = "polygamma is compiled only for arguments above -2. Reflect them first."
    x = el.where((x < 0) & (x == el.floor(x)), 0, x)  # Every pole is like the one at 0.
    x = check(x, ~(x <= -2), message=message)
    far = x + _FAR
    terms = [b * math.comb(2 * k + n - 1, 2 * k) / n for k, b in enumerate(_BERNOULLI, 1)]
    tail = (_polynomial(1 / (far * far), [1 / n, *terms]) + 0.5 / far) * far**-n
    zeta = _steps_to_far(x, lambda y: y ** -(n + 1)) + tail
    return zeta * ((-1) ** (n + 1) * math.factorial(n))


@_in_float64
def bessel_i(x: Value, order: int, scaled: bool) -> Value:
    """The modified function of the first kind, of order 0 or 1. If `scaled`, over ``exp(|x|)``."""
    size = abs(x)
    angles = (np.arange(_BESSEL_POINTS) + 0.5) * math.pi / _BESSEL_POINTS
    heights = el.exp(unsqueeze(size, -1) * constant(np.cos(angles) - 1))
    near = mean(heights * constant(np.cos(order * angles)), axes=[-1])
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, _BESSEL_TERMS)]
    far = _polynomial(1 / size, np.cumprod([1, *ratios]).tolist()) / el.sqrt(size * 2 * math.pi)
    result = el.where(size > _BESSEL_FAR, far, near)
    result = result * el.sign(x) if order else result
    return result if scaled else result * el.exp(size)


# The functions of one float, elementary and special, that both frameworks have under these names.
FLOAT_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    name: getattr(el, name)
    for name in (
        *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "angle", "sin", "cos", "tan"),
        *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
} | {
    "log2": lambda x: el.logarithm(x, 2),
    "log10": lambda x: el.logarithm(x, 10),
    "reciprocal": lambda x: 1 / x,
    "lgamma": lgamma,
    "digamma": digamma,
    "i0": lambda x: bessel_i(x, 0, scaled=False),
    "i0e": lambda x: bessel_i(x, 0, scaled=True),
    "i1": lambda x: bessel_i(x, 1, scaled=False),
    "i1e": lambda x: bessel_i(x, 1, scaled=True),
}
