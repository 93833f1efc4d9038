"""Rewrites scans and while loops into the one kind of loop that the backend runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from crossfx.backends.relax.table import PrivateOp
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import Body, HigherOrder
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.ops import control
from crossfx.ir.ops.control import Specs, Values
from crossfx.ir.specs import Shaped, TensorSpec, tensor_specs


def normalise(graph: CanonicalGraph) -> CanonicalGraph:
    """`graph` with `repeat` for each loop. It writes in place, so no pass may merge calls after."""

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Values | None:
        if node.target is control.scan:
            return _scan(tensor_specs(node.spec), *args, **kwargs)
        return _while_loop(*args, **kwargs) if node.target is control.while_loop else None

    has_loops = any(node.target in (control.scan, control.while_loop) for node in graph.walk())
    return rewrite(graph, visit) if has_loops else graph


def _repeat(*operands: Shaped, body: CanonicalGraph, carried: int) -> Specs:
    """Replaces the first `carried` operands by what `body` gives, while the very first is true."""
    return tuple(node.tensor_spec for node in body.inputs[:carried])


def _trace_repeat(*operands: Value, body: Callable[..., Values], carried: int) -> Values:
    carries, outer = operands[:carried], operands[carried:]
    captured, (graph,), _ = control.trace_bodies([lambda *state: body(*state, *outer)], carries)
    return repeat(*carries, *captured, body=graph, carried=carried)


repeat: HigherOrder[...] = HigherOrder(
    "repeat",
    "control",
    inspect.signature(_repeat),
    _repeat,
    lambda: NotImplemented,
    trace=_trace_repeat,
)


@PrivateOp.from_signature
def allocate(*, spec: TensorSpec) -> None:
    """A tensor with no values yet."""


@PrivateOp.from_signature
def store_row(rows: Value, position: Value, row: Value, *, spec: TensorSpec) -> None:
    """`rows` itself, after ``rows[position] = row``."""


def _while_loop(
    *operands: Value, condition: Body[Value], body: Body[Value], carried: int
) -> Values:
    def step(running: Value, *state: Value) -> Values:
        carries = body(*state)
        return *condition(*carries, *state[carried:]), *carries

    return _trace_repeat(*condition(*operands), *operands, body=step, carried=carried + 1)[1:]


def _scan(
    specs: list[TensorSpec],
    *operands: Value,
    body: Body[Value],
    carried: int,
    scanned: int,
    reverse: bool,
) -> Values:
    """Carries a position, and a tensor for each stacked result, of which each step fills a row."""
    carries, xs, outer = control.split_operands(operands, carried, scanned)
    length = xs[0].shape[0]
    stacks = [allocate(spec=spec) for spec in specs[carried:]]
    if length == 0:
        return *carries, *stacks

    def step(running: Value, position: Value, *state: Value) -> Values:
        results = body(*state[:carried], *(_row(x, position) for x in xs), *outer)
        pairs = zip(state[carried:], results[carried:], strict=True)
        filled = [store_row(rows, position, row, spec=rows.spec) for rows, row in pairs]
        if reverse:
            return position > 0, position - 1, *results[:carried], *filled
        return position < length - 1, position + 1, *results[:carried], *filled

    start = ops.scalar(length - 1 if reverse else 0, "int64")
    state = (ops.scalar(length, "int64") > 0, start, *carries, *stacks)
    return _trace_repeat(*state, body=step, carried=len(state))[2:]


def _row(x: Value, position: Value) -> Value:
    """`take`, without the guard that `x` has rows: no step runs if it has none."""
    return Builder.current().emit(ops.take, (x, position), {"axis": 0}, control.row_spec(x))
