"""Control flow on data: ops that hold graphs, and the functions that build them from Python.

A body has no weights of its own. Whatever it uses from outside is an operand of its op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import Body, higher_order, require
from crossfx.ir.nest import Nest
from crossfx.ir.ops.elementwise import cast
from crossfx.ir.ops.shape import reshape, same_shape
from crossfx.ir.specs import Shaped, TensorSpec

Specs = tuple[TensorSpec, ...]
Values = tuple[Value, ...]
Arrays = tuple[np.ndarray, ...]

_PREDICATE = TensorSpec((), "bool")


def branch(predicate: Value, then: Callable[[], Nest], otherwise: Callable[[], Nest]) -> Nest:
    """A `cond` from two functions that return alike nests of Values, and may use outer ones."""
    operands, arms, results = _trace_bodies([then, otherwise])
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
    require(_agree(left, right), f"the arms return {[*map(str, left)]} and {[*map(str, right)]}")
    return left


def _trace_bodies(
    functions: Sequence[Callable[..., Nest]], parameters: Sequence[TensorSpec] = ()
) -> tuple[list[Value], list[CanonicalGraph], list[Nest]]:
    """The outer values that any function uses, and each function's graph and result.

    Every graph takes `parameters`, and then all of those outer values.
    """
    outer = Builder.current()
    builders = [Builder(parent=outer) for _ in functions]
    inputs, results = [], []
    for builder, function in zip(builders, functions, strict=True):
        with builder:
            inputs.append([builder.input("carried", spec) for spec in parameters])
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


def _agree(left: Sequence[Shaped], right: Sequence[Shaped]) -> bool:
    return len(left) == len(right) and all(
        a.dtype == b.dtype and same_shape(a.shape, b.shape)
        for a, b in zip(left, right, strict=True)
    )
