"""A branch on data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import primitive, require
from crossfx.ir.ops.elementwise import cast
from crossfx.ir.ops.shape import reshape, same_shape
from crossfx.ir.specs import TensorSpec


def _cond(
    predicate: np.ndarray, *operands: np.ndarray, then: CanonicalGraph, otherwise: CanonicalGraph
) -> tuple[np.ndarray, ...]:
    from crossfx.ir.canonical import reference  # It imports the ops.

    return tuple(reference.run(then if predicate else otherwise, operands))


@primitive(_cond)
def cond(
    predicate: TensorSpec, *operands: TensorSpec, then: CanonicalGraph, otherwise: CanonicalGraph
) -> tuple[TensorSpec, ...]:
    """Runs one of two graphs. Each takes all the operands, and has no weights of its own."""
    require(predicate == TensorSpec((), "bool"), "the predicate must be one boolean")
    for arm in (then, otherwise):
        require(tuple(node.spec for node in arm.inputs) == operands, "an arm takes other operands")
    left, right = (tuple(node.spec for node in arm.outputs) for arm in (then, otherwise))
    agree = len(left) == len(right) and all(
        a.dtype == b.dtype and same_shape(a.shape, b.shape)
        for a, b in zip(left, right, strict=True)
    )
    require(agree, f"the arms return {[*map(str, left)]} and {[*map(str, right)]}")
    return left


def branch(predicate: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A `cond` from two functions that return alike nests of Values, and may use outer ones."""
    outer = Builder.current()
    builders = [Builder(parent=outer), Builder(parent=outer)]
    results = []
    for builder, function in zip(builders, (then, otherwise), strict=True):
        with builder:
            results.append(function())
            builder.nodes_of(results[-1])
    outlines = [nest.map_leaves(lambda _: Value, result, Value) for result in results]
    require(outlines[0] == outlines[1], "the arms of a cond must return the same structure")
    operands = list(dict.fromkeys(node for builder in builders for node in builder.captured))
    arms = []
    for builder, result in zip(builders, results, strict=True):
        for operand in reversed(operands):
            placeholder = builder.capture(operand)
            first = builder.graph.nodes[0]
            if first is not placeholder:
                with builder.graph.inserting_before(first):
                    builder.graph.adopt(placeholder)
        arms.append(builder.finish(tuple(nest.leaves(result, Value))))
    predicate = reshape(cast(predicate, dtype="bool"), shape=())
    values = cond(predicate, *map(Value, operands), then=arms[0], otherwise=arms[1])
    return nest.fill(results[0], values, Value)
