"""Python's arithmetic and comparison operators on a tensor, which Paddle writes in C++."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from crossfx.frontends.paddle.rules.elementwise import BINARY, pow_
from crossfx.frontends.paddle.rules.operands import filled, promote, scalar_for
from crossfx.frontends.paddle.rules.table import METHODS
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import SymDim

_KERNEL_OF = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "elementwise_pow",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less_than",
    "le": "less_equal",
    "gt": "greater_than",
    "ge": "greater_equal",
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# These take a Python number as it is. The others first round it to the tensor's dtype.
_TAKE_NUMBERS: dict[str, Callable[[Any, Any], Value]] = {
    "add": ops.add,
    "sub": ops.subtract,
    "mul": ops.multiply,
    "truediv": ops.divide,
    "pow": ops.power,
}


def _apply(name: str, is_reflected: bool, x: Value, other: object) -> Any:
    if other is None and name in ("eq", "ne"):
        return name == "ne"
    if isinstance(other, np.ndarray):
        other = ops.constant(other)
    function: Callable[[Any, Any], Value] = BINARY[_KERNEL_OF[name]]
    if isinstance(other, Value):
        x, other = promote(x, other)
    elif not isinstance(other, int | float | SymDim | np.number | np.bool_):
        return NotImplemented
    else:
        x = ops.cast(x, dtype=_dtype_beside(x, other, name))
        if name == "pow" and not is_reflected and x.dtype != "bool":
            return pow_(x, other)
        # These two pass a whole number on as a double.
        is_rounded = name in ("sub", "mul") and type(other) is int
        other = scalar_for(float(other) if is_rounded else other, x.dtype)
        if x.dtype != "bool" and name in _TAKE_NUMBERS:
            function = _TAKE_NUMBERS[name]
        elif name not in _COMPARISONS or x.dtype in dtypes.HALVES:
            # For // the number is a vector, which shows when the tensor has no dimensions.
            other = filled((1,) if name == "floordiv" and not x.ndim else (), other, x.dtype)
    return function(other, x) if is_reflected else function(x, other)


def _dtype_beside(x: Value, number: object, name: str) -> str:
    """A NumPy scalar that is no Python float takes the tensor's dtype, whatever it loses."""
    if x.dtype in dtypes.FLOATS:
        return x.dtype
    if isinstance(number, float) or name == "truediv":
        return "float32"
    is_whole = isinstance(number, int | SymDim) and not isinstance(number, bool)
    return "int64" if x.dtype == "bool" and is_whole else x.dtype


def _register(name: str) -> None:
    METHODS.rule(f"__{name}__")(lambda x, other: _apply(name, False, x, other))
    METHODS.rule(f"__r{name}__")(lambda x, other: _apply(name, True, x, other))


for _name in _KERNEL_OF:
    _register(_name)


@METHODS.rule("__matmul__")
def _matmul(x: Value, other: Value | np.ndarray) -> Value:
    return x @ (other if isinstance(other, Value) else ops.constant(other))


@METHODS.rule("__rmatmul__")
def _reflected_matmul(x: Value, other: np.ndarray) -> Value:
    return ops.constant(other) @ x
