"""Convolution by Winograd's F(2, 3) along one or two axes: 4 multiplications in place of 6 on each.

Each patch of the image, 4 long on those axes, is transformed, multiplied point by point with the
transformed filters (a matrix product over the channels for each point), and transformed back. The
transforms only add and subtract, so rounding is like that of the plain sum, and an output depends
on no input outside its window. The taps along any other axis count as further channels.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import ClassVar

import attrs
from tvm import tirx

from crossfx.backends.relax.cpu.kernels import formula
from crossfx.backends.relax.cpu.kernels.code import (
    CACHE_LINE,
    Buffer,
    Cursor,
    Expr,
    KernelWriter,
    cast,
    ceil_divide,
    index,
    magnitude,
    number,
    splat,
)
from crossfx.backends.relax.cpu.kernels.template import Access, Axis, Bound, Extent, Formula
from crossfx.backends.relax.cpu.kernels.tile import Tile

IMAGE, FILTERS, SIGNS = 1, 2, 3
# Along each axis, what a filter is multiplied by.
FILTER_TRANSFORM = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))

_MOST_PATCHES = 30
_ENOUGH_TASKS = 8
# Each task transforms its patches anew, which this many filters pay for.
_FEWEST_FILTERS = 128


@attrs.frozen
class TransformedAxis:
    """An axis with 3 taps and a stride of 1. A patch's two outputs are a dilation apart."""

    axis: Axis
    dilation: Extent
    bound: Bound

    def patches(self, code: KernelWriter) -> Expr:
        gap = code.size(self.dilation)
        return code.let(ceil_divide(code.size(self.axis.extent), gap * 2) * gap)

    def first_output(self, code: KernelWriter, patch: Expr) -> Expr:
        if self.dilation == 1:
            return code.let(patch * 2)
        return code.let(patch * 2 - code.divmod(patch, code.size(self.dilation))[1])

    def moved(self, cursor: Cursor, steps: Expr | int) -> Cursor:
        return cursor.moved(self.axis, cursor.code.size(self.dilation) * steps)


@attrs.frozen
class Winograd:
    """A task is a block of patches by a group of panels.

    `images` walks the batch and the axes that are not transformed, to which `taps` and `bounds`
    belong. FILTERS is [panel, point, tap, channel, column], and SIGNS has those of the plain
    filters as [3 for each of `plane`, tap, channel, filter]. The image's channels are contiguous,
    and its padding is not stored.
    """

    name: ClassVar[str] = "winograd"
    accesses: tuple[Access, ...]
    images: tuple[Axis, ...]
    plane: tuple[TransformedAxis, ...]
    taps: tuple[Axis, ...]
    bounds: tuple[Bound, ...]
    filters: Axis
    channels: Extent
    epilogue: Formula
    tile: Tile

    @property
    def _points(self) -> int:
        return 4 ** len(self.plane)

    def write(self, code: KernelWriter) -> None:
        tile, patches = self.tile, code.count(self.images)
        counts = [side.patches(code) for side in self.plane]
        for count in counts:
            patches = code.let(patches * count)
        width = code.count([self.filters])
        depth = code.let(code.count(self.taps) * code.size(self.channels))
        block = tile.even_block(code, patches, _MOST_PATCHES)
        blocks = code.let(ceil_divide(patches, block))
        panels = code.let(ceil_divide(width, tile.columns))
        wanted = ceil_divide(index(_ENOUGH_TASKS), tirx.max(blocks, index(1)))
        groups = code.let(tirx.min(wanted, ceil_divide(width, _FEWEST_FILTERS)))
        with code.tasks(blocks * groups, parallel=True) as task:
            number_of_block, group = code.divmod(task, groups)
            first = code.let(number_of_block * block)
            count = code.let(tirx.min(block, patches - first))
            # The odd pitch keeps the rows of a tile out of each other's cache sets.
            pitch = code.let(depth * self._points + CACHE_LINE)
            spectra = code.workspace(block * pitch, tile.dtype)
            with code.loop(count) as patch:
                cursor, _ = self._locate(code, first + patch, counts)
                with code.loop(code.count(self.taps)) as tap:
                    start = code.let(patch * pitch + tap * code.size(self.channels))
                    self._transform_patch(cursor.moved_to(self.taps, tap), spectra, start, depth)
            begin, end = (code.let(tirx.truncdiv(g * panels, groups)) for g in (group, group + 1))
            with code.loop(end - begin) as member:
                panel = code.let(begin + member)
                sums = self._multiply(code, (spectra, pitch), count, panel, depth)
                column = tile.column_of(code, panel, width)
                with code.loop(count) as patch:
                    cursor, corner = self._locate(code, first + patch, counts)
                    outputs = self._transform_back(code, sums, patch)
                    self._finish(cursor.moved(self.filters, column), outputs, corner)

    def _locate(
        self, code: KernelWriter, patch: Expr, counts: Sequence[Expr]
    ) -> tuple[Cursor, list[Expr]]:
        """The cursor at a patch, and the position of its first output on each of `plane`."""
        cursor, corner = Cursor.start(code, self.accesses), []
        for side, count in zip(self.plane[::-1], counts[::-1], strict=True):
            patch, position = code.divmod(patch, count)
            corner.append(side.first_output(code, position))
            cursor = cursor.moved(side.axis, corner[-1])
        return cursor.moved_to(self.images, patch), corner[::-1]

    def _transform_patch(self, cursor: Cursor, spectra: Buffer, start: Expr, depth: Expr) -> None:
        code, lanes = cursor.code, self.tile.lanes
        channels, zero = code.size(self.channels), splat(tirx.FloatImm(self.tile.dtype, 0), lanes)

        def read(corner: Cursor, sides: Sequence[TransformedAxis], pixels: list[Buffer]) -> None:
            if not sides:
                value = code.load(corner.tensor(IMAGE), corner.offsets[IMAGE] + channel, lanes)
                code.store(pixels[0], 0, value)
                return
            share = len(pixels) // 4
            for step in range(4):
                moved = sides[0].moved(corner, step)
                with code.when(moved.within(sides[0].bound)):
                    read(moved, sides[1:], pixels[step * share : (step + 1) * share])

        with code.vectors(channels, lanes) as channel:
            pixels = [code.spill(zero) for _ in range(self._points)]
            with code.when(*map(cursor.within, self.bounds)):
                read(cursor, self.plane, pixels)
            values = [code.load(pixel, 0, lanes) for pixel in pixels]
            for point, value in enumerate(_along_each_axis(code, _forward, values)):
                code.store(spectra, start + depth * point + channel, value)

    def _multiply(
        self, code: KernelWriter, left: tuple[Buffer, Expr], count: Expr, panel: Expr, depth: Expr
    ) -> Buffer:
        """One panel's sums, as [patch, point, column]. `left` is the spectra and their pitch."""
        tile, points, (spectra, pitch) = self.tile, self._points, left
        sums = code.scratch(_MOST_PATCHES * points * tile.columns, tile.dtype)
        filters = Cursor.start(code, self.accesses).tensor(FILTERS)
        steps, axes = code.let(ceil_divide(count, tile.rows)), [Axis(depth, (1,))]
        with code.loop(points) as point, code.loop(steps) as step:
            rows = [step * tile.rows + i for i in range(tile.rows)]
            starts = [code.let(tirx.min(row, count - 1) * pitch + point * depth) for row in rows]
            at = (panel * points + point) * depth * tile.columns
            vectors = tile.multiply(code, (spectra, starts), axes, (filters, at), (step, steps))
            places = itertools.product(rows, range(0, tile.columns, tile.lanes))
            for (row, column), vector in zip(places, vectors, strict=True):
                code.store(sums, (row * points + point) * tile.columns + column, vector)
        return sums

    def _transform_back(self, code: KernelWriter, sums: Buffer, patch: Expr) -> Buffer:
        """A patch's outputs, as [2 for each of `plane`, column]."""
        columns, lanes, points = self.tile.columns, self.tile.lanes, self._points
        outputs = code.scratch(2 ** len(self.plane) * columns, self.tile.dtype)
        with code.loop(self.tile.vectors) as vector:
            start = code.let(patch * points * columns + vector * lanes)
            values = [code.load(sums, start + point * columns, lanes) for point in range(points)]
            for pixel, value in enumerate(_along_each_axis(code, _backward, values)):
                code.store(outputs, vector * lanes + pixel * columns, value)
        return outputs

    def _finish(self, pixel: Cursor, outputs: Buffer, corner: Sequence[Expr]) -> None:
        code, columns, lanes = pixel.code, self.tile.columns, self.tile.lanes
        width = code.let(tirx.min(code.size(self.filters.extent), index(columns)))
        starts = range(0, 2 ** len(self.plane) * columns, lanes)
        vectors = [code.load(outputs, at, lanes) for at in starts]
        total = code.fold_lanes(code.let(sum(vectors[1:], vectors[0])), tirx.Add)
        with contextlib.ExitStack() as loops:
            at = index(0)
            for side, first in zip(self.plane, corner, strict=True):
                left = code.size(side.axis.extent) - first
                count = tirx.Select(left > code.size(side.dilation), index(2), tirx.min(left, 1))
                step = loops.enter_context(code.loop(count))
                pixel, at = side.moved(pixel, step), at * 2 + step * columns
            column = loops.enter_context(code.vectors(width, lanes))
            pixel, at = pixel.moved(self.filters, column), at + column
            with code.when(tirx.Not(_is_finite(total))):
                self._restore_infinities(pixel, outputs, at)
            formula.write(self.epilogue, pixel, self.filters, lanes, code.load(outputs, at, lanes))

    def _restore_infinities(self, pixel: Cursor, outputs: Buffer, at: Expr) -> None:
        """The transforms turn an infinity into NaN. The filters' signs give the plain sum."""
        code, lanes, taps = pixel.code, self.tile.lanes, pixel.code.count(self.taps)
        channels, width = code.size(self.channels), code.size(self.filters.extent)
        totals = code.spill(splat(tirx.FloatImm(self.tile.dtype, 0), lanes))
        with code.loop(taps * 3 ** len(self.plane)) as tap:
            rest, other = code.divmod(tap, taps)
            source = pixel.moved_to(self.taps, other)
            for side in self.plane[::-1]:
                rest, step = code.divmod(rest, index(3))
                source = side.moved(source, step)
            bounds = [*self.bounds, *(side.bound for side in self.plane)]
            with code.when(*map(source.within, bounds)), code.loop(channels) as channel:
                value = code.let(source.tensor(IMAGE)[source.offsets[IMAGE] + channel])
                with code.when(tirx.Not(_is_finite(value))):
                    row = pixel.offsets[SIGNS] + (tap * channels + channel) * width
                    signs = cast(code.load(pixel.tensor(SIGNS), row, lanes), self.tile.dtype)
                    term = splat(value, lanes) * signs
                    code.store(totals, 0, term + code.load(totals, 0, lanes))
        total = code.let(code.load(totals, 0, lanes))
        code.store(
            outputs, at, tirx.Select(_is_finite(total), code.load(outputs, at, lanes), total)
        )


def _forward(a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    return [a - c, b + c, c - b, b - d]


def _backward(a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    return [a + b + c, b - c - d]


def _along_each_axis(
    code: KernelWriter, transform: Callable[..., list[Expr]], patch: Sequence[Expr]
) -> list[Expr]:
    """`patch` is in row-major order, and so is the result."""
    if len(patch) == 1:
        return [*patch]
    size = len(patch) // 4
    rows = [_along_each_axis(code, transform, patch[i * size : (i + 1) * size]) for i in range(4)]
    columns = [[*map(code.let, transform(*column))] for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _is_finite(x: Expr) -> Expr:
    return magnitude(x) < number(float("inf"), x)
