"""Tensors made from sizes and literals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from crossfx.errors import Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.paddle import bridge, const_eval, numbers, routing
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.rules.operands import (
    DType,
    Integer,
    Integers,
    Number,
    as_dim,
    as_dims,
    as_int,
    filled,
    optional_dtype,
    scalar_for,
)
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dims, dtypes, nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require
from crossfx.ir.dims import SymDim


def literal(data: object, dtype: str | None = None) -> Value:
    """What `paddle.to_tensor` makes of numbers, arrays, tensors and lists of them."""
    if nest.leaves(data, Value | SymDim | numbers.SymbolicScalar):
        return _assembled(data, dtype or _natural_dtype(nest.leaves(data)))
    with routing.handled_by(None):
        array = bridge.to_numpy(paddle.to_tensor(data, dtype))
    if array.ndim == 0 and array.dtype.name in dtypes.ALL:
        return ops.scalar(array.item(), array.dtype.name)
    return ops.constant(array)


def _natural_dtype(parts: Sequence[Any]) -> str:
    """NumPy stacks the parts, and Paddle keeps the dtype only if tensors are among them."""
    tensor_dtypes = {part.dtype for part in parts if isinstance(part, Value)}
    has_floats = any(isinstance(part, float) for part in parts)
    if not tensor_dtypes:
        return paddle.get_default_dtype() if has_floats else "int64"
    has_numbers = not all(isinstance(part, Value) for part in parts)
    numeric = ["float64" if has_floats else "int64"] * has_numbers
    return np.result_type(*map(dtypes.to_numpy, [*tensor_dtypes, *numeric])).name


def _assembled(data: object, dtype: str) -> Value:
    if isinstance(data, list | tuple):
        return ops.stack([_assembled(item, dtype) for item in data])
    return ops.cast(data, dtype=dtype) if isinstance(data, Value) else filled((), data, dtype)


@FUNCTIONS.rule(paddle.tensor.creation._to_tensor_non_static)
def _to_tensor(data: object, dtype: DType, _place: object, _stop_gradient: bool) -> Value:
    return literal(data, dtype and dtype_name(dtype))


@KERNELS.rule()
def full(shape: Integers, value: Number, dtype: DType, _place: object) -> Value:
    if dtype_name(dtype) not in dtypes.ALL:
        raise Unsupported(f"{dtype_name(dtype)} is not supported")
    return filled(as_dims(shape), value, dtype_name(dtype))


@KERNELS.rule("full_")
def _full_in_place(
    _output: Value, shape: Integers, value: Number, dtype: DType, _place: object
) -> Value:
    return full(shape, value, dtype, None)


@KERNELS.rule()
def full_like(x: Value, value: Number, dtype: DType | None = None, _place: object = None) -> Value:
    """Paddle passes a whole number on as a double."""
    return filled(
        x.shape, float(value) if type(value) is int else value, optional_dtype(dtype, x.dtype)
    )


@KERNELS.rule()
def fill(x: Value, value: Number = 0) -> Value:
    return filled(x.shape, value, x.dtype)


@KERNELS.rule("zeros", "empty")
def zeros(shape: Integers, dtype: DType, _place: object) -> Value:
    return full(shape, 0, dtype, None)


@KERNELS.rule()
def ones(shape: Integers, dtype: DType, _place: object) -> Value:
    return full(shape, 1, dtype, None)


@KERNELS.rule("zeros_like", "empty_like")
def zeros_like(x: Value, dtype: DType | None = None, _place: object = None) -> Value:
    return full_like(x, 0, dtype)


@KERNELS.rule()
def ones_like(x: Value, dtype: DType | None = None, _place: object = None) -> Value:
    return full_like(x, 1, dtype)


@KERNELS.rule("assign_value_")
def _assign_value(
    _output: Value, shape: Integers, dtype: DType, values: Any, _place: object
) -> Value:
    return ops.constant(np.reshape(values, shape), dtype_name(dtype))


@KERNELS.rule()
def arange(start: object, end: object, step: object, dtype: DType, _place: object) -> Value:
    """Each bound is first converted to the result's dtype."""
    dtype = dtype_name(dtype)
    start, end, step = (_bound(number, dtype) for number in (start, end, step))
    require(step != 0, "the step of a range is 0")
    if dtype in dtypes.FLOATS and not nest.leaves((start, end, step), SymDim):
        wide = np.dtype(dtypes.widened(dtype)).type
        size = max(math.ceil((wide(end) - wide(start)) / wide(step)), 0)
        return ops.arange(start, step, size, dtype)
    span, stride = (end - start, step) if step > 0 else (start - end, -step)
    return ops.arange(start, step, dims.maximum(dims.ceil_divide(span, stride), 0), dtype)


def _bound(number: Any, dtype: str) -> Any:
    if isinstance(number, Value):
        number = const_eval.items(number, "the length of a range").item()
    number = number.item() if isinstance(number, np.generic) else number
    if dtype not in dtypes.FLOATS or isinstance(number, int | SymDim):
        return as_dim(number)
    ratio = scalars.exact_ratio(numbers.unwrap(number))
    if ratio and ratio[1] == 1:
        return ratio[0]
    rounded = float(dtypes.to_numpy(dtype).type(float(number)))
    return int(rounded) if rounded.is_integer() else rounded


@FUNCTIONS.rule(paddle.arange, ignores=("device", "requires_grad", "pin_memory"))
def _arange(start: object, end: object, step: object, dtype: DType) -> Value:
    """Paddle's code passes the bounds to NumPy."""
    start, end = (0, start) if end is None else (start, end)
    are_whole = all(
        bound.dtype in dtypes.INTEGERS
        if isinstance(bound, Value)
        else isinstance(bound, int | np.integer | SymDim)
        for bound in (start, end, step)
    )
    natural = "int64" if are_whole else paddle.get_default_dtype()
    return arange(start, end, step, optional_dtype(dtype, natural), None)


@KERNELS.rule()
def linspace(start: Value, stop: Value, number: Value, dtype: DType, _place: object) -> Value:
    size, dtype = as_dim(number), dtype_name(dtype)
    start, stop = (scalar_for(scalar_for(end, dtype), "float64") for end in (start, stop))
    steps = ops.cast(ops.iota(size=size), dtype="float64")
    step = (stop - start) / dims.maximum(size - 1, 1)
    from_stop = stop - (size - 1 - steps) * step
    is_near_start = steps < dims.maximum(size // 2, 1)
    return ops.cast(ops.where(is_near_start, start + steps * step, from_stop), dtype=dtype)


@KERNELS.rule()
def logspace(
    start: Value, stop: Value, num: Value, base: Value, dtype: DType, _place: object
) -> Value:
    base = scalar_for(scalar_for(base, dtype_name(dtype)), "float64")
    return ops.cast(base ** linspace(start, stop, num, "float64", None), dtype=dtype_name(dtype))


@KERNELS.rule()
def eye(num_rows: Integer, num_columns: Integer, dtype: DType, _place: object) -> Value:
    return ops.eye(as_dim(num_rows), as_dim(num_columns), dtype_name(dtype))


@KERNELS.rule()
def tril(x: Value, diagonal: Integer = 0) -> Value:
    return ops.tril(x, as_dim(diagonal))


@KERNELS.rule()
def triu(x: Value, diagonal: Integer = 0) -> Value:
    return ops.triu(x, as_dim(diagonal))


@KERNELS.rule()
def tril_indices(rows: int, cols: int, offset: int, dtype: DType, _place: object) -> Value:
    return ops.constant(np.tril_indices(as_int(rows), offset, as_int(cols)), dtype_name(dtype))


@KERNELS.rule()
def triu_indices(row: int, col: int, offset: int, dtype: DType, _place: object) -> Value:
    return ops.constant(np.triu_indices(as_int(row), offset, as_int(col)), dtype_name(dtype))


@KERNELS.rule()
def sequence_mask(x: Value, max_len: Integer, out_dtype: DType) -> Value:
    length = as_dim(max_len)
    if length < 0:
        length = as_dim(ops.max(x))
    mask = ops.iota(size=length) < ops.unsqueeze(ops.cast(x, dtype="int64"), -1)
    return ops.cast(mask, dtype=dtype_name(out_dtype))


@KERNELS.rule()
def shape64(input: Value) -> Value:
    if input.spec.is_static:
        return ops.constant(input.shape, "int64")
    return ops.concat([filled((1,), size, "int64") for size in input.shape], axis=0)


@KERNELS.rule()
def shape(input: Value) -> Value:
    return ops.cast(shape64(input), dtype="int32")


@KERNELS.rule()
def numel(x: Value) -> Value:
    return ops.scalar(x.size, "int64")


@KERNELS.rule()
def is_empty(x: Value) -> Value:
    return ops.scalar(dims.equal(x.size, 0), "bool")


@KERNELS.rule()
def range_v2(start: object, end: object, step: object, dtype: DType, _place: object) -> Value:
    """Unlike `arange`, it includes the end."""
    start, end, step = (
        const_eval.as_number(_bound(x, dtype_name(dtype))) for x in (start, end, step)
    )
    require(step != 0 and (end - start) * step >= 0, "the step does not lead to the end")
    return ops.arange(start, step, int((end - start) / step) + 1, dtype_name(dtype))
