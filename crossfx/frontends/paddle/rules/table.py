"""The tables of rules, and what their rules have in common.

A rule takes Values for tensors and dims for symbolic sizes. A kernel's arguments come by position,
so its rule lists them all, and marks with a leading underscore those that cannot change the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from paddle.base import core

from crossfx.frontends.common import scalars
from crossfx.frontends.common.rules import Aliasing as Aliasing, Rule as Rule, RuleTable
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.fake.const_eval import as_ints, as_number
from crossfx.frontends.paddle.fake.numbers import SymbolicScalar
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import normalise_axis, require
from crossfx.ir.dims import Dim, SymDim

# Where Paddle takes a number or a list of them, it also takes tensors.
Integer: TypeAlias = Value | Dim
Integers: TypeAlias = Integer | Sequence[Integer]
Number: TypeAlias = Value | float | SymDim
DType: TypeAlias = core.DataType | str

# The operators that Paddle implements wholly in C++ also take Torch's names for their arguments.
_SYNONYMS = {"input": "x", "other": "y", "mat2": "y", "tensor": "y", "dim": "axis", "dims": "axis"}
_SYNONYMS |= {"dim1": "axis1", "dim2": "axis2", "values": "value"}

# By name in `paddle._C_ops`, with the arguments in its order. ``add`` also serves ``add_``.
KERNELS: RuleTable[str] = RuleTable(("name",), _SYNONYMS)
# By name, for the methods of `paddle.Tensor` that are written in C++.
METHODS: RuleTable[str] = RuleTable(("name",), _SYNONYMS)
# By Python function, for the few whose own code would take a composite apart or fix a symbolic
# size. Arguments come by name. On NotImplemented the function's own code runs after all.
FUNCTIONS: RuleTable[Callable[..., object]] = RuleTable(("name",), _SYNONYMS)


def optional_dtype(dtype: DType | None, default: str) -> str:
    is_absent = dtype is None or (isinstance(dtype, core.DataType) and dtype.name == "UNDEFINED")
    return default if is_absent else dtype_name(dtype)


def as_float(x: Value) -> Value:
    return x if x.dtype in dtypes.FLOATS else ops.cast(x, dtype="float32")


def scalar_for(number: Any, dtype: str) -> Any:
    """A scalar argument, which may be a tensor of one element, as an operand beside `dtype`."""
    if isinstance(number, SymbolicScalar):
        number = scalars.as_value(number.number)
    if isinstance(number, Value):
        return ops.cast(ops.reshape(number, shape=()), dtype=dtype)
    if isinstance(number, SymDim):
        return number
    number = float(number) if isinstance(number, str) else as_number(number)
    require(isinstance(number, dtypes.Scalar), f"{number!r} is not a real number")
    require(dtype in dtypes.FLOATS or np.isfinite(float(number)), f"{number} cannot be {dtype}")
    return dtypes.coerce(number, dtype)


def filled(shape: Sequence[Dim], number: Any, dtype: str) -> Value:
    value = scalar_for(number, dtype)
    if isinstance(value, Value):
        return ops.broadcast_to(value, shape=shape)
    return ops.full(shape=shape, value=value, dtype=dtype)


def axis_of(x: Value, axis: Integers) -> int:
    """A tensor of no dimensions has the axes 0 and -1 all the same."""
    (axis,) = as_ints(axis)
    return normalise_axis(axis, max(x.ndim, 1))


def along_axis(x: Value, axis: Integers, function: Callable[[Value, int], Any]) -> Any:
    """``function(x, axis)``, also for a tensor of no dimensions, whose results have none either."""
    if x.ndim:
        return function(x, axis_of(x, axis))
    result = function(ops.flatten(x), axis_of(x, axis))
    if isinstance(result, Value):
        return ops.reshape(result, shape=())
    return tuple(ops.reshape(part, shape=()) for part in result)


def channels_first(x: Value, data_format: str, function: Callable[[Value], Value]) -> Value:
    """Apply a function of [batch, channels, ...] to a tensor in either layout."""
    if data_format.upper().startswith(("NC", "ANY")):
        return function(x)
    return ops.move_axis(function(ops.move_axis(x, -1, 1)), 1, -1)
