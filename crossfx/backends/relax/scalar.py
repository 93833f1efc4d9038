"""The elementwise primitives as TIR expressions that mean exactly what the reference does.

TVM's simplifier reasons about numbers as if they were ideal. It turns ``x * 0`` and ``x - x`` into
0, ``x == x`` into true and ``not a < b`` into ``b <= a``, all wrong for NaN, and it takes integers
never to overflow. `opaque` hides a value from it, at no cost in the machine code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx
from tvm.tirx import Expr

from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import Op
from crossfx.ir.dtypes import FLOATS, HALVES, Scalar


def apply(op: Op, *operands: Expr, **attributes: Any) -> Expr:
    """`op` on scalars. Where some are of half precision, the literals among them are float32."""
    if op is ops.cast:
        return cast(*operands, **attributes)
    if op is ops.bitcast:
        return reinterpret(*operands, **attributes)
    half = next((dtype_of(x) for x in operands if dtype_of(x) in HALVES), None)
    result = _FUNCTIONS[op](*map(widen, operands))
    return cast(result, half) if half and dtype_of(result) != "bool" else result


def dtype_of(x: Expr) -> str:
    return str(x.ty.dtype)


def reinterpret(x: Expr, dtype: str) -> Expr:
    # LLVM's generator takes an integer 0 that changes type for a null pointer.
    source = x if dtype == dtype_of(x) else opaque(x)
    return tirx.call_intrin(dtype, "tirx.reinterpret", source)


def opaque(x: Expr) -> Expr:
    return x if dtype_of(x) == "bfloat16" else tirx.call_intrin(dtype_of(x), "tirx.reinterpret", x)


def literal(value: Scalar, dtype: str) -> Expr:
    """`value`, converted as by `dtypes.coerce` and rounded to `dtype`."""
    value = dtypes.coerce(value, dtype)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            value = float(np.array(value).astype(dtypes.to_numpy(dtype)))
        return cast(opaque(tirx.const(value, dtypes.widened(dtype))), dtype)
    # TVM's last pass sees through `opaque`, and fails to fold a constant that must wrap around.
    return opaque(tirx.BitwiseOr(tirx.const(value, dtype), tirx.const(0, dtype)))


def widen(x: Expr) -> Expr:
    return cast(x, dtypes.widened(dtype_of(x)))


def cast(x: Expr, dtype: str) -> Expr:
    source = dtype_of(x)
    if source == dtype:
        return x
    if source in HALVES:
        wide = _from_bfloat16(x) if source == "bfloat16" else tirx.Cast("float32", opaque(x))
        return cast(wide, dtype)
    if dtype in HALVES:
        wide = cast(x, "float32")
        return _to_bfloat16(wide) if dtype == "bfloat16" else tirx.Cast("float16", wide)
    if dtype == "bool":
        return _not(_equal(x, _like(x, 0)))
    if source in FLOATS and dtype in ("uint8", "int8", "int16"):
        x = cast(x, "int64")
    return opaque(tirx.Cast(dtype, opaque(x)))


def ordered(x: Expr, *, nan_is_least: bool = False) -> Expr:
    """A signed integer that compares as `x` does, with NaN beyond infinity. -0.0 is below 0.0."""
    x = widen(x)
    if dtype_of(x) not in FLOATS:
        return cast(x, "int64" if dtype_of(x) == "int64" else "int32")
    key = f"int{_bits(x)}"
    nan = dtypes.lowest(key) if nan_is_least else dtypes.highest(key)
    return tirx.Select(tirx.isnan(x), literal(nan, key), _flip_negatives(reinterpret(x, key)))


def tie_key(x: Expr, *, nan_is_least: bool = False) -> Expr:
    """`ordered`, but -0.0 ties with 0.0, which adding 0.0 turns it into."""
    x = widen(x)
    return ordered(_add(x, _like(x, 0)) if _is_float(x) else x, nan_is_least=nan_is_least)


def sort_key(x: Expr, descending: bool) -> Expr:
    return tirx.BitwiseNot(tie_key(x)) if descending else tie_key(x)


def from_ordered(key: Expr, dtype: str) -> Expr:
    if dtype in FLOATS:
        key = reinterpret(_flip_negatives(key), dtypes.widened(dtype))
    return cast(key, dtype)


def _flip_negatives(bits: Expr) -> Expr:
    magnitude = _like(bits, dtypes.highest(dtype_of(bits)))
    return bits ^ ((bits >> _like(bits, _bits(bits) - 1)) & magnitude)


# TVM's own conversions are dropped between fused operations, and can turn a NaN into a zero.
def _to_bfloat16(x: Expr) -> Expr:
    bits = reinterpret(x, "uint32")
    one, sixteen, half, nan = (tirx.const(n, "uint32") for n in (1, 16, 0x7FFF, 0x7FC0))
    rounded = (bits + half + ((bits >> sixteen) & one)) >> sixteen
    return reinterpret(tirx.Cast("uint16", tirx.Select(tirx.isnan(x), nan, rounded)), "bfloat16")


def _from_bfloat16(x: Expr) -> Expr:
    bits = tirx.Cast("uint32", reinterpret(x, "uint16"))
    return reinterpret(bits << tirx.const(16, "uint32"), "float32")


def _bits(x: Expr) -> int:
    return x.ty.dtype.bits


def _like(x: Expr, value: Scalar) -> Expr:
    return literal(value, dtype_of(x))


def _is_float(x: Expr) -> bool:
    return dtype_of(x) in FLOATS


def _arithmetic(node: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def function(x: Expr, y: Expr) -> Expr:
        if _is_float(x):
            return node(x, opaque(y))
        # TVM tells LLVM that integers never overflow, which at twice the width is true.
        wide = f"int{max(2 * _bits(x), 32)}"
        result = node(tirx.Cast(wide, opaque(x)), tirx.Cast(wide, opaque(y)))
        return opaque(tirx.Cast(dtype_of(x), result))

    return function


_add, _subtract, _multiply = map(_arithmetic, (tirx.Add, tirx.Sub, tirx.Mul))


def _comparison(node: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def function(x: Expr, y: Expr) -> Expr:
        if dtype_of(x) == "bool":
            x, y = cast(x, "uint8"), cast(y, "uint8")
        return opaque(node(x, opaque(y)))

    return function


_equal, _less, _less_equal = map(_comparison, (tirx.EQ, tirx.LT, tirx.LE))


def _not(x: Expr) -> Expr:
    """In C, and so in CUDA, ``~true`` is true."""
    return tirx.BitwiseXor(x, _like(x, -1))


def _negative(x: Expr) -> Expr:
    return _multiply(x, _like(x, -1))


def _abs(x: Expr) -> Expr:
    return tirx.abs(x) if _is_float(x) else tirx.Select(_less(x, _like(x, 0)), _negative(x), x)


def _choose(prefer_y: Expr, x: Expr, y: Expr) -> Expr:
    """No comparison with NaN holds, so one in `x` is kept without asking."""
    return tirx.Select(tirx.BitwiseOr(prefer_y, tirx.isnan(y)) if _is_float(y) else prefer_y, y, x)


def _divide(x: Expr, y: Expr) -> Expr:
    """TVM rejects a divisor that it can see is 0."""
    return tirx.Div(x, reinterpret(reinterpret(y, f"int{_bits(y)}"), dtype_of(y)))


def _divisor(y: Expr) -> tuple[Expr, Expr]:
    """`y`, or 1 where dividing by it could trap: 0 and, for the least integer, -1."""
    traps = _equal(y, _like(y, 0))
    if dtype_of(y) != "uint8":
        traps = tirx.BitwiseOr(traps, _equal(y, _like(y, -1)))
    return opaque(tirx.Select(traps, _like(y, 1), y)), traps


def _trunc_divide(x: Expr, y: Expr) -> Expr:
    divisor, traps = _divisor(y)
    return opaque(tirx.Select(traps, _multiply(x, y), tirx.Div(opaque(x), divisor)))


def _fmod(x: Expr, y: Expr) -> Expr:
    return opaque(tirx.Mod(opaque(x), opaque(y) if _is_float(y) else _divisor(y)[0]))


def _shift(node: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """A shift by the width or more is undefined in LLVM, so it is made of two that are not."""

    def function(x: Expr, y: Expr) -> Expr:
        most = _like(y, _bits(x) - 1)
        too_far = tirx.BitwiseOr(_less(y, _like(y, 0)), _less(most, y))
        first, second = opaque(tirx.Select(too_far, most, y)), cast(too_far, dtype_of(y))
        return opaque(node(opaque(node(opaque(x), first)), second))

    return function


# TVM's tanh and atanh lose every digit near 0, and it has no expm1.
def _tanh(x: Expr) -> Expr:
    return tirx.Select(_less(tirx.abs(x), _like(x, 1)), tirx.sinh(x) / tirx.cosh(x), tirx.tanh(x))


def _atanh(x: Expr) -> Expr:
    return (tirx.log1p(x) - tirx.log1p(_negative(x))) * _like(x, 0.5)


def _expm1(x: Expr) -> Expr:
    half = x * _like(x, 0.5)
    near_zero = tirx.sinh(half) * tirx.exp(half) * _like(x, 2)
    return tirx.Select(_less(tirx.abs(x), _like(x, 1)), near_zero, tirx.exp(x) - _like(x, 1))


_FUNCTIONS: dict[Op, Callable[..., Expr]] = {
    ops.exp: tirx.exp,
    ops.expm1: _expm1,
    ops.log: tirx.log,
    ops.log1p: tirx.log1p,
    ops.sqrt: tirx.sqrt,
    ops.sin: tirx.sin,
    ops.cos: tirx.cos,
    ops.tan: tirx.tan,
    ops.asin: tirx.asin,
    ops.acos: tirx.acos,
    ops.atan: tirx.atan,
    ops.sinh: tirx.sinh,
    ops.cosh: tirx.cosh,
    ops.tanh: _tanh,
    ops.asinh: tirx.asinh,
    ops.acosh: tirx.acosh,
    ops.atanh: _atanh,
    ops.erf: tirx.erf,
    ops.floor: tirx.floor,
    ops.ceil: tirx.ceil,
    ops.trunc: tirx.trunc,
    ops.round: tirx.nearbyint,
    ops.abs: _abs,
    ops.negative: _negative,
    ops.bitwise_not: _not,
    ops.add: _add,
    ops.subtract: _subtract,
    ops.multiply: _multiply,
    ops.divide: _divide,
    ops.trunc_divide: _trunc_divide,
    ops.fmod: _fmod,
    ops.power: lambda x, y: tirx.power(x, opaque(y)),  # Of floats: an integer's takes a loop.
    ops.atan2: tirx.atan2,
    ops.maximum: lambda x, y: _choose(_less(x, y), x, y),
    ops.minimum: lambda x, y: _choose(_less(y, x), x, y),
    ops.bitwise_and: lambda x, y: opaque(tirx.BitwiseAnd(x, y)),
    ops.bitwise_or: tirx.BitwiseOr,
    ops.bitwise_xor: tirx.BitwiseXor,
    ops.shift_left: _shift(tirx.LShift),
    ops.shift_right: _shift(tirx.RShift),
    ops.equal: _equal,
    ops.not_equal: lambda x, y: _not(_equal(x, y)),
    ops.less: _less,
    ops.less_equal: _less_equal,
    ops.greater: lambda x, y: _less(y, x),
    ops.greater_equal: lambda x, y: _less_equal(y, x),
    ops.where: lambda condition, x, y: tirx.Select(opaque(condition), x, y),
}
ELEMENTWISE = (*_FUNCTIONS, ops.cast, ops.bitcast)
