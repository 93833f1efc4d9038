"""The places at which two aligned graphs should hold the same values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.graph.flat import shape_of, size_of
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.ir import ops
from crossfx.ir.node import Node


class Checkpoint(NamedTuple):
    """Two tensors that should agree, and the paired anchors whose results they are."""

    layers: Pair
    left: Node
    right: Node

    @property
    def is_output(self) -> bool:
        return self.layers[0].kind == "output"


def checkpoints(alignment: Alignment) -> list[Checkpoint]:
    """The tensors that should agree: what each pair of layers gives, and the outputs."""
    return [
        Checkpoint((ours, theirs), ours.results[key], node)
        for ours, theirs in alignment.pairs
        if ours.kind != "input"
        for key, node in theirs.results.items()
        if key in ours.results
    ]


def inputs_of_zero_weight_layers(alignment: Alignment, right: MatchedRun) -> Iterator[Checkpoint]:
    """A layer whose weight is all zeros gives the same result whatever went wrong before it."""
    for pair in alignment.layer_pairs:
        weight = pair[0].slots.get("weight") if pair[0].kind != "opaque" else None
        value = right.left[weight.node] if weight else None
        if value is not None and not value.any() and pair[0].head.target is pair[1].head.target:
            ours, theirs = right.left.flat.operands(pair[0].head), right.flat.operands(pair[1].head)
            if ours and theirs and size_of(ours[0]) == size_of(theirs[0]):
                yield checkpoint_at(ours[0], theirs[0])


def arms_of_branches(right: MatchedRun) -> Iterator[Checkpoint]:
    """The arm that these inputs do not take has been computed too, and may differ."""
    for pair in [(left, node) for node, lefts in right.partners.items() for left in lefts]:
        if all(x.target is ops.where and shape_of(x.args[0]) == () for x in pair):
            arms = zip(pair[0].args[1:], pair[1].args[1:], strict=True)
            yield from (checkpoint_at(*x) for x in arms if all(isinstance(y, Node) for y in x))


def checkpoint_at(left: Node, right: Node) -> Checkpoint:
    return Checkpoint((Anchor("input", left), Anchor("input", right)), left, right)
