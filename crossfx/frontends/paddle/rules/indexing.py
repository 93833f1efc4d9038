"""Reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Sequence

import paddle

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.rules.operands import (
    Integer,
    Integers,
    Number,
    along_axis,
    as_dim,
    as_int,
    axis_of,
    filled,
    scalar_for,
)
from crossfx.frontends.paddle.rules.shape import strided_slice
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require

_COMBINE: dict[str, ops.Combine] = {
    "assign": "replace",
    "add": "add",
    "mul": "multiply",
    "multiply": "multiply",
    "amax": "max",
    "amin": "min",
    "mean": "add",
}


@KERNELS.rule()
def gather(x: Value, index: Value, axis: Integers = 0) -> Value:
    """Torch's index_select."""
    is_column = index.ndim == 2 and index.shape[1] == 1
    require(index.ndim <= 1 or is_column, "the index must be a vector")
    return index_select(x, ops.flatten(index) if is_column else index, axis)


@KERNELS.rule()
def index_select(x: Value, index: Value, axis: Integers = 0) -> Value:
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

    def put(x: Value, updates: Value, combine: ops.Combine, places: Value = indices) -> Value:
        return ops.scatter_elements(x, places, updates, axis=axis, combine=combine, wrap=True)

    combine, start = _COMBINE[reduce], arr
    if combine in ("max", "min"):
        # The first value is the start, and a NaN among the later ones loses every comparison.
        if not include_self:
            backwards = [ops.flip(each, axes=[axis]) for each in (values, indices)]
            start = put(arr, backwards[0], "replace", backwards[1])
        loser = (dtypes.lowest if combine == "max" else dtypes.highest)(arr.dtype)
        values = ops.where(ops.isnan(values), loser, values)
    elif not include_self:
        start = put(arr, ops.full_like(values, combine == "multiply"), "replace")
    result = put(start, values, combine)
    if reduce != "mean":
        return result
    counts = put(ops.full_like(arr, include_self), ops.full_like(values, 1), "add")
    divide = ops.divide if arr.dtype in dtypes.FLOATS else ops.floor_divide
    return divide(result, ops.maximum(counts, 1))


@FUNCTIONS.rule(paddle.put_along_axis)
def _put_along_axis(
    arr: Value,
    indices: Value,
    values: object,
    axis: int,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> Value:
    """Without `broadcast`, Paddle's code branches on the indices to check their range."""
    if broadcast:
        return NotImplemented
    if not isinstance(values, Value):
        values = filled(indices.shape, values, arr.dtype)
    return put_along_axis(arr, indices, values, axis, reduce, include_self)


@KERNELS.rule("embedding", "embedding_with_scaled_gradient")
def embedding(x: Value, weight: Value, padding_idx: int = -1, _sparse: bool = False) -> Value:
    rows = ops.embedding(weight, x, padding_idx=padding_idx if padding_idx >= 0 else None)
    return (
        rows
        if padding_idx < 0
        else ops.where(ops.unsqueeze(ops.equal(x, padding_idx), -1), 0, rows)
    )


@KERNELS.rule()
def one_hot(x: Value, num_classes: Integer) -> Value:
    return ops.one_hot(x, classes=as_dim(num_classes), dtype="float32")


@KERNELS.rule()
def searchsorted(
    sorted_sequence: Value, values: Value, out_int32: bool = False, right: bool = False
) -> Value:
    if sorted_sequence.dtype != values.dtype:
        sorted_sequence, values = (ops.cast(x, dtype="float64") for x in (sorted_sequence, values))
    edges = sorted_sequence if sorted_sequence.ndim == 1 else ops.unsqueeze(sorted_sequence, -2)
    column = ops.unsqueeze(values, -1)
    # Paddle puts either infinity at the end.
    is_before = ~(edges > column if right else edges >= column) | ops.isinf(column)
    return ops.sum(ops.cast(is_before, dtype="int32" if out_int32 else "int64"), axes=[-1])


@KERNELS.rule()
def fill_diagonal(x: Value, value: Number = 0, offset: int = 0, wrap: bool = False) -> Value:
    if x.ndim != 2:
        raise Unsupported("only the diagonal of a matrix can be filled")
    rows, columns = ops.positions(x.shape, 0), ops.positions(x.shape, 1)
    rows = ops.fmod(rows, x.shape[1] + 1) if wrap else rows
    is_filled = (columns - rows == offset) & (rows < x.shape[1])
    return ops.where(is_filled, scalar_for(value, x.dtype), x)


@KERNELS.rule()
def fill_diagonal_tensor(
    x: Value, y: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    return _placed(x, ops.diagonal(ops.offsets_of(x), offset, dim1, dim2), y)


@KERNELS.rule()
def multiplex(inputs: Sequence[Value], index: Value) -> Value:
    choices = ops.checked_index(ops.flatten(index), size=len(inputs), wrap=False)
    rows = inputs[0].shape[0]
    return ops.take(
        ops.concat(inputs, axis=0), choices * rows + ops.iota(size=choices.size), axis=0
    )


@KERNELS.rule()
def shard_index(
    input: Value, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Value:
    size = -(-index_num // nshards)
    index = ops.cast(ops.checked_index(input, size=index_num, wrap=False), dtype=input.dtype)
    return ops.where(ops.trunc_divide(index, size) == shard_id, ops.fmod(index, size), ignore_value)


@KERNELS.rule()
def gather_tree(ids: Value, parents: Value) -> Value:
    """Follow each beam back from the last step."""
    beams = ops.broadcast_to(ops.iota(size=ids.shape[2]), shape=ids.shape[1:])
    steps = []
    for step in reversed(range(as_int(ids.shape[0]))):
        steps.append(ops.gather(ops.select(ids, 0, step), beams, axis=1))
        beams = ops.gather(ops.select(parents, 0, step), beams, axis=1)
    return ops.stack(steps[::-1])


@FUNCTIONS.rule(paddle.masked_scatter)
def _masked_scatter(x: Value, mask: Value, value: Value) -> Value:
    """Paddle's code branches on whether there are enough values."""
    return ops.masked_scatter(x, mask, value)


@KERNELS.rule()
def set_value_with_tensor(
    x: Value,
    values: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
) -> Value:
    if none_axes:
        raise Unsupported("new axes are not supported")
    places = strided_slice(ops.offsets_of(x), axes, starts, ends, steps)
    return _placed(x, ops.squeeze(places, decrease_axes), values)


def _placed(x: Value, offsets: Value, values: Value) -> Value:
    while values.ndim > offsets.ndim:
        values = ops.reshape(values, shape=values.shape[1:])
    return ops.put(x, offsets, values)
