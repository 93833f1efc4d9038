"""Weighs what the graphs show against what the real models give. Those have the last word."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from crossfx.comparison.checks.audit import audit
from crossfx.comparison.checks.gradients import gradient_findings
from crossfx.comparison.checks.graph_diff import GraphDiff, GraphDiffResult
from crossfx.comparison.checks.pairing import ambiguities, pairing_notes
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.weights import WeightComparison
from crossfx.comparison.graph.flat import viewed
from crossfx.comparison.models import outputs
from crossfx.comparison.models.anchored import align_sides
from crossfx.comparison.models.outputs import Outputs
from crossfx.comparison.report.findings import Finding, Place, Report, counted
from crossfx.ir import nest

_TOP_LEVEL = (Place(""), Place(""))
# Models are unrelated if less than this share of their layers is alike, with more causes than that.
_UNRELATED = ((0.35, 4), (0.75, 12))
# How many times the measured effect of rounding still counts as rounding, and the most that does.
_NOISE_MARGIN, _MOST_NOISE = 16, 0.1


class Verdict:
    def __init__(self, diff: GraphDiff) -> None:
        self._diff = diff
        self._alignment = align_sides(*diff.sides)
        self._findings = list(self._differences_in_form())
        self._warnings: list[str] = []
        self._error: float | None = None
        self._rounding = max(outputs.expected_rounding(x.flat, diff.tolerance) for x in diff.sides)

    def report(self, gradients: bool) -> Report:
        outcome = self._with_data() if self._diff.has_data else self._without_data()
        diff, names = self._diff, self._diff.labels.names
        if outcome is None or self._has_too_many_causes(outcome):
            return Report(names, [self._unrelated()], error=self._error)
        findings = [*self._findings, *outcome.findings]
        if gradients:
            findings += gradient_findings(diff, outcome, self._rounding, is_parted=bool(findings))
        return Report(
            names,
            findings,
            notes=[*outcome.notes, *pairing_notes(diff, outcome.alignment)],
            warnings=[*self._warnings, *ambiguities(outcome.alignment)],
            rows=outcome.rows,
            error=self._error,
            tolerance=diff.tolerance.allowed(self._rounding),
        )

    def _without_data(self) -> GraphDiffResult | None:
        how = "on made-up weights" if self._diff.has_values else "op by op, without running them"
        self._warnings.append(f"A model has no weights, so only the structure was compared, {how}.")
        return None if self._have_little_in_common() else self._diff.outcome(self._alignment)

    def _with_data(self) -> GraphDiffResult | None:
        diff, alignment = self._diff, self._alignment
        weights = diff.copied(alignment) if diff.copy else diff.weights[1]
        ours, theirs = map(outputs.real_outputs, diff.sides, (diff.weights[0], weights))
        self._error = outputs.largest_difference(ours, theirs)
        differs = self._differ(ours, theirs)
        if differs and self._have_little_in_common():
            return None
        doubts = outputs.weak_match_warnings(diff.left, diff.weights[0], ours)
        self._warnings += doubts
        if any(output is None for output in (*ours, *theirs)):
            self._warnings.append(
                "Part of a loaded graph cannot run, and was compared by structure."
            )
        if (differs or doubts) and not diff.copy and (untransferred := self._untransferred()):
            self._findings.append(untransferred)
            diff.copy = True
            return diff.outcome(alignment, outputs_uninformative=bool(doubts))
        options = {
            "outputs_uninformative": bool(doubts),
            "within_user_tolerance": diff.tolerance.is_overridden and not differs,
        }
        outcome = diff.outcome(alignment, **options)
        if (
            outcome.alignment is not alignment
            or outcome.weights.staged.keys() != weights.staged.keys()
        ):
            theirs = outputs.real_outputs(diff.right, outcome.weights)
            self._error = outputs.largest_difference(ours, theirs)
        if self._agree_only_in_native_precision(outcome):
            narrow = attrs.evolve(diff.tolerance, wide=False)
            self._diff = GraphDiff(diff.sides, diff.labels, narrow, diff.progress, diff.copy)
            return self._diff.outcome(outcome.alignment, **options)
        self._findings += self._value_findings(outcome, ours, theirs)
        return outcome

    def _differ(self, ours: Outputs, theirs: Outputs) -> bool:
        return outputs.differ(ours, theirs, self._diff.tolerance, self._rounding)

    def _drift(self, outcome: GraphDiffResult) -> float | None:
        """How far the outputs of the two graphs are apart."""
        return outputs.largest_difference(
            self._diff.left.results(self._diff.left_run), outcome.results
        )

    def _agree_only_in_native_precision(self, outcome: GraphDiffResult) -> bool:
        """Whether they agree, but not in float64, as when a mask absorbs the scores beneath it."""
        drift, tolerance = self._drift(outcome), self._diff.tolerance
        if not tolerance.wide or drift is None or self._error is None:
            return False
        return self._error <= self._rounding and drift > max(10 * self._error, tolerance.loose)

    def _value_findings(
        self, outcome: GraphDiffResult, ours: Outputs, theirs: Outputs
    ) -> list[Finding]:
        """Where a real model parts from its own graph, which no structure or weight explains."""
        diff = self._diff
        if any(output is None for output in (*ours, *theirs)) or not self._differ(ours, theirs):
            return []
        exact = (diff.left.results(diff.left_run), outcome.results)
        errors = list(map(outputs.largest_difference, exact, (ours, theirs)))
        if outcome.findings and all(e is not None and e <= self._rounding for e in errors):
            return []
        self._allow_for_conditioning(outcome, exact)
        if not self._differ(ours, theirs):
            return []
        bar = diff.tolerance.allowed(self._rounding) / 2
        overridden = [number for number, error in enumerate(errors) if error is None or error > bar]
        findings = [
            finding for number in overridden for finding in audit(diff, outcome, number, bar)
        ]
        if findings or outcome.findings:
            return findings
        ends = [viewed(side.flat.outputs[side.outputs[0]]) for side in diff.sides]
        message = "the outputs differ by more than rounding explains, though no single layer does"
        return [Finding("value", message, *map(Place.of, ends))]

    def _allow_for_conditioning(
        self, outcome: GraphDiffResult, exact: tuple[Outputs, Outputs]
    ) -> None:
        """Some models amplify rounding. The steadier graph, run in both precisions, shows it."""
        diff = self._diff
        native = [
            side.results(side.run(weights, wide=False))
            for side, weights in zip(diff.sides, (diff.weights[0], outcome.weights), strict=True)
        ]
        noise = min(error or 0 for error in map(outputs.largest_difference, exact, native))
        drift = self._drift(outcome) or 0
        self._rounding = max(self._rounding, min(_NOISE_MARGIN * noise, _MOST_NOISE))
        self._rounding += 2 * drift if drift <= diff.tolerance.loose else 0

    def _untransferred(self) -> Finding | None:
        diff, alignment = self._diff, self._alignment
        compared = WeightComparison(alignment, diff.weights, diff.labels)
        if diff.right.model.compiled or not compared.are_unrelated():
            return None
        message = (
            f"the weights differ in {len(compared.mismatches)} of {len(alignment.layer_pairs)} "
            "layers, as if they had never been transferred. Call transfer_weights, or pass "
            'weights="copy". The rest was compared as if they had been copied.'
        )
        return Finding("weight", message, *map(place_of_layer, next(iter(compared.mismatches))))

    def _have_little_in_common(self) -> bool:
        alignment, (likeness, causes) = self._alignment, _UNRELATED[0]
        unpaired = len(alignment.unpaired(alignment.left)) + len(
            alignment.unpaired(alignment.right)
        )
        return alignment.likeness < likeness and unpaired > max(
            causes, len(alignment.layer_pairs) / 4
        )

    def _has_too_many_causes(self, outcome: GraphDiffResult) -> bool:
        count = len({(x.message, x.right and x.right.source) for x in outcome.findings})
        return any(
            outcome.alignment.likeness < share and count > most for share, most in _UNRELATED
        )

    def _unrelated(self) -> Finding:
        names, counts = self._diff.labels.names, [len(x.layers) for x in self._diff.sides]
        alike = sum(ours.key == theirs.key for ours, theirs in self._alignment.layer_pairs)
        message = (
            f"the models look unrelated: {names[0]} has {counted(counts[0], 'layer')} with weights "
            f"and {names[1]} has {counts[1]}, of which {alike} correspond. "
            "Check that these are the models that you meant."
        )
        return Finding("structure", message, *_TOP_LEVEL)

    def _differences_in_form(self) -> Iterator[Finding]:
        """What the results differ in beside the values of their tensors."""
        flats, contrast = [side.flat for side in self._diff.sides], self._diff.labels.contrast
        counts = [len(flat.outputs) for flat in flats]
        if counts[0] != counts[1]:
            yield Finding(
                "structure", contrast("the number of output tensors", *counts), *_TOP_LEVEL
            )
        ours, theirs = (tuple(nest.leaves(flat.graph.result, int | float)) for flat in flats)
        if len(ours) == len(theirs) and not np.allclose(ours, theirs, 1e-6, 0, equal_nan=True):
            yield Finding("value", contrast("a returned number", ours, theirs), *_TOP_LEVEL)
