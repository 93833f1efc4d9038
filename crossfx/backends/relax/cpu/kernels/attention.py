"""Attention for a few queries at a time, so that no matrix of all the scores is ever stored.

A task packs one head's keys and values into panels. For each block of queries it then takes their
scores, their softmax and their product with the values, all within the second cache.
"""

from __future__ import annotations

import math
from typing import ClassVar

import attrs
from tvm import tirx

from crossfx.backends.relax.cpu.kernels import formula, vector_math
from crossfx.backends.relax.cpu.kernels.code import (
    CACHE_LINE,
    Buffer,
    Cursor,
    Expr,
    KernelWriter,
    ceil_divide,
    index,
    number,
    splat,
)
from crossfx.backends.relax.cpu.kernels.template import Access, Axis, Formula
from crossfx.backends.relax.cpu.kernels.tile import Tile

# LAST_KEY is a counter: the position of the last key that a query may see. What the formulas read
# comes after it.
QUERY, KEY, VALUE, LAST_KEY, FORMULAS = range(1, 6)

_TILES_PER_BLOCK = 4
_ENOUGH_TASKS = 8
# Each task packs the keys and values anew, which this many queries pay for.
_FEWEST_QUERIES = 192


@attrs.frozen
class Softmax:
    """The attributes of the op `attend`."""

    floor: float | None
    is_causal: bool
    masks: bool


@attrs.frozen
class TiledAttention:
    """A task is a run of the `queries` of one `batch` entry.

    `depth` walks the features of queries and keys, and `columns` those of values and results.
    There are at least as many columns as a tile is wide. `score` is applied to the product of a
    query and a key. Without a `depth` there is no such product, and it reads stored scores.
    """

    name: ClassVar[str] = "attention"
    accesses: tuple[Access, ...]
    batch: tuple[Axis, ...]
    queries: tuple[Axis, ...]
    keys: Axis
    depth: Axis | None
    columns: Axis
    score: Formula
    softmax: Softmax
    epilogue: Formula
    tile: Tile

    def write(self, code: KernelWriter) -> None:
        one, tile = index(1), self.tile
        batches, queries = code.count(self.batch), code.count(self.queries)
        wanted = ceil_divide(index(_ENOUGH_TASKS), tirx.max(batches, one))
        runs = code.let(tirx.min(wanted, ceil_divide(queries, _FEWEST_QUERIES)))
        panels = code.let(ceil_divide(code.size(self.keys.extent), tile.columns))
        # The slack holds the softmax's last vector, and keeps rows out of each other's cache sets.
        pitch = code.let(panels * tile.columns + 3 * CACHE_LINE)
        height = _TILES_PER_BLOCK * tile.rows
        with code.tasks(batches * runs, parallel=True) as task:
            entry, run = code.divmod(task, runs)
            head = Cursor.start(code, self.accesses).moved_to(self.batch, entry)
            keys = self.depth and self._pack_keys(head, panels, self.depth)
            values = self._pack_values(head)
            begin, end = (code.let(tirx.truncdiv(r * queries, runs)) for r in (run, run + 1))
            scores = code.workspace(pitch * height, tile.dtype)
            with code.loop(ceil_divide(end - begin, height)) as step:
                top = code.let(begin + step * height)
                block = _Block(head, top, code.let(tirx.min(end - top, index(height))), pitch)
                if self.depth:
                    self._multiply(block, keys, scores, self.depth)
                factors = code.scratch(height, tile.dtype)
                with code.loop(block.count) as row:
                    start = code.let(row * pitch)
                    code.store(factors, row, self._softmax(self._query(block, row), scores, start))
                self._weigh(block, values, scores, factors)

    def _query(self, block: _Block, row: Expr) -> Cursor:
        return block.head.moved_to(self.queries, block.head.code.let(block.top + row))

    def _visible(self, query: Cursor) -> Expr:
        """How many keys come before the first that is hidden from this query."""
        keys = query.code.size(self.keys.extent)
        return query.code.let(tirx.min(query.offsets[LAST_KEY] + 1, keys))

    def _pack_keys(self, head: Cursor, panels: Expr, features: Axis) -> Buffer:
        """As [panel, depth, key]. The last key is repeated to fill its panel."""
        code, width, depth = head.code, self.tile.columns, head.code.size(features.extent)
        packed = code.workspace(tirx.max(panels * depth, index(1)) * width, self.tile.dtype)
        last = code.size(self.keys.extent) - 1
        with code.loop(panels) as panel, code.loop(width) as member:
            key = head.moved(self.keys, code.let(tirx.min(panel * width + member, last)))
            start = code.let(panel * depth * width + member)
            with code.loop(depth) as feature:
                element = key.moved(features, feature).read(KEY, features, 1)
                code.store(packed, start + feature * width, element)
        return packed

    def _pack_values(self, head: Cursor) -> Buffer:
        """As [panel, key, column]."""
        code, width, lanes = head.code, self.tile.columns, self.tile.lanes
        keys, columns = code.size(self.keys.extent), code.size(self.columns.extent)
        panels = code.let(ceil_divide(columns, width))
        packed = code.workspace(tirx.max(keys, index(1)) * panels * width, self.tile.dtype)
        with code.loop(keys) as key, code.loop(panels) as panel:
            column = self.tile.column_of(code, panel, columns)
            for first in range(0, width, lanes):
                line = head.moved(self.keys, key).moved(self.columns, column + first)
                vector = splat(line.read(VALUE, self.columns, lanes), lanes)
                code.store(packed, (panel * keys + key) * width + first, vector)
        return packed

    def _multiply(self, block: _Block, keys: Buffer, scores: Buffer, features: Axis) -> None:
        code, tile = block.head.code, self.tile
        starts, reach = code.scratch(_TILES_PER_BLOCK * tile.rows, "int64"), code.spill(index(0))
        with code.loop(block.count) as row:
            query = self._query(block, row)
            code.store(starts, row, query.offsets[QUERY])
            code.store(reach, 0, tirx.max(reach[0], self._visible(query)))
        depth = Axis(features.extent, (features.strides[QUERY],))
        with (
            code.loop(code.let(ceil_divide(reach[0], tile.columns))) as panel,
            code.loop(ceil_divide(block.count, tile.rows)) as step,
        ):
            rows = [code.let(starts[row]) for row in block.rows_of_tile(step, tile)]
            source = keys, panel * code.size(depth.extent) * tile.columns
            vectors = tile.multiply(code, (block.head.tensor(QUERY), rows), [depth], source)
            corner = code.let(step * tile.rows * block.pitch + panel * tile.columns)
            for position, vector in enumerate(vectors):
                row, part = divmod(position, tile.vectors)
                code.store(scores, corner + block.pitch * row + part * tile.lanes, vector)

    def _softmax(self, query: Cursor, scores: Buffer, start: Expr) -> Expr:
        """Turns a row of scores into powers, and returns the factor that makes them add up to 1."""
        code, lanes = query.code, 2 * self.tile.lanes
        visible, zero = self._visible(query), tirx.FloatImm(self.tile.dtype, 0)
        vectors, remainder = code.divmod(visible, index(lanes))
        spans = ((vectors, index(0), lanes), (remainder, vectors * lanes, 1))
        # A NaN need not win here, since it reaches the total either way.
        peaks = [code.spill(splat(number(-math.inf, zero), width)) for _, _, width in spans]
        for (count, first, width), peak in zip(spans, peaks, strict=True):
            with code.loop(count) as step:
                key = code.let(first + step * width)
                at_key, product = query.moved(self.keys, key), code.load(scores, start + key, width)
                score = formula.evaluate(self.score, at_key, self.keys, width, product)
                score = code.let(splat(score, width))
                code.store(scores, start + key, score)
                code.store(peak, 0, _larger(code.let(code.load(peak, 0, width)), score))
        shift = code.let(
            _larger(code.fold_lanes(code.load(peaks[0], 0, lanes), _larger), peaks[1][0])
        )
        if self.softmax.masks:
            shift = code.let(tirx.Select(shift > number(-math.inf, zero), shift, zero))
        # Scores of minus infinity fill up the last vector.
        with code.loop(lanes) as step, code.when(remainder > 0, step >= remainder):
            code.store(scores, start + vectors * lanes + step, number(-math.inf, zero))
        totals = code.spill(splat(zero, lanes))
        with code.loop(ceil_divide(visible, lanes)) as step:
            at = code.let(start + step * lanes)
            shifted = code.let(code.load(scores, at, lanes) - splat(shift, lanes))
            power = code.let(vector_math.exp_below_zero(code, shifted, self.softmax.floor))
            code.store(scores, at, power)
            code.store(totals, 0, code.load(totals, 0, lanes) + power)
        with code.loop(code.size(self.keys.extent) - visible) as step:
            code.store(scores, start + visible + step, zero)
        total = code.fold_lanes(code.load(totals, 0, lanes), tirx.Add)
        return tirx.Select(tirx.EQ(total, zero), zero, number(1, zero) / total)

    def _weigh(self, block: _Block, values: Buffer, powers: Buffer, factors: Buffer) -> None:
        code, tile = block.head.code, self.tile
        keys, columns = code.size(self.keys.extent), code.size(self.columns.extent)
        sums = code.scratch(_TILES_PER_BLOCK * tile.rows * tile.columns, tile.dtype)
        steps, depth = code.let(ceil_divide(block.count, tile.rows)), [Axis(self.keys.extent, (1,))]
        left = powers, lambda step: [row * block.pitch for row in block.rows_of_tile(step, tile)]
        with code.loop(ceil_divide(columns, tile.columns)) as panel:
            source, column = (
                (values, panel * keys * tile.columns),
                tile.column_of(code, panel, columns),
            )
            tile.multiply_in_runs(code, left, depth, source, (sums, steps), prefetch=False)
            with code.loop(block.count) as row:
                line, lanes = self._query(block, row).moved(self.columns, column), tile.lanes
                with code.vectors(index(tile.columns), lanes) as at:
                    total = code.load(sums, row * tile.columns + at, lanes) * splat(
                        factors[row], lanes
                    )
                    formula.write(
                        self.epilogue, line.moved(self.columns, at), self.columns, lanes, total
                    )


@attrs.frozen
class _Block:
    """`count` queries of one head, from `top` on. Their rows of scores lie `pitch` apart."""

    head: Cursor
    top: Expr
    count: Expr
    pitch: Expr

    def rows_of_tile(self, step: Expr, tile: Tile) -> list[Expr]:
        """The last row is repeated to fill its tile."""
        return [tirx.min(step * tile.rows + row, self.count - 1) for row in range(tile.rows)]


def _larger(x: Expr, y: Expr) -> Expr:
    return tirx.Select(x < y, y, x)
