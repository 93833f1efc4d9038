"""Depthwise convolution, vectorised over channels.

A run of neighbouring outputs stays in registers, so each input is loaded once for all the taps of
a row that use it. Padding is never materialised: an input outside the image is skipped.
"""

from __future__ import annotations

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
    ceil_divide,
    index,
    splat,
    vector_at,
    vector_type,
)
from crossfx.backends.relax.cpu.kernels.template import (
    Access,
    Axis,
    Bound,
    Extent,
    Formula,
)

IMAGE, FILTER = 1, 2


@attrs.frozen
class FilterRow:
    """The filter along the last axis of the image. `pitch` is the distance between inputs."""

    taps: int
    stride: int
    dilation: int
    pitch: Extent
    bound: Bound


@attrs.frozen
class Depthwise:
    """A task is one line of the result. `taps` and `bounds` cover the image's other axes.

    Channels are contiguous in the image and the filter. Their last vector overlaps the one before.
    """

    name: ClassVar[str] = "depthwise"
    accesses: tuple[Access, ...]
    lines: tuple[Axis, ...]
    pixels: Axis
    channels: Axis
    taps: tuple[Axis, ...]
    bounds: tuple[Bound, ...]
    row: FilterRow
    epilogue: Formula
    dtype: str
    run: int
    lanes: int
    parallel: bool

    def write(self, code: KernelWriter) -> None:
        width, channels = code.size(self.pixels.extent), code.size(self.channels.extent)
        runs = code.let(ceil_divide(width, self.run))
        with code.tasks(code.count(self.lines) * runs, self.parallel) as task:
            line, run = code.divmod(task, runs)
            first = code.let(run * self.run)
            start = Cursor.start(code, self.accesses).moved_to(self.lines, line)
            with code.vectors(channels, self.lanes) as channel:
                cursor = start.moved(self.pixels, first).moved(self.channels, channel)
                sums = self._convolve(cursor, channel)
                with code.loop(tirx.min(index(self.run), width - first)) as pixel:
                    point = cursor.moved(self.pixels, pixel)
                    formula.write(self.epilogue, point, self.channels, self.lanes, sums[pixel])

    def _convolve(self, cursor: Cursor, channel: Expr) -> Buffer:
        code, lanes = cursor.code, self.lanes
        registers = code.scratch(self.run, vector_type(self.dtype, lanes))
        for pixel in range(self.run):
            code.store(registers, pixel, splat(tirx.FloatImm(self.dtype, 0), lanes))
        with cursor.sweep(self.taps) as point, code.when(*map(point.within, self.bounds)):
            self._add_row(point, registers)
            self._fetch_ahead(point, channel)
        # Read at a varying index, the registers themselves would have to live in memory.
        sums = code.scratch(self.run, vector_type(self.dtype, lanes))
        for pixel in range(self.run):
            code.store(sums, pixel, registers[pixel])
        return sums

    def _fetch_ahead(self, cursor: Cursor, channel: Expr) -> None:
        """The processor cannot foresee the strides, so each vector fetches part of the next run."""
        code, pixels = cursor.code, self.run * self.row.stride
        next_run = (
            cursor.offsets[IMAGE]
            - channel
            + code.size(self.row.pitch) * (pixels + self.row.taps - 1)
        )
        share = code.let(next_run + channel * pixels)
        for offset in range(0, pixels * self.lanes, CACHE_LINE):
            code.prefetch(cursor.tensor(IMAGE), share + offset)

    def _add_row(self, cursor: Cursor, registers: Buffer) -> None:
        code, row, lanes = cursor.code, self.row, self.lanes
        image_start, filter_start = (code.let(cursor.offsets[i]) for i in (IMAGE, FILTER))
        channels = code.size(self.channels.extent)
        weights = [
            code.let(cursor.tensor(FILTER)[vector_at(filter_start + channels * tap, lanes)])
            for tap in range(row.taps)
        ]
        uses: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.run):
            for tap in range(row.taps):
                uses.setdefault(pixel * row.stride + tap * row.dilation, []).append((pixel, tap))
        for ahead, pairs in sorted(uses.items()):
            with code.when(cursor.within(row.bound, ahead)):
                at = image_start + code.size(row.pitch) * ahead
                value = code.let(cursor.tensor(IMAGE)[vector_at(at, lanes)])
                for pixel, tap in pairs:
                    code.store(registers, pixel, value * weights[tap] + registers[pixel])
