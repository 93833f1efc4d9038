"""Paddle's promotion rules, and the conventions of its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from paddle.base import core

from crossfx.frontends.common import scalars
from crossfx.frontends.common.rules import Aliasing as Aliasing, Rule as Rule
from crossfx.frontends.paddle import const_eval, numbers
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.const_eval import as_number
from crossfx.frontends.paddle.numbers import SymbolicScalar
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import normalise_axis, require
from crossfx.ir.dims import Dim, SymDim

# Where Paddle takes a number or a list of them, it also takes tensors.
Integer: TypeAlias = Value | Dim
Integers: TypeAlias = Integer | Sequence[Integer]
Number: TypeAlias = Value | float | SymDim
DType: TypeAlias = core.DataType | str
_WIDER = {frozenset(("uint8", "int8")): "int16", frozenset(dtypes.HALVES): "float32"}


def promote(x: Value, y: Value) -> tuple[Value, Value]:
    require(isinstance(x, Value) and isinstance(y, Value), "both operands must be tensors")
    dtype = promoted_dtype(x, y)
    return ops.cast(x, dtype=dtype), ops.cast(y, dtype=dtype)


def promoted_dtype(x: Value, y: Value) -> str:
    """Only floats promote, unless one operand has no dimensions. That one yields if it can."""
    if x.dtype == y.dtype:
        return x.dtype
    if x.ndim and y.ndim:
        require(
            x.dtype in dtypes.FLOATS and y.dtype in dtypes.FLOATS,
            f"Paddle does not promote between {x.dtype} and {y.dtype}; cast one of them",
        )
    elif x.ndim or y.ndim:
        tensor, number = (x, y) if x.ndim else (y, x)
        if _category(tensor.dtype) >= _category(number.dtype):
            return tensor.dtype
    return _WIDER.get(frozenset((x.dtype, y.dtype))) or max(x.dtype, y.dtype, key=dtypes.ALL.index)


def _category(dtype: str) -> int:
    return (dtype != "bool") + (dtype in dtypes.FLOATS)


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


def filled(shape: Sequence[Dim], number: object, dtype: str) -> Value:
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


def as_dim(size: object) -> Dim:
    """An integer argument, which Paddle also takes as a tensor of one element."""
    if isinstance(size, Value):
        size = const_eval.items(size, "a size").item()
    if isinstance(size, float):
        size = math.trunc(size)
    size = numbers.unwrap(size)
    return scalars.as_dim(size) if isinstance(size, scalars.Symbolic) else int(size)


def as_dims(sizes: Any) -> list[Dim]:
    """A list of integers, which Paddle also takes as a tensor, or with tensors in it."""
    if isinstance(sizes, Value):
        sizes = const_eval.items(sizes, "a size").ravel().tolist()
    is_many = isinstance(sizes, list | tuple | range) or getattr(sizes, "ndim", 0) > 0
    return [as_dim(size) for size in (sizes if is_many else [sizes])]


def as_int(number: object) -> int:
    return scalars.specialise(as_dim(number))


def as_ints(sizes: object) -> list[int]:
    return [scalars.specialise(size) for size in as_dims(sizes)]
