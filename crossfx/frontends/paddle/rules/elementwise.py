"""Arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import paddle

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.rules.creation import literal
from crossfx.frontends.paddle.rules.operands import DType, Number, as_float, promote, scalar_for
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS, METHODS
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]


def _unary(name: str, function: Unary, prepare: Unary = lambda x: x) -> None:
    KERNELS.rule(name)(lambda x: function(prepare(x)))


def _binary(name: str, function: Binary) -> None:
    KERNELS.rule(name)(lambda x, y: function(*promote(x, y)))


def _on_floats(function: Unary) -> Unary:
    return lambda x: function(x) if x.dtype in dtypes.FLOATS else x


def _or_on_booleans(function: Binary, on_booleans: Binary) -> Binary:
    return lambda x, y: (on_booleans if x.dtype == "bool" else function)(x, y)


def _truth(x: Value) -> Value:
    return ops.cast(x, dtype="bool")


def _trunc_divide(x: Value, y: Value) -> Value:
    if x.dtype in dtypes.FLOATS:
        return ops.trunc(x / y)
    return ops.trunc_divide(x, ops.nonzero_divisor(y))


def _divide(x: Value, y: Value) -> Value:
    if x.dtype == "bool":
        raise Unsupported("booleans cannot be divided", "Cast them first.")
    return as_float(x) / as_float(y)


_FLOAT_FUNCTIONS = ops.FLOAT_FUNCTIONS | {
    "gammaln": ops.lgamma,
    "erfinv": lambda x: ops.where(abs(x) >= 1, x * math.inf, ops.erfinv(x)),
}
_UNARY: dict[str, Unary] = {
    "abs": ops.abs,
    "square": lambda x: x * x,
    "sign": lambda x: ops.where(ops.isnan(x), x, ops.sign(x)),
    "floor": _on_floats(ops.floor),
    "ceil": _on_floats(ops.ceil),
    "trunc": _on_floats(ops.trunc),
    "rint": _on_floats(ops.round),
    "isnan": ops.isnan,
    "isinf": ops.isinf,
    "isfinite": ops.isfinite,
    "bitwise_not": ops.bitwise_not,
    "logical_not": lambda x: ~_truth(x),
    "assign": lambda x: x,
    "conj": lambda x: x,
}
BINARY: dict[str, Binary] = {
    "add": _or_on_booleans(ops.add, ops.bitwise_or),
    "subtract": ops.subtract,
    "multiply": _or_on_booleans(ops.multiply, ops.bitwise_and),
    "divide": _divide,
    "floor_divide": lambda x, y: ops.floor_divide(x, ops.nonzero_divisor(y)),
    "trunc_divide": _trunc_divide,
    "remainder": lambda x, y: ops.remainder(x, ops.nonzero_divisor(y)),
    "elementwise_pow": ops.power,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "fmax": ops.fmax,
    "fmin": ops.fmin,
    "copysign": ops.copysign,
    "heaviside": lambda x, y: ops.where(x == 0, y, ops.cast(x > 0, dtype=x.dtype)),
    "equal": ops.equal,
    "not_equal": ops.not_equal,
    "less_than": ops.less,
    "less_equal": ops.less_equal,
    "greater_than": ops.greater,
    "greater_equal": ops.greater_equal,
    "bitwise_and": ops.bitwise_and,
    "bitwise_or": ops.bitwise_or,
    "bitwise_xor": ops.bitwise_xor,
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
}

for _name, _function in _FLOAT_FUNCTIONS.items():
    _unary(_name, _function, as_float)
for _name, _function in _UNARY.items():
    _unary(_name, _function)
for _name, _pairwise in BINARY.items():
    _binary(_name, _pairwise)


@KERNELS.rule()
def cast(x: Value, dtype: DType) -> Value:
    if dtype_name(dtype) not in dtypes.ALL:
        raise Unsupported(f"{dtype_name(dtype)} is not supported")
    return ops.cast(x, dtype=dtype_name(dtype))


@METHODS.rule("clone", "_copy_to", "__deepcopy__")
def _copy(x: Value, _place_or_memo: object = None, _blocking: bool = True) -> Value:
    return x


@KERNELS.rule()
def polygamma(x: Value, n: int) -> Value:
    return ops.where(x == math.inf, math.nan, ops.polygamma(as_float(x), n))


@KERNELS.rule()
def atan2(x: Value, y: Value) -> Value:
    x, y = promote(x, y)
    result = ops.atan2(as_float(x), as_float(y))
    return result if x.dtype in dtypes.FLOATS else ops.cast(result, dtype="float64")


@KERNELS.rule()
def scale(
    x: Value, scale: Number = 1.0, bias: Number = 0.0, bias_after_scale: bool = True
) -> Value:
    """An integer tensor truncates both numbers first."""
    factor, offset = scalar_for(scale, x.dtype), scalar_for(bias, x.dtype)
    steps = [(ops.multiply, factor, 1), (ops.add, offset, 0)]
    for op, operand, identity in steps if bias_after_scale else reversed(steps):
        if isinstance(operand, Value) or operand != identity:
            x = op(x, operand)
    return x


@KERNELS.rule()
def increment(x: Value, value: float = 1.0) -> Value:
    return x + scalar_for(value, x.dtype)


@KERNELS.rule()
def pow_(x: Value, y: object = 1.0) -> Value:
    """Paddle rounds the exponent to float32."""
    if x.dtype == "float64" and type(y) is float:
        y = float(np.float32(y))
    return ops.power(x, scalar_for(y, x.dtype))


@KERNELS.rule()
def round_(x: Value, decimals: int = 0) -> Value:
    if x.dtype not in dtypes.FLOATS:
        return x
    if decimals == 0:
        return ops.round(x)
    unit = 10.0 ** abs(decimals)
    return ops.round(x * unit) / unit if decimals > 0 else ops.round(x / unit) * unit


@KERNELS.rule()
def clip(x: Value, min: Number, max: Number) -> Value:
    """Paddle fills in a missing bound with the largest finite number, which clips infinity too."""
    low, high = scalar_for(min, x.dtype), scalar_for(max, x.dtype)
    if isinstance(low, dtypes.Scalar) and isinstance(high, dtypes.Scalar):
        require(low <= high, f"the bounds {low} and {high} are the wrong way round")
        return ops.clip(x, low=low, high=high)
    return ops.minimum(ops.maximum(x, low), high)


@KERNELS.rule()
def where(condition: Value, x: Value, y: Value) -> Value:
    return ops.where(condition, *promote(x, y))


@FUNCTIONS.rule(paddle.where)
def _where(condition: Value, x: object, y: object) -> Value:
    """Paddle's code broadcasts by hand, at fixed sizes."""
    if x is None or y is None:
        return NotImplemented
    x, y = (side if isinstance(side, Value) else literal(side) for side in (x, y))
    if x.dtype != y.dtype and {x.dtype, y.dtype} <= set(dtypes.FLOATS) and condition.ndim:
        # Once broadcast, a tensor of no dimensions no longer yields to the other's dtype.
        x, y = (side if side.ndim else ops.flatten(side) for side in (x, y))
    return where(condition, x, y)


@KERNELS.rule()
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return ops.where(mask, ops.cast(value, dtype=x.dtype), x)


@KERNELS.rule()
def lerp(x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


@KERNELS.rule()
def add_n(inputs: Sequence[Value]) -> Value:
    return functools.reduce(ops.add, inputs)


@KERNELS.rule()
def isclose(
    x: Value, y: Value, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Value:
    x, y = (ops.cast(side, dtype="float64") for side in (x, y))
    margin = abs(y) * scalar_for(rtol, "float64") + scalar_for(atol, "float64")
    close = (x == y) | (abs(x - y) <= margin)
    return close | (ops.isnan(x) & ops.isnan(y)) if equal_nan else close


@KERNELS.rule()
def allclose(
    x: Value, y: Value, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Value:
    return ops.all(isclose(x, y, rtol, atol, equal_nan))


@KERNELS.rule()
def equal_all(x: Value, y: Value) -> Value:
    return ops.all(x == y) if ops.same_shape(x.shape, y.shape) else ops.scalar(False, "bool")


@KERNELS.rule()
def logit(x: Value, eps: float = 1e-6) -> Value:
    bounded = ops.clip(x, low=eps, high=1 - eps) if eps else x
    return ops.log(bounded / (1 - bounded))


@KERNELS.rule()
def bitwise_left_shift(x: Value, y: Value, _is_arithmetic: bool = True) -> Value:
    return x << y


@KERNELS.rule()
def bitwise_right_shift(x: Value, y: Value, is_arithmetic: bool = True) -> Value:
    if is_arithmetic or x.dtype == "uint8":
        return x >> y
    # Once one zero has been shifted in, an arithmetic shift does the rest.
    return ops.where(y == 0, x, ((x >> 1) & dtypes.highest(x.dtype)) >> (y - 1))


@KERNELS.rule()
def nextafter(x: Value, y: Value) -> Value:
    """Floats of one sign are in the order of their bits."""
    x, y = promote(x, y)
    bits = ops.bitcast(x, dtype=f"int{8 * dtypes.to_numpy(x.dtype).itemsize}")
    stepped = ops.bitcast(ops.where((x < y) == (x > 0), bits + 1, bits - 1), dtype=x.dtype)
    least = ops.bitcast(ops.scalar(1, bits.dtype), dtype=x.dtype)
    stepped = ops.where(x == 0, ops.copysign(least, y), stepped)
    return ops.where(ops.isnan(x) | ops.isnan(y), math.nan, ops.where(x == y, y, stepped))


@FUNCTIONS.rule(paddle.gcd)
def _gcd(x: Value, y: Value) -> Value:
    """Paddle's code loops until it is done. Euclid takes at most three steps for two bits."""
    x, y = map(abs, promote(x, y))
    for _ in range(12 * dtypes.to_numpy(x.dtype).itemsize):
        x, y = ops.where(y == 0, x, y), ops.fmod(x, y)
    return x
