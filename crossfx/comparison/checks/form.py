"""Differences beside those of values: in the form of the results, and in writes to the inputs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from crossfx.comparison.checks.graph_diff import GraphDiff
from crossfx.comparison.graph.flat import viewed
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.report.findings import TOP_LEVEL, Finding, Place
from crossfx.comparison.report.sides import Side
from crossfx.ir import nest


def differences_in_form(pair: ModelPair) -> Iterator[Finding]:
    flats, labels = pair.sides.map(lambda side: side.flat), pair.labels
    counts = flats.map(lambda flat: flat.returned)
    if counts.left != counts.right:
        message = labels.contrast("the number of output tensors", *counts)
        yield Finding(
            "structure", f"{message}. Pass outputs= to pick those to compare.", *TOP_LEVEL
        )
    elif moved := [*zip(*(side.moved for side in pair.sides), strict=True)]:
        yield labels.reordered_outputs(moved)
    ours, theirs = (tuple(nest.leaves(flat.graph.result, int | float)) for flat in flats)
    if len(ours) == len(theirs) and not np.allclose(ours, theirs, 1e-6, 0, equal_nan=True):
        yield Finding("value", labels.contrast("a returned number", ours, theirs), *TOP_LEVEL)


def lone_writes(pair: ModelPair, diff: GraphDiff) -> Iterator[tuple[Finding, bool]]:
    """Inputs that only one model overwrites, and whether that changes them here."""
    names = pair.labels.names
    for side, graph, run in zip(Side, pair.sides, (diff.right.left, diff.right), strict=True):
        for place, (node, written) in enumerate(graph.flat.writes.items(), graph.flat.returned):
            if place not in graph.outputs:
                before, after = run[node], run[written]
                message = (
                    f"the input {node.name} is overwritten in {names[side]}, and left as it was in "
                    f"{names[side.other]}. Use an op that is not in place."
                )
                finding = Finding.sided(
                    "structure", message, side, Place.of(viewed(written)), Place("")
                )
                yield finding, after is None or not np.array_equal(before, after, equal_nan=True)
