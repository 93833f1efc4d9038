"""Schedules for matrix products: which axes are rows, the register tile, and packing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.kernels.product import Operand, Product
from crossfx.backends.relax.cpu.kernels.tile import Tile
from crossfx.backends.relax.cpu.launch import KernelCall, loop_over, loops_over, single_step
from crossfx.backends.relax.cpu.memory import LayoutCache, dtype_of, is_constant
from crossfx.backends.relax.cpu.processor import FEWEST_LANES, Processor
from crossfx.backends.relax.cpu.views import View, typical
from crossfx.ir import dims
from crossfx.ir.dims import Dim

# From this depth on, reading across cache lines costs more than a transposing copy.
WORTH_TRANSPOSING = 8
# Fewer sums than this leave the multipliers waiting for their own results.
_SUMS_IN_FLIGHT = 8
# In multiplications. Loads overlap with them, and so matter only where they take longer.
_LOAD_COST = 1.3
# Tiles this close to the best count as equal, so that more layers share a kernel. The slack is
# in vector multiplications: a few microseconds.
_TOLERANCE, _SLACK = 1.03, 10_000
# Fewer take less time than waking other threads does.
_PARALLEL_MULTIPLICATIONS = 2**16
# From these depths on, a product is summed in runs: for the cache's sake if the runs are long
# enough to pay for storing their sums, and in any case for accuracy.
_DEEP, _VERY_DEEP, _SHORTEST_RUN = 1024, 8192, 64
# Rows by vectors.
_SHAPES = ((6, 4), (8, 3), (5, 5), (7, 3), (8, 2), (6, 2), (4, 3), (5, 2), (4, 2), (2, 5), (8, 1))
_ROW_SHAPES = ((1, 4), (1, 1))


@attrs.frozen
class Contraction:
    """`left` is [*outer, *depth] and `right` [*outer, *depth, columns].

    The other views are [*outer, columns]: the result's first, and then those of the epilogue.
    """

    left: View
    right: View
    views: Sequence[View]


def matmul(left: View, right: View, epilogue: Expression, memory: LayoutCache) -> View:
    *outer, columns = epilogue.shape
    depth = left.shape[-1]
    if not left.is_contiguous_along(-1) and typical(depth) >= WORTH_TRANSPOSING:
        left = memory.copied(left, tuple(range(len(left.shape))))
    result = View.dense(None, epilogue.shape)
    right = right.broadcast((*outer[:-1], depth, columns))
    right = right.split(len(outer) - 1, (outer[-1], depth), (0, 1))
    views = [result, *epilogue.views]
    return multiply(
        Contraction(left.broadcast((*outer, depth)), right, views), epilogue, result, memory
    )


def multiply(product: Contraction, epilogue: Expression, result: View, memory: LayoutCache) -> View:
    left, right, views = product.left, product.right, product.views
    *outer, width = shape = views[0].shape
    rows = [axis for axis in range(len(outer)) if right.strides[axis] == 0 or outer[axis] == 1]
    batch = [axis for axis in range(len(outer)) if axis not in rows]
    depth = [axis for axis in left.order if axis >= len(outer)]
    height = dims.product(outer[axis] for axis in rows)
    terms = dims.product(left.shape[len(outer) :])
    tile = choose_tile(height, width, terms, dtype_of(left), memory.processor)
    right = right.transposed([*batch, *depth, len(right.shape) - 1])
    packed = is_constant(right)
    if packed:
        tile = attrs.evolve(tile, panel_dtype=memory.half_dtype_for(right))
        right = memory.packed(right, len(batch), tile.columns, tile.panel_dtype)
    call, (least, most) = KernelCall(), dims.bounds(width)
    template = Product(
        left=_operand(call, left, batch, rows, depth),
        right=_operand(
            call,
            right,
            batch=range(len(batch)),
            across=[len(batch) if packed else len(right.shape) - 1],
            depth=[] if packed else range(len(batch), len(right.shape) - 1),
        ),
        packed=packed,
        accesses=call.accesses(views),
        batch=call.axes(loops_over(views, shape, batch)),
        rows=call.axes(loops_over(views, shape, rows)),
        columns=call.axis(loop_over(views, shape, len(outer))),
        epilogue=epilogue.formula(call, 1),
        tile=tile,
        in_runs=_suits_runs(left, depth),
        narrow=least < tile.columns,
        epilogue_lanes=(tile.lanes,) * (most >= tile.lanes) + (1,) * (least < tile.lanes),
        parallel=typical(dims.product((*left.shape, width))) >= _PARALLEL_MULTIPLICATIONS,
    )
    return call.launch(template, result, epilogue.dtype)


def _suits_runs(left: View, depth: Sequence[int]) -> bool:
    lengths = [loop.extent for loop in loops_over([left], left.shape, depth)]
    most = dims.bounds(dims.product(lengths))[1]
    return most > _VERY_DEEP or (most >= _DEEP and typical(lengths[-1]) >= _SHORTEST_RUN)


def choose_tile(
    height: Dim, width: Dim, depth: Dim, dtype: str, processor: Processor, *, whole: bool = False
) -> Tile:
    """The first tile, from the largest down, that wastes about as little as any.

    It may be wider than the result by part of its last vector, unless it has to fit `whole`.
    """

    def fits(tile: Tile) -> bool:
        if whole or tile.vectors == 1 or not isinstance(width, int):
            return tile.columns <= typical(width)
        return tile.columns - tile.lanes < width

    def cost(tile: Tile) -> float:
        loads = tile.rows + tile.vectors
        step = max(tile.rows * tile.vectors, _SUMS_IN_FLIGHT, _LOAD_COST * loads) + loads / 8
        return step * _pieces(height, tile.rows) * _pieces(width, tile.columns) * typical(depth)

    tiles = list(_tiles(processor, dtype, is_one_row=height == 1))
    tiles = [*filter(fits, tiles)] or tiles[-1:]
    least = min(map(cost, tiles))
    return next(tile for tile in tiles if cost(tile) <= least * _TOLERANCE + _SLACK)


def _pieces(length: Dim, piece: int) -> float:
    """A symbolic length is taken to leave half a piece empty, in a tensor of modest size."""
    return -(-length // piece) if isinstance(length, int) else 128 / piece + 0.5


def _tiles(processor: Processor, dtype: str, is_one_row: bool) -> Iterator[Tile]:
    """A tile needs registers for its sums, for each vector of the panel and for one scalar."""
    lanes, shapes = processor.lanes(dtype), _ROW_SHAPES if is_one_row else _SHAPES
    for rows, vectors in shapes:
        if (rows + 1) * vectors + 1 <= processor.registers:
            yield Tile(rows, vectors, lanes, dtype)
    while lanes > FEWEST_LANES:
        lanes //= 2
        yield Tile(*shapes[-1], lanes, dtype)


def _operand(
    call: KernelCall, view: View, batch: Sequence[int], across: Sequence[int], depth: Sequence[int]
) -> Operand:
    views, shape = [view], view.shape
    return Operand(
        call.access(view),
        batch=call.axes(loops_over(views, shape, batch)),
        across=call.axes(loops_over(views, shape, across) or [single_step(views)]),
        depth=call.axes(loops_over(views, shape, depth), unroll_last=True),
    )
