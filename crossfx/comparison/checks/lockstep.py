"""Walks both models pair by pair, and puts the right one back on course after each fault.

Every later layer then gets the left model's inputs, so what merely follows from a fault is never
seen, and every fault is found in one run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Pair
from crossfx.comparison.align.weight_map import copy_layer
from crossfx.comparison.checks.effects import Effects
from crossfx.comparison.explain.attention import Attention, unequal_operands
from crossfx.comparison.explain.causes import Explainer, Explanation
from crossfx.comparison.explain.modules import lone_modules
from crossfx.comparison.explain.tables import differing_tables
from crossfx.comparison.explain.weights import WeightComparison
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.flat import Frontier, size_of, viewed
from crossfx.comparison.locate.checkpoints import (
    Checkpoint,
    arms_of_branches,
    checkpoint_at,
    checkpoints,
    inputs_of_zero_weight_layers,
)
from crossfx.comparison.locate.divergence import Divergence, Narrower, Substitution
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.tolerance import Tolerance, varies
from crossfx.comparison.report.findings import Finding
from crossfx.comparison.report.sides import Both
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


class Lockstep:
    """One walk over the checkpoints, and what it found.

    `weights_copied` holds the pairs whose differing weights do have an effect, `overridden` those
    whose results had to be replaced, and `blamed` the nodes that the findings account for.
    `faulty` has the pairs at which findings were made, and whether their causes were proved.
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
        self.faulty: dict[Pair, bool] = {}
        self.effects = Effects(right.left, settings.tolerance)
        self._lone_modules = lone_modules(alignment)
        self._examined: set[Node] = set()
        self._resized: set[Node] = set()
        self._right, self._narrower, self._settings = right, Narrower(right), settings
        self._checkpoints = checkpoints(alignment)
        if settings.outputs_uninformative:
            self._checkpoints += inputs_of_zero_weight_layers(alignment, right)
        self._layer_at = {node: pair[1] for pair, _, node in self._checkpoints if pair[0].is_layer}
        self._differing = set(self.compared.mismatches)
        self._overwritten: set[str] = set()
        self._diverged: set[Node] = set()
        outputs = [x for x in self._checkpoints if x.is_output]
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
        for checkpoint in arms_of_branches(self._right):
            if not self._narrower.agree(checkpoint):
                self.notes += self.explainer.explain(self._next_divergence(checkpoint)).findings

    def _settle(self, checkpoint: Checkpoint) -> None:
        pair = checkpoint[0]
        if checkpoint.is_output and self._is_only_another_form(checkpoint):
            return
        is_table = pair[0].kind == "table" and pair[0].key == pair[1].key
        if is_table and self._right[checkpoint[2]] is None and pair not in self._differing:
            # A table may be looked up or added as it is, which only values could show to be equal.
            return
        if self._is_only_cut_otherwise(checkpoint):
            return
        if self._cancels(checkpoint):
            self._note(checkpoint)
            return
        if pair in self._differing or not self._overwritten.isdisjoint(pair[1].names):
            self._copy_weights(pair)
            if self._narrower.agree(checkpoint) or self._cancels(checkpoint):
                return
        self._mend(checkpoint, pair)

    def _mend(self, at: Checkpoint, pair: Pair) -> None:
        """Find what sets a checkpoint's values apart, one cause at a time, until they agree."""
        made: list[Substitution] = []
        for _ in range(_SUBSTITUTIONS_PER_LAYER):
            if self._narrower.agree(at):
                return
            divergence = self._narrower.whole(at)
            if divergence.right.has_products and self._follows_a_resize(divergence):
                # Keys or values of another width have been reported, and cannot be followed.
                divergence.substitution.apply(self._right)
                return
            if divergence.is_known and self._mend_tables(at, divergence, pair):
                return
            attentions = self._unexamined_attentions(divergence)
            finding = self.explainer.lone_modules(divergence, self._lone_modules)
            if finding := finding or (attentions and self.explainer.other_grouping(attentions)):
                self._record(pair, divergence, Explanation([finding], is_proved=True))
            elif attentions and self._mend_attention(attentions, pair):
                continue
            else:
                divergence = self._next_divergence(at, made)
                self._record(pair, divergence, self._explain(divergence))
            made.append(divergence.substitution)
            if divergence.layers is None or not at.is_output:
                divergence.substitution.apply(self._right)
            if divergence.layers is not None:
                self.overridden.add(at.layers)
                return

    def _mend_tables(self, at: Checkpoint, divergence: Divergence, pair: Pair) -> bool:
        """Whether the left model's constant tables end the divergence. If so, they stay in use."""
        # Angles that were worked out in float32 are off by more than rounding at late positions.
        bar = min(10 * self._right.tolerance.loose, 0.05)
        tables = differing_tables(divergence, bar)
        for table in tables:
            table.substitution.apply(self._right)
        if tables and self._narrower.agree(at):
            self._record(pair, divergence, self.explainer.other_tables(tables))
            return True
        for table in tables:
            table.substitution.undo(self._right)
        return False

    def _unexamined_attentions(self, divergence: Divergence) -> Both[Attention] | None:
        ours, theirs = map(Attention.within, divergence.subgraphs)
        if ours is None or theirs is None or theirs.softmax in self._examined:
            return None
        self._examined.add(theirs.softmax)
        return Both(ours, theirs)

    def _mend_attention(self, both: Both[Attention], pair: Pair) -> bool:
        """The queries, keys and values on their own, and then the scale and the masks.

        Rotary positions are on both queries and keys, so no one substitution would show them.
        """
        operands = unequal_operands(both, self._right)
        for operand in operands:
            self._mend(checkpoint_at(*operand), pair)
        explanation = self.explainer.other_scores(both)
        if explanation is None and not operands:
            return False
        context = checkpoint_at(both.left.context, both.right.context)
        if size_of(context.left) != size_of(context.right):
            return bool(operands)
        divergence = self._narrower.whole(context)
        self._record(pair, divergence, explanation or Explanation())
        divergence.substitution.apply(self._right)
        return True

    def _is_only_cut_otherwise(self, checkpoint: Checkpoint) -> bool:
        """A share of a packed layer is already in heads, which attention is the place to judge."""
        if not all(x.is_layer for x in checkpoint.layers) or checkpoint.layers in self._differing:
            return False
        is_packed = any(slot.rows for layer in checkpoint.layers for slot in layer.slots.values())
        ours, theirs = self._right.left[checkpoint.left], self._right[checkpoint.right]
        if not is_packed or ours is None or theirs is None:
            return False
        return self._right.tolerance.agree(np.sort(ours, None), np.sort(theirs, None))

    def _is_only_another_form(self, checkpoint: Checkpoint) -> bool:
        """Whether an output holds the right values, in another layout or at another place."""
        others = [x.right for x in self._checkpoints if x.is_output]
        found = self.explainer.wiring.other_output(checkpoint.left, checkpoint.right, others)
        # After a fault that changes shapes, the layout that was traced says nothing.
        self.findings += [] if self._resized else found or []
        return found is not None

    def _next_divergence(self, at: Checkpoint, made: Collection[Substitution] = ()) -> Divergence:
        """The narrowest, unless one cause explains more: a wrong scale may stand anywhere."""
        divergences = self._narrower.divergences(at, made)
        first = next(divergences)
        if first.is_whole:
            return first
        whole = next(divergence for divergence in divergences if divergence.is_whole)
        return whole if self.explainer.has_one_cause(whole) else first

    def _explain(self, divergence: Divergence) -> Explanation:
        if self._is_accounted_for(divergence):
            return Explanation()
        return self.explainer.explain(divergence)

    def _record(self, pair: Pair, divergence: Divergence, explanation: Explanation) -> None:
        nodes = [node for subgraph in divergence.subgraphs for node in subgraph.nodes]
        self.findings += explanation.findings
        self.notes += explanation.notes
        if explanation.findings or explanation.is_proved:
            self.blamed.update(nodes)
        if explanation.findings:
            self.faulty[pair] = self.faulty.get(pair, True) and explanation.is_proved
            shapes = {np.shape(x.run[x.end]) for x in divergence.subgraphs}
            self._resized.update([viewed(divergence.right.end)] * (len(shapes) > 1))
            self.effects.note(explanation.findings, divergence)
        self._narrower.settled.update(nodes)

    def _follows_a_resize(self, divergence: Divergence) -> bool:
        starts = {viewed(node) for node in divergence.right.boundary} & self._resized
        return any(np.size(self._right[node]) != size_of(node) for node in starts)

    def _is_accounted_for(self, divergence: Divergence) -> bool:
        """Whether this is an earlier fault again, reaching another of its consumers."""

        if divergence.left.steps or divergence.right.steps:
            return False
        ends = [viewed(divergence.left.end), viewed(divergence.right.end)]
        return any(end in self._narrower.settled and not self._right.has_match(end) for end in ends)

    def _copy_weights(self, pair: Pair) -> None:
        """A tensor that the right model ties is copied again for each layer that uses it."""
        if pair in self._differing:
            self._differing.remove(pair)
            self.weights_copied.append(pair)
            self._overwritten.update(pair[1].names)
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
        # Paired layers may end at different ops, one before its bias and one after. Skip that.
        keeps_structure = divergence.layers is None
        found = [*explanation.findings, *explanation.notes]
        self.notes += [note for note in found if keeps_structure or note.kind != "structure"]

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
