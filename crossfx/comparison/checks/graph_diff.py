"""Compares the two graphs: settles the weights and the pairing, and walks them in step."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterator

import attrs

from crossfx.comparison.align.anchors import BEFORE, Anchor
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.align.weight_map import unmatched
from crossfx.comparison.checks.lockstep import Lockstep, Settings
from crossfx.comparison.explain.latent import latent_differences
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.weights import WeightComparison, unmatched_finding
from crossfx.comparison.graph.run import Run
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.locate.checkpoints import checkpoints
from crossfx.comparison.locate.matching import MatchedRun, TensorIndex
from crossfx.comparison.models.outputs import largest_difference
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.models.runners import Outputs
from crossfx.comparison.numerics.layouts import likely_layouts
from crossfx.comparison.numerics.tolerance import relative_difference
from crossfx.comparison.report.findings import Finding, Row
from crossfx.comparison.report.sides import Both, Side

_SWAPS_TRIED = 8


@attrs.frozen
class GraphDiff:
    """How two graphs differ under one alignment, with these `weights`, which give `outputs`."""

    alignment: Alignment
    weights: Both[WeightSet]
    right: MatchedRun
    outputs: Both[Outputs]
    rows: list[Row]
    findings: list[Finding]
    notes: list[Finding]
    walk: Lockstep
    copied_buffers: Collection[Pair]

    @property
    def drift(self) -> float | None:
        """How far the outputs of the two graphs are apart."""
        return largest_difference(*self.outputs)

    @property
    def warnings(self) -> list[str]:
        failures = {**self.right.left.failures, **self.right.failures}
        return [
            f"{node.target} could not be evaluated {node.place} ({error}), so what follows it was "
            "compared by structure."
            for node, error in failures.items()
        ]


def diff_graphs(pair: ModelPair, alignment: Alignment, settings: Settings) -> GraphDiff:
    left = _run_of(pair, Side.LEFT, pair.weights.left, settings)
    index = TensorIndex(_evaluated(pair, Side.LEFT, left))
    diff = _walk(pair, index, alignment, settings)
    if not settings.copy or not pair.has_values:
        return diff
    diff = _retry_with_saved_buffers(pair, index, diff, settings)
    return _retry_with_layers_swapped(pair, index, diff, settings)


def _retry_with_saved_buffers(
    pair: ModelPair, index: TensorIndex, diff: GraphDiff, settings: Settings
) -> GraphDiff:
    """A buffer is copied only once it is seen to matter."""
    needed = [layers for layers in diff.walk.weights_copied if not pair.is_learned(layers)]
    return _walk(pair, index, diff.alignment, settings, needed) if needed else diff


def _retry_with_layers_swapped(
    pair: ModelPair, index: TensorIndex, best: GraphDiff, settings: Settings
) -> GraphDiff:
    """Where layers are alike, dataflow may have paired them wrongly. Then the values decide."""
    tried: set[Hashable] = set()
    forced: dict[Anchor, Anchor] = {}
    while len(tried) < _SWAPS_TRIED and (swap := next(_swaps(best, tried), None)):
        trial = _walk(pair, index, pair.align({**forced, **swap}.items()), settings)
        trial = _retry_with_saved_buffers(pair, index, trial, settings)
        if len(trial.walk.faulty) < len(best.walk.faulty):
            best, forced = trial, forced | swap
    return best


def _walk(
    pair: ModelPair,
    index: TensorIndex,
    alignment: Alignment,
    settings: Settings,
    buffers: Collection[Pair] = (),
) -> GraphDiff:
    is_copied = settings.copy and pair.has_values
    weights = (
        pair.weights._replace(right=pair.copied(alignment, buffers)) if is_copied else pair.weights
    )
    compared = WeightComparison(alignment, weights, pair.labels, settings.outputs_agree)
    free = _run_of(pair, Side.RIGHT, weights.right.copy(), settings)
    for weight in compared.rounded:
        weight.right.write(free.weights, weight.left.read(weights.left))
    right = MatchedRun(free, index, settings.tolerance)
    _evaluated(pair, Side.RIGHT, right)
    outputs = Both[Outputs](pair.sides.left.results(right.left), pair.sides.right.results(right))
    rows, lockstep = _rows(alignment, right), Lockstep(right, compared, pair.labels, settings)
    for _ in pair.progress.over(lockstep.steps(), "comparing layers", len(checkpoints(alignment))):
        pass
    findings, notes = _findings_and_notes(pair, alignment, lockstep, settings)
    notes += latent_differences(right, lockstep.blamed, pair.labels)
    notes = [note for note in dict.fromkeys(notes) if note not in findings]
    return GraphDiff(alignment, weights, right, outputs, rows, findings, notes, lockstep, buffers)


def _findings_and_notes(
    pair: ModelPair, alignment: Alignment, walk: Lockstep, settings: Settings
) -> tuple[list[Finding], list[Finding]]:
    """Those of the walk, then those on weights that differ or have no partner."""
    compared, structure = walk.compared, walk.explainer.structure
    idle = [layers for layers in compared.mismatches if layers not in walk.weights_copied]
    unseen = (
        [] if settings.outputs_uninformative else walk.effects.unseen(bool(walk.weights_copied))
    )
    findings = structure.with_moves([finding for finding in walk.findings if finding not in unseen])
    findings += compared.findings(walk.weights_copied)
    notes = [*walk.notes, *unseen, *compared.findings(idle, with_swaps=False)]
    overridden = {anchor for layers in walk.overridden for anchor in layers}
    for side in Side:
        for layer, slots in unmatched(alignment, side, pair.weights[side]).items():
            partner = alignment.partners.get(layer)
            is_told = bool(structure.named & {*layer.members, *(partner or layer).members})
            if partner is not None and slots.keys() & partner.slots.keys():
                is_told = bool(walk.faulty)
            if not is_told:
                matters = settings.copy or layer in overridden or layer.head in walk.blamed
                finding = unmatched_finding(layer, slots, side, partner, pair.labels)
                (findings if matters else notes).append(finding)
    return list(dict.fromkeys(findings)), notes


def _run_of(pair: ModelPair, side: Side, weights: WeightSet, settings: Settings) -> Run:
    graph = pair.sides[side]
    inputs = graph.inputs() if pair.has_values else None
    return Run(graph.flat, weights, inputs, graph.model.call_opaque, settings.tolerance.wide)


def _evaluated(pair: ModelPair, side: Side, run: Run) -> Run:
    nodes = [node for node in run.flat.nodes if node not in run.flat.weight_only]
    for node in pair.progress.over(nodes, f"evaluating {pair.labels.names[side]}", len(nodes)):
        run[node]
    return run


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
        if layer.is_layer and (partner or layer.is_learned):
            rows[layer.position] = Row(
                place_of_layer(layer),
                place_of_layer(partner) if partner else None,
                errors.get(layer),
            )
    position = 0.0
    for layer in alignment.right:
        if layer in alignment.partners:
            position = alignment.partners[layer].position if layer.is_layer else position
        elif layer.is_layer and layer.is_learned:
            position += 1 / (len(alignment.right) + 1)
            rows[position] = Row(None, place_of_layer(layer))
    unique = {(row.left, row.right): row for _, row in sorted(rows.items())}
    return list(unique.values())


def _swaps(diff: GraphDiff, tried: set[Hashable]) -> Iterator[dict[Anchor, Anchor]]:
    """Exchanges of two alike layers that feed an unproved fault, wherever the same code runs."""
    partners = diff.alignment.partners
    exchanges: dict[Hashable, dict[Anchor, Anchor]] = {}
    for faulty in (pair[1] for pair, is_proved in diff.walk.faulty.items() if not is_proved):
        feeding = [x for x in faulty.links[BEFORE] if x.is_layer and x in partners]
        feeding.sort(key=lambda layer: layer.position)
        for (i, first), (j, second) in itertools.combinations(enumerate(feeding), 2):
            is_sibling = not first.links[BEFORE].keys().isdisjoint(second.links[BEFORE])
            are_alike = first.key == second.key and partners[first].key == partners[second].key
            if are_alike and first.depth == second.depth and is_sibling:
                sources = [layer.head.source for layer in (faulty, first, second)]
                code: Hashable = (*sources, len(feeding) - i, j - i)
                exchange = {partners[first]: second, partners[second]: first}
                if exchange.keys().isdisjoint(exchanges.setdefault(code, {})):
                    exchanges[code].update(exchange)
    for code, exchange in exchanges.items():
        if code not in tried:
            tried.add(code)
            yield exchange
