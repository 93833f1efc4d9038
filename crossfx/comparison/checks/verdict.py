"""Weighs what the graphs show against what the real models give. Those have the last word."""

from __future__ import annotations

import attrs
import numpy as np

from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.checks.audit import audit
from crossfx.comparison.checks.form import differences_in_form, lone_writes
from crossfx.comparison.checks.gradients import gradient_findings
from crossfx.comparison.checks.graph_diff import GraphDiff, diff_graphs
from crossfx.comparison.checks.lockstep import Settings
from crossfx.comparison.checks.pairing import ambiguities, pairing_notes, unrelated, untransferred
from crossfx.comparison.graph.flat import viewed
from crossfx.comparison.models.outputs import RealOutputs, largest_difference, weak_match_warnings
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.report.findings import Finding, Place, Report
from crossfx.comparison.report.sides import Both, Side

# The tolerance may grow to this multiple of the measured rounding error, up to this cap.
_NOISE_MARGIN, _MOST_NOISE = 16, 0.1


@attrs.frozen
class Evidence:
    """What a verdict rests on. `findings` are those that the diff of the graphs does not hold."""

    diff: GraphDiff
    real: RealOutputs
    findings: list[Finding] = attrs.Factory(list)
    warnings: list[str] = attrs.Factory(list)


def judge(pair: ModelPair, settings: Settings, gradients: bool) -> Report:
    alignment, names = pair.align(), pair.labels.names
    weights = pair.copied(alignment) if settings.copy and pair.has_data else pair.weights.right
    real = RealOutputs.of(pair, weights, settings.tolerance)
    if real.differ and (finding := unrelated(pair, alignment)):
        return Report(names, [finding], error=real.error)
    evidence = (_from_values if pair.has_data else _from_structure)(pair, alignment, real, settings)
    diff, real = evidence.diff, evidence.real
    if finding := unrelated(pair, diff.alignment, diff.findings):
        return Report(names, [finding], error=real.error)
    writes = dict(lone_writes(pair, diff))
    findings = [*differences_in_form(pair), *evidence.findings, *diff.findings]
    if gradients:
        findings += gradient_findings(pair, diff, real.rounding, is_parted=bool(findings))
    findings += [finding for finding, changes_it in writes.items() if changes_it]
    notes = [*diff.notes, *pairing_notes(pair, diff.alignment), *writes]
    return Report(
        names,
        findings,
        notes=[note for note in notes if note not in findings],
        warnings=[*evidence.warnings, *diff.warnings, *ambiguities(diff.alignment)],
        rows=diff.rows,
        error=real.error,
        tolerance=real.allowed,
        conclusive=real.is_whole and real.has_numbers,
    )


def _from_structure(
    pair: ModelPair, alignment: Alignment, real: RealOutputs, settings: Settings
) -> Evidence:
    how = "on made-up weights" if pair.has_values else "op by op, without running them"
    warning = f"A model has no weights, so only the structure was compared, {how}."
    diff = diff_graphs(pair, alignment, attrs.evolve(settings, copy=True))
    return Evidence(diff, real, warnings=[warning])


def _from_values(
    pair: ModelPair, alignment: Alignment, real: RealOutputs, settings: Settings
) -> Evidence:
    warnings = weak_match_warnings(pair.runners.left, pair.weights.left, real.values.left)
    may_be_untransferred = bool(warnings) or real.differ
    settings = attrs.evolve(
        settings,
        outputs_uninformative=bool(warnings),
        outputs_agree=not real.differ,
    )
    if not real.is_whole:
        warnings.append("Part of a loaded graph cannot run, and was compared by structure.")
    if may_be_untransferred and not settings.copy and (finding := untransferred(pair, alignment)):
        as_if_copied = attrs.evolve(settings, copy=True, outputs_agree=False)
        return Evidence(diff_graphs(pair, alignment, as_if_copied), real, [finding], warnings)
    diff = diff_graphs(pair, alignment, settings)
    if diff.alignment is not alignment or diff.copied_buffers:
        real = real.with_right(pair.real_outputs(Side.RIGHT, diff.weights.right))
    if _agree_only_in_native_precision(real, diff):
        native = attrs.evolve(settings, tolerance=attrs.evolve(settings.tolerance, wide=False))
        return Evidence(diff_graphs(pair, diff.alignment, native), real, [], warnings)
    if not real.is_whole or not real.differ or _is_explained(real, diff):
        return Evidence(diff, real, [], warnings)
    real = _allowing_for_conditioning(pair, real, diff)
    return Evidence(diff, real, _value_findings(pair, real, diff) if real.differ else [], warnings)


def _agree_only_in_native_precision(real: RealOutputs, diff: GraphDiff) -> bool:
    """As when a mask absorbs the scores beneath it in float32, and does not in float64."""
    if not real.tolerance.wide or diff.drift is None or real.error is None:
        return False
    return real.error <= real.rounding and diff.drift > max(10 * real.error, real.tolerance.loose)


def _departure(real: RealOutputs, diff: GraphDiff, side: Side) -> float:
    """How far a real model's outputs are from those of its own graph."""
    error = largest_difference(diff.outputs[side], real.values[side])
    return np.inf if error is None else error


def _is_explained(real: RealOutputs, diff: GraphDiff) -> bool:
    return bool(diff.findings) and all(_departure(real, diff, x) <= real.rounding for x in Side)


def _allowing_for_conditioning(pair: ModelPair, real: RealOutputs, diff: GraphDiff) -> RealOutputs:
    """Some models amplify rounding. The steadier graph, run in both precisions, shows how much."""
    native = Both.of(
        lambda x: pair.sides[x].results(pair.sides[x].run(diff.weights[x], wide=False))
    )
    noise = min(error or 0 for error in map(largest_difference, diff.outputs, native))
    rounding, drift = max(real.rounding, min(_NOISE_MARGIN * noise, _MOST_NOISE)), diff.drift or 0
    return attrs.evolve(real, rounding=rounding + 2 * drift * (drift <= real.tolerance.loose))


def _value_findings(pair: ModelPair, real: RealOutputs, diff: GraphDiff) -> list[Finding]:
    """Where a real model parts from its own graph, which no structure or weight explains."""
    # After a known fault values may be badly scaled, so their rounding gets a wider tolerance.
    bar = max(real.allowed / 2, 30 * real.tolerance.loose if diff.findings else 0)
    parted = [side for side in Side if _departure(real, diff, side) > bar]
    findings = [finding for side in parted for finding in audit(pair, diff, side, bar)]
    if findings or diff.findings:
        return findings
    ends = [viewed(side.flat.outputs[side.outputs[0]]) for side in pair.sides]
    message = "the outputs differ by more than rounding explains, though no single layer does"
    return [Finding("value", message, *map(Place.of, ends))]
