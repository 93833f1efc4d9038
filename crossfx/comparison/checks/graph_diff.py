"""Compares the graphs of two sides: aligns them, settles the weights, and walks them in step."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.align.anchors import BEFORE, Anchor
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.align.weight_map import is_learned, staged_copy, unmatched
from crossfx.comparison.checks.lockstep import Lockstep, checkpoints
from crossfx.comparison.explain.causes import Explainer
from crossfx.comparison.explain.latent import latent_differences
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.weights import WeightComparison, unmatched_finding
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.run import Run
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.locate.matching import MatchedRun, TensorIndex
from crossfx.comparison.models.anchored import AnchoredGraph, align_sides
from crossfx.comparison.numerics.layouts import likely_layouts
from crossfx.comparison.numerics.tolerance import Tolerance, relative_difference
from crossfx.comparison.report.findings import Finding, Row
from crossfx.comparison.report.progress import Progress
from crossfx.ir.node import Node

# Models without data are run on made-up weights up to these many elements.
_MADE_UP_WEIGHTS = 150_000_000
_MADE_UP_VALUES = 150_000_000
_SWAPS_TRIED = 8


@attrs.frozen
class GraphDiffResult:
    """`weights` are the right model's, after any copy. `results` are its outputs with them.

    `faulty` are the pairs at which findings were made, and `unequal` those whose weights differ.
    """

    alignment: Alignment
    weights: WeightSet
    right: MatchedRun
    results: list[np.ndarray | None]
    rows: list[Row]
    findings: list[Finding]
    notes: list[Finding]
    faulty: list[Pair]
    unequal: set[Pair]


class GraphDiff:
    """With `copy`, the right model is studied as if it had the left one's weights."""

    def __init__(
        self,
        sides: tuple[AnchoredGraph, AnchoredGraph],
        labels: Labels,
        tolerance: Tolerance,
        progress: Progress,
        copy: bool,
    ) -> None:
        self.left, self.right = self.sides = sides
        self.labels, self.tolerance, self.progress = labels, tolerance, progress
        self.has_data = all(side.model.has_data for side in sides)
        self.copy = copy or not self.has_data
        self.has_values = self.has_data or all(map(_is_small, sides))
        self.weights = [side.made_up_weights() for side in sides]
        inputs = self.left.inputs() if self.has_values else None
        self.left_run = Run(
            self.left.flat, self.weights[0], inputs, self.left.model.call_opaque, tolerance.wide
        )
        self._index: TensorIndex | None = None

    def outcome(
        self,
        alignment: Alignment,
        outputs_uninformative: bool = False,
        within_user_tolerance: bool = False,
    ) -> GraphDiffResult:
        """Where layers are alike, dataflow may have paired them wrongly. Then the values decide."""
        best = self._examine(alignment, outputs_uninformative, within_user_tolerance)
        tried: set[Hashable] = set()
        forced: dict[Anchor, Anchor] = {}
        while self.copy and self.has_values and len(tried) < _SWAPS_TRIED:
            swap = next(_swaps(best, tried), None)
            if swap is None:
                break
            other = align_sides(self.left, self.right, {**forced, **swap}.items())
            trial = self._examine(other, outputs_uninformative, within_user_tolerance)
            if len(trial.faulty) < len(best.faulty):
                best = trial
                forced.update(swap)
        return best

    def copied(self, alignment: Alignment, also: Sequence[Pair] = ()) -> WeightSet:
        """The right model's weights once the learned ones, and those of `also`, are copied."""
        pairs = [
            pair
            for pair in alignment.layer_pairs
            if pair in also or any(map(is_learned, pair, self.weights))
        ]
        return staged_copy(pairs, *self.weights)

    def _examine(
        self,
        alignment: Alignment,
        outputs_uninformative: bool,
        within_user_tolerance: bool,
        buffers: Sequence[Pair] = (),
    ) -> GraphDiffResult:
        is_copied = self.copy and self.has_values
        weights = self.copied(alignment, buffers) if is_copied else self.weights[1]
        compared = WeightComparison(
            alignment, (self.weights[0], weights), self.labels, self.has_values
        )
        right = self._free_run(weights.copy())
        results, rows = self.right.results(right), _rows(alignment, right)
        explainer = Explainer(right, self.labels)
        lockstep = Lockstep(
            right,
            alignment,
            explainer,
            compared.mismatches,
            outputs_uninformative=outputs_uninformative,
            within_user_tolerance=within_user_tolerance,
        )
        for _ in self.progress.over(
            lockstep.steps(), "comparing layers", len(checkpoints(alignment))
        ):
            pass
        needed = [pair for pair in lockstep.weights_copied if self._is_saved_buffer(pair)]
        if self.copy and needed and not buffers:
            return self._examine(alignment, outputs_uninformative, within_user_tolerance, needed)
        idle = [pair for pair in compared.mismatches if pair not in lockstep.weights_copied]
        findings = [
            *explainer.structure.with_moves(lockstep.findings),
            *compared.findings(lockstep.weights_copied),
        ]
        notes = [*lockstep.notes, *compared.findings(idle, with_swaps=False)]
        notes += latent_differences(right, lockstep.blamed, self.labels)
        for finding, matters in self._unmatched(alignment, lockstep, explainer.structure.named):
            (findings if matters else notes).append(finding)
        findings = list(dict.fromkeys(findings))
        notes = [note for note in dict.fromkeys(notes) if note not in findings]
        return GraphDiffResult(
            alignment,
            weights,
            right,
            results,
            rows,
            findings,
            notes,
            [*lockstep.faulty],
            set(compared.mismatches),
        )

    def _free_run(self, weights: WeightSet) -> MatchedRun:
        if self._index is None:
            self._evaluate(self.left_run, self.labels.names[0])
            self._index = TensorIndex(self.left_run)
        inputs = self.right.inputs() if self.has_values else None
        right = MatchedRun(
            self.right.flat, weights, inputs, self.right.model.call_opaque, self.tolerance.wide
        )
        right.follow(self._index, self.tolerance)
        self._evaluate(right, self.labels.names[1])
        return right

    def _evaluate(self, run: Run, name: str) -> None:
        nodes = [node for node in run.flat.nodes if node not in run.flat.weight_only]
        for node in self.progress.over(nodes, f"evaluating {name}", len(nodes)):
            run[node]

    def _is_saved_buffer(self, pair: Pair) -> bool:
        is_saved = not self.has_data or all(map(self.right.model.is_persistent, pair[1].names))
        return is_saved and not any(map(is_learned, pair, self.weights))

    def _unmatched(
        self, alignment: Alignment, lockstep: Lockstep, restructured: set[Node]
    ) -> Iterator[tuple[Finding, bool]]:
        """Weights without a partner, unless a finding on their layer says it all."""
        overridden = {anchor for pair in lockstep.overridden for anchor in pair}
        faulty = {anchor for pair in lockstep.faulty for anchor in pair}
        for side in (0, 1):
            for layer, slots in unmatched(alignment, side, self.weights[side]).items():
                partner = alignment.partners.get(layer)
                if partner is None:
                    is_told = not restructured.isdisjoint(layer.members)
                elif slots.keys() & partner.slots.keys():
                    is_told = bool(faulty)
                else:
                    is_told = not restructured.isdisjoint([*layer.members, *partner.members])
                if not is_told:
                    finding = unmatched_finding(layer, slots, side, partner, self.labels)
                    yield finding, self.copy or layer in overridden or layer.head in lockstep.blamed


def _is_small(side: AnchoredGraph) -> bool:
    weights = sum(weight.spec.size for weight in side.model.weights.values())
    return weights <= _MADE_UP_WEIGHTS and side.values_held <= _MADE_UP_VALUES


def _rows(alignment: Alignment, right: MatchedRun) -> list[Row]:
    """A table that only one model keeps, such as a mask, gets none."""
    errors: dict[Anchor, float | None] = {}
    for (layer, _), left, node in checkpoints(alignment):
        ours, theirs = right.left[left], right[node]
        if ours is not None and theirs is not None and ours.size == theirs.size:
            layout = right.partners.get(node, {}).get(left) or likely_layouts(ours, theirs)[0]
            has_match = left in right.partners.get(node, ())
            error = (
                0.0
                if has_match
                else relative_difference(layout.to_right(ours, theirs.shape), theirs)
            )
            errors.setdefault(layer, error)
    rows: dict[float, Row] = {}
    for layer in alignment.left:
        partner = alignment.partners.get(layer)
        if layer.is_layer and (partner or is_learned(layer, right.left.weights)):
            rows[layer.position] = Row(
                place_of_layer(layer),
                place_of_layer(partner) if partner else None,
                errors.get(layer),
            )
    position = 0.0
    for layer in alignment.right:
        if layer in alignment.partners:
            position = alignment.partners[layer].position if layer.is_layer else position
        elif layer.is_layer and is_learned(layer, right.weights):
            position += 1 / (len(alignment.right) + 1)
            rows[position] = Row(None, place_of_layer(layer))
    unique = {(row.left, row.right): row for _, row in sorted(rows.items())}
    return list(unique.values())


def _swaps(outcome: GraphDiffResult, tried: set[Hashable]) -> Iterator[dict[Anchor, Anchor]]:
    """Exchanges of two alike layers that feed a fault, made wherever the same code runs."""
    partners = outcome.alignment.partners
    exchanges: dict[Hashable, dict[Anchor, Anchor]] = {}
    for _, faulty in outcome.faulty:
        feeding = [x for x in faulty.links[BEFORE] if x.is_layer and x in partners]
        feeding.sort(key=lambda layer: layer.position)
        for (i, first), (j, second) in itertools.combinations(enumerate(feeding), 2):
            is_sibling = not first.links[BEFORE].keys().isdisjoint(second.links[BEFORE])
            if first.key == second.key and first.depth == second.depth and is_sibling:
                code: Hashable = (
                    faulty.head.source,
                    first.head.source,
                    second.head.source,
                    len(feeding) - i,
                    j - i,
                )
                exchange = {partners[first]: second, partners[second]: first}
                if exchange.keys().isdisjoint(exchanges.setdefault(code, {})):
                    exchanges[code].update(exchange)
    for code, exchange in exchanges.items():
        if code not in tried:
            tried.add(code)
            yield exchange
