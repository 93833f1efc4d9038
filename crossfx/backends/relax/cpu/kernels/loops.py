"""Elementwise work, copies, lookups, reductions and pooling: one formula over a loop nest."""

from __future__ import annotations

import functools
from typing import ClassVar

import attrs
from tvm import tirx

from crossfx.backends.relax.cpu.kernels import formula
from crossfx.backends.relax.cpu.kernels.code import (
    Buffer,
    Cursor,
    Expr,
    KernelWriter,
    cast,
    ceil_divide,
    index,
    lanes_of,
    splat,
)
from crossfx.backends.relax.cpu.kernels.template import (
    Access,
    Axis,
    Bound,
    Formula,
    Literal,
)
from crossfx.ir.canonical.op import Op

# Elements in a task: enough to pay for finding its place, and few enough to share out evenly.
_TASK_ELEMENTS = 4096
# A transposing task reads this many lines at once, so that they all stay in the first cache.
_TRANSPOSED_SPAN = 64


@attrs.frozen
class Fold:
    """A reduction that is done for each element of the result.

    With `lanes` above 1 the last of `axes` is vectorised, and `ragged` says that it may leave a
    remainder. If it `widens`, float32 terms are gathered in float64.
    """

    combine: Op
    identity: Literal
    widens: bool
    term: Formula
    axes: tuple[Axis, ...]
    bounds: tuple[Bound, ...]
    lanes: int
    ragged: bool

    def for_each_lane(self, cursor: Cursor, across: Axis, lanes: int) -> Expr:
        """The totals for `lanes` neighbouring elements of the result."""
        code = cursor.code
        totals = code.spill(splat(formula.literal(self.identity), lanes))
        with cursor.sweep(self.axes) as point, code.when(*map(point.within, self.bounds)):
            self._gather(totals, point, across, lanes)
        return self._narrowed(code.load(totals, 0, lanes))

    def along_lanes(self, cursor: Cursor) -> Expr:
        """The total for one element of the result."""
        code, identity = cursor.code, formula.literal(self.identity)
        *outer, last = self.axes
        totals, rest = code.spill(splat(identity, self.lanes)), code.spill(identity)
        vectors, remainder = code.divmod(code.size(last.extent), index(self.lanes))
        with cursor.sweep(outer) as line:
            with code.loop(vectors) as vector:
                self._gather(totals, line.moved(last, vector * self.lanes), last, self.lanes)
            if self.ragged:
                with code.loop(remainder) as step:
                    self._gather(rest, line.moved(last, vectors * self.lanes + step), last, 1)
        combine = functools.partial(formula.apply, code, self.combine)
        self._combine(code, rest, code.fold_lanes(code.load(totals, 0, self.lanes), combine))
        return self._narrowed(code.load(rest, 0))

    def _gather(self, totals: Buffer, cursor: Cursor, axis: Axis, lanes: int) -> None:
        term = splat(formula.evaluate(self.term, cursor, axis, lanes), lanes)
        self._combine(cursor.code, totals, cast(term, "float64") if self.widens else term)

    def _combine(self, code: KernelWriter, totals: Buffer, term: Expr) -> None:
        total = code.let(code.load(totals, 0, lanes_of(term)))
        code.store(totals, 0, formula.apply(code, self.combine, total, code.let(term)))

    def _narrowed(self, total: Expr) -> Expr:
        return cast(total, "float32") if self.widens else total


@attrs.frozen
class Nest:
    """Writes `result` at each point. A task is a patch of the last two axes.

    `inner` is vectorised. Its last vector overlaps the one before, so no remainder is left.
    `may_be_short` says that it can be shorter than one vector at run time.
    """

    accesses: tuple[Access, ...]
    outer: tuple[Axis, ...]
    middle: Axis
    inner: Axis
    result: Formula
    fold: Fold | None
    lanes: int
    may_be_short: bool
    parallel: bool

    def write(self, code: KernelWriter) -> None:
        start = Cursor.start(code, self.accesses)
        if not self.parallel:
            with start.sweep((*self.outer, self.middle)) as line:
                self._write_span(line, index(0), code.size(self.inner.extent))
            return
        height, width = code.size(self.middle.extent), code.size(self.inner.extent)
        span, lines = self._patch(code)
        spans, bands = code.let(ceil_divide(width, span)), code.let(ceil_divide(height, lines))
        with code.tasks(code.count(self.outer) * bands * spans, parallel=True) as task:
            rest, column = code.divmod(task, spans)
            plane, band = code.divmod(rest, bands)
            patch = start.moved_to(self.outer, plane).moved(self.middle, band * lines)
            first = code.let(column * span)
            # A fixed width is short, and its loop is unrolled.
            fixed = isinstance(self.inner.extent, int)
            length = width if fixed else code.let(tirx.min(span, width - first))
            with code.loop(tirx.min(lines, height - band * lines)) as line:
                self._write_span(patch.moved(self.middle, line), first, length)

    def _patch(self, code: KernelWriter) -> tuple[Expr, Expr]:
        """The width and height of a task."""
        one, width = index(1), code.size(self.inner.extent)
        work = tirx.max(code.count(self.fold.axes), one) if self.fold else one
        elements = code.let(ceil_divide(index(_TASK_ELEMENTS), work))
        if isinstance(self.inner.extent, int):
            span = width
        elif not self.fold and any(stride not in (0, 1) for stride in self.inner.strides):
            span = index(_TRANSPOSED_SPAN)
        else:
            span = code.let(ceil_divide(elements, self.lanes) * self.lanes)
        return span, code.let(ceil_divide(elements, tirx.max(tirx.min(span, width), one)))

    def _write_span(self, line: Cursor, first: Expr, length: Expr) -> None:
        code, lanes = line.code, self.lanes
        width = code.size(self.inner.extent)
        with (
            code.when(*[width >= lanes] * self.may_be_short),
            code.loop(ceil_divide(length, lanes)) as vector,
        ):
            at = first + vector * lanes
            at = code.let(tirx.min(at, width - lanes) if lanes > 1 else at)
            self._write_vector(line.moved(self.inner, at), lanes)
        if self.may_be_short:
            with code.when(width < lanes), code.loop(width) as at:
                self._write_vector(line.moved(self.inner, at), 1)

    def _write_vector(self, cursor: Cursor, lanes: int) -> None:
        total = None
        if self.fold and self.fold.lanes > 1:
            total = self.fold.along_lanes(cursor)
        elif self.fold:
            total = self.fold.for_each_lane(cursor, self.inner, lanes)
        formula.write(self.result, cursor, self.inner, lanes, total)


@attrs.frozen
class Loops:
    """Loop nests that write into one tensor, one after the other."""

    name: ClassVar[str] = "loops"
    nests: tuple[Nest, ...]

    def write(self, code: KernelWriter) -> None:
        for nest in self.nests:
            nest.write(code)
