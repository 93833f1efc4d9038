"""float32 exp, tanh and erf in plain arithmetic, where LLVM would call libm lane by lane.

The coefficients are minimax fits. Each function is within 4e-7 of the truth, relatively, and
treats NaN, infinities and subnormal results as libm does.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from crossfx.backends.relax.cpu.kernels.code import Code, Expr, lanes_of, number, vector_type
from crossfx.ir import ops
from crossfx.ir.op import Op

_EXP = (1.0, 0.999999705, 0.499991461, 0.166676401, 0.0418983929, 0.00829022907)
_TANH_NUMERATOR = (1.0, 0.133797213, 0.00349403778, 2.05835313e-05, 1.33191334e-08)
_TANH_DENOMINATOR = (1.0, 0.467130363, 0.025871085, 0.000328309805, 7.76204615e-07)
_ERF_NUMERATOR = (1.12837911, 0.190406725, 0.0527487621, 0.0037656296, 2.84883223e-4, 2.05008791e-6)
_ERF_DENOMINATOR = (1.0, 0.502076328, 0.114109226, 0.0149692418, 0.00116253889, 3.80917481e-05)

# ln 2 in two parts. The first has so few bits that its multiples are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a small number to an integer, which is left in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def exp(code: Code, x: Expr) -> Expr:
    # Masked attention scores come here in bulk, and arithmetic that underflows is slow.
    vanishes, zero = x < number(-104, x), number(0, x)
    fraction, power = _split_exponential(code, tirx.Select(vanishes, zero, _at_most(code, x, 89)))
    # The power of two can be out of range where the result is not, so it is applied in halves.
    half = code.let(power >> number(1, power))
    scaled = code.let(fraction * _power_of_two(half)) * _power_of_two(power - half)
    return tirx.Select(vanishes, zero, scaled)


def tanh(code: Code, x: Expr) -> Expr:
    return _saturating(code, x, 9.02, _TANH_NUMERATOR, _TANH_DENOMINATOR)


def erf(code: Code, x: Expr) -> Expr:
    return _saturating(code, x, 3.92, _ERF_NUMERATOR, _ERF_DENOMINATOR)


FUNCTIONS: dict[Op, Callable[[Code, Expr], Expr]] = {ops.exp: exp, ops.tanh: tanh, ops.erf: erf}


def _split_exponential(code: Code, x: Expr) -> tuple[Expr, Expr]:
    """``e**x`` as a number near 1 and an integer power of two."""
    x = code.let(x)
    shifted = code.let(x * number(1 / math.log(2), x) + number(_ROUNDER, x))
    whole = code.let(shifted - number(_ROUNDER, x))
    rest = code.let(whole * number(-_LN2_LOW, x) + (whole * number(-_LN2_HIGH, x) + x))
    power = _bits_as("int32", shifted) - _bits_as("int32", number(_ROUNDER, x))
    return code.let(_polynomial(_EXP, rest)), code.let(power)


def _power_of_two(power: Expr) -> Expr:
    exponent = power + number(_EXPONENT_BIAS, power)
    return _bits_as("float32", exponent << number(_MANTISSA_BITS, power))


def _bits_as(dtype: str, x: Expr) -> Expr:
    return tirx.reinterpret(vector_type(dtype, lanes_of(x)), x)


def _saturating(
    code: Code, x: Expr, limit: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Expr:
    """An odd rational function that is exactly 1 past `limit`.

    There the ratio is held while x grows, so the last clamp sees a number above 1.
    """
    square = _at_most(code, code.let(x * x), limit**2)
    ratio = code.let(_polynomial(numerator, square) / _polynomial(denominator, square))
    return _at_least(code, _at_most(code, code.let(x * ratio), 1), -1)


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    total = number(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + number(coefficient, x)
    return total


def _at_most(code: Code, x: Expr, limit: float) -> Expr:
    """One instruction, and a NaN stays."""
    return code.let(tirx.Select(number(limit, x) < x, number(limit, x), x))


def _at_least(code: Code, x: Expr, limit: float) -> Expr:
    return code.let(tirx.Select(x < number(limit, x), number(limit, x), x))
