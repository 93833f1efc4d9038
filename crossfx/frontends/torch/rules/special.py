"""Special functions, as series that are summed in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from crossfx.frontends.torch.rules.table import decomposition

# B2, B4... B14, which the asymptotic series of the gamma family share.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10


def _in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def widened(*operands: Tensor) -> Tensor:
        dtype = torch.result_type(operands[0], operands[-1])
        result = function(*(x.double() for x in operands))
        return result.to(dtype if dtype.is_floating_point else torch.get_default_dtype())

    return widened


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1], torch.zeros_like(x))


@decomposition("hypot")
@_in_float64
def hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    length = large * torch.where(large == 0, 1, (1 + (small / large) ** 2).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


def _tail(x: Tensor) -> Tensor:
    """``exp(x * x) * erfc(x)`` from 2 upward, by Laplace's continued fraction."""
    denominator = functools.reduce(lambda rest, k: x + k / 2 / rest, range(48, 0, -1), x)
    return 1 / (denominator * math.sqrt(math.pi))


@decomposition("erfc")
@_in_float64
def erfc(x: Tensor) -> Tensor:
    return torch.where(x > 2, _tail(x) * (-x * x).exp(), 1 - x.erf())


@decomposition("special_erfcx")
@_in_float64
def erfcx(x: Tensor) -> Tensor:
    return torch.where(x > 2, _tail(x), (1 - x.erf()) * (x * x).exp())


def _inverse_erfc(y: Tensor) -> Tensor:
    """For `y` from 0 to 1: Newton's method on the logarithm, which is concave."""
    x = (-y.log()).sqrt()
    for _ in range(6):
        scaled = erfcx(x)
        x = x + (scaled.log() - x * x - y.log()) * scaled * (math.sqrt(math.pi) / 2)
    return torch.where(y == 0, math.inf, x)


@decomposition("erfinv")
@_in_float64
def erfinv(y: Tensor) -> Tensor:
    series = y * math.sqrt(math.pi) / 2 * (1 + math.pi / 12 * y * y)
    return torch.where(y.abs() < 1e-3, series, y.sign() * _inverse_erfc(1 - y.abs()))


@decomposition("special_ndtri")
@_in_float64
def ndtri(p: Tensor) -> Tensor:
    distance = _inverse_erfc(2 * torch.minimum(p, 1 - p)) * math.sqrt(2)
    return torch.where(p < 0.5, -distance, distance)


@decomposition("lgamma")
@_in_float64
def lgamma(x: Tensor) -> Tensor:
    """Stirling's series, after a reflection to the right of 0 and a shift away from it."""
    z = torch.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    value = (far - 0.5) * far.log() - far + math.log(2 * math.pi) / 2
    value = value + _polynomial(far**-2, terms) / far - sum((z + k).log() for k in range(_SHIFT))
    reflected = (math.pi / (math.pi * (x - x.round())).sin().abs()).log() - value
    value = torch.where((x == 1) | (x == 2), 0, torch.where(x < 0, reflected, value))
    return torch.where(x.isinf(), math.inf, value)


@decomposition("digamma")
@_in_float64
def digamma(x: Tensor) -> Tensor:
    z = torch.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    value = far.log() - 0.5 / far - _polynomial(far**-2, terms)
    value = value - 1 / z - sum(1 / (z + k) for k in range(1, _SHIFT))
    reflected = value - math.pi / (math.pi * (x - x.round())).tan()
    return torch.where(x < 0, torch.where(x == x.round(), math.nan, reflected), value)


@decomposition("special_i0e")
@_in_float64
def scaled_i0(x: Tensor) -> Tensor:
    size = x.abs()
    power_series = _polynomial(x * x / 4, [math.factorial(k) ** -2 for k in range(36)])
    terms = [math.prod(range(1, 2 * k, 2)) ** 2 / math.factorial(k) for k in range(16)]
    asymptotic = _polynomial(1 / (8 * size), terms) / (2 * math.pi * size).sqrt()
    return torch.where(size < 16, power_series * (-size).exp(), asymptotic)


@decomposition("i0")
@_in_float64
def i0(x: Tensor) -> Tensor:
    return scaled_i0(x) * x.abs().exp()
