"""Walks both models pair by pair, and puts the right one back on course after each fault.

Every later layer then gets the left model's inputs, so what merely follows from a fault is never
seen, and every fault is found in one run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from crossfx.comparison.alignment import Alignment, Pair
from crossfx.comparison.anchors import Anchor
from crossfx.comparison.causes import Explainer
from crossfx.comparison.divergence import Cut, Divergence, Narrower, varies
from crossfx.comparison.flow import Frontier, viewed
from crossfx.comparison.meetings import MeetingRun
from crossfx.comparison.report import Finding
from crossfx.comparison.transfer import copy_layer
from crossfx.ir.node import Node

# How many layers on a difference may still cancel out, as a scale that was moved does.
_HORIZON = 3
_CUTS_PER_LAYER = 8

Checkpoint = tuple[Pair, Node, Node]


def checkpoints(alignment: Alignment) -> list[Checkpoint]:
    """The tensors that should agree: what each pair of layers gives, and the outputs."""
    return [
        ((ours, theirs), ours.results[key], node)
        for ours, theirs in alignment.pairs
        if ours.kind != "input"
        for key, node in theirs.results.items()
        if key in ours.results
    ]


class Lockstep:
    """After its `steps`, `borrowed` holds the pairs whose differing weights do have an effect.

    `parted` holds those whose results had to be replaced, `faulty` those at which findings were
    made, and `blamed` the nodes that the findings account for. With `distrust` the outputs cannot
    be relied on to show a difference; with `excused` they are known to be close enough.
    """

    def __init__(
        self,
        right: MeetingRun,
        alignment: Alignment,
        explainer: Explainer,
        differing: Iterable[Pair],
        *,
        distrust: bool,
        excused: bool,
    ) -> None:
        self.findings: list[Finding] = []
        self.notes: list[Finding] = []
        self.borrowed: list[Pair] = []
        self.blamed: set[Node] = set()
        self.parted: set[Pair] = set()
        self.faulty: dict[Pair, None] = {}
        self._right, self._explainer = right, explainer
        self._narrower = Narrower(right)
        self._checkpoints = checkpoints(alignment)
        self._layer_at = {node: pair[1] for pair, _, node in self._checkpoints if pair[0].is_layer}
        self._differing = set(differing)
        self._distrust = distrust
        self._adrift: set[Node] = set()
        self._all_cancels = excused or (
            not distrust
            and all(
                self._narrower.agree(*checkpoint)
                for checkpoint in self._checkpoints
                if not checkpoint[0][0].is_layer
            )
        )

    def steps(self) -> Iterator[None]:
        """The walk, one checkpoint at a time."""
        for checkpoint in self._checkpoints:
            if not self._narrower.agree(*checkpoint):
                self._settle(checkpoint)
            yield

    def _settle(self, checkpoint: Checkpoint) -> None:
        pair = checkpoint[0]
        if self._cancels(checkpoint):
            self._note(checkpoint)
            return
        if pair in self._differing:
            self._borrow(pair)
            if self._narrower.agree(*checkpoint) or self._cancels(checkpoint):
                return
        cuts: list[Cut] = []
        while not self._narrower.agree(*checkpoint) and len(cuts) < _CUTS_PER_LAYER:
            divergence = self._next_divergence(checkpoint, cuts)
            self._record(pair, divergence)
            cuts.append(divergence.cut)
            if divergence.layers is None or pair[0].is_layer:
                divergence.cut.apply(self._right)
            if divergence.layers is not None:
                self.parted.add(pair)
                break

    def _next_divergence(self, checkpoint: Checkpoint, cuts: list[Cut]) -> Divergence:
        """The narrowest, unless one cause explains more: a wrong scale may stand anywhere."""
        divergences = self._narrower.divergences(*checkpoint, cuts)
        first = next(divergences)
        if first.is_whole:
            return first
        whole = next(divergence for divergence in divergences if divergence.is_whole)
        return whole if self._explainer.has_one_cause(whole) else first

    def _record(self, pair: Pair, divergence: Divergence) -> None:
        nodes = [node for region in divergence.regions for node in region.nodes]
        if not self._is_accounted_for(divergence):
            explanation = self._explainer.explain(divergence)
            self.findings += explanation.findings
            self.notes += explanation.notes
            if explanation.findings:
                self.blamed.update(nodes)
                self.faulty[pair] = None
        self._narrower.settled.update(nodes)

    def _is_accounted_for(self, divergence: Divergence) -> bool:
        """Whether this is an earlier fault again, reaching another of its consumers."""
        if divergence.left.steps or divergence.right.steps:
            return False
        ends = [viewed(divergence.left.end), viewed(divergence.right.end)]
        return any(end in self._narrower.settled and not self._right.is_met(end) for end in ends)

    def _borrow(self, pair: Pair) -> None:
        self._differing.remove(pair)
        self.borrowed.append(pair)
        copy_layer(pair, self._right.left.weights, self._right.weights)
        for member in pair[1].members:
            self._right.forget(member)

    def _note(self, checkpoint: Checkpoint) -> None:
        """Describe the start of a stretch in which the models differ only for a while."""
        pair, _, right = checkpoint
        is_start = self._adrift.isdisjoint(self._narrower.region(self._right, right).nodes)
        self._adrift.add(right)
        if not is_start or pair in self._differing:
            return
        divergence = self._next_divergence(checkpoint, [])
        explanation = self._explainer.explain(divergence)
        # Layers that merely end at different points, one before a bias and one after, are no news.
        is_news = divergence.layers is None
        found = [*explanation.findings, *explanation.notes]
        self.notes += [note for note in found if is_news or note.kind != "structure"]

    def _cancels(self, checkpoint: Checkpoint) -> bool:
        """Whether everything that depends on this difference soon agrees again."""
        (_, layer), left, right = checkpoint
        if self._all_cancels:
            return True
        if not layer.is_layer or self._right[right] is None:
            return False
        flow = self._right.flow
        frontier = Frontier(flow, [right])
        for node in frontier:
            value = self._right[node]
            if self._has_rejoined(node, left):
                continue
            if value is None or node in flow.outputs or self._is_beyond(node, layer):
                return False
            frontier.add(flow.users(node))
        return True

    def _has_rejoined(self, node: Node, left: Node) -> bool:
        if self._distrust and node in self._right.partners and not varies(self._right[node]):
            return False
        partners = self._right.partners.get(node, ())
        return any(self._right.left.flow.leads_to(left, partner) for partner in partners)

    def _is_beyond(self, node: Node, start: Anchor) -> bool:
        return node in self._layer_at and self._layer_at[node].depth >= start.depth + _HORIZON
