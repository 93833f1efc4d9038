"""Puts the user's `outputs` function at the end of a graph, so the rest need not know of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from crossfx.comparison.graph.flat import OutputPicker, shape_of
from crossfx.errors import InputError
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec

# From a model's result to what is compared, both as nests of arrays.
Pick = Callable[[Nest], Nest]


def with_picked_result(graph: CanonicalGraph, pick: Pick) -> CanonicalGraph:
    """The graph that returns what `pick` makes of the result, and computes nothing else.

    `pick` may do anything that eager code can, so it is not traced. It is tried on made-up results
    to see which tensors each of its own depends on, and stays a black box unless it is one of them.
    """
    nodes = nest.leaves(graph.result, Node)
    samples, others = (
        [_sample(node, (seed, at)) for at, node in enumerate(nodes)] for seed in (0, 1)
    )

    def picked(places: Sequence[int], *arrays: np.ndarray) -> list[np.ndarray]:
        given = dict(enumerate(samples)) | dict(zip(places, arrays, strict=True))
        return nest.leaves(pick(nest.fill(graph.result, given.values(), Node)), np.ndarray)

    result = pick(nest.fill(graph.result, samples, Node))
    if not nest.leaves(result, np.ndarray):
        raise InputError(
            f"outputs returned {result!r}. Return the tensors that are to be compared."
        )
    trials = [picked([place], other) for place, other in enumerate(others)]

    def value_of(number: int, array: np.ndarray, values: Mapping[Node, Value]) -> Value:
        places = [at for at, x in enumerate(trials) if not _are_same(x[number], array)]
        places = places or list(range(len(nodes)))
        if len(places) == 1 and _are_same(trials[places[0]][number], others[places[0]]):
            return values[nodes[places[0]]]
        builder, call = Builder.current(), functools.partial(picked, places)
        picker = OutputPicker(("outputs",), lambda *arrays: call(*arrays)[number])
        operands = [values[nodes[place]] for place in places]
        with builder.at(*nodes[places[0]].origins):
            return builder.emit(picker, operands, {}, TensorSpec(array.shape, array.dtype))

    def result_of(values: Mapping[Node, Value]) -> Nest:
        arrays = enumerate(nest.leaves(result, np.ndarray))
        return nest.fill(result, [value_of(*item, values) for item in arrays], np.ndarray)

    return rewrite(graph, result_of=result_of)


def _sample(node: Node, seed: tuple[int, int]) -> np.ndarray:
    """Positive, as logarithms need, and for integers 0 or 1, which is valid as any index."""
    values, dtype = np.random.default_rng(seed).random(shape_of(node)), node.tensor_spec.dtype
    values = values + 0.5 if dtype in dtypes.FLOATS else np.round(values)
    return np.asarray(values).astype(dtypes.to_numpy(dtype))


def _are_same(left: np.ndarray, right: np.ndarray) -> bool:
    return (left.shape, left.dtype, left.tobytes()) == (right.shape, right.dtype, right.tobytes())
