"""`compare`: the order of its steps, and the verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from crossfx.agreement import as_arrays
from crossfx.comparison import values
from crossfx.comparison.alignment import Alignment
from crossfx.comparison.flow import is_tensor, viewed
from crossfx.comparison.gradients import gradient_findings
from crossfx.comparison.places import place_of_layer
from crossfx.comparison.progress import Progress
from crossfx.comparison.report import Finding, Place, Report, counted, listed
from crossfx.comparison.side import Hints, Side, align_sides, both_sides
from crossfx.comparison.study import Outcome, Study, values_held
from crossfx.comparison.subject import Example, Subject
from crossfx.comparison.tolerance import Tolerance, coarsest, epsilon
from crossfx.comparison.weight_causes import WeightComparison
from crossfx.comparison.wording import Sides, describe
from crossfx.compiling import Compiled, recipe_of
from crossfx.ir import nest
from crossfx.ir.errors import InputError

# Past this many elements the graphs are evaluated in their own dtypes, to halve the memory.
_WIDE_VALUES = 300_000_000
_UNRELATED = 0.35
_FEW_LAYERS = 4


def compare(
    left: Any,
    right: Any,
    inputs: Any,
    *,
    weights: Literal["own", "copy"] = "own",
    gradients: bool = False,
    intercept: Any = (),
    hints: Hints | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: bool | None = None,
) -> Report:
    """Find every difference between two models, with its place and its cause.

    Args:
        left: A model of either framework, or a `Traced`.
        right: The same, or a `Compiled`.
        inputs: As for `trace`. Both models get the same values; a TensorSpec gets random ones.
        weights: With "copy", compare as if after `transfer_weights`. Neither model is changed.
        gradients: Also compare the gradients of the inputs and the weights.
        intercept: As for `trace`. These layers are compared as black boxes.
        hints: ``{left module path: right module path}``, for layers that dataflow cannot pair.
        rtol: How far the outputs may differ, relative to their largest value.
        atol: How far they may differ on top of that.
        progress: Whether to show progress on stderr. By default a long run on a terminal does.
    """
    _check_arguments(left, right, weights, gradients)
    tolerance, bar = Tolerance(rtol=rtol, atol=atol), Progress(progress)
    example = Example.of(inputs, (left, right))
    if isinstance(right, Compiled) and recipe_of(right) is None:
        return _against_library(Subject(left, example, "left", intercept), right, tolerance)
    models = {"left": left, "right": right}.items()
    subjects = [Subject(x, example, role, intercept) for role, x in bar.over(models, "tracing", 2)]
    sides = both_sides(subjects[0], subjects[1], hints)
    tolerance = attrs.evolve(
        tolerance, dtype=precision(sides), wide=max(map(values_held, sides)) <= _WIDE_VALUES
    )
    study = Study(sides, name_sides(*subjects), tolerance, bar, copy=weights == "copy")
    return _Verdict(study, bar).report(gradients)


def _check_arguments(left: Any, right: Any, weights: Any, gradients: bool) -> None:
    if not isinstance(weights, str) or weights not in ("own", "copy"):
        raise InputError(f'weights is {weights!r}. Choose "own" or "copy".')
    if isinstance(left, Compiled):
        raise InputError("the left model is compiled. Put the compiled one on the right.")
    if isinstance(right, Compiled) and (weights == "copy" or gradients):
        raise InputError(
            "a compiled model has fixed weights and no gradients. Compare it with "
            'weights="own" and gradients=False, or pass the model that it was compiled from.'
        )


def name_sides(left: Subject, right: Subject) -> Sides:
    frameworks = (left.graph.framework, right.graph.framework)
    names = (frameworks[0].title(), "TVM" if right.compiled else frameworks[1].title())
    return Sides(names if all(names) and names[0] != names[1] else ("left", "right"), frameworks)


def precision(sides: Sequence[Side]) -> str:
    """The coarsest dtype that either model takes, stores or gives, or that both compute in."""
    outer, inner = set(), []
    for side in sides:
        flow = side.flow
        parameters = [w.spec for w in side.subject.weights.values() if w.role == "parameter"]
        outer |= {spec.dtype for spec in [*(node.spec for node in flow.graph.inputs), *parameters]}
        inner.append(coarsest({node.spec.dtype for node in flow.dynamic if is_tensor(node)}))
    return coarsest({*outer, min(inner, key=epsilon)})


class _Verdict:
    """Weighs what the graphs show against what the real models give."""

    def __init__(self, study: Study, progress: Progress) -> None:
        self._study, self._progress = study, progress
        self._left, self._right = study.sides
        self._warnings: list[str] = []
        self._findings: list[Finding] = []
        self._rounding = max(
            values.expected_rounding(side.flow, study.tolerance) for side in study.sides
        )

    def report(self, gradients: bool) -> Report:
        study = self._study
        alignment = align_sides(*study.sides)
        if study.has_data:
            outcome, error = self._with_data(alignment)
        else:
            outcome, error = self._without_data(alignment), None
        if outcome is None:
            return Report(study.wording.names, [self._unrelated(alignment)], error=error)
        findings = [*self._result_findings(), *self._findings, *outcome.findings]
        if gradients:
            findings += gradient_findings(study, outcome, self._rounding, is_parted=bool(findings))
        notes = [*outcome.notes, *self._unused_parameters()]
        warnings = [*self._warnings, *ambiguities(outcome.alignment)]
        allowed = self._rounding if study.tolerance.rtol is None else study.tolerance.rtol
        return Report(study.wording.names, findings, notes, warnings, outcome.rows, error, allowed)

    def _without_data(self, alignment: Alignment) -> Outcome | None:
        how = "on made-up weights" if self._study.has_values else "op by op, without running them"
        self._warnings.append(f"A model has no weights, so only the structure was compared, {how}.")
        return None if self._are_unrelated(alignment) else self._study.outcome(alignment)

    def _with_data(self, alignment: Alignment) -> tuple[Outcome | None, float | None]:
        study = self._study
        weights = study.copied(alignment) if study.copy else study.weights[1]
        ours = values.outputs_of(self._left, study.weights[0])
        theirs = values.outputs_of(self._right, weights)
        error = values.largest_error(ours, theirs)
        differs = values.differ(ours, theirs, study.tolerance, self._rounding)
        if differs and self._are_unrelated(alignment):
            return None, error
        if differs and not study.copy:
            self._check_that_weights_were_copied(alignment)
        doubts = values.doubts(self._left, study.weights[0], ours)
        self._warnings += doubts
        if any(output is None for output in (*ours, *theirs)):
            self._warnings.append(
                "A loaded graph cannot be run in full, so some of it was compared by structure."
            )
        excused = study.tolerance.is_overridden and not differs
        outcome = study.outcome(alignment, bool(doubts), excused)
        if self._findings:
            return outcome, error
        if (
            outcome.alignment is not alignment
            or outcome.weights.staged.keys() != weights.staged.keys()
        ):
            theirs = values.outputs_of(self._right, outcome.weights)
            error = values.largest_error(ours, theirs)
        exact = self._left.results(study.left_run)
        drift = values.largest_error(exact, outcome.results)
        if (
            study.tolerance.wide
            and error is not None
            and drift is not None
            and drift > max(10 * error, study.tolerance.loose)
            and error <= self._rounding
        ):
            # The models lean on rounding, as when a large mask absorbs the scores beneath it.
            narrow = attrs.evolve(study.tolerance, wide=False)
            self._study = Study(study.sides, study.wording, narrow, self._progress, study.copy)
            return self._study.outcome(outcome.alignment, bool(doubts), excused), error
        if not excused:
            self._findings += self._value_findings(outcome, (ours, theirs), exact, drift)
        return outcome, error

    def _are_unrelated(self, alignment: Alignment) -> bool:
        count = max(len(side.layers) for side in self._study.sides)
        return count > _FEW_LAYERS and alignment.likeness < _UNRELATED

    def _unrelated(self, alignment: Alignment) -> Finding:
        names, counts = self._study.wording.names, [len(side.layers) for side in self._study.sides]
        alike = sum(ours.key == theirs.key for ours, theirs in alignment.layer_pairs)
        message = (
            f"the models look unrelated: {names[0]} has {counted(counts[0], 'layer')} with weights "
            f"and {names[1]} has {counts[1]}, of which {alike} correspond. "
            "Check that these are the models that you meant."
        )
        return Finding("structure", message, Place(""), Place(""))

    def _check_that_weights_were_copied(self, alignment: Alignment) -> None:
        study = self._study
        compared = WeightComparison(alignment, study.weights, study.wording)
        if compared.are_unrelated() and not self._right.subject.compiled:
            message = (
                f"the weights differ in {len(compared.mismatches)} of "
                f"{len(alignment.layer_pairs)} layers, as if they had never been transferred. Call "
                'transfer_weights, or pass weights="copy". The rest was compared as if copied.'
            )
            first = next(iter(compared.mismatches))
            self._findings.append(Finding("weight", message, *map(place_of_layer, first)))
            study.copy = True

    def _value_findings(
        self,
        outcome: Outcome,
        real: tuple[values.Outputs, values.Outputs],
        exact: values.Outputs,
        drift: float | None,
    ) -> list[Finding]:
        """Where the real models part although their graphs do not."""
        study, tolerance = self._study, self._study.tolerance
        if any(output is None for output in (*real[0], *real[1])):
            return []
        if not values.differ(*real, tolerance, self._rounding):
            return []
        computed, weights = (exact, outcome.results), (study.weights[0], outcome.weights)
        errors = [values.largest_error(*pair) for pair in zip(computed, real, strict=True)]
        if outcome.findings and not self._right.subject.compiled:
            return []
        native = [
            side.results(side.run(own, wide=False))
            for side, own in zip(study.sides, weights, strict=True)
        ]
        noise = min(values.largest_error(*pair) or 0 for pair in zip(computed, native, strict=True))
        harmless = drift if drift is not None and drift <= tolerance.loose else 0
        self._rounding = max(self._rounding, min(16 * noise, 0.1)) + 2 * harmless
        if not values.differ(*real, tolerance, self._rounding):
            return []
        bar = self._rounding if tolerance.rtol is None else tolerance.rtol
        findings = []
        for number, error in enumerate(errors):
            if error is None or error > bar / 2:
                findings += self._departures(number, outcome, bar / 2)
        if findings or outcome.findings:
            return findings
        ends = [viewed(side.flow.outputs[side.outputs[0]]) for side in study.sides]
        message = "the outputs differ by more than rounding explains, though no single layer does"
        return [Finding("value", message, *map(Place.of, ends))]

    def _departures(self, number: int, outcome: Outcome, bar: float) -> Iterator[Finding]:
        study = self._study
        side, names = study.sides[number], study.wording.names
        stale = (
            list(self._changed_since_compiling(outcome.alignment)) if side.subject.compiled else []
        )
        yield from stale
        weights = (study.weights[0], outcome.weights)[number]
        for departure in values.departures(side, weights, bar):
            node = departure.node
            amount = (
                f"by {departure.error:.1e}"
                if np.isfinite(departure.error)
                else "in shape, NaN or infinity"
            )
            message = (
                f"{describe(side.flow, [node])} gives other results in {names[number]} than in "
                f"{names[1 - number]} from the same inputs and weights: they differ {amount}"
            )
            places = [Place.of(node), self._counterpart(node, number, outcome)]
            yield Finding("value", message, *(places[::-1] if number else places))

    def _counterpart(self, node: Any, number: int, outcome: Outcome) -> Place | None:
        meetings = outcome.right.partners
        found = (
            list(meetings.get(node, ()))
            if number
            else [r for r, lefts in meetings.items() if node in lefts]
        )
        return Place.of(found[0]) if found else None

    def _changed_since_compiling(self, alignment: Alignment) -> Iterator[Finding]:
        subject = self._right.subject
        checksums = subject.recipe.checksums if subject.recipe else {}
        for pair in alignment.layer_pairs:
            names = dict.fromkeys(name for slot in pair[1].slots.values() for name in slot.names)
            stale = [
                n for n in names if n in checksums and checksums[n] != subject.weights[n].checksum()
            ]
            if stale:
                message = f"{listed(stale)} changed after the model was compiled. Compile it again."
                yield Finding("weight", message, *map(place_of_layer, pair))

    def _result_findings(self) -> Iterator[Finding]:
        """What the results differ in beside the values of their tensors."""
        flows = [side.flow for side in self._study.sides]
        wording, top = self._study.wording, (Place(""), Place(""))
        counts = [len(flow.outputs) for flow in flows]
        if counts[0] != counts[1]:
            yield Finding(
                "structure", wording.contrast("the number of output tensors", *counts), *top
            )
        numbers = [nest.leaves(flow.graph.result, int | float) for flow in flows]
        if len(numbers[0]) == len(numbers[1]) and not np.allclose(
            *numbers, rtol=1e-6, atol=0, equal_nan=True
        ):
            yield Finding(
                "value", wording.contrast("a returned number", *map(tuple, numbers)), *top
            )

    def _unused_parameters(self) -> Iterator[Finding]:
        unused = [side.subject.unused_parameters() for side in self._study.sides]
        for number, names in enumerate(unused if len(unused[0]) != len(unused[1]) else ()):
            if names:
                where = self._study.wording.names[number]
                message = f"{listed(names)} in {where}: unmatched, and never used"
                places = [Place(names[0].rpartition(".")[0]), None]
                yield Finding("weight", message, *(places[::-1] if number else places))


def ambiguities(alignment: Alignment) -> Iterator[str]:
    for group in alignment.guesses[:3]:
        paths = list(dict.fromkeys(place_of_layer(layer).title for layer in group))
        partner = alignment.partners.get(group[0])
        if len(paths) > 1 and partner is not None:
            hint = {paths[0]: place_of_layer(partner).module_path}
            yield (
                f"The pairing of {listed(paths, 4)} is ambiguous: dataflow cannot tell them apart, "
                f"so they were taken in order. To choose, pass hints such as {hint}."
            )


def _against_library(left: Subject, library: Compiled, tolerance: Tolerance) -> Report:
    """An exported library holds no graph, so only its outputs can be compared."""
    side, _ = both_sides(left, left, None)
    weights, tolerance = side.made_up_weights(), attrs.evolve(tolerance, dtype=precision([side]))
    if not left.has_data:
        raise InputError(
            "the left model has no weights, and a library has no structure. Load them."
        )
    ours = values.outputs_of(side, weights)
    args, kwargs = left.example.arguments(np.array)
    theirs = nest.leaves(as_arrays(library(*args, **kwargs)), np.ndarray)
    rounding, findings, error = values.expected_rounding(side.flow, tolerance), [], None
    if len(ours) == len(theirs):
        error = values.largest_error(ours, theirs)
    if error is None or values.differ(ours, theirs, tolerance, rounding):
        message = (
            "the outputs differ, and an exported library holds no layers to point at. "
            "Compare with the result of compile(), or with the saved graph."
        )
        findings.append(Finding("value", message))
    names = (left.graph.framework.title() or "left", "TVM")
    return Report(names, findings, [], values.doubts(side, weights, ours), [], error, rounding)
