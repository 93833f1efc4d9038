"""Ops that move elements without changing them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import T, Trait, normalise_axis, primitive, require
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.dtypes import Scalar
from crossfx.ir.ops.elementwise import common_dtype, unchanged
from crossfx.ir.specs import Shaped, TensorSpec

# (before, after) for each axis.
Widths = Sequence[Sequence[Dim]]

_VIEW = Trait.MOVES_DATA | Trait.STRIDED_VIEW


def replaced(items: Sequence[T], index: int, *new: T) -> tuple[T, ...]:
    """`items` with the one at `index` replaced by any number of others."""
    return (*items[:index], *new, *items[index + 1 :])


def same_shape(left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    return len(left) == len(right) and all(map(dims.equal, left, right))


@primitive(lambda x, *, shape: x.reshape(shape), unchanged, _VIEW | Trait.LAYOUT_ONLY)
def reshape(x: Shaped, *, shape: Sequence[Dim]) -> TensorSpec:
    """Every size is given: see `resolve_shape` for -1."""
    require(all(size >= 0 for size in shape), f"{shape} has a negative size")
    require(dims.equal(x.size, dims.product(shape)), f"{shape} has another number of elements")
    return TensorSpec(shape, x.dtype)


def _in_order(spec: TensorSpec, x: Value, *, permutation: Sequence[int]) -> Value | None:
    return x if permutation == tuple(range(x.ndim)) else None


@primitive(lambda x, *, permutation: x.transpose(permutation), _in_order, _VIEW | Trait.LAYOUT_ONLY)
def transpose(x: Shaped, *, permutation: Sequence[int]) -> TensorSpec:
    require(sorted(permutation) == list(range(x.ndim)), f"{permutation} is not a permutation")
    return TensorSpec([x.shape[axis] for axis in permutation], x.dtype)


@primitive(
    lambda x, *, shape: np.broadcast_to(x, shape), unchanged, Trait.MOVES_DATA | Trait.LAYOUT_ONLY
)
def broadcast_to(x: Shaped, *, shape: Sequence[Dim]) -> TensorSpec:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = len(shape) >= x.ndim and all(old == 1 or dims.equal(old, new) for old, new in pairs)
    require(fits and all(size >= 0 for size in shape), f"it does not broadcast to {shape}")
    return TensorSpec(shape, x.dtype)


def _slice(x: np.ndarray, *, axis: int, start: int, size: int, step: int) -> np.ndarray:
    return x[(slice(None),) * axis + (slice(start, start + size * step, step),)]


@primitive(_slice, unchanged, _VIEW)
def slice_(x: Shaped, *, axis: int, start: Dim, size: Dim, step: int = 1) -> TensorSpec:
    """`size` elements, all within bounds: see `slice_range` for Python's rules."""
    require(step >= 1 and start >= 0 and size >= 0, "the start, size or step is out of range")
    is_inside = size == 0 or dims.expect(start + (size - 1) * step < x.shape[axis])
    require(is_inside, "the slice is out of bounds")
    return TensorSpec(replaced(x.shape, axis, size), x.dtype)


def _only_piece(spec: TensorSpec, pieces: tuple[Value, ...], *, axis: int) -> Value | None:
    return next((piece for piece in pieces if piece.spec == spec), None)


@primitive(lambda pieces, *, axis: np.concatenate(pieces, axis), _only_piece, Trait.MOVES_DATA)
def concat(pieces: Sequence[Shaped], *, axis: int) -> TensorSpec:
    dtype, first = common_dtype(pieces), pieces[0].shape
    for piece in pieces:
        fits = same_shape(replaced(piece.shape, axis), replaced(first, axis))
        require(fits and piece.ndim == len(first), f"the shapes differ beyond axis {axis}")
    return TensorSpec(replaced(first, axis, sum(piece.shape[axis] for piece in pieces)), dtype)


@primitive(lambda x, *, axes: np.flip(x, axes), lambda spec, x, *, axes: None if axes else x, _VIEW)
def flip(x: Shaped, *, axes: Sequence[int]) -> TensorSpec:
    return TensorSpec(x.shape, x.dtype)


def _pad(x: np.ndarray, *, widths: Widths, value: Scalar) -> np.ndarray:
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    padded = np.full(shape, np.array(dtypes.coerce(value, x.dtype.name)).astype(x.dtype))
    padded[tuple(slice(w[0], w[0] + size) for size, w in zip(x.shape, widths, strict=True))] = x
    return padded


@primitive(_pad, unchanged)
def pad(x: Shaped, *, widths: Widths, value: Scalar = 0) -> TensorSpec:
    """`widths` has (before, after) for every axis, none negative: see `pad_or_crop`."""
    require(len(widths) == x.ndim, "each axis needs a pair of widths")
    require(all(width >= 0 for pair in widths for width in pair), "a width is negative")
    return TensorSpec([size + sum(w) for size, w in zip(x.shape, widths, strict=True)], x.dtype)


def sliding_windows(x: np.ndarray, *, axis: int, size: int, step: int, dilation: int) -> np.ndarray:
    view = np.lib.stride_tricks.sliding_window_view(x, (size - 1) * dilation + 1, axis)
    return view[(slice(None),) * axis + (slice(None, None, step), ..., slice(None, None, dilation))]


@primitive(sliding_windows)
def windows(x: Shaped, *, axis: int, size: Dim, step: Dim = 1, dilation: int = 1) -> TensorSpec:
    """`axis` counts the windows, and a new last axis runs through each."""
    count = window_count(x.shape[axis], size, step, dilation)
    return TensorSpec((*replaced(x.shape, axis, count), size), x.dtype)


def window_count(length: Dim, size: Dim, step: Dim, dilation: int) -> Dim:
    require(
        size >= 1 and step >= 1 and dilation >= 1, "sizes, steps and dilations must be positive"
    )
    slack = length - (size - 1) * dilation - 1
    require(slack >= 0, f"a window of {size} does not fit in {length}")
    return slack // step + 1


def resolve_shape(x: Value, shape: Sequence[Dim]) -> Shape:
    """`shape` with a -1 replaced by the size that `x` calls for."""
    known = dims.product(size for size in shape if size != -1)
    is_clear = -1 not in shape or dims.is_data_dependent(known) or known > 0
    require(is_clear, f"{tuple(shape)} is ambiguous for an empty tensor")
    return tuple(x.size // known if size == -1 else size for size in shape)


def flatten(x: Value, first: int = 0, last: int = -1) -> Value:
    if x.ndim == 0:
        return reshape(x, shape=(1,))
    first, last = normalise_axis(first, x.ndim), normalise_axis(last, x.ndim)
    merged = dims.product(x.shape[first : last + 1])
    return reshape(x, shape=(*x.shape[:first], merged, *x.shape[last + 1 :]))


def unsqueeze(x: Value, axis: int) -> Value:
    axis = normalise_axis(axis, x.ndim + 1)
    return reshape(x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Value, axes: Sequence[int] | None = None) -> Value:
    """Drop those of `axes` whose size is 1. A symbolic size among them gets a guard."""
    chosen = range(x.ndim) if axes is None else [axis % max(x.ndim, 1) for axis in axes]
    kept = [
        size for axis, size in enumerate(x.shape) if axis not in chosen or not dims.equal(size, 1)
    ]
    return reshape(x, shape=kept)


def swap_axes(x: Value, first: int, second: int) -> Value:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return transpose(x, permutation=order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(normalise_axis(destination, x.ndim), order.pop(source))
    return transpose(x, permutation=order)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along `axis` of a tensor with `rank` dimensions."""
    return reshape(x, shape=(x.size, *[1] * (rank - axis - 1)))


def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    return concat([unsqueeze(piece, axis) for piece in pieces], axis=axis)


def split(x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    require(dims.equal(sum(sizes), x.shape[axis]), f"{tuple(sizes)} do not add up to the size")
    pieces = []
    start: Dim = 0
    for size in sizes:
        pieces.append(slice_(x, axis=axis, start=start, size=size))
        start += size
    return pieces


def select(x: Value, axis: int, index: Dim) -> Value:
    """``x[..., index, ...]``. A negative index counts from the end."""
    axis = normalise_axis(axis, x.ndim)
    start = index + x.shape[axis] if index < 0 else index
    return reshape(slice_(x, axis=axis, start=start, size=1), shape=replaced(x.shape, axis))


def slice_bounds(length: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The first position and the size of ``[start:stop:step]``, for a step above 0."""

    def clamped(bound: Dim) -> Dim:
        # Frameworks spell "to the end" as the largest 32-bit or 64-bit integer.
        if isinstance(bound, int) and not isinstance(length, int) and abs(bound) >= 2**31 - 1:
            return length if bound > 0 else 0
        return dims.maximum(bound + length, 0) if bound < 0 else dims.minimum(bound, length)

    first = 0 if start is None else clamped(start)
    last = length if stop is None else clamped(stop)
    is_one_end = (start == -1 and last == length) or (first == 0 and stop == 1)
    # Only a literal 1 broadcasts, which is worth a guard that the axis is not empty.
    if is_one_end and length >= 1:
        return (0 if stop == 1 else length - 1), 1
    return first, dims.maximum(dims.ceil_divide(last - first, step), 0)


def slice_range(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
    """``x[..., start:stop:step, ...]``, by Python's rules."""
    require(step != 0, "the step of a slice is 0")
    if step < 0:
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
        x, step = flip(x, axes=[axis]), -step
    first, size = slice_bounds(x.shape[axis], start, stop, step)
    return slice_(x, axis=axis, start=first, size=size, step=step)


def pad_or_crop(x: Value, widths: Sequence[Sequence[Dim]], value: Scalar = 0) -> Value:
    """Like `pad`, but a negative width removes elements."""
    x = pad(x, widths=[[dims.maximum(width, 0) for width in pair] for pair in widths], value=value)
    for axis, pair in enumerate(widths):
        before, after = (dims.maximum(-width, 0) for width in pair)
        x = slice_(x, axis=axis, start=before, size=x.shape[axis] - before - after)
    return x


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    rank = max(x.ndim, len(repeats))
    sizes = (*[1] * (rank - x.ndim), *x.shape)
    pairs = list(zip((*[1] * (rank - len(repeats)), *repeats), sizes, strict=True))
    spread = reshape(x, shape=[size for pair in pairs for size in (1, pair[1])])
    spread = broadcast_to(spread, shape=[size for pair in pairs for size in pair])
    return reshape(spread, shape=[count * size for count, size in pairs])


def repeat_each(x: Value, count: Dim, axis: int) -> Value:
    """Each slice along `axis`, `count` times in a row."""
    axis = normalise_axis(axis, x.ndim)
    size = x.shape[axis]
    spread = broadcast_to(unsqueeze(x, axis + 1), shape=replaced(x.shape, axis, size, count))
    return reshape(spread, shape=replaced(x.shape, axis, size * count))


def roll(x: Value, shift: Dim, axis: int) -> Value:
    size = x.shape[axis]
    if size == 0:
        return x
    shift %= dims.maximum(size, 1)
    head, tail = split(x, [size - shift, shift], axis)
    return concat([tail, head], axis=axis)


def diagonal(x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    """The diagonal of two axes, as a new last axis."""
    first, second = normalise_axis(first, x.ndim), normalise_axis(second, x.ndim)
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    rows, columns = x.shape[first], x.shape[second]
    flat = flatten(transpose(x, permutation=[*others, first, second]), -2)
    size = dims.maximum(dims.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    return slice_(flat, axis=-1, start=start, size=size, step=int(columns) + 1)
