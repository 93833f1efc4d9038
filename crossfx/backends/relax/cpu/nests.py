"""Schedules for pointwise work and reductions: the order of the loops, and which is vectorised."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.fusion import identity_of
from crossfx.backends.relax.cpu.kernels.loops import Fold, Loops, Nest
from crossfx.backends.relax.cpu.kernels.template import Apply, Bound, Literal
from crossfx.backends.relax.cpu.kernels.vector_math import FUNCTIONS
from crossfx.backends.relax.cpu.launch import (
    DimAxis,
    KernelCall,
    is_worth_threads,
    loops_over,
    single_step,
)
from crossfx.backends.relax.cpu.processor import FEWEST_LANES, Processor
from crossfx.backends.relax.cpu.views import Order, View, typical
from crossfx.ir import dims, ops
from crossfx.ir.canonical.op import Op
from crossfx.ir.dims import Dim

_COMBINE: dict[Op, Op] = {
    ops.sum: ops.add,
    ops.prod: ops.multiply,
    ops.max: ops.maximum,
    ops.min: ops.minimum,
}
# Independent totals hide the latency of an addition, and use whole cache lines.
_VECTORS_PER_FOLD = 4
# A float32 total of more terms than this loses digits that the frameworks keep.
_MOST_FLOAT32_TERMS = 1024
# A patch of fewer elements than this is not worth finding its place for.
_LEAST_PATCH = 64


@attrs.frozen
class Reduction:
    """`term` ranges over the result's axes and then the folded ones.

    A term counts only where each of `bounds`, a counter and a length, is in range.
    """

    op: Op
    term: Expression
    bounds: Sequence[tuple[View, Dim]] = ()


def write(pieces: Sequence[tuple[View, Expression]], result: View, processor: Processor) -> View:
    """One kernel that writes each expression, in turn, to its part of `result`."""
    call = KernelCall()
    nests = tuple(_nest(call, part, expression, None, processor) for part, expression in pieces)
    return call.launch(Loops(nests), result, pieces[0][1].dtype)


def compute(
    expression: Expression, order: Order, processor: Processor, reduction: Reduction | None = None
) -> View:
    call, result = KernelCall(), View.dense(None, expression.shape, order)
    nest = _nest(call, result, expression, reduction, processor)
    return call.launch(Loops((nest,)), result, expression.dtype)


def fitting_lanes(extent: Dim, most: int) -> int:
    """The widest vector, up to `most`, that `extent` fills."""
    lanes = most
    while isinstance(extent, int) and lanes > extent:
        lanes //= 2
    return lanes if lanes >= min(FEWEST_LANES, most) else 1


def _nest(
    call: KernelCall,
    result: View,
    last: Expression,
    reduction: Reduction | None,
    processor: Processor,
) -> Nest:
    term = reduction.term if reduction else None
    counters = [counter for counter, _ in reduction.bounds] if reduction else []
    views = [result, *last.views, *(term.views if term else []), *counters]
    outer = loops_over(views, result.shape, result.order)
    inner = outer.pop() if outer else single_step(views)
    middle = _pick_middle(outer, inner) if outer else single_step(views)
    most = processor.lanes(term.dtype if term else last.dtype)
    fold = _fold(call, reduction, views, len(last.views) + 1, inner, most) if reduction else None
    if fold and (fold.lanes > 1 or any(inner.strides[b.access] != 0 for b in fold.bounds)):
        most = 1
    elif fold and most > 1 and isinstance(inner.extent, int):
        most *= _VECTORS_PER_FOLD
    elif not fold and any(isinstance(s, Apply) and s.op in FUNCTIONS for s in last.steps):
        most *= 2  # Their long chains of dependent operations leave room for a second vector.
    lanes = fitting_lanes(inner.extent, most)
    return Nest(
        accesses=call.accesses(views),
        outer=call.axes(outer),
        middle=call.axis(middle),
        inner=call.axis(inner, unroll=fold is None and lanes == 1),
        result=last.formula(call, 1),
        fold=fold,
        lanes=lanes,
        may_be_short=lanes > 1 and dims.bounds(inner.extent)[0] < lanes,
        parallel=is_worth_threads(*(term.shape if term else result.shape)),
    )


def _pick_middle(outer: list[DimAxis], inner: DimAxis) -> DimAxis:
    """Takes the next loop out of `outer`, or the longest if the next would make tiny tasks."""
    if typical(outer[-1].extent * inner.extent) >= _LEAST_PATCH:
        return outer.pop()
    return outer.pop(max(range(len(outer)), key=lambda i: typical(outer[i].extent)))


def _fold(
    call: KernelCall,
    reduction: Reduction,
    views: list[View],
    first: int,
    inner: DimAxis,
    most_lanes: int,
) -> Fold:
    """`first` is the position in `views` of the term's own."""
    term, kept = reduction.term, len(views[0].shape)
    guide = term.guides[0] if term.guides else View.dense(None, term.shape)
    loops = loops_over(views, term.shape, [axis for axis in guide.order if axis >= kept])
    lanes = 1
    if loops and not reduction.bounds:
        # Vectors run along whichever loop reads more of the operands contiguously.
        along, across = (loop.strides[first:].count(1) for loop in (loops[-1], inner))
        if along > across or fitting_lanes(inner.extent, most_lanes) == 1:
            lanes = fitting_lanes(loops[-1].extent, most_lanes)
    terms = dims.product(term.shape[kept:])
    is_long = not isinstance(terms, int) or terms > _MOST_FLOAT32_TERMS * lanes
    widens = reduction.op is ops.sum and term.dtype == "float32" and is_long
    dtype = "float64" if widens else term.dtype
    counters = enumerate(reduction.bounds, len(views) - len(reduction.bounds))
    return Fold(
        combine=_COMBINE[reduction.op],
        identity=Literal(identity_of(reduction.op, dtype), dtype),
        widens=widens,
        term=term.formula(call, first),
        axes=call.axes(loops, unroll_last=lanes == 1),
        bounds=tuple(Bound(access, call.size(length)) for access, (_, length) in counters),
        lanes=lanes,
        ragged=lanes > 1 and loops[-1].extent % lanes != 0,
    )
