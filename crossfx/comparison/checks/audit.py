"""Holds a framework, or compiled code, to its graph: finds the ops at which they part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from crossfx.api.compiling import Recipe
from crossfx.comparison.checks.graph_diff import GraphDiff
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.wording import describe
from crossfx.comparison.graph.flat import viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.models.runners import CompiledRunner
from crossfx.comparison.numerics.tolerance import is_float, relative_difference
from crossfx.comparison.report.findings import Finding, Place, listed
from crossfx.comparison.report.sides import Side
from crossfx.ir import dtypes
from crossfx.ir.node import Node


def audit(pair: ModelPair, diff: GraphDiff, side: Side, bar: float) -> Iterator[Finding]:
    """For a model whose real results are not those of its graph."""
    runner, weights, names = pair.runners[side], diff.weights[side], pair.labels.names
    if isinstance(runner, CompiledRunner):
        yield from _changed_since_compiling(runner.recipe, diff)
    observed = runner.observe(weights)
    errors = _departures(runner.side.run(weights), observed, bar, is_local=True)
    # With a known fault, report local errors only: accumulated ones may follow from it.
    if not errors and not diff.findings:
        errors = _departures(runner.side.run(weights), observed, bar, is_local=False)[:1]
    for node, error in errors:
        if diff.findings and _is_fed_extremes(node, observed):
            continue
        amount = f"by {error:.1e}" if math.isfinite(error) else "in shape, NaN or infinity"
        message = (
            f"{describe(runner.side.flat, [node])} gives different results in {names[side]} than "
            f"in {names[side.other]} from the same inputs and weights: they differ {amount}"
        )
        twin = _twin(node, diff)
        yield Finding.sided(
            "value", message, side, Place.of(node), Place.of(twin) if twin else None
        )


def _is_fed_extremes(node: Node, observed: Mapping[Node, np.ndarray]) -> bool:
    """Once a fault has made values at the end of the range, any later op may overflow."""
    operands = [observed[used] for used in node.all_input_nodes if used in observed]
    return any(
        np.abs(array).max(initial=0) > dtypes.finfo(array.dtype.name).max / 2
        for array in filter(is_float, operands)
    )


def _departures(
    run: Run, observed: Mapping[Node, np.ndarray], bar: float, is_local: bool
) -> list[tuple[Node, float]]:
    """The ops whose real results are off. With `is_local`, each gets the real one's operands."""
    errors: dict[Node, float] = {}
    for node in run.flat.in_order(observed.keys() & run.flat.input_dependent):
        value, real = run[node], observed[node]
        if value is not None:
            error = relative_difference(value, real) if real.shape == value.shape else math.inf
            if error > bar:
                errors.setdefault(viewed(node), error)
            if is_local:
                run.pin(node, real.astype(value.dtype))
    return list(errors.items())


def _changed_since_compiling(recipe: Recipe, diff: GraphDiff) -> Iterator[Finding]:
    weights = recipe.graph.weights
    stale = {name for name, old in recipe.checksums.items() if weights[name].checksum() != old}
    for pair in diff.alignment.layer_pairs:
        if names := [name for name in pair[1].names if name in stale]:
            stale -= set(names)
            message = f"{listed(names)} changed after the model was compiled. Compile it again."
            yield Finding("weight", message, *map(place_of_layer, pair))


def _twin(node: Node, diff: GraphDiff) -> Node | None:
    """The other model's node whose graph computes the same value."""
    pairs = ((left, right) for right, lefts in diff.right.partners.items() for left in lefts)
    return next(
        (right if left is node else left for left, right in pairs if node in (left, right)), None
    )
