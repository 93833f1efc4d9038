"""The innermost loop of every matrix product."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
from tvm import tirx

from crossfx.backends.relax.cpu.kernels.code import (
    CACHE_LINE,
    Buffer,
    Code,
    Cursor,
    Expr,
    ceil_divide,
    index,
    splat,
    vector_type,
)
from crossfx.backends.relax.cpu.kernels.template import Axis

# How many elements ahead of its use a panel is fetched.
_FETCH_DISTANCE = 512


@attrs.frozen
class Tile:
    """The part of a product that stays in registers for the whole depth."""

    rows: int
    vectors: int
    lanes: int
    dtype: str

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def even_block(self, code: Code, height: Expr, most: int) -> Expr:
        """The rows in each of the fewest equal blocks of whole tiles that have `most` at most."""
        tiles = code.let(tirx.max(ceil_divide(height, self.rows), index(1)))
        return code.let(ceil_divide(tiles, ceil_divide(tiles, most // self.rows)) * self.rows)

    def column_of(self, code: Code, panel: Expr, width: Expr) -> Expr:
        """Where a panel starts. The last overlaps the one before, so no columns are left over."""
        return code.let(tirx.min(panel * self.columns, tirx.max(width - self.columns, index(0))))

    def multiply(
        self,
        code: Code,
        left: tuple[Buffer, Sequence[Expr]],
        depth: Sequence[Axis],
        panel: tuple[Buffer, Expr],
    ) -> list[Expr]:
        """Rows of the left operand, each given by its start, times a panel. Returns the vectors."""
        (matrix, starts), lanes = left, self.lanes
        count = self.rows * self.vectors
        registers = code.scratch(count, vector_type(self.dtype, lanes))
        for i in range(count):
            code.store(registers, i, splat(tirx.FloatImm(self.dtype, 0), lanes))
        reached = code.spill(panel[1])
        with Cursor(code, (), [index(0)]).sweep(depth) as along:
            at = code.let(reached[0])
            factors = [
                code.let(code.load(panel[0], at + j * lanes, lanes)) for j in range(self.vectors)
            ]
            for i, start in enumerate(starts):
                scalar = code.let(splat(matrix[start + along.offsets[0]], lanes))
                for j, factor in enumerate(factors, i * self.vectors):
                    code.store(registers, j, scalar * factor + registers[j])
            for line in range(0, self.columns, CACHE_LINE):
                code.prefetch(panel[0], at + (_FETCH_DISTANCE + line))
            code.store(reached, 0, at + self.columns)
        return [registers[i] for i in range(count)]
