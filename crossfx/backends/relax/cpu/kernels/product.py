"""Matrix products, and with them every convolution but the depthwise one.

The left operand is read where it lies, one scalar at a time, so it may have any strides: a
convolution is a product whose left operand is a view of overlapping windows. The right operand is
read in panels, a few vectors wide and contiguous in depth. A tile of the result stays in registers
for the whole depth, or for each run of a long one, and then goes through the epilogue.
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
)
from crossfx.backends.relax.cpu.kernels.template import Access, Axis, Formula
from crossfx.backends.relax.cpu.kernels.tile import Tile

_MOST_BLOCK_ROWS = 256
# A right operand of this many elements stays in the second cache while the left streams past.
_RESIDENT_ELEMENTS = 48 * 1024
_STREAMED_TILES = 4
# With fewer tasks than this, threads would get unequal shares.
_ENOUGH_TASKS = 16


@attrs.frozen
class Operand:
    """A batch of matrices. `across` walks the left one's rows, or the right one's columns."""

    access: Access
    batch: tuple[Axis, ...]
    across: tuple[Axis, ...]
    depth: tuple[Axis, ...]

    def matrix(self, code: KernelWriter, batch: Expr) -> Cursor:
        return Cursor.start(code, (self.access,)).moved_to(self.batch, batch)


@attrs.frozen
class Product:
    """``epilogue(left @ right)``. A task is a block of rows by a group of panels.

    If `packed`, `right.across` steps from panel to panel. Otherwise each task packs what it needs.
    A `narrow` result can be less than a panel wide. `epilogue_lanes` has the tile's lanes if the
    result can be as wide as that, and 1 if it can be less.
    """

    name: ClassVar[str] = "product"
    left: Operand
    right: Operand
    packed: bool
    accesses: tuple[Access, ...]
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: Axis
    epilogue: Formula
    tile: Tile
    in_runs: bool
    narrow: bool
    epilogue_lanes: tuple[int, ...]
    parallel: bool

    def write(self, code: KernelWriter) -> None:
        tile = self.tile
        height, width = code.count(self.rows), code.size(self.columns.extent)
        depth, batches = code.count(self.left.depth), code.count(self.batch)
        panels = code.let(ceil_divide(width, tile.columns))
        block_rows, group_panels = self._task_shape(code, batches, height, panels, depth)
        blocks = code.let(ceil_divide(height, block_rows))
        groups = code.let(ceil_divide(panels, group_panels))
        with code.tasks(batches * blocks * groups, self.parallel) as task:
            rest, group = code.divmod(task, groups)
            batch, block = code.divmod(rest, blocks)
            top = code.let(block * block_rows)
            count = code.let(tirx.min(block_rows, height - top))
            left, right = self.left.matrix(code, batch), self.right.matrix(code, batch)
            result = Cursor.start(code, self.accesses).moved_to(self.batch, batch)
            starts = self._row_starts(left, top, count)
            with code.loop(group_panels) as member:
                panel = code.let(group * group_panels + member)
                column = tile.column_of(code, panel, width)
                source = self._panel(right, panel, column, depth)
                self._block(result.moved(self.columns, column), left, starts, source, top, count)

    def _block(
        self,
        result: Cursor,
        left: Cursor,
        starts: Buffer,
        panel: tuple[Buffer, Expr],
        top: Expr,
        count: Expr,
    ) -> None:
        """`count` rows of the result from `top` on, in the columns of one panel."""
        code, tile, depth = result.code, self.tile, self.left.depth
        steps = code.let(ceil_divide(count, tile.rows))

        def starts_of(step: Expr) -> list[Expr]:
            return [code.let(starts[step * tile.rows + i]) for i in range(tile.rows)]

        if self.in_runs:
            sums = code.scratch(_MOST_BLOCK_ROWS * tile.columns, tile.dtype)
            rows = left.tensor(0), starts_of
            tile.multiply_in_runs(code, rows, depth, panel, (sums, steps), prefetch=self.packed)
            self._finish(result, sums, top, count)
            return
        with code.loop(steps) as step:
            row, turn = code.let(step * tile.rows), (step, steps) if self.packed else None
            self._fetch_tile(result, top + row)
            vectors = tile.multiply(code, (left.tensor(0), starts_of(step)), depth, panel, turn)
            sums = code.scratch(tile.rows * tile.columns, tile.dtype)
            for i, vector in enumerate(vectors):
                code.store(sums, i * tile.lanes, vector)
            self._finish(result, sums, top + row, code.let(tirx.min(index(tile.rows), count - row)))

    def _task_shape(
        self, code: KernelWriter, batches: Expr, height: Expr, panels: Expr, depth: Expr
    ) -> tuple[Expr, Expr]:
        """The rows and panels in a task.

        A small right operand is swept whole by a few rows at a time, so that the left one and the
        result pass through the cache once. A large one is fetched a panel at a time, for many rows.
        """
        one, streamed_rows = index(1), _STREAMED_TILES * self.tile.rows
        even_block = self.tile.even_block(code, height, _MOST_BLOCK_ROWS)
        if not self.packed:
            return even_block, one
        streams = tirx.all(
            depth * panels * self.tile.columns <= _RESIDENT_ELEMENTS,
            batches * height >= _ENOUGH_TASKS * streamed_rows,
        )
        if self.parallel:
            # The layers before and after share out rows, which then stay in one core's cache.
            width = panels * self.tile.columns
            halves = tirx.all(depth * width <= height * (depth + width), even_block >= height)
            half = ceil_divide(height, 2 * self.tile.rows) * self.tile.rows
            even_block = tirx.Select(halves, tirx.max(half, one), even_block)
        block_rows = tirx.Select(streams, index(streamed_rows), even_block)
        return code.let(block_rows), code.let(tirx.Select(streams, panels, one))

    def _row_starts(self, left: Cursor, top: Expr, count: Expr) -> Buffer:
        """A table of where the block's rows begin. The last is repeated to fill its tile."""
        code, axes = left.code, self.left.across
        starts = code.scratch(_MOST_BLOCK_ROWS + self.tile.rows, "int64")
        *outer, inner = axes
        # Division is slow, so it is done once for each run of evenly spaced rows.
        length = code.size(inner.extent)
        first_run, skipped = code.divmod(top, length) if outer else (index(0), top)
        with code.loop(ceil_divide(skipped + count, length) if outer else 1) as run:
            origin = code.let(run * length - skipped)
            begin = code.let(tirx.max(origin, index(0)))
            line = left.moved_to(outer, first_run + run)
            with code.loop(tirx.min(origin + length, count) - begin) as i:
                code.store(starts, begin + i, line.moved(inner, begin + i - origin).offsets[0])
        last = code.let(starts[count - 1])
        for i in range(self.tile.rows - 1):
            code.store(starts, count + i, last)
        return starts

    def _panel(self, right: Cursor, panel: Expr, column: Expr, depth: Expr) -> tuple[Buffer, Expr]:
        """The array that holds a panel, and where it starts."""
        code, columns, lanes = right.code, self.tile.columns, self.tile.lanes
        (across,) = self.right.across
        if self.packed:
            return right.tensor(0), code.let(right.moved(across, panel).offsets[0])
        copy = code.workspace(tirx.max(depth, index(1)) * columns, self.tile.dtype)
        filled = code.spill(index(0))
        last = code.size(self.columns.extent) - 1
        with right.sweep(self.right.depth) as line:
            at = code.let(filled[0])
            if self.narrow:
                with code.loop(columns) as i:
                    source = line.moved(across, tirx.min(column + i, last))
                    code.store(copy, at + i, source.read(0, across, 1))
            else:
                for first in range(0, columns, lanes):
                    source = line.moved(across, column + first)
                    code.store(copy, at + first, splat(source.read(0, across, lanes), lanes))
            code.store(filled, 0, at + columns)
        return copy, index(0)

    def _fetch_tile(self, result: Cursor, top: Expr) -> None:
        """Ask for what the epilogue will touch. A shallow product would else wait on memory."""
        if len(self.rows) != 1:
            return
        (rows,) = self.rows
        for access, (down, across) in enumerate(
            zip(rows.strides, self.columns.strides, strict=True)
        ):
            if down != 0 and across == 1 and result.tensor(access) is not None:
                for row in range(self.tile.rows):
                    start = result.moved(rows, top + row).offsets[access]
                    for column in range(0, self.tile.columns, CACHE_LINE):
                        result.code.prefetch(result.tensor(access), start + column)

    def _finish(self, result: Cursor, sums: Buffer, top: Expr, rows: Expr) -> None:
        code, tile = result.code, self.tile
        width = index(tile.columns)
        if self.narrow:
            width = code.let(tirx.min(width, code.size(self.columns.extent)))
        with code.loop(rows) as row:
            line = result.moved_to(self.rows, code.let(top + row))
            for lanes in self.epilogue_lanes:
                applies = width >= tile.lanes if lanes > 1 else width < tile.lanes
                with code.when(*[applies] * self.narrow), code.vectors(width, lanes) as at:
                    total = code.load(sums, row * tile.columns + at, lanes)
                    point = line.moved(self.columns, at)
                    formula.write(self.epilogue, point, self.columns, lanes, total)
