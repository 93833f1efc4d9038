"""Reading and writing at computed positions.

`take` and `scatter` clamp an index into range, so no graph can touch other memory. Every composite
first passes the user's indices through `checked_index`, which raises as the frameworks do. Where a
composite has `wrap`, it says whether a negative index counts from the end or is an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from crossfx.errors import InputError
from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, primitive, require
from crossfx.ir.dims import Dim
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import arange, iota, positions
from crossfx.ir.specs import Shaped, TensorSpec

Combine = Literal["replace", "add", "multiply", "max", "min"]
_COMBINE = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


@primitive(lambda x, index, *, axis: np.take(x, index, axis, mode="clip"))
def take(x: Shaped, index: Shaped, *, axis: int) -> TensorSpec:
    """The axes of `index` take the place of `axis`."""
    el.common_dtype([index], ["int64"])
    _require_entries(x.shape[axis], index)
    return TensorSpec(sh.replaced(x.shape, axis, *index.shape), x.dtype)


def _scatter(x: np.ndarray, index: np.ndarray, updates: np.ndarray, *, combine: str) -> np.ndarray:
    result = x.astype(dtypes.widened(x.dtype.name))
    index = np.clip(index, 0, len(x) - 1)
    if combine == "replace":
        result[index] = updates
    else:
        _COMBINE[combine].at(result, index, updates.astype(result.dtype))
    return result


@primitive(_scatter)
def scatter(
    x: Shaped, index: Shaped, updates: Shaped, *, combine: Combine = "replace"
) -> TensorSpec:
    """A copy of `x` in which, for each i in turn, ``x[index[i]]`` takes in ``updates[i]``."""
    el.common_dtype([index], ["int64"])
    el.common_dtype([x, updates])
    require(combine == "replace" or combine in _COMBINE, f"{combine!r} is no way to combine")
    fits = x.ndim and index.ndim == 1 and sh.same_shape(updates.shape, index.shape + x.shape[1:])
    require(fits, "there must be one row of updates for each index")
    _require_entries(x.shape[0], index)
    return TensorSpec(x.shape, x.dtype)


def put(x: Value, offsets: Value, values: Value, combine: Combine = "replace") -> Value:
    """`scatter` into the flattened `x`. `values` broadcasts to the shape of `offsets`."""
    values = sh.flatten(sh.broadcast_to(values, shape=offsets.shape))
    flat = scatter(sh.flatten(x), sh.flatten(offsets), values, combine=combine)
    return sh.reshape(flat, shape=x.shape)


def _check(x: np.ndarray, valid: np.ndarray, *, message: str) -> np.ndarray:
    if not valid.all():
        raise InputError(message)
    return x


@primitive(_check)
def check(x: Shaped, valid: Shaped, *, message: str) -> TensorSpec:
    """`x`, unless any of `valid` is false: then the run ends in an InputError."""
    el.common_dtype([valid], ["bool"])
    return TensorSpec(x.shape, x.dtype)


def nonzero_divisor(y: Value) -> Value:
    """`y`, checked as a divisor if it is of an integer type."""
    if y.dtype in dtypes.FLOATS:
        return y
    return check(y, y != 0, message="an integer was divided by zero. Check the divisor's values.")


@composite
def checked_index(index: Value, *, size: Dim, wrap: bool) -> Value:
    """`index` as int64 from 0 to below `size`."""
    el.common_dtype([index], dtypes.INTEGERS)
    index = el.cast(index, dtype="int64")
    lowest = -size if wrap else 0
    message = f"an index is outside [{lowest}, {size}). Check the values of the inputs."
    index = check(index, (index >= lowest) & (index < size), message=message)
    return el.where(index < 0, index + size, index) if wrap else index


@composite
def index_select(x: Value, index: Value, *, axis: int, wrap: bool = False) -> Value:
    return take(x, checked_index(index, size=x.shape[axis], wrap=wrap), axis=axis)


@composite
def embedding(table: Value, index: Value, *, padding_idx: int | None = None) -> Value:
    """The row `padding_idx` is read like any other, but gets no gradient."""
    return take(table, checked_index(index, size=table.shape[0], wrap=False), axis=0)


@composite
def one_hot(index: Value, *, classes: Dim, dtype: str) -> Value:
    index = checked_index(index, size=classes, wrap=False)
    return el.cast(sh.unsqueeze(index, -1) == iota(size=classes), dtype=dtype)


def take_along(x: Value, index: Value, axis: int) -> Value:
    """`gather` for indices that are known to be in range."""
    return take(sh.flatten(x), _offsets_along(x.shape, index, axis), axis=0)


@composite
def gather(x: Value, index: Value, *, axis: int, wrap: bool = False) -> Value:
    """``x[i][index[i][j][k]][k]`` for axis 1. The result has the shape of `index`."""
    return take_along(x, checked_index(index, size=x.shape[axis], wrap=wrap), axis)


@composite
def scatter_elements(
    x: Value,
    index: Value,
    updates: Value,
    *,
    axis: int,
    combine: Combine = "replace",
    wrap: bool = False,
) -> Value:
    """The inverse of `gather`. `updates` broadcasts to the shape of `index`."""
    offsets = _offsets_along(x.shape, checked_index(index, size=x.shape[axis], wrap=wrap), axis)
    return put(x, offsets, updates, combine)


@composite
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    """NumPy's advanced indexing by integer tensors. None keeps an axis whole."""
    rows, offsets, lead = _as_rows(x, indices)
    picked = take(rows, offsets, axis=0)
    return sh.transpose(picked, permutation=_placement(offsets.ndim, lead, picked.ndim))


@composite
def index_put(
    x: Value, indices: Sequence[Value | None], values: Value, *, combine: Combine = "replace"
) -> Value:
    """A copy of `x` after ``x[indices] = values``. `values` broadcasts."""
    rows, offsets, lead = _as_rows(x, indices)
    picked = (*offsets.shape, *rows.shape[1:])
    order = _placement(offsets.ndim, lead, len(picked))
    while values.ndim > len(picked) and values.shape[0] == 1:
        values = sh.reshape(values, shape=values.shape[1:])
    values = sh.broadcast_to(values, shape=[picked[axis] for axis in order])
    values = sh.transpose(values, permutation=inverse_permutation(order))
    values = sh.reshape(values, shape=(offsets.size, *rows.shape[1:]))
    rows = scatter(rows, sh.flatten(offsets), values, combine=combine)
    front = _indexed_axes_first(indices, x.ndim)
    result = sh.reshape(rows, shape=[x.shape[axis] for axis in front])
    return sh.transpose(result, permutation=inverse_permutation(front))


@composite
def slice_update(x: Value, values: Value, *, axis: int, start: Dim, step: int = 1) -> Value:
    """A copy of `x` with `values` in place of a slice of their size."""
    size, length = values.shape[axis], x.shape[axis]
    if size == 0:
        return x
    if step == 1:
        before, _, after = sh.split(x, [start, size, length - start - size], axis)
        pieces = [piece for piece in (before, values, after) if piece.shape[axis] != 0]
        return sh.concat(pieces, axis=axis)
    offset = iota(size=length) - start
    source = el.trunc_divide(offset, step)
    inside = (offset >= 0) & (source * step == offset) & (source < size)
    return el.where(sh.along(inside, axis, x.ndim), take(values, source, axis=axis), x)


@composite
def pad_edges(
    x: Value, *, widths: sh.Widths, mode: Literal["reflect", "replicate", "circular"]
) -> Value:
    """Pad each axis with its own elements. A negative width removes elements."""
    for axis, (before, after) in enumerate(widths):
        if before == 0 and after == 0:
            continue
        size = x.shape[axis]
        require(size > 0, "an empty axis has no elements to pad with")
        source = arange(-before, 1, before + size + after, "int64")
        if mode == "reflect":
            require(before < size and after < size, "reflection needs widths below the size")
            source = size - 1 - abs(size - 1 - abs(source))
        elif mode == "circular":
            source = el.fmod(el.fmod(source, size) + size, size)
        x = take(x, source, axis=axis)
    return x


def inverse_permutation(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _require_entries(length: Dim, index: Shaped) -> None:
    """Clamping keeps an index inside an axis only if that is not empty, or there is no index."""
    require(dims.minimum(index.size, 1) <= length, "there is nothing to index")


def _offsets_along(shape: Sequence[Dim], index: Value, axis: int) -> Value:
    """Where in the flattened tensor each element of an elementwise index points."""
    require(index.ndim == len(shape), "the index needs the rank of the tensor")
    axis %= len(shape)
    offsets = index * dims.product(shape[axis + 1 :])
    for other, size in enumerate(index.shape):
        require(other == axis or size <= shape[other], "the index is larger than the tensor")
        if other != axis and size != 1:
            offsets = offsets + positions(index.shape, other) * dims.product(shape[other + 1 :])
    return offsets


def _indexed_axes_first(indices: Sequence[Value | None], rank: int) -> list[int]:
    return sorted(range(rank), key=lambda axis: axis >= len(indices) or indices[axis] is None)


def _as_rows(x: Value, indices: Sequence[Value | None]) -> tuple[Value, Value, int]:
    """`x` with its indexed axes merged in front, the rows to pick, and where the picks belong."""
    chosen = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(chosen and len(indices) <= x.ndim, "the number of indices does not fit the rank")
    offsets = None
    for axis, positions_along in chosen.items():
        checked = checked_index(positions_along, size=x.shape[axis], wrap=True)
        offsets = checked if offsets is None else offsets * x.shape[axis] + checked
    front = sh.transpose(x, permutation=_indexed_axes_first(indices, x.ndim))
    are_adjacent = max(chosen) - min(chosen) + 1 == len(chosen)
    rows = sh.flatten(front, 0, len(chosen) - 1)
    return rows, offsets, min(chosen) if are_adjacent else 0  # type: ignore[return-value]


def _placement(picks: int, lead: int, rank: int) -> list[int]:
    """The permutation that moves the first `picks` axes behind the next `lead`."""
    return [*range(picks, picks + lead), *range(picks), *range(picks + lead, rank)]
