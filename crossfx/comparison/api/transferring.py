"""`transfer_weights`."""

from __future__ import annotations

import warnings
from typing import Any

from crossfx.api.compiling import Compiled
from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.align.weight_map import unmatched
from crossfx.comparison.checks.graph_diff import diff_graphs
from crossfx.comparison.checks.lockstep import Settings
from crossfx.comparison.checks.pairing import ambiguities
from crossfx.comparison.explain.weights import WeightComparison, unmatched_finding
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.anchored import Hints
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.example import examples_for
from crossfx.comparison.models.outputs import RealOutputs, weak_match_warnings
from crossfx.comparison.models.pair import ModelPair, fit_tolerance
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import counted, listed
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both, Side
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
    examples = examples_for(Both(source, destination), inputs)
    giver = BoundModel(source, examples.left, "source", intercept)
    taker = BoundModel(destination, examples.right, "destination", intercept)
    if taker.capture is None:
        raise InputError("the destination is a loaded graph, which cannot change. Pass the model.")
    names = Both("the source", "the destination")
    pair = ModelPair.of(Both(giver, taker), names, hints, Progress(None))
    for model in (giver, taker):
        if not model.has_data:
            raise InputError(
                f"the {model.role} has weights without data, as on the meta device or under "
                "LazyGuard. Build it with real ones."
            )
    alignment = pair.align()
    _require_partners(pair, alignment)
    alignment, weights = _settled(pair, alignment)
    _require_consistency(pair, alignment, weights)
    doubts = list(ambiguities(alignment))
    if unused := taker.unused_parameters():
        doubts.append(f"These inputs do not use {listed(unused)}, so those were left as they were.")
    for doubt in doubts:
        warnings.warn(doubt, CrossfxWarning, stacklevel=2)
    taker.assign(weights.staged)


def _settled(pair: ModelPair, alignment: Alignment) -> tuple[Alignment, WeightSet]:
    """If the outputs still differ, alike layers may be paired wrongly or a buffer needed too."""
    weights, tolerance = pair.copied(alignment), fit_tolerance(Tolerance(), pair.sides)
    real = RealOutputs.of(pair, weights, tolerance)
    if real.differ or weak_match_warnings(pair.runners.left, pair.weights.left, real.values.left):
        settings = Settings(tolerance, copy=True, outputs_uninformative=not real.differ)
        diff = diff_graphs(pair, alignment, settings)
        return diff.alignment, diff.weights.right
    return alignment, weights


def _require_partners(pair: ModelPair, alignment: Alignment) -> None:
    _refuse(
        [
            unmatched_finding(
                layer, slots, side, alignment.partners.get(layer), pair.labels
            ).message
            for side in Side
            for layer, slots in unmatched(alignment, side, pair.weights[side]).items()
        ]
    )


def _require_consistency(pair: ModelPair, alignment: Alignment, weights: WeightSet) -> None:
    """A tensor that the destination ties cannot take two different ones."""
    compared = WeightComparison(alignment, Both(pair.weights.left, weights), pair.labels)
    clashes = filter(pair.is_learned, compared.mismatches)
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
