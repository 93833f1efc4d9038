"""Walks both models pair by pair, and puts the right one back on course after each fault.

Every later layer then gets the left model's inputs, so what merely follows from a fault is never
seen, and every fault is found in one run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import attrs

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.align.weight_map import copy_layer
from crossfx.comparison.explain.causes import Explainer
from crossfx.comparison.explain.weights import WeightComparison
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.flat import Frontier, shape_of, size_of, viewed
from crossfx.comparison.locate.divergence import Checkpoint, Divergence, Narrower, Substitution
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.tolerance import Tolerance, varies
from crossfx.comparison.report.findings import Finding
from crossfx.ir import ops
from crossfx.ir.node import Node

# A difference may cancel out within this many layers, as a scale that was moved does.
_HORIZON = 3
_SUBSTITUTIONS_PER_LAYER = 8


@attrs.frozen
class Settings:
    """How to compare. With `copy`, the right model is taken to have the left one's weights.

    The other flags say what the real models' outputs have shown.
    """

    tolerance: Tolerance
    copy: bool
    outputs_uninformative: bool = False
    outputs_agree: bool = False

    @property
    def within_user_tolerance(self) -> bool:
        return self.outputs_agree and self.tolerance.is_overridden


def checkpoints(alignment: Alignment) -> list[Checkpoint]:
    """The tensors that should agree: what each pair of layers gives, and the outputs."""
    return [
        Checkpoint((ours, theirs), ours.results[key], node)
        for ours, theirs in alignment.pairs
        if ours.kind != "input"
        for key, node in theirs.results.items()
        if key in ours.results
    ]


def _inputs_of_zero_weight_layers(alignment: Alignment, right: MatchedRun) -> Iterator[Checkpoint]:
    """A layer whose weight is all zeros gives the same result whatever went wrong before it."""
    for pair in alignment.layer_pairs:
        weight = pair[0].slots.get("weight") if pair[0].kind != "opaque" else None
        value = right.left[weight.node] if weight else None
        if value is not None and not value.any() and pair[0].head.target is pair[1].head.target:
            ours, theirs = right.left.flat.operands(pair[0].head), right.flat.operands(pair[1].head)
            if ours and theirs and size_of(ours[0]) == size_of(theirs[0]):
                yield _checkpoint_at(ours[0], theirs[0])


def _arms_of_branches(right: MatchedRun) -> Iterator[Checkpoint]:
    """The arm that these inputs do not take has been computed too, and may differ."""
    for pair in [(left, node) for node, lefts in right.partners.items() for left in lefts]:
        if all(x.target is ops.where and shape_of(x.args[0]) == () for x in pair):
            arms = zip(pair[0].args[1:], pair[1].args[1:], strict=True)
            yield from (_checkpoint_at(*x) for x in arms if all(isinstance(y, Node) for y in x))


def _checkpoint_at(left: Node, right: Node) -> Checkpoint:
    return Checkpoint((Anchor("input", left), Anchor("input", right)), left, right)


class Lockstep:
    """One walk over the checkpoints, and what it found.

    `weights_copied` holds the pairs whose differing weights do have an effect, `overridden` those
    whose results had to be replaced, `faulty` those at which findings were made, and `blamed` the
    nodes that the findings account for.
    """

    def __init__(
        self, right: MatchedRun, compared: WeightComparison, labels: Labels, settings: Settings
    ) -> None:
        self.compared, alignment = compared, compared.alignment
        self.explainer = Explainer(right, labels)
        self.findings: list[Finding] = []
        self.notes: list[Finding] = []
        self.weights_copied: list[Pair] = []
        self.blamed: set[Node] = set()
        self.overridden: set[Pair] = set()
        self.faulty: dict[Pair, None] = {}
        self._right, self._narrower, self._settings = right, Narrower(right), settings
        self._checkpoints = checkpoints(alignment)
        if settings.outputs_uninformative:
            self._checkpoints += _inputs_of_zero_weight_layers(alignment, right)
        self._layer_at = {node: pair[1] for pair, _, node in self._checkpoints if pair[0].is_layer}
        self._differing = set(self.compared.mismatches)
        self._diverged: set[Node] = set()
        outputs = [x for x in self._checkpoints if x.layers[0].kind == "output"]
        ends_agree = not settings.outputs_uninformative and all(map(self._narrower.agree, outputs))
        self._all_cancels = settings.within_user_tolerance or ends_agree

    def steps(self) -> Iterator[None]:
        """The walk, one checkpoint at a time."""
        for checkpoint in self._checkpoints:
            if not self._narrower.agree(checkpoint):
                self._settle(checkpoint)
            if self._narrower.is_repeated(*checkpoint[1:]):
                self._narrower.settled.update(checkpoint[1:])
            yield
        self.findings += self.explainer.wiring.moved_outputs()
        for checkpoint in _arms_of_branches(self._right):
            if not self._narrower.agree(checkpoint):
                self.notes += self.explainer.explain(self._next_divergence(checkpoint)).findings

    def _settle(self, checkpoint: Checkpoint) -> None:
        pair = checkpoint[0]
        if pair[0].kind == "output" and self._is_only_another_form(checkpoint):
            return
        is_table = pair[0].kind == "table" and pair[0].key == pair[1].key
        if is_table and self._right[checkpoint[2]] is None and pair not in self._differing:
            # A table may be looked up or added as it is, which only values could show to be equal.
            return
        if self._cancels(checkpoint):
            self._note(checkpoint)
            return
        if pair in self._differing:
            self._copy_weights(pair)
            if self._narrower.agree(checkpoint) or self._cancels(checkpoint):
                return
        made: list[Substitution] = []
        while not self._narrower.agree(checkpoint) and len(made) < _SUBSTITUTIONS_PER_LAYER:
            divergence = self._next_divergence(checkpoint, made)
            self._record(pair, divergence)
            made.append(divergence.substitution)
            if divergence.layers is None or pair[0].is_layer:
                divergence.substitution.apply(self._right)
            if divergence.layers is not None:
                self.overridden.add(pair)
                break

    def _is_only_another_form(self, checkpoint: Checkpoint) -> bool:
        """Whether an output holds the right values, in another layout or at another place."""
        others = [x.right for x in self._checkpoints if x.layers[0].kind == "output"]
        found = self.explainer.wiring.other_output(checkpoint.left, checkpoint.right, others)
        self.findings += found or []
        return found is not None

    def _next_divergence(self, at: Checkpoint, made: Collection[Substitution] = ()) -> Divergence:
        """The narrowest, unless one cause explains more: a wrong scale may stand anywhere."""
        divergences = self._narrower.divergences(at, made)
        first = next(divergences)
        if first.is_whole:
            return first
        whole = next(divergence for divergence in divergences if divergence.is_whole)
        return whole if self.explainer.has_one_cause(whole) else first

    def _record(self, pair: Pair, divergence: Divergence) -> None:
        nodes = [node for subgraph in divergence.subgraphs for node in subgraph.nodes]
        if not self._is_accounted_for(divergence):
            explanation = self.explainer.explain(divergence)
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
        return any(end in self._narrower.settled and not self._right.has_match(end) for end in ends)

    def _copy_weights(self, pair: Pair) -> None:
        self._differing.remove(pair)
        self.weights_copied.append(pair)
        copy_layer(pair, self._right.left.weights, self._right.weights)
        for member in pair[1].members:
            self._right.forget(member)

    def _note(self, checkpoint: Checkpoint) -> None:
        """Describe the start of a stretch in which the models differ only for a while."""
        pair, _, right = checkpoint
        is_start = self._diverged.isdisjoint(self._narrower.subgraph(self._right, right).nodes)
        self._diverged.add(right)
        if not is_start or pair in self._differing:
            return
        divergence = self._next_divergence(checkpoint)
        explanation = self.explainer.explain(divergence)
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
        flat = self._right.flat
        frontier = Frontier(flat, [right])
        for node in frontier:
            value = self._right[node]
            if self._has_rejoined(node, left):
                continue
            if value is None or node in flat.outputs or self._is_beyond(node, layer):
                return False
            frontier.add(flat.users(node))
        return True

    def _has_rejoined(self, node: Node, left: Node) -> bool:
        partners = self._right.partners.get(node, ())
        if partners and self._settings.outputs_uninformative and not varies(self._right[node]):
            return False
        return any(self._right.left.flat.leads_to(left, partner) for partner in partners)

    def _is_beyond(self, node: Node, start: Anchor) -> bool:
        return node in self._layer_at and self._layer_at[node].depth >= start.depth + _HORIZON
