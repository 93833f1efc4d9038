"""The innermost loop of every matrix product."""

from __future__ import annotations

from collections.abc import Sequence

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
# A float32 sum loses its small terms as it grows, so a long product is summed in runs of this many.
RUN_LENGTH = 2048


@attrs.frozen
class _PanelReader:
    """`reached` holds the position of the next line. `fetch` is from `Tile._fetching`."""

    lines: Buffer
    reached: Buffer
    fetch: tuple[Buffer, Expr] | None


@attrs.frozen
class Tile:
    """The part of a product that stays in registers: for the whole depth, unless `in_runs`.

    `panel_dtype` is a half-precision type, as whose bits the panels are stored, or else None.
    """

    rows: int
    vectors: int
    lanes: int
    dtype: str
    in_runs: bool = False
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
        cursor = Cursor(code, (), [index(0)])
        registers = self._zeros(code)
        if not self.in_runs:
            with cursor.sweep(depth) as along:
                self._step(along, left, reader, registers)
            return [registers[i] for i in range(self.rows * self.vectors)]
        *outer, inner = depth
        totals, length = self._zeros(code), code.size(inner.extent)
        with cursor.sweep(outer) as line, code.loop(ceil_divide(length, RUN_LENGTH)) as run:
            first = code.let(run * RUN_LENGTH)
            with code.loop(tirx.min(length - first, index(RUN_LENGTH))) as step:
                self._step(line.moved(inner, first + step), left, reader, registers)
            for i in range(self.rows * self.vectors):
                code.store(totals, i, totals[i] + registers[i])
                code.store(registers, i, self._zero)
        return [totals[i] for i in range(self.rows * self.vectors)]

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

    def _zeros(self, code: KernelWriter) -> Buffer:
        vectors = code.scratch(self.rows * self.vectors, vector_type(self.dtype, self.lanes))
        for i in range(self.rows * self.vectors):
            code.store(vectors, i, self._zero)
        return vectors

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
