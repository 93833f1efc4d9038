"""3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplications for 4 outputs, in place of 36.

Each 4x4 patch of the image is transformed, multiplied point by point with the transformed filters
(16 matrix products over the channels), and transformed back. The transforms only add and subtract,
so rounding is like that of the plain sum, and an output depends on no input outside its window.
"""

from __future__ import annotations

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

_POINTS = 16
_MOST_PATCHES = 30
_ENOUGH_TASKS = 8
# Each task transforms its patches anew, which this many filters pay for.
_FEWEST_FILTERS = 128


@attrs.frozen
class Winograd:
    """A task is a block of patches by a group of panels.

    FILTERS is [panel, point, channel, column], and SIGNS has those of the plain filters as
    [3, 3, channel, filter]. The image's channels are contiguous, and its padding is not stored.
    """

    name: ClassVar[str] = "winograd"
    accesses: tuple[Access, ...]
    images: Axis
    rows: Axis
    columns: Axis
    filters: Axis
    channels: Extent
    bounds: tuple[Bound, ...]
    epilogue: Formula
    tile: Tile

    def write(self, code: KernelWriter) -> None:
        tile, one = self.tile, index(1)
        down, across = self._patches_along(code, self.rows), self._patches_along(code, self.columns)
        patches, width = (
            code.let(code.count([self.images]) * down * across),
            code.count([self.filters]),
        )
        block = tile.even_block(code, patches, _MOST_PATCHES)
        blocks, panels = (
            code.let(ceil_divide(patches, block)),
            code.let(ceil_divide(width, tile.columns)),
        )
        wanted = ceil_divide(index(_ENOUGH_TASKS), tirx.max(blocks, one))
        groups = code.let(tirx.min(wanted, ceil_divide(width, _FEWEST_FILTERS)))
        with code.tasks(blocks * groups, parallel=True) as task:
            number_of_block, group = code.divmod(task, groups)
            first = code.let(number_of_block * block)
            count = code.let(tirx.min(block, patches - first))
            # The odd pitch keeps the rows of a tile out of each other's cache sets.
            pitch = code.let(code.size(self.channels) * _POINTS + CACHE_LINE)
            spectra = code.workspace(block * pitch, tile.dtype)
            with code.loop(count) as patch:
                cursor, _, _ = self._locate(code, first + patch, down, across)
                self._transform_patch(cursor, spectra, code.let(patch * pitch))
            begin, end = (code.let(tirx.truncdiv(g * panels, groups)) for g in (group, group + 1))
            with code.loop(end - begin) as member:
                panel = code.let(begin + member)
                sums = self._multiply(code, spectra, pitch, count, panel)
                column = tile.column_of(code, panel, width)
                with code.loop(count) as patch:
                    cursor, y, x = self._locate(code, first + patch, down, across)
                    outputs = self._transform_back(code, sums, patch)
                    self._finish(cursor.moved(self.filters, column), outputs, y, x)

    def _patches_along(self, code: KernelWriter, axis: Axis) -> Expr:
        return code.let(ceil_divide(code.size(axis.extent), 2))

    def _locate(
        self, code: KernelWriter, patch: Expr, down: Expr, across: Expr
    ) -> tuple[Cursor, Expr, Expr]:
        """The cursor at a patch, and the row and column of its first output."""
        line, x = code.divmod(patch, across)
        image, y = code.divmod(line, down)
        cursor = Cursor.start(code, self.accesses).moved(self.images, image)
        return cursor.moved(self.rows, y * 2).moved(self.columns, x * 2), y * 2, x * 2

    def _transform_patch(self, cursor: Cursor, spectra: Buffer, start: Expr) -> None:
        code, lanes = cursor.code, self.tile.lanes
        channels, zero = code.size(self.channels), splat(tirx.FloatImm(self.tile.dtype, 0), lanes)
        with code.loop(ceil_divide(channels, lanes)) as vector:
            channel = code.let(tirx.min(vector * lanes, channels - lanes))
            pixels = [code.spill(zero) for _ in range(_POINTS)]
            for y in range(4):
                with code.when(cursor.within(self.bounds[0], y)):
                    for x in range(4):
                        at = cursor.moved(self.rows, y).moved(self.columns, x).offsets[IMAGE]
                        with code.when(cursor.within(self.bounds[1], x)):
                            value = code.load(cursor.tensor(IMAGE), at + channel, lanes)
                            code.store(pixels[4 * y + x], 0, value)
            values = [code.load(pixel, 0, lanes) for pixel in pixels]
            for point, value in enumerate(_along_both_axes(code, _forward, values)):
                code.store(spectra, start + channels * point + channel, value)

    def _multiply(
        self, code: KernelWriter, spectra: Buffer, pitch: Expr, count: Expr, panel: Expr
    ) -> Buffer:
        """One panel's sums, as [patch, point, column]."""
        tile, channels = self.tile, code.size(self.channels)
        sums = code.scratch(_MOST_PATCHES * _POINTS * tile.columns, tile.dtype)
        filters = Cursor.start(code, self.accesses).tensor(FILTERS)
        with code.loop(_POINTS) as point, code.loop(ceil_divide(count, tile.rows)) as step:
            rows = [step * tile.rows + i for i in range(tile.rows)]
            starts = [code.let(tirx.min(row, count - 1) * pitch + point * channels) for row in rows]
            at = (panel * _POINTS + point) * channels * tile.columns
            vectors = tile.multiply(
                code, (spectra, starts), [Axis(self.channels, (1,))], (filters, at)
            )
            places = itertools.product(rows, range(0, tile.columns, tile.lanes))
            for (row, column), vector in zip(places, vectors, strict=True):
                code.store(sums, (row * _POINTS + point) * tile.columns + column, vector)
        return sums

    def _transform_back(self, code: KernelWriter, sums: Buffer, patch: Expr) -> Buffer:
        """A patch's outputs, as [2, 2, column]."""
        columns, lanes = self.tile.columns, self.tile.lanes
        outputs = code.scratch(4 * columns, self.tile.dtype)
        with code.loop(self.tile.vectors) as vector:
            start = code.let(patch * _POINTS * columns + vector * lanes)
            values = [code.load(sums, start + point * columns, lanes) for point in range(_POINTS)]
            for pixel, value in enumerate(_along_both_axes(code, _backward, values)):
                code.store(outputs, vector * lanes + pixel * columns, value)
        return outputs

    def _finish(self, cursor: Cursor, outputs: Buffer, top: Expr, left: Expr) -> None:
        code, columns, lanes = cursor.code, self.tile.columns, self.tile.lanes
        height, width = code.size(self.rows.extent), code.size(self.columns.extent)
        vectors = [code.load(outputs, at, lanes) for at in range(0, 4 * columns, lanes)]
        total = code.fold_lanes(code.let(sum(vectors[1:], vectors[0])), tirx.Add)
        with (
            code.loop(tirx.min(index(2), height - top)) as y,
            code.loop(tirx.min(index(2), width - left)) as x,
        ):
            pixel, at = cursor.moved(self.rows, y).moved(self.columns, x), (y * 2 + x) * columns
            with code.when(tirx.Not(_is_finite(total))):
                self._restore_infinities(pixel, outputs, at)
            formula.write(
                self.epilogue, pixel, self.filters, columns, code.load(outputs, at, columns)
            )

    def _restore_infinities(self, pixel: Cursor, outputs: Buffer, at: Expr) -> None:
        """The transforms turn an infinity into NaN. The filters' signs give the plain sum."""
        code, columns = pixel.code, self.tile.columns
        channels, width = code.size(self.channels), code.size(self.filters.extent)
        totals = code.spill(splat(tirx.FloatImm(self.tile.dtype, 0), columns))
        with code.loop(9) as tap:
            y, x = code.divmod(tap, index(3))
            source = pixel.moved(self.rows, y).moved(self.columns, x)
            with code.when(*map(source.within, self.bounds)), code.loop(channels) as channel:
                value = code.let(source.tensor(IMAGE)[source.offsets[IMAGE] + channel])
                with code.when(tirx.Not(_is_finite(value))):
                    row = pixel.offsets[SIGNS] + (tap * channels + channel) * width
                    signs = cast(code.load(pixel.tensor(SIGNS), row, columns), self.tile.dtype)
                    code.store(
                        totals, 0, splat(value, columns) * signs + code.load(totals, 0, columns)
                    )
        total = code.let(code.load(totals, 0, columns))
        code.store(
            outputs, at, tirx.Select(_is_finite(total), code.load(outputs, at, columns), total)
        )


def _forward(a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    return [a - c, b + c, c - b, b - d]


def _backward(a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    return [a + b + c, b - c - d]


def _along_both_axes(
    code: KernelWriter, transform: Callable[..., list[Expr]], square: Sequence[Expr]
) -> list[Expr]:
    rows = [[*map(code.let, transform(*square[start : start + 4]))] for start in range(0, 16, 4)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _is_finite(x: Expr) -> Expr:
    return magnitude(x) < number(float("inf"), x)
