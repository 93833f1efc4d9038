"""Reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from crossfx.frontends.paddle.rules.table import (
    FUNCTIONS,
    KERNELS,
    along_axis,
    axis_of,
    filled,
    scalar_for,
)
from crossfx.frontends.paddle.symbolic import known
from crossfx.frontends.paddle.symbolic.known import as_dim, as_int
from crossfx.ir import dtypes, ops
from crossfx.ir.builder import Value
from crossfx.ir.errors import Unsupported
from crossfx.ir.op import require

_COMBINE = {
    "assign": "replace",
    "add": "add",
    "mul": "multiply",
    "multiply": "multiply",
    "amax": "max",
    "amin": "min",
    "mean": "add",
}


@KERNELS.rule()
def gather(x: Value, index: Value, axis: Any = 0) -> Value:
    """Torch's index_select."""
    is_column = index.ndim == 2 and index.shape[1] == 1
    require(index.ndim <= 1 or is_column, "the index must be a vector")
    return index_select(x, ops.flatten(index) if is_column else index, axis)


@KERNELS.rule()
def index_select(x: Value, index: Value, axis: Any = 0) -> Value:
    return ops.index_select(x, index, axis=axis_of(x, axis), wrap=True)


@KERNELS.rule()
def index_sample(x: Value, index: Value) -> Value:
    return ops.gather(x, index, axis=1)


@KERNELS.rule()
def take_along_axis(arr: Value, indices: Value, axis: int) -> Value:
    return along_axis(
        arr,
        axis,
        lambda x, a: ops.gather(
            x, indices if arr.ndim else ops.flatten(indices), axis=a, wrap=True
        ),
    )


@FUNCTIONS.rule(paddle.take_along_axis)
def _take_along_axis(arr: Value, indices: Value, axis: int, broadcast: bool) -> Value:
    """Paddle's code broadcasts by comparing sizes, which would put guards on symbolic ones."""
    if not broadcast or arr.ndim != indices.ndim or not arr.ndim or 0 in (arr.size, indices.size):
        return NotImplemented
    axis = axis_of(arr, axis)
    common = ops.broadcast_shapes(*(ops.replaced(x.shape, axis, 1) for x in (arr, indices)))
    arr, indices = (
        ops.broadcast_to(x, shape=ops.replaced(common, axis, x.shape[axis])) for x in (arr, indices)
    )
    return take_along_axis(arr, indices, axis)


def _columns(index: Value) -> list[Value]:
    return [ops.select(index, -1, column) for column in range(as_int(index.shape[-1]))]


@KERNELS.rule()
def gather_nd(x: Value, index: Value) -> Value:
    if index.shape[-1] == 0:
        return ops.broadcast_to(x, shape=(*index.shape[:-1], *x.shape))
    return ops.index(x, _columns(index))


@KERNELS.rule()
def scatter_nd_add(x: Value, index: Value, updates: Value) -> Value:
    return ops.index_put(x, _columns(index), updates, combine="add")


@KERNELS.rule()
def scatter(x: Value, index: Value, updates: Value, overwrite: bool = True) -> Value:
    """Without `overwrite`, the rows that are named start from zero and add up."""
    rows = ops.checked_index(ops.flatten(index), size=x.shape[0], wrap=True)
    updates = updates if index.ndim else ops.unsqueeze(updates, 0)
    updates = ops.slice(updates, axis=0, start=0, size=rows.size)
    if overwrite:
        return ops.scatter(x, rows, updates)
    return ops.scatter(
        ops.scatter(x, rows, ops.full_like(updates, 0)), rows, updates, combine="add"
    )


@KERNELS.rule()
def index_add(x: Value, index: Value, add_value: Value, axis: int = 0) -> Value:
    return ops.index_put(x, [*[None] * axis_of(x, axis), index], add_value, combine="add")


@KERNELS.rule()
def index_put(x: Value, indices: Sequence[Value], value: Value, accumulate: bool = False) -> Value:
    if any(index.dtype == "bool" for index in indices):
        mask = indices[0]
        if len(indices) > 1 or value.size != 1:
            raise Unsupported("how many values a mask takes depends on the data")
        mask = ops.reshape(mask, shape=(*mask.shape, *[1] * (x.ndim - mask.ndim)))
        value = ops.reshape(value, shape=())
        return ops.where(mask, x + value if accumulate else value, x)
    return ops.index_put(x, indices, value, combine="add" if accumulate else "replace")


@KERNELS.rule()
def put_along_axis(
    arr: Value,
    indices: Value,
    values: Value,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
) -> Value:
    require(reduce in _COMBINE, f"{reduce!r} is no way to reduce")
    for each, size in enumerate(indices.shape):
        values = ops.slice(values, axis=each, start=0, size=size)

    def put(x: Value, updates: Value, combine: str) -> Value:
        return ops.scatter_elements(x, indices, updates, axis=axis, combine=combine, wrap=True)

    # Any one of the values serves as the start of a maximum or a minimum.
    neutral = {"add": 0, "multiply": 1}.get(_COMBINE[reduce])
    start = values if neutral is None else ops.full_like(values, neutral)
    result = put(arr if include_self else put(arr, start, "replace"), values, _COMBINE[reduce])
    if reduce != "mean":
        return result
    counts = put(ops.full_like(arr, include_self), ops.full_like(values, 1), "add")
    divide = ops.divide if arr.dtype in dtypes.FLOATS else ops.floor_divide
    return divide(result, ops.maximum(counts, 1))


@FUNCTIONS.rule(paddle.put_along_axis)
def _put_along_axis(
    arr: Value, indices: Value, values: Any, axis: int, broadcast: bool, **options: Any
) -> Value:
    """Without `broadcast`, Paddle's code branches on the indices to check their range."""
    if broadcast:
        return NotImplemented
    if not isinstance(values, Value):
        values = filled(indices.shape, values, arr.dtype)
    return put_along_axis(arr, indices, values, axis, **options)


@KERNELS.rule("embedding", "embedding_with_scaled_gradient")
def embedding(x: Value, weight: Value, padding_idx: int = -1, _sparse: bool = False) -> Value:
    rows = ops.embedding(weight, x)
    return rows if padding_idx < 0 else ops.where(ops.unsqueeze(x == padding_idx, -1), 0, rows)


@KERNELS.rule()
def one_hot(x: Value, num_classes: Any) -> Value:
    return ops.one_hot(x, classes=as_dim(num_classes), dtype="float32")


@KERNELS.rule()
def nonzero(condition: Value) -> Value:
    remedy = "Use paddle.where(condition, x, y) to select values at a fixed shape."
    return ops.constant(np.argwhere(known.fixed_elements(condition, "nonzero's shape", remedy)))


@KERNELS.rule()
def searchsorted(
    sorted_sequence: Value, values: Value, out_int32: bool = False, right: bool = False
) -> Value:
    if sorted_sequence.dtype != values.dtype:
        sorted_sequence, values = (ops.cast(x, dtype="float64") for x in (sorted_sequence, values))
    edges = sorted_sequence if sorted_sequence.ndim == 1 else ops.unsqueeze(sorted_sequence, -2)
    column = ops.unsqueeze(values, -1)
    is_before = ~(edges > column if right else edges >= column)
    return ops.sum(ops.cast(is_before, dtype="int32" if out_int32 else "int64"), axes=[-1])


@KERNELS.rule()
def fill_diagonal(x: Value, value: Any = 0, offset: int = 0, wrap: bool = False) -> Value:
    if x.ndim != 2 or (wrap and x.shape[0] > x.shape[1]):
        raise Unsupported("only the plain diagonal of a matrix can be filled")
    rows, columns = ops.positions(x.shape, 0), ops.positions(x.shape, 1)
    is_filled = (columns - rows == offset) & (rows < x.shape[1])
    return ops.where(is_filled, scalar_for(value, x.dtype), x)
