"""`transfer_weights`."""

from __future__ import annotations

import warnings
from typing import Any

from crossfx.api.compiling import Compiled
from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.align.weight_map import is_learned, unmatched
from crossfx.comparison.checks.graph_diff import GraphDiff
from crossfx.comparison.checks.pairing import ambiguities
from crossfx.comparison.explain.weights import WeightComparison, unmatched_finding
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models import outputs
from crossfx.comparison.models.anchored import Hints, align_sides, both_sides, fit_tolerance
from crossfx.comparison.models.bound import BoundModel, Example
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import counted, listed
from crossfx.comparison.report.progress import Progress
from crossfx.errors import CrossfxError, CrossfxWarning, InputError

_PROBLEMS_SHOWN = 8


class TransferError(CrossfxError):
    """The destination cannot hold the source's weights. Nothing was changed."""


def transfer_weights(
    source: Any, destination: Any, inputs: Any, *, intercept: Any = (), hints: Hints | None = None
) -> None:
    """Copy every weight of `source` to its place in `destination`, or raise and copy none.

    Layers are paired by dataflow, and weights are transposed, split and packed as needed.

    Args:
        source: A model of either framework, or a `Traced`, which may be a loaded one.
        destination: A model of either framework, or its `Traced`.
        inputs, intercept, hints: As for `compare`.
    """
    if isinstance(source, Compiled) or isinstance(destination, Compiled):
        raise InputError("a compiled model's weights are fixed in its code. Pass the model itself.")
    example = Example.of(inputs, (source, destination))
    giver = BoundModel(source, example, "source", intercept)
    taker = BoundModel(destination, example, "destination", intercept)
    if taker.capture is None:
        raise InputError("the destination is a loaded graph, which cannot change. Pass the model.")
    sides = both_sides(giver, taker, hints)
    for model in (giver, taker):
        if not model.has_data:
            raise InputError(
                f"the {model.role} has weights without data, as on the meta device or under "
                "LazyGuard. Build it with real ones."
            )
    labels = Labels(
        ("the source", "the destination"), (giver.graph.framework, taker.graph.framework)
    )
    diff = GraphDiff(sides, labels, fit_tolerance(Tolerance(), sides), Progress(None), copy=True)
    alignment = align_sides(*sides)
    _require_partners(diff, alignment)
    alignment, weights = _settled(diff, alignment)
    _require_consistency(diff, alignment, weights)
    doubts = list(ambiguities(alignment))
    if unused := taker.unused_parameters():
        doubts.append(f"These inputs do not use {listed(unused)}, so those were left as they were.")
    for doubt in doubts:
        warnings.warn(doubt, CrossfxWarning, stacklevel=2)
    taker.assign(weights.staged)


def _settled(diff: GraphDiff, alignment: Alignment) -> tuple[Alignment, WeightSet]:
    """If the outputs still differ, alike layers may be paired wrongly or a buffer needed too."""
    weights = diff.copied(alignment)
    ours, theirs = map(outputs.real_outputs, diff.sides, (diff.weights[0], weights))
    rounding = outputs.expected_rounding(diff.left.flat, diff.tolerance)
    differs = outputs.differ(ours, theirs, diff.tolerance, rounding)
    if differs or outputs.weak_match_warnings(diff.left, diff.weights[0], ours):
        outcome = diff.outcome(alignment, outputs_uninformative=not differs)
        return outcome.alignment, outcome.weights
    return alignment, weights


def _require_partners(diff: GraphDiff, alignment: Alignment) -> None:
    _refuse(
        [
            unmatched_finding(
                layer, slots, side, alignment.partners.get(layer), diff.labels
            ).message
            for side in (0, 1)
            for layer, slots in unmatched(alignment, side, diff.weights[side]).items()
        ]
    )


def _require_consistency(diff: GraphDiff, alignment: Alignment, weights: WeightSet) -> None:
    """A tensor that the destination ties cannot take two different ones."""
    compared = WeightComparison(alignment, (diff.weights[0], weights), diff.labels)
    clashes = [pair for pair in compared.mismatches if any(map(is_learned, pair, diff.weights))]
    _refuse([finding.message for finding in compared.findings(clashes)])


def _refuse(problems: list[str]) -> None:
    if problems:
        lines = [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
        lines += ["  ..."] * (len(problems) > _PROBLEMS_SHOWN)
        heading = f"no weights were transferred, because of {counted(len(problems), 'layer')}"
        remedy = (
            'See crossfx.compare(..., weights="copy") for the causes, or pair layers with hints=.'
        )
        raise TransferError("\n".join([heading, *lines, remedy]))
