"""The innermost loop of every matrix product."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs
from tvm import tirx

from crossfx.backends.relax.cpu.kernels.code import (
    CACHE_LINE,
    Buffer,
    Cursor,
    Expr,
    KernelWriter,
    cast,
    ceil_divide,
    index,
    number,
    splat,
    vector_type,
)
from crossfx.backends.relax.cpu.kernels.template import Axis

# How many elements ahead of its use a lone tile fetches its panel.
_FETCH_DISTANCE = 1024
# A long product is summed in runs of at most this many terms. A float32 sum loses its small terms
# as it grows, and a whole panel would not stay in the cache for the tiles that share it.
_RUN_LENGTH = 256


@attrs.frozen
class _PanelReader:
    """`reached` holds the position of the next line. `fetch` is from `Tile._fetching`."""

    lines: Buffer
    reached: Buffer
    fetch: tuple[Buffer, Expr] | None


@attrs.frozen
class Tile:
    """The part of a product that stays in registers.

    `panel_dtype` is a half-precision type, as whose bits the panels are stored, or else None.
    """

    rows: int
    vectors: int
    lanes: int
    dtype: str
    panel_dtype: str | None = None

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def even_block(self, code: KernelWriter, height: Expr, most: int) -> Expr:
        """The rows in each of the fewest equal blocks of whole tiles that have `most` at most."""
        tiles = code.let(tirx.max(ceil_divide(height, self.rows), index(1)))
        return code.let(ceil_divide(tiles, ceil_divide(tiles, most // self.rows)) * self.rows)

    def column_of(self, code: KernelWriter, panel: Expr, width: Expr) -> Expr:
        """Where a panel starts. The last overlaps the one before, so no columns are left over."""
        return code.let(tirx.min(panel * self.columns, tirx.max(width - self.columns, index(0))))

    def multiply(
        self,
        code: KernelWriter,
        left: tuple[Buffer, Sequence[Expr]],
        depth: Sequence[Axis],
        panel: tuple[Buffer, Expr],
        turn: tuple[Expr, Expr] | None = None,
    ) -> list[Expr]:
        """Rows of the left operand, each given by its start, times a panel. Returns the vectors.

        For a panel that comes from memory, `turn` says which of how many tiles on it this one is.
        """
        fetch = turn and self._fetching(code, panel[1], code.count(depth), *turn)
        reader = _PanelReader(panel[0], code.spill(panel[1]), fetch)
        registers = code.scratch(self.rows * self.vectors, vector_type(self.dtype, self.lanes))
        for i in range(self.rows * self.vectors):
            code.store(registers, i, self._zero)
        with Cursor(code, (), [index(0)]).sweep(depth) as along:
            self._step(along, left, reader, registers)
        return [registers[i] for i in range(self.rows * self.vectors)]

    def multiply_in_runs(
        self,
        code: KernelWriter,
        left: tuple[Buffer, Callable[[Expr], Sequence[Expr]]],
        depth: Sequence[Axis],
        panel: tuple[Buffer, Expr],
        sums: tuple[Buffer, Expr],
        *,
        prefetch: bool,
    ) -> None:
        """`multiply` for several tiles, which all take one run of the depth before the next.

        `left` gives the starts of a tile's rows from its number. `sums` is an array for the
        result, as [row, column], and the number of tiles.
        """
        (matrix, starts_of), (totals, tiles), (*outer, inner) = left, sums, depth
        with code.loop(tiles * self.rows * self.vectors) as vector:
            code.store(totals, vector * self.lanes, self._zero)
        length, reached = code.size(inner.extent), code.spill(panel[1])
        runs = code.let(ceil_divide(length, _RUN_LENGTH))
        even_run = code.let(ceil_divide(length, tirx.max(runs, index(1))))
        with Cursor(code, (), [index(0)]).sweep(outer) as line, code.loop(runs) as run:
            first = code.let(run * even_run)
            terms = code.let(tirx.min(length - first, even_run))
            part = Axis(terms, inner.strides)
            offset, at = code.let(line.moved(inner, first).offsets[0]), code.let(reached[0])
            code.store(reached, 0, at + terms * self.columns)
            with code.loop(tiles) as tile:
                starts = [code.let(start + offset) for start in starts_of(tile)]
                turn = (tile, tiles) if prefetch else None
                vectors = self.multiply(code, (matrix, starts), [part], (panel[0], at), turn)
                corner = code.let(tile * self.rows * self.columns)
                for i, vector in enumerate(vectors):
                    place = corner + i * self.lanes
                    code.store(totals, place, code.load(totals, place, self.lanes) + vector)

    def _fetching(
        self, code: KernelWriter, start: Expr, depth: Expr, turn: Expr, turns: Expr
    ) -> tuple[Buffer, Expr]:
        """Where to prefetch, and how far that moves in a step.

        The tiles on a panel each fetch a share of the next one, so that none waits for memory. A
        lone tile fetches just ahead of itself.
        """
        pace = code.let(ceil_divide(index(self.columns), turns))
        ahead = tirx.Select(turns > 1, depth * (turn * pace + self.columns), index(_FETCH_DISTANCE))
        return code.spill(start + ahead), pace

    @property
    def _zero(self) -> Expr:
        return splat(tirx.FloatImm(self.dtype, 0), self.lanes)

    def _step(
        self,
        along: Cursor,
        left: tuple[Buffer, Sequence[Expr]],
        panel: _PanelReader,
        registers: Buffer,
    ) -> None:
        """Adds one column of the rows times one line of the panel, and moves to the next line."""
        code, lanes, (matrix, starts) = along.code, self.lanes, left
        at = code.let(panel.reached[0])
        factors = [
            code.let(self._widen(code.load(panel.lines, at + j * lanes, lanes)))
            for j in range(self.vectors)
        ]
        for i, start in enumerate(starts):
            scalar = code.let(splat(matrix[start + along.offsets[0]], lanes))
            for j, factor in enumerate(factors, i * self.vectors):
                code.store(registers, j, scalar * factor + registers[j])
        code.store(panel.reached, 0, at + self.columns)
        if panel.fetch:
            fetched, pace = panel.fetch
            for line in range(0, self.columns, CACHE_LINE * (2 if self.panel_dtype else 1)):
                code.prefetch(panel.lines, fetched[0] + line)
            code.store(fetched, 0, fetched[0] + pace)

    def _widen(self, stored: Expr) -> Expr:
        if self.panel_dtype == "float16":
            return cast(tirx.reinterpret(vector_type("float16", self.lanes), stored), "float32")
        if self.panel_dtype == "bfloat16":
            bits = cast(stored, "int32")
            return tirx.reinterpret(vector_type("float32", self.lanes), bits << number(16, bits))
        return stored
