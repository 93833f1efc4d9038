"""Control flow on data: ops that hold graphs, and the functions that build them from Python.

A body has no weights of its own. Whatever it uses from outside is an operand of its op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import Body, T, higher_order, require
from crossfx.ir.nest import Nest
from crossfx.ir.ops.elementwise import cast
from crossfx.ir.ops.shape import reshape, same_shape, select, stack
from crossfx.ir.specs import Shaped, TensorSpec

Specs = tuple[TensorSpec, ...]
Values = tuple[Value, ...]
Arrays = tuple[np.ndarray, ...]

_PREDICATE = TensorSpec((), "bool")


def branch(predicate: Value, then: Callable[[], Nest], otherwise: Callable[[], Nest]) -> Nest:
    """A `cond` from two functions that return alike nests of Values, and may use outer ones."""
    operands, arms, results = trace_bodies([then, otherwise])
    outlines = [nest.map_leaves(lambda _: Value, result, Value) for result in results]
    require(outlines[0] == outlines[1], "the arms of a cond must return the same structure")
    values = cond(_as_predicate(predicate), *operands, then=arms[0], otherwise=arms[1])
    return nest.fill(results[0], values, Value)


def _trace_cond(
    predicate: Value, *operands: Value, then: Body[Value], otherwise: Body[Value]
) -> Values:
    return branch(predicate, lambda: then(*operands), lambda: otherwise(*operands))


def _run_cond(
    predicate: np.ndarray,
    *operands: np.ndarray,
    then: Body[np.ndarray],
    otherwise: Body[np.ndarray],
) -> Arrays:
    return (then if predicate else otherwise)(*operands)


@higher_order(_run_cond, _trace_cond)
def cond(
    predicate: Shaped, *operands: Shaped, then: CanonicalGraph, otherwise: CanonicalGraph
) -> Specs:
    """Runs one of two graphs, each of which takes all the operands."""
    require(predicate == _PREDICATE, "the predicate must be one boolean")
    left, right = _results(then, operands), _results(otherwise, operands)
    require(are_alike(left, right), f"the arms return {[*map(str, left)]} and {[*map(str, right)]}")
    return left


def loop_while(
    condition: Callable[..., Value], step: Callable[..., Sequence[Value]], carries: Sequence[Value]
) -> Values:
    """``while condition(*carries): carries = step(*carries)``. Both may use outer Values."""
    functions = [lambda *state: _as_predicate(condition(*state)), lambda *state: [*step(*state)]]
    outer, (test, body), _ = trace_bodies(functions, carries)
    return while_loop(*carries, *outer, condition=test, body=body, carried=len(carries))


def _trace_while(
    *operands: Value, condition: Body[Value], body: Body[Value], carried: int
) -> Values:
    outer = operands[carried:]
    return loop_while(
        lambda *state: condition(*state, *outer)[0],
        lambda *state: body(*state, *outer),
        operands[:carried],
    )


def _run_while(
    *operands: np.ndarray, condition: Body[np.ndarray], body: Body[np.ndarray], carried: int
) -> Arrays:
    carries, outer = operands[:carried], operands[carried:]
    while condition(*carries, *outer)[0]:
        carries = body(*carries, *outer)
    return carries


@higher_order(_run_while, _trace_while)
def while_loop(
    *operands: Shaped, condition: CanonicalGraph, body: CanonicalGraph, carried: int
) -> Specs:
    """Both graphs take all the operands. `body` gives the next values of the first `carried`."""
    require(_results(condition, operands) == (_PREDICATE,), "the condition must be one boolean")
    return _carried(operands[:carried], _results(body, operands))


def scan_over(
    step: Callable[[Values, Values], tuple[Sequence[Value], Sequence[Value]]],
    carries: Sequence[Value],
    xs: Sequence[Value],
    reverse: bool = False,
) -> tuple[Values, Values]:
    """Runs ``carries, ys = step(carries, rows)`` for each row of `xs`.

    Returns the last carries, and each y stacked. With `reverse` the last row comes first, and each
    y still stands where its row does.
    """
    count = len(carries)

    def body(*inputs: Value) -> Values:
        updated, ys = step(inputs[:count], inputs[count:])
        require(len(updated) == count, "a step of a scan returns another number of carries")
        return *updated, *ys

    outer, (graph,), _ = trace_bodies([body], [*carries, *map(row_spec, xs)])
    operands = (*carries, *xs, *outer)
    results = scan(*operands, body=graph, carried=count, scanned=len(xs), reverse=reverse)
    return results[:count], results[count:]


def _trace_scan(
    *operands: Value, body: Body[Value], carried: int, scanned: int, reverse: bool
) -> Values:
    carries, xs, outer = split_operands(operands, carried, scanned)

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        results = body(*state, *rows, *outer)
        return results[:carried], results[carried:]

    last, stacked = scan_over(step, carries, xs, reverse)
    return *last, *stacked


def _run_scan(
    *operands: np.ndarray, body: Body[np.ndarray], carried: int, scanned: int, reverse: bool
) -> Arrays:
    carries, xs, outer = split_operands(operands, carried, scanned)
    if not len(xs[0]):
        # One step on zeros tells the shapes of the empty results.
        results = body(*carries, *(np.zeros(x.shape[1:], x.dtype) for x in xs), *outer)
        return *carries, *(y[None][:0] for y in results[carried:])
    rows = [[x[time, ...] for x in xs] for time in range(len(xs[0]))]
    last, columns = _run_steps(body, carries, rows, outer, reverse)
    return *last, *map(np.stack, columns)


@higher_order(_run_scan, _trace_scan)
def scan(
    *operands: Shaped, body: CanonicalGraph, carried: int, scanned: int, reverse: bool = False
) -> Specs:
    """The operands are `carried` carries, `scanned` tensors, and then whatever else `body` uses.

    `body` takes a row of each scanned tensor in its place. It gives the next carries, and then a
    row of each further result.
    """
    carries, xs, outer = split_operands(operands, carried, scanned)
    require(xs, "a scan needs a tensor to run over")
    results = _results(body, [*carries, *map(row_spec, xs), *outer])
    length = xs[0].shape[0]
    require(all(dims.equal(x.shape[0], length) for x in xs), "the scanned lengths differ")
    stacked = (TensorSpec((length, *y.shape), y.dtype) for y in results[carried:])
    return *_carried(carries, results[:carried]), *stacked


def unroll_scan(
    *operands: Value, body: Body[Value], carried: int, scanned: int, reverse: bool
) -> Values:
    """What `scan` gives for a fixed length above 0, with each step written out."""
    carries, xs, outer = split_operands(operands, carried, scanned)
    rows = [[select(x, 0, time) for x in xs] for time in range(xs[0].shape[0])]
    last, columns = _run_steps(body, carries, rows, outer, reverse)
    return *last, *map(stack, columns)


def _run_steps(
    body: Body[T], carries: Sequence[T], rows: list[list[T]], outer: Sequence[T], reverse: bool
) -> tuple[Sequence[T], list[tuple[T, ...]]]:
    """The last carries, and for each further result its value at every row."""
    order, ys = -1 if reverse else 1, []
    for row in rows[::order]:
        results = body(*carries, *row, *outer)
        carries = results[: len(carries)]
        ys.append(results[len(carries) :])
    return carries, list(zip(*ys[::order], strict=True))


def split_operands(
    operands: tuple[T, ...], carried: int, scanned: int
) -> tuple[tuple[T, ...], tuple[T, ...], tuple[T, ...]]:
    """A scan's carries, scanned tensors and other operands."""
    return operands[:carried], operands[carried : carried + scanned], operands[carried + scanned :]


def row_spec(x: Shaped) -> TensorSpec:
    require(x.ndim > 0, "a scalar has no rows to scan")
    return TensorSpec(x.shape[1:], x.dtype)


def trace_bodies(
    functions: Sequence[Callable[..., Nest]], parameters: Sequence[Shaped] = ()
) -> tuple[list[Value], list[CanonicalGraph], list[Nest]]:
    """The outer values that any function uses, and each function's graph and result.

    Every graph takes `parameters`, and then all of those outer values.
    """
    outer = Builder.current()
    builders = [Builder(parent=outer) for _ in functions]
    inputs, results = [], []
    for builder, function in zip(builders, functions, strict=True):
        with builder:
            inputs.append([builder.input("x", TensorSpec(x.shape, x.dtype)) for x in parameters])
            results.append(function(*inputs[-1]))
            builder.nodes_of(results[-1])
    captured = list(dict.fromkeys(node for builder in builders for node in builder.captured))
    graphs = []
    for builder, own, result in zip(builders, inputs, results, strict=True):
        for placeholder in reversed([*builder.nodes_of(own), *map(builder.capture, captured)]):
            first = builder.graph.nodes[0]
            if first is not placeholder:
                with builder.graph.inserting_before(first):
                    builder.graph.adopt(placeholder)
        graphs.append(builder.finish(tuple(nest.leaves(result, Value))))
    return [*map(Value, captured)], graphs, results


def _as_predicate(value: Value) -> Value:
    return reshape(cast(value, dtype="bool"), shape=())


def _results(body: CanonicalGraph, operands: Sequence[Shaped]) -> Specs:
    require([node.spec for node in body.inputs] == [*operands], "a body takes other operands")
    return tuple(node.tensor_spec for node in body.outputs)


def _carried(before: Sequence[Shaped], after: Specs) -> Specs:
    require(
        are_alike(before, after),
        f"a step turns the carries {[*map(str, before)]} into {[*map(str, after)]}. Keep their "
        "shapes and dtypes, by writing into a tensor of the largest size",
    )
    return tuple(TensorSpec(x.shape, x.dtype) for x in before)


def are_alike(left: Sequence[Shaped], right: Sequence[Shaped]) -> bool:
    """Whether the dtypes and shapes agree, perhaps by a guard."""
    return len(left) == len(right) and all(
        a.dtype == b.dtype and same_shape(a.shape, b.shape)
        for a, b in zip(left, right, strict=True)
    )
