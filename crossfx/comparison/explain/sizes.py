"""Findings on paired layers of different sizes. One new width shows in many, and counts once."""

from __future__ import annotations

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.flat import op_name
from crossfx.comparison.locate.divergence import Divergence
from crossfx.comparison.report.findings import Finding, Place


class Sizes:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._ratios: set[float] = set()

    def finding(self, divergence: Divergence) -> Finding | None:
        layers = divergence.layers
        if layers is None or layers[0].key == layers[1].key:
            return None
        ops = {op_name(layer.head) for layer in layers}
        if layers[0].kind == "recurrent" and len(ops) > 1:
            return None
        widths, inherited = [_width(layer) for layer in layers], is_inherited(divergence)
        ratio = widths[1] / max(widths[0], 1)
        is_old = inherited and (ratio in self._ratios or layers[0].kind == "vector")
        if ratio != 1 and not is_old:
            self._ratios.add(ratio)
            subject = (
                "hidden_size" if layers[0].kind == "recurrent" else "the number of output features"
            )
            message = self._labels.contrast(subject, *widths)
        elif inherited or ops <= {"conv", "conv_transpose"}:
            return None
        else:
            shapes = [list(layer.main_slot.shape) for layer in layers]
            message = self._labels.contrast("the weight's shape", *shapes)
        return Finding("attribute", message, *(Place.of(layer.head) for layer in layers))


def is_inherited(divergence: Divergence) -> bool:
    """Whether its layers were traced on tensors of different sizes, after an earlier fault."""
    if divergence.layers is None or not divergence.layers[0].is_layer:
        return False
    sizes = [
        [x.spec.size for x in layer.head.all_input_nodes if x in subgraph.run.flat.input_dependent][
            :1
        ]
        for subgraph, layer in zip(divergence.subgraphs, divergence.layers, strict=True)
    ]
    return sizes[0] != sizes[1]


def _width(layer: Anchor) -> int:
    slot = layer.main_slot
    if layer.kind == "recurrent":
        return layer.head.args[1].spec.shape[-1]
    if op_name(layer.head) == "conv_transpose":
        return layer.head.spec.shape[1]
    if layer.kind == "vector" or not slot.shape:
        return slot.size
    return slot.shape[-1 if layer.kind == "table" else 0]
