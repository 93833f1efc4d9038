"""Common float32 functions in plain arithmetic, where LLVM would call libm lane by lane.

The coefficients are minimax fits. Each function is within 6e-7 of the truth, relatively, and
treats NaN, infinities and subnormal results as libm does.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from crossfx.backends.relax.cpu import definitions
from crossfx.backends.relax.cpu.kernels.code import (
    Expr,
    KernelWriter,
    cast,
    lanes_of,
    magnitude,
    number,
    vector_type,
)
from crossfx.ir import ops
from crossfx.ir.canonical.op import Op

# exp(x) within ln 2 of 0, and exp(-x) within half of that.
_WIDE_EXP = (
    *(1.0, 1.0000001, 0.50000046, 0.16666572),
    *(0.041660538, 0.008337056, 0.0014114873, 0.0001955171),
)
_NEGATED_EXP = (1.0, -0.999999705, 0.499991461, -0.166676401, 0.0418983929, -0.00829022907)
# The series of 2 atanh(x) / x, in the square of x.
_LOG = (2, 2 / 3, 2 / 5, 2 / 7, 2 / 9)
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
# The nearest power of two to its exponential has the bits of 0.
_LN_ZERO = -_EXPONENT_BIAS * math.log(2)
_BITS_OF_ROOT_HALF = 0x3F3504F3


def exp(code: KernelWriter, x: Expr) -> Expr:
    # Masked attention scores come here in bulk, and arithmetic that underflows is slow.
    vanishes, zero = x < number(-104, x), number(0, x)
    x = code.let(tirx.Select(vanishes, zero, _at_most(code, x, 89)))
    # The power of two can be out of range where the result is not, so it is applied as a square.
    count, root = _nearest_power(code, x, 0.5 / math.log(2))
    rest = count * number(-2 * _LN2_LOW, x) + (count * number(-2 * _LN2_HIGH, x) + x)
    return tirx.Select(vanishes, zero, _polynomial(code, _WIDE_EXP, code.let(rest)) * root * root)


def exp_below_zero(code: KernelWriter, x: Expr, floor: float | None) -> Expr:
    """A softmax's power, of at least `floor`. Beside its 1, what would be subnormal is 0."""
    x = _at_least(code, x, max(-math.inf if floor is None else floor, _LN_ZERO))
    count, power = _nearest_power(code, x, 1 / math.log(2))
    rest = count * number(_LN2_LOW, x) + (count * number(_LN2_HIGH, x) - x)
    return _polynomial(code, _NEGATED_EXP, code.let(rest)) * power


def expm1(code: KernelWriter, x: Expr) -> Expr:
    near_zero = x * _polynomial(code, _WIDE_EXP[1:], x)
    is_near_zero = x * x < number(math.log(2) ** 2, x)
    return tirx.Select(is_near_zero, near_zero, code.let(exp(code, x)) - number(1, x))


def log(code: KernelWriter, x: Expr) -> Expr:
    is_subnormal = x < number(2.0**-126, x)
    normal = tirx.Select(is_subnormal, x * number(2.0**_MANTISSA_BITS, x), x)
    bits = code.let(tirx.reinterpret(vector_type("int32", lanes_of(x)), magnitude(normal)))
    # x is a power of two times a number between the roots of 1/2 and 2.
    shift = number(_MANTISSA_BITS, bits)
    power = code.let((bits - number(_BITS_OF_ROOT_HALF, bits)) >> shift)
    rest = code.let(tirx.reinterpret(x.ty, bits - (power << shift)))
    ratio = code.let((rest - number(1, x)) / (rest + number(1, x)))
    count = cast(power, "float32") - tirx.Select(
        is_subnormal, number(_MANTISSA_BITS, x), number(0, x)
    )
    result = count * number(math.log(2), x) + ratio * _polynomial(
        code, _LOG, code.let(ratio * ratio)
    )
    result = tirx.Select(x < number(math.inf, x), result, x)
    at_most_zero = tirx.Select(x < number(0, x), number(math.nan, x), number(-math.inf, x))
    return tirx.Select(x <= number(0, x), at_most_zero, result)


def log1p(code: KernelWriter, x: Expr) -> Expr:
    """The logarithm of the rounded sum, scaled by what the rounding did to x."""
    one = number(1, x)
    total = code.let(x + one)
    kept = code.let(total - one)
    scale = tirx.Select(tirx.EQ(kept, x), one, x / kept)
    return tirx.Select(tirx.EQ(total, one), x, code.let(log(code, total)) * scale)


def sigmoid_divisor(code: KernelWriter, x: Expr) -> Expr:
    x = _at_least(code, _at_most(code, x, 20), -89)
    count, power = _nearest_power(code, x, -1 / math.log(2))
    rest = code.let(count * number(math.log(2), x) + x)
    return _polynomial(code, _NEGATED_EXP, rest) * power + number(1, x)


def tanh(code: KernelWriter, x: Expr) -> Expr:
    return _saturating(code, x, 9.02, _TANH_NUMERATOR, _TANH_DENOMINATOR)


def erf(code: KernelWriter, x: Expr) -> Expr:
    return _saturating(code, x, 3.92, _ERF_NUMERATOR, _ERF_DENOMINATOR)


FUNCTIONS: dict[Op, Callable[[KernelWriter, Expr], Expr]] = {
    ops.exp: exp,
    ops.expm1: expm1,
    ops.log: log,
    ops.log1p: log1p,
    ops.tanh: tanh,
    ops.erf: erf,
    definitions.sigmoid_divisor: sigmoid_divisor,
}


def _nearest_power(code: KernelWriter, x: Expr, scale: float) -> tuple[Expr, Expr]:
    """The integer n that is nearest ``x * scale``, and ``2**n``."""
    rounder = number(_ROUNDER + _EXPONENT_BIAS, x)
    shifted = code.let(x * number(scale, x) + rounder)
    bits = tirx.reinterpret(vector_type("uint32", lanes_of(x)), shifted)
    power = tirx.reinterpret(x.ty, bits << number(_MANTISSA_BITS, bits))
    return code.let(shifted - rounder), code.let(power)


def _saturating(
    code: KernelWriter,
    x: Expr,
    limit: float,
    numerator: Sequence[float],
    denominator: Sequence[float],
) -> Expr:
    """An odd rational function that is exactly 1 past `limit`.

    There the ratio is held while x grows, so the last clamp sees a number above 1.
    """
    square = _at_most(code, code.let(x * x), limit**2)
    ratio = code.let(_polynomial(code, numerator, square) / _polynomial(code, denominator, square))
    return _at_least(code, _at_most(code, code.let(x * ratio), 1), -1)


def _polynomial(code: KernelWriter, coefficients: Sequence[float], x: Expr) -> Expr:
    """Horner's rule on pairs of terms, which halves the chain of dependent operations."""
    terms = [number(coefficient, x) for coefficient in coefficients]
    pairs = [high * x + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
    square = code.let(x * x)
    total = terms[-1] if len(terms) % 2 else pairs.pop()
    for pair in reversed(pairs):
        total = total * square + pair
    return code.let(total)


def _at_most(code: KernelWriter, x: Expr, limit: float) -> Expr:
    """One instruction, and a NaN stays."""
    return code.let(tirx.Select(number(limit, x) < x, number(limit, x), x))


def _at_least(code: KernelWriter, x: Expr, limit: float) -> Expr:
    return code.let(tirx.Select(x < number(limit, x), number(limit, x), x))
