"""Holds a framework, or compiled code, to its graph: finds the ops at which they part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from crossfx.api.compiling import Recipe
from crossfx.comparison.checks.graph_diff import GraphDiff, GraphDiffResult
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.wording import describe
from crossfx.comparison.graph.flat import is_tensor, viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.anchored import AnchoredGraph
from crossfx.comparison.models.watching import Watcher
from crossfx.comparison.numerics.tolerance import is_float, relative_difference
from crossfx.comparison.report.findings import Finding, Place, listed
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.rewrite import replay
from crossfx.ir.node import Node
from crossfx.runtime.extras import load_part


def audit(diff: GraphDiff, outcome: GraphDiffResult, number: int, bar: float) -> Iterator[Finding]:
    """For the left model or the right one, whose real results are not those of its graph."""
    side, names = diff.sides[number], diff.labels.names
    weights = (diff.weights[0], outcome.weights)[number]
    recipe = side.model.recipe
    if recipe:
        yield from _changed_since_compiling(recipe, outcome)
    observed = _observe_compiled(side, recipe) if recipe else _observe_eager(side, weights)
    # After a fault, errors that add up may be no more than its badly scaled values.
    errors = _departures(side, weights, observed, bar, only_local=bool(outcome.findings))
    for node, error in errors.items():
        if outcome.findings and _is_fed_extremes(node, observed):
            continue
        amount = f"by {error:.1e}" if math.isfinite(error) else "in shape, NaN or infinity"
        message = (
            f"{describe(side.flat, [node])} gives different results in {names[number]} than in "
            f"{names[1 - number]} from the same inputs and weights: they differ {amount}"
        )
        twin = _twin(node, outcome)
        yield Finding.sided(
            "value", message, number, Place.of(node), Place.of(twin) if twin else None
        )


def _is_fed_extremes(node: Node, observed: Mapping[Node, np.ndarray]) -> bool:
    """Once a fault has made values at the end of the range, any later op may overflow."""
    operands = [observed[used] for used in node.all_input_nodes if used in observed]
    return any(
        np.abs(array).max(initial=0) > dtypes.finfo(array.dtype.name).max / 2
        for array in filter(is_float, operands)
    )


def _departures(
    side: AnchoredGraph,
    weights: WeightSet,
    observed: Mapping[Node, np.ndarray],
    bar: float,
    only_local: bool,
) -> dict[Node, float]:
    """The ops that are wrong on their own inputs, or else the first at which errors add up."""
    for is_local in (True,) if only_local else (True, False):
        run = _Check(side, weights, observed, bar, is_local)
        side.results(run)
        if run.errors:
            return run.errors if is_local else dict([next(iter(run.errors.items()))])
    return {}


class _Check(Run):
    """With `is_local`, each op is given the operands that the real one got."""

    def __init__(
        self,
        side: AnchoredGraph,
        weights: WeightSet,
        observed: Mapping[Node, np.ndarray],
        bar: float,
        is_local: bool,
    ) -> None:
        super().__init__(side.flat, weights, side.inputs(), side.model.call_opaque)
        self._observed, self._bar, self._is_local = observed, bar, is_local
        self.errors: dict[Node, float] = {}

    def accept(self, node: Node, value: Any) -> Any:
        real = self._observed.get(node)
        if real is None or value is None or node not in self.flat.input_dependent:
            return value
        error = relative_difference(value, real) if real.shape == value.shape else math.inf
        if error > self._bar:
            self.errors.setdefault(viewed(node), error)
        return self._carried(real) if self._is_local else value


def _observe_eager(side: AnchoredGraph, weights: WeightSet) -> dict[Node, np.ndarray]:
    model, observed = side.model, dict[Node, np.ndarray]()
    if model.capture is None:
        return observed

    def keep(written: Node, node: Node, tensor: Any) -> None:
        observed.setdefault(node, np.array(model.live.to_numpy(tensor)))

    with model.holding(weights.staged):
        model.live.runnable(Watcher(side, keep).call)(*model.example.arguments(model.as_tensor))
    return observed


def _observe_compiled(side: AnchoredGraph, recipe: Recipe) -> dict[Node, np.ndarray]:
    """Builds the model again, with the result of every written node and layer as an output."""
    flat, graph = side.flat, side.flat.graph
    wanted = {*nest.leaves(graph.results, Node), *(layer.node for layer in side.layers)}
    nodes = [
        x
        for x in flat.in_order(wanted & flat.input_dependent)
        if is_tensor(x) and x.all_input_nodes
    ]
    with Builder(framework=graph.framework) as builder:
        inputs = [builder.input(node.name, node.spec) for node in graph.inputs]
        values = replay(graph, inputs, lambda node, args, kwargs: None)
        exposed = builder.finish([values[node] for node in nodes])
    executable = load_part("tvm").build(
        exposed, target=recipe.target, converters=recipe.converters, threads=recipe.threads
    )
    return dict(zip(nodes, executable.run(list(side.inputs().values())), strict=True))


def _changed_since_compiling(recipe: Recipe, outcome: GraphDiffResult) -> Iterator[Finding]:
    weights = recipe.graph.weights
    stale = {name for name, old in recipe.checksums.items() if weights[name].checksum() != old}
    for pair in outcome.alignment.layer_pairs:
        if names := [name for name in pair[1].names if name in stale]:
            stale -= set(names)
            message = f"{listed(names)} changed after the model was compiled. Compile it again."
            yield Finding("weight", message, *map(place_of_layer, pair))


def _twin(node: Node, outcome: GraphDiffResult) -> Node | None:
    """The other model's node whose graph computes the same value."""
    for right, lefts in outcome.right.partners.items():
        if right is node:
            return next(iter(lefts))
        if node in lefts:
            return right
    return None
