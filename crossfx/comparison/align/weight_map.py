"""Works out the destination's weights from the source's, without touching either model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from crossfx.comparison.align.anchors import Anchor, slot_pairs
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.graph.slots import Slot, WeightSet
from crossfx.comparison.report.sides import Side


def copy_layer(pair: Pair, source: WeightSet, destination: WeightSet) -> None:
    for _, ours, theirs in slot_pairs(*pair):
        theirs.write(destination, ours.read(source))


def staged_copy(pairs: Iterable[Pair], source: WeightSet, destination: WeightSet) -> WeightSet:
    """`destination` as it would be with the weights of these pairs copied over."""
    staged = destination.copy()
    for pair in {(pair[0].identity, pair[1].identity): pair for pair in pairs}.values():
        copy_layer(pair, source, staged)
    return staged


def is_learned(layer: Anchor, weights: WeightSet) -> bool:
    """Whether it holds parameters or a normalisation's statistics.

    Other buffers are mostly masks and tables, which each model may well keep in its own form.
    """
    has_parameters = any(weights.weights[name].role == "parameter" for name in layer.names)
    return has_parameters or "variance" in layer.slots or layer.kind == "opaque"


def unmatched(
    alignment: Alignment, side: Side, weights: WeightSet
) -> dict[Anchor, dict[str, Slot]]:
    """For each learned layer of one model, the weights that no layer of the other has."""
    layers: Sequence[Anchor] = (alignment.left, alignment.right)[side]
    matched = [both[side] for pair in alignment.layer_pairs for _, *both in slot_pairs(*pair)]
    known = {slot.identity for slot in matched}
    missing = {}
    for layer in layers:
        slots = {role: slot for role, slot in layer.slots.items() if slot.identity not in known}
        slots = {
            role: slot for role, slot in slots.items() if not _is_covered(slot, matched, weights)
        }
        if slots and layer.is_learned and not _is_fixed_table(layer, weights):
            missing[layer] = slots
            known.update(slot.identity for slot in slots.values())
    return missing


def _is_fixed_table(layer: Anchor, weights: WeightSet) -> bool:
    """A frozen table, as of sinusoids, which another model may well compute or keep as a buffer."""
    is_frozen = not any(weights.weights[name].trainable for name in layer.names)
    return (
        layer.kind == "table" and is_frozen and any(x.trainable for x in weights.weights.values())
    )


def _is_covered(slot: Slot, matched: Sequence[Slot], weights: WeightSet) -> bool:
    """Whether other uses of the same tensors, cut differently, have partners."""
    names = set(slot.names)
    overlapping = {other.identity: other for other in matched if not names.isdisjoint(other.names)}
    if not overlapping:
        return False
    coverage = weights.filled(False)
    for other in overlapping.values():
        other.write(coverage, np.broadcast_to(True, other.shape))
    return bool(slot.read(coverage).all())
