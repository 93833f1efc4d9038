"""The right model's weights as they would be after a transfer. Neither model is changed."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor, lone_slots
from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.checks.graph_diff import diff_graphs
from crossfx.comparison.checks.lockstep import Settings
from crossfx.comparison.graph.slots import Slot, WeightSet
from crossfx.comparison.models.outputs import RealOutputs, weak_match_warnings
from crossfx.comparison.models.pair import ModelPair, fit_tolerance
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import ops


@attrs.frozen
class FoldedBias:
    """A `bias` that only one `side` has, ahead of a BatchNorm whose `means` can stand in for it."""

    side: Side
    bias: Slot
    means: Both[Slot]


def settled_copy(pair: ModelPair) -> tuple[Alignment, WeightSet]:
    """If the outputs still differ, alike layers may be paired wrongly or a buffer needed too."""
    alignment, tolerance = pair.align(), fit_tolerance(Tolerance(), pair.sides)
    weights = _folded(pair, alignment, pair.copied(alignment))
    real = RealOutputs.of(pair, weights, tolerance)
    if real.differ or weak_match_warnings(pair.runners.left, pair.weights.left, real.values.left):
        settings = Settings(tolerance, copy=True, outputs_uninformative=not real.differ)
        diff = diff_graphs(pair, alignment, settings)
        return diff.alignment, _folded(pair, diff.alignment, diff.weights.right.copy())
    return alignment, weights


def folded_biases(alignment: Alignment) -> Iterator[FoldedBias]:
    norms = {
        pair[side].head.args[0]: Both(*pair)
        for pair in alignment.layer_pairs
        for side in Side
        if all(layer.head.target is ops.batch_norm and "mean" in layer.slots for layer in pair)
    }
    for pair in alignment.layer_pairs:
        for side in Side:
            bias, norm = (
                lone_slots(pair[side], pair[side.other]).get("bias"),
                norms.get(pair[side].node),
            )
            if (
                bias
                and norm
                and _feeds_only(pair[side], norm[side])
                and norm[side].slots["mean"].fits(bias)
            ):
                yield FoldedBias(side, bias, norm.map(lambda layer: layer.slots["mean"]))


def _feeds_only(layer: Anchor, norm: Anchor) -> bool:
    """And along the axis of its bias: the last for a matrix product, and else the channels."""
    is_convolution = layer.head.target in (ops.conv, ops.conv_transpose)
    axis = 1 if is_convolution else layer.node.tensor_spec.ndim - 1
    return list(layer.node.users) == [norm.head] and norm.head.kwargs["axis"] == axis


def _folded(pair: ModelPair, alignment: Alignment, weights: WeightSet) -> WeightSet:
    for folded in folded_biases(alignment):
        if folded.side is Side.RIGHT:
            folded.bias.write(weights, np.zeros(folded.bias.shape, "float32"))
        else:
            mean, bias = (x.read(pair.weights.left) for x in (folded.means.left, folded.bias))
            folded.means.right.write(weights, mean - bias.reshape(mean.shape))
    return weights
