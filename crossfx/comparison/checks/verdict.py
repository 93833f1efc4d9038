"""Weighs what the graphs show against what the real models give. Those have the last word."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from crossfx.comparison.checks.audit import audit
from crossfx.comparison.checks.gradients import gradient_findings
from crossfx.comparison.checks.graph_diff import Outcome, Study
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
    def __init__(self, study: Study) -> None:
        self._study = study
        self._alignment = align_sides(*study.sides)
        self._findings = list(self._differences_in_form())
        self._warnings: list[str] = []
        self._error: float | None = None
        self._rounding = max(
            outputs.expected_rounding(x.flow, study.tolerance) for x in study.sides
        )

    def report(self, gradients: bool) -> Report:
        outcome = self._with_data() if self._study.has_data else self._without_data()
        study, names = self._study, self._study.wording.names
        if outcome is None or self._has_too_many_causes(outcome):
            return Report(names, [self._unrelated()], error=self._error)
        findings = [*self._findings, *outcome.findings]
        if gradients:
            findings += gradient_findings(study, outcome, self._rounding, is_parted=bool(findings))
        return Report(
            names,
            findings,
            notes=[*outcome.notes, *pairing_notes(study, outcome.alignment)],
            warnings=[*self._warnings, *ambiguities(outcome.alignment)],
            rows=outcome.rows,
            error=self._error,
            tolerance=study.tolerance.allowed(self._rounding),
        )

    def _without_data(self) -> Outcome | None:
        how = "on made-up weights" if self._study.has_values else "op by op, without running them"
        self._warnings.append(f"A model has no weights, so only the structure was compared, {how}.")
        return None if self._have_little_in_common() else self._study.outcome(self._alignment)

    def _with_data(self) -> Outcome | None:
        study, alignment = self._study, self._alignment
        weights = study.copied(alignment) if study.copy else study.weights[1]
        ours, theirs = map(outputs.real_outputs, study.sides, (study.weights[0], weights))
        self._error = outputs.largest_error(ours, theirs)
        differs = self._differ(ours, theirs)
        if differs and self._have_little_in_common():
            return None
        doubts = outputs.doubts(study.left, study.weights[0], ours)
        self._warnings += doubts
        if any(output is None for output in (*ours, *theirs)):
            self._warnings.append(
                "Part of a loaded graph cannot run, and was compared by structure."
            )
        if (differs or doubts) and not study.copy and (untransferred := self._untransferred()):
            self._findings.append(untransferred)
            study.copy = True
            return study.outcome(alignment, distrust=bool(doubts))
        options = {
            "distrust": bool(doubts),
            "excused": study.tolerance.is_overridden and not differs,
        }
        outcome = study.outcome(alignment, **options)
        if (
            outcome.alignment is not alignment
            or outcome.weights.staged.keys() != weights.staged.keys()
        ):
            theirs = outputs.real_outputs(study.right, outcome.weights)
            self._error = outputs.largest_error(ours, theirs)
        if self._lean_on_rounding(outcome):
            narrow = attrs.evolve(study.tolerance, wide=False)
            self._study = Study(study.sides, study.wording, narrow, study.progress, study.copy)
            return self._study.outcome(outcome.alignment, **options)
        self._findings += self._value_findings(outcome, ours, theirs)
        return outcome

    def _differ(self, ours: Outputs, theirs: Outputs) -> bool:
        return outputs.differ(ours, theirs, self._study.tolerance, self._rounding)

    def _drift(self, outcome: Outcome) -> float | None:
        """How far the outputs of the two graphs are apart."""
        return outputs.largest_error(
            self._study.left.results(self._study.left_run), outcome.results
        )

    def _lean_on_rounding(self, outcome: Outcome) -> bool:
        """Whether they agree, but not in float64, as when a mask absorbs the scores beneath it."""
        drift, tolerance = self._drift(outcome), self._study.tolerance
        if not tolerance.wide or drift is None or self._error is None:
            return False
        return self._error <= self._rounding and drift > max(10 * self._error, tolerance.loose)

    def _value_findings(self, outcome: Outcome, ours: Outputs, theirs: Outputs) -> list[Finding]:
        """Where a real model parts from its own graph, which no structure or weight explains."""
        study = self._study
        if any(output is None for output in (*ours, *theirs)) or not self._differ(ours, theirs):
            return []
        exact = (study.left.results(study.left_run), outcome.results)
        errors = list(map(outputs.largest_error, exact, (ours, theirs)))
        if outcome.findings and all(e is not None and e <= self._rounding for e in errors):
            return []
        self._allow_for_conditioning(outcome, exact)
        if not self._differ(ours, theirs):
            return []
        bar = study.tolerance.allowed(self._rounding) / 2
        parted = [number for number, error in enumerate(errors) if error is None or error > bar]
        findings = [finding for number in parted for finding in audit(study, outcome, number, bar)]
        if findings or outcome.findings:
            return findings
        ends = [viewed(side.flow.outputs[side.outputs[0]]) for side in study.sides]
        message = "the outputs differ by more than rounding explains, though no single layer does"
        return [Finding("value", message, *map(Place.of, ends))]

    def _allow_for_conditioning(self, outcome: Outcome, exact: tuple[Outputs, Outputs]) -> None:
        """Some models amplify rounding. The steadier graph, run in both precisions, shows it."""
        study = self._study
        native = [
            side.results(side.run(weights, wide=False))
            for side, weights in zip(study.sides, (study.weights[0], outcome.weights), strict=True)
        ]
        noise = min(error or 0 for error in map(outputs.largest_error, exact, native))
        drift = self._drift(outcome) or 0
        self._rounding = max(self._rounding, min(_NOISE_MARGIN * noise, _MOST_NOISE))
        self._rounding += 2 * drift if drift <= study.tolerance.loose else 0

    def _untransferred(self) -> Finding | None:
        study, alignment = self._study, self._alignment
        compared = WeightComparison(alignment, study.weights, study.wording)
        if study.right.subject.compiled or not compared.are_unrelated():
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

    def _has_too_many_causes(self, outcome: Outcome) -> bool:
        count = len({(x.message, x.right and x.right.source) for x in outcome.findings})
        return any(
            outcome.alignment.likeness < share and count > most for share, most in _UNRELATED
        )

    def _unrelated(self) -> Finding:
        names, counts = self._study.wording.names, [len(x.layers) for x in self._study.sides]
        alike = sum(ours.key == theirs.key for ours, theirs in self._alignment.layer_pairs)
        message = (
            f"the models look unrelated: {names[0]} has {counted(counts[0], 'layer')} with weights "
            f"and {names[1]} has {counts[1]}, of which {alike} correspond. "
            "Check that these are the models that you meant."
        )
        return Finding("structure", message, *_TOP_LEVEL)

    def _differences_in_form(self) -> Iterator[Finding]:
        """What the results differ in beside the values of their tensors."""
        flows, contrast = [side.flow for side in self._study.sides], self._study.wording.contrast
        counts = [len(flow.outputs) for flow in flows]
        if counts[0] != counts[1]:
            yield Finding(
                "structure", contrast("the number of output tensors", *counts), *_TOP_LEVEL
            )
        ours, theirs = (tuple(nest.leaves(flow.graph.result, int | float)) for flow in flows)
        if len(ours) == len(theirs) and not np.allclose(ours, theirs, 1e-6, 0, equal_nan=True):
            yield Finding("value", contrast("a returned number", ours, theirs), *_TOP_LEVEL)
