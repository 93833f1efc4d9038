"""`transfer_weights`."""

from __future__ import annotations

import warnings

import attrs

from crossfx.api.compiling import Compiled
from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.align.weight_map import unmatched
from crossfx.comparison.checks.pairing import ambiguities
from crossfx.comparison.explain.weights import WeightComparison, unmatched_finding
from crossfx.comparison.graph.slots import Slot, WeightSet
from crossfx.comparison.models.anchored import Hints
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.example import examples_for
from crossfx.comparison.models.outputs import RealOutputs
from crossfx.comparison.models.pair import ModelPair, fit_tolerance
from crossfx.comparison.models.runners import ReferenceRunner, Runner
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import counted, listed
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both, Side
from crossfx.comparison.training import modes
from crossfx.comparison.transfer.copying import folded_biases, settled_copy
from crossfx.comparison.transfer.mapping import WeightMapping, mapped_weights
from crossfx.errors import CrossfxError, CrossfxWarning, InputError
from crossfx.ir import dtypes

_PROBLEMS_SHOWN = 8

# For each layer, its weights that have no partner, by role.
LoneWeights = dict[Anchor, dict[str, Slot]]


class TransferError(CrossfxError):
    """The destination cannot hold the source's weights. Nothing was changed."""


def transfer_weights(
    source: object,
    destination: object,
    inputs: object,
    *,
    intercept: object = (),
    hints: Hints | None = None,
    partial: bool = False,
    right_inputs: object = None,
) -> WeightMapping:
    """Copy every weight of `source` to its place in `destination`, or raise and copy none.

    Layers are paired by dataflow, and weights are transposed, split and packed as needed. If the
    outputs then differ all the same, a CrossfxWarning says so. Returns which went where.

    Args:
        source: A model of either framework, or a `Traced`, which may be a loaded one.
        destination: A model of either framework, or its `Traced`.
        partial: Leave the weights that have no partner, such as those of a new head.
        inputs, intercept, hints, right_inputs: As for `compare`.
    """
    if isinstance(source, Compiled) or isinstance(destination, Compiled):
        raise InputError("a compiled model's weights are fixed in its code. Pass the model itself.")
    given = Both(source, destination)
    examples = examples_for(given, inputs, right_inputs)
    # In eval mode the graphs read the running statistics, which are weights too.
    with modes.held(given) as mode, mode.tracing(as_evaluated=True):
        taker = BoundModel(destination, examples.right, "destination", intercept)
        pair = _pair(Both(BoundModel(source, examples.left, "source", intercept), taker), hints)
        alignment, weights = settled_copy(pair)
        lone = _without_partner(pair, alignment)
        if not partial:
            _require_partners(pair, alignment, lone)
        _require_consistency(pair, alignment, weights)
        real = RealOutputs.of(pair, weights, fit_tolerance(Tolerance(), pair.sides))
        entries = list(mapped_weights(alignment, pair.weights._replace(right=weights)))
    cautions, unused = list(ambiguities(alignment)), taker.unused_parameters()
    if unused:
        cautions.append(
            f"These inputs do not use {listed(unused)}, so those were left as they were."
        )
    if real.is_whole and real.differ and not any(lone) and _exceeds_noise(real):
        amount = "in shape" if real.error is None else f"by {real.error:.1e} of their largest value"
        cautions.append(
            f"The weights were transferred, but the outputs still differ {amount}. "
            "See crossfx.compare(source, destination, inputs) for the cause."
        )
    for caution in cautions:
        warnings.warn(caution, CrossfxWarning, stacklevel=2)
    taker.assign(weights.staged)
    names = lone.map(
        lambda layers: [
            x for slots in layers.values() for slot in slots.values() for x in slot.names
        ]
    )
    return WeightMapping(entries, names.left, [*names.right, *unused], real.error)


def _pair(models: Both[BoundModel], hints: Hints | None) -> ModelPair:
    if models.right.capture is None:
        raise InputError("the destination is a loaded graph, which cannot change. Pass the model.")
    pair = ModelPair.of(models, Both("the source", "the destination"), hints, Progress(None))
    for model in models:
        if not model.has_data:
            raise InputError(
                f"the {model.role} has weights without data, as on the meta device or under "
                "LazyGuard. Build it with real ones."
            )
    return attrs.evolve(pair, runners=pair.runners.map(_without_missing_kernels))


def _without_missing_kernels(runner: Runner) -> Runner:
    """A framework may store half precision on a device where it cannot compute in it."""
    specs = [weight.spec for weight in runner.side.model.weights.values()]
    is_half = any(spec.dtype in dtypes.HALVES for spec in specs)
    return ReferenceRunner(runner.side) if is_half else runner


def _exceeds_noise(real: RealOutputs) -> bool:
    """Deep models amplify rounding, which `compare` measures and this check only allows for."""
    return real.error is None or real.error > 10 * real.tolerance.loose


def _without_partner(pair: ModelPair, alignment: Alignment) -> Both[LoneWeights]:
    folded = {bias.bias.identity for bias in folded_biases(alignment)}

    def of_side(side: Side) -> LoneWeights:
        layers = unmatched(alignment, side, pair.weights[side]).items()
        kept = {
            x: {k: v for k, v in slots.items() if v.identity not in folded} for x, slots in layers
        }
        return {layer: slots for layer, slots in kept.items() if slots}

    return Both.of(of_side)


def _require_partners(pair: ModelPair, alignment: Alignment, lone: Both[LoneWeights]) -> None:
    findings = [
        unmatched_finding(layer, slots, side, alignment.partners.get(layer), pair.labels)
        for side in Side
        for layer, slots in lone[side].items()
    ]
    _refuse([finding.message for finding in findings], " With partial=True they are left out.")


def _require_consistency(pair: ModelPair, alignment: Alignment, weights: WeightSet) -> None:
    """A tensor that the destination ties cannot take two different ones."""
    compared = WeightComparison(alignment, Both(pair.weights.left, weights), pair.labels)
    folded = [fold.means.right for fold in folded_biases(alignment)]
    clashes = [
        layers
        for layers, mismatches in compared.mismatches.items()
        if pair.is_learned(layers) and any(x.right not in folded for x in mismatches)
    ]
    _refuse([finding.message for finding in compared.findings(clashes)])


def _refuse(problems: list[str], alternative: str = "") -> None:
    if problems:
        lines = [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
        lines += ["  ..."] * (len(problems) > _PROBLEMS_SHOWN)
        heading = f"no weights were transferred, because of {counted(len(problems), 'layer')}"
        remedy = (
            'See crossfx.compare(..., weights="copy") for the causes, or pair layers with hints=.'
        )
        raise TransferError("\n".join([heading, *lines, remedy + alternative]))
