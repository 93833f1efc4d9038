"""Walks both models pair by pair, and puts the right one back on course after each fault.

Every later layer then gets the left model's inputs, so what merely follows from a fault is never
seen, and every fault is found in one run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.align.weight_map import copy_layer
from crossfx.comparison.explain.causes import Explainer
from crossfx.comparison.graph.flat import Frontier, op_name, viewed
from crossfx.comparison.locate.divergence import Divergence, Narrower, Substitution, varies
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.report.findings import Finding
from crossfx.ir.node import Node

# How many layers on a difference may still cancel out, as a scale that was moved does.
_HORIZON = 3
_SUBSTITUTIONS_PER_LAYER = 8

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


def _inputs_of_zero_weight_layers(alignment: Alignment, right: MatchedRun) -> Iterator[Checkpoint]:
    """A layer whose weight is all zeros gives the same result whatever went wrong before it."""
    for pair in alignment.layer_pairs:
        weight = pair[0].slots.get("weight") if pair[0].kind != "opaque" else None
        value = right.left[weight.node] if weight else None
        if value is not None and not value.any() and op_name(pair[0].head) == op_name(pair[1].head):
            ours, theirs = right.left.flat.operands(pair[0].head), right.flat.operands(pair[1].head)
            if ours and theirs and ours[0].spec.size == theirs[0].spec.size:
                yield _checkpoint_at(ours[0], theirs[0])


def _arms_of_branches(right: MatchedRun) -> list[Checkpoint]:
    """The arm that these inputs do not take has been computed too, and may differ."""
    choices = [
        (left, node)
        for node, partners in right.partners.items()
        for left in partners
        if all(op_name(x) == "where" and x.args[0].spec.shape == () for x in (left, node))
    ]
    return [
        _checkpoint_at(*arms)
        for left, node in choices
        for arms in zip(left.args[1:], node.args[1:], strict=True)
        if all(isinstance(arm, Node) for arm in arms)
    ]


def _checkpoint_at(left: Node, right: Node) -> Checkpoint:
    return (Anchor("input", left), Anchor("input", right)), left, right


class Lockstep:
    """One walk over the checkpoints, and what it found.

    `weights_copied` holds the pairs whose differing weights do have an effect, `overridden` those
    whose results had to be replaced, `faulty` those at which findings were made, and `blamed` the
    nodes that the findings account for.
    """

    def __init__(
        self,
        right: MatchedRun,
        alignment: Alignment,
        explainer: Explainer,
        differing: Iterable[Pair],
        *,
        outputs_uninformative: bool,
        within_user_tolerance: bool,
    ) -> None:
        self.findings: list[Finding] = []
        self.notes: list[Finding] = []
        self.weights_copied: list[Pair] = []
        self.blamed: set[Node] = set()
        self.overridden: set[Pair] = set()
        self.faulty: dict[Pair, None] = {}
        self._right, self._explainer = right, explainer
        self._narrower = Narrower(right)
        self._checkpoints = checkpoints(alignment)
        if outputs_uninformative:
            self._checkpoints += _inputs_of_zero_weight_layers(alignment, right)
        self._layer_at = {node: pair[1] for pair, _, node in self._checkpoints if pair[0].is_layer}
        self._differing = set(differing)
        self._outputs_uninformative = outputs_uninformative
        self._diverged: set[Node] = set()
        self._all_cancels = within_user_tolerance or (
            not outputs_uninformative
            and all(
                self._narrower.agree(*checkpoint)
                for checkpoint in self._checkpoints
                if checkpoint[0][0].kind == "output"
            )
        )

    def steps(self) -> Iterator[None]:
        """The walk, one checkpoint at a time."""
        for checkpoint in self._checkpoints:
            if not self._narrower.agree(*checkpoint):
                self._settle(checkpoint)
            if self._narrower.is_repeated(*checkpoint[1:]):
                self._narrower.settled.update(checkpoint[1:])
            yield
        for checkpoint in _arms_of_branches(self._right):
            if not self._narrower.agree(*checkpoint):
                explanation = self._explainer.explain(self._next_divergence(checkpoint, []))
                self.notes += explanation.findings

    def _settle(self, checkpoint: Checkpoint) -> None:
        pair = checkpoint[0]
        is_table = pair[0].kind == "table" and pair[0].key == pair[1].key
        if is_table and self._right[checkpoint[2]] is None and pair not in self._differing:
            # A table may be looked up or added as it is, which only values could show to be equal.
            return
        if self._cancels(checkpoint):
            self._note(checkpoint)
            return
        if pair in self._differing:
            self._copy_weights(pair)
            if self._narrower.agree(*checkpoint) or self._cancels(checkpoint):
                return
        substitutions: list[Substitution] = []
        while (
            not self._narrower.agree(*checkpoint) and len(substitutions) < _SUBSTITUTIONS_PER_LAYER
        ):
            divergence = self._next_divergence(checkpoint, substitutions)
            self._record(pair, divergence)
            substitutions.append(divergence.substitution)
            if divergence.layers is None or pair[0].is_layer:
                divergence.substitution.apply(self._right)
            if divergence.layers is not None:
                self.overridden.add(pair)
                break

    def _next_divergence(
        self, checkpoint: Checkpoint, substitutions: list[Substitution]
    ) -> Divergence:
        """The narrowest, unless one cause explains more: a wrong scale may stand anywhere."""
        divergences = self._narrower.divergences(*checkpoint, substitutions)
        first = next(divergences)
        if first.is_whole:
            return first
        whole = next(divergence for divergence in divergences if divergence.is_whole)
        return whole if self._explainer.has_one_cause(whole) else first

    def _record(self, pair: Pair, divergence: Divergence) -> None:
        nodes = [node for subgraph in divergence.subgraphs for node in subgraph.nodes]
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
        if (
            self._outputs_uninformative
            and node in self._right.partners
            and not varies(self._right[node])
        ):
            return False
        partners = self._right.partners.get(node, ())
        return any(self._right.left.flat.leads_to(left, partner) for partner in partners)

    def _is_beyond(self, node: Node, start: Anchor) -> bool:
        return node in self._layer_at and self._layer_at[node].depth >= start.depth + _HORIZON
