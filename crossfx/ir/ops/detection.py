"""Reading an image at regions of interest, and at learned offsets.

`x` is [batch, channels, height, width]. A region is a row of `boxes`, which holds x1, y1, x2 and y2
before they are multiplied by `scale`, and lies in the image that `images` names for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from crossfx.ir import dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32, require
from crossfx.ir.dims import Dim
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.control import loop_while
from crossfx.ir.ops.creation import arange, full, full_like, positions, scalar
from crossfx.ir.ops.indexing import check, checked_index, take
from crossfx.ir.ops.linalg import matmul
from crossfx.ir.ops.reduction import max_
from crossfx.ir.ops.resize import grid_sample


@composite
@in_float32
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: Sequence[int],
    scale: float,
    samples: int,
    aligned: bool,
) -> Value:
    """Each bin is the mean of `samples` squared points, or if that is 0, of about one a pixel."""
    read = _reader(x, images)
    starts, ends = _corners(boxes * scale - 0.5 * aligned)
    extents = [end - start for start, end in zip(starts, ends, strict=True)]
    bins = [(e if aligned else el.maximum(e, 1)) / n for e, n in zip(extents, size, strict=True)]
    counts = [full_like(b, samples) if samples > 0 else el.maximum(el.ceil(b), 0) for b in bins]

    def taps(axis: int, step: Value) -> list[tuple[Value, Value]]:
        """Positions and weights for one sample of each bin. Beyond a pixel outside, it is 0."""
        length = x.shape[axis + 2]
        within = (step + 0.5) * bins[axis] / counts[axis]
        at = starts[axis] + _bin_numbers(size, axis, x.dtype) * bins[axis] + within
        is_counted = (step < counts[axis]) & (at >= -1) & (at <= length)
        at = el.minimum(el.where(at > 0, at, 0), length - 1)
        low = el.floor(at)
        shares = {0: 1 - (at - low), 1: at - low}
        return [
            (el.minimum(low + n, length - 1), el.where(is_counted, shares[n], 0)) for n in shares
        ]

    def add_sample(total: Value, row: Value, column: Value) -> Value:
        for (y, by_y), (z, by_z) in itertools.product(taps(0, row), taps(1, column)):
            total = total + read(y, z) * sh.unsqueeze(by_y * by_z, -1)
        return total

    zeros = full(shape=(boxes.shape[0], *size, x.shape[1]), value=0, dtype=x.dtype)
    total = _fold_over_grid(add_sample, zeros, counts)
    return sh.move_axis(total / sh.unsqueeze(el.maximum(counts[0] * counts[1], 1), -1), -1, 1)


@composite
@in_float32
def roi_pool(x: Value, boxes: Value, images: Value, *, size: Sequence[int], scale: float) -> Value:
    """The maximum of each bin's whole pixels, passing over NaN, and 0 for an empty bin."""
    read, scaled = _reader(x, images), boxes * scale
    whole = el.trunc(scaled)
    starts, ends = _corners(whole + el.trunc((scaled - whole) * 2))  # Ties round away from 0.
    firsts, counts = [], []
    for axis, (start, end) in enumerate(zip(starts, ends, strict=True)):
        width, number = (
            el.maximum(end - start + 1, 1) / size[axis],
            _bin_numbers(size, axis, x.dtype),
        )
        first, last = (
            el.minimum(el.maximum(edge + start, 0), x.shape[axis + 2])
            for edge in (el.floor(number * width), el.ceil((number + 1) * width))
        )
        firsts.append(first)
        counts.append(last - first)

    def take_larger(peak: Value, row: Value, column: Value) -> Value:
        found = read(
            firsts[0] + el.minimum(row, counts[0] - 1),
            firsts[1] + el.minimum(column, counts[1] - 1),
        )
        return el.where(found > peak, found, peak)

    shape, lowest = (boxes.shape[0], *size, x.shape[1]), float(dtypes.finfo(x.dtype).min)
    peak = _fold_over_grid(take_larger, full(shape=shape, value=lowest, dtype=x.dtype), counts)
    is_filled = sh.unsqueeze((counts[0] > 0) & (counts[1] > 0), -1)
    return sh.move_axis(el.where(is_filled, peak, 0), -1, 1)


@composite
@in_float32
def deform_conv(
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None = None,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    offset_groups: int,
) -> Value:
    """`offset` holds a (y, x) pair for each offset group and position in the kernel."""
    (batch, channels, *plane), (count, _, *kernel) = x.shape, weight.shape
    output, samplers = offset.shape[2:], batch * offset_groups
    require(channels % offset_groups == 0, "the offset groups do not divide the channels")
    offset = sh.reshape(offset, shape=(samplers, *kernel, 2, *output))
    taps = (*kernel, *output)
    grid = []
    for axis in (1, 0):
        place = positions(taps, axis) * dilations[axis] - padding[axis]
        place = el.cast(place + positions(taps, axis + 2) * strides[axis], dtype=x.dtype)
        grid.append(((place + sh.select(offset, 3, axis)) * 2 + 1) / plane[axis] - 1)
    columns = grid_sample(
        sh.reshape(x, shape=(samplers, channels // offset_groups, *plane)),
        sh.flatten(sh.flatten(sh.stack(grid, -1), 3, 4), 1, 2),
        mode="linear",
        border="zeros",
        align_corners=False,
    )
    if mask is not None:
        columns = columns * sh.reshape(mask, shape=(samplers, 1, *columns.shape[2:]))
    filters = sh.reshape(weight, shape=(groups, count // groups, weight.size // count))
    columns = sh.reshape(columns, shape=(batch, groups, filters.shape[2], columns.shape[3]))
    result = sh.reshape(matmul(filters, columns), shape=(batch, count, *output))
    return result if bias is None else result + sh.along(bias, 1, 4)


def _corners(boxes: Value) -> tuple[list[Value], list[Value]]:
    """The first and the last (y, x) of each box, shaped to broadcast against its bins."""
    # The frameworks cast them to integers, which C leaves undefined for these.
    boxes = check(boxes, el.isfinite(boxes), message="a box is not finite. Check the inputs.")
    require(boxes.ndim == 2 and boxes.shape[1] == 4, "a box needs four coordinates")
    left, top, right, bottom = sh.split(sh.unsqueeze(boxes, 1), [1] * 4, 2)
    return [top, left], [bottom, right]


def _bin_numbers(size: Sequence[Dim], axis: int, dtype: str) -> Value:
    return sh.along(arange(0, 1, size[axis], dtype), axis, 2)


def _reader(x: Value, images: Value) -> Callable[[Value, Value], Value]:
    """A function from the row and column of each bin to that pixel's channels, as a last axis."""
    batch, _, height, width = x.shape
    pixels = sh.flatten(sh.move_axis(x, 1, -1), 0, 2)
    first_rows = sh.along(checked_index(images, size=batch, wrap=False), 0, 3) * height

    def read(row: Value, column: Value) -> Value:
        row, column = (el.cast(el.where(at > 0, at, 0), dtype="int64") for at in (row, column))
        return take(pixels, (first_rows + row) * width + column, axis=0)

    return read


def _fold_over_grid(
    step: Callable[[Value, Value, Value], Value], start: Value, counts: Sequence[Value]
) -> Value:
    """``step(total, row, column)`` for as many rows and columns as any bin has."""
    sane = [el.cast(el.where(count < 2**31, count, 0), dtype="int64") for count in counts]
    height, width = (max_(sh.pad(sh.flatten(count), widths=[(0, 1)])) for count in sane)

    def advance(done: Value, total: Value) -> tuple[Value, Value]:
        row, column = el.trunc_divide(done, width), el.fmod(done, width)
        return done + 1, step(total, *(el.cast(at, dtype=start.dtype) for at in (row, column)))

    initial = scalar(0, "int64"), start
    return loop_while(lambda done, total: done < height * width, advance, initial)[1]
