"""`compare`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from crossfx.api.compiling import Compiled, interface_of, recipe_of
from crossfx.comparison.api.finishing import Ignore, finished, rules_of
from crossfx.comparison.checks.lockstep import Settings
from crossfx.comparison.checks.verdict import judge
from crossfx.comparison.models.anchored import Hints
from crossfx.comparison.models.bound import BoundModel, OutputsFunction
from crossfx.comparison.models.example import Example, examples_for
from crossfx.comparison.models.outputs import RealOutputs, expected_rounding, weak_match_warnings
from crossfx.comparison.models.pair import ModelPair, fit_tolerance
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import Finding, Report
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both, Side
from crossfx.comparison.training import modes
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.runtime.agreement import as_arrays


def compare(
    left: object,
    right: object,
    inputs: object,
    *,
    weights: Literal["own", "copy"] = "own",
    gradients: bool = False,
    intercept: object = (),
    hints: Hints | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: bool | None = None,
    right_inputs: object = None,
    outputs: OutputsFunction | Sequence[OutputsFunction | None] | None = None,
    ignore: Ignore = (),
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
        right_inputs: The right model's own inputs, if it takes them under other names, in another
            layout or in another form.
        outputs: A function, or one for each model, from a model's result to what is compared.
        ignore: Globs over module paths, or predicates over a `Finding`. What they match is a note.
    """
    _check_arguments(left, right, weights, gradients)
    tolerance, bar = Tolerance(rtol=rtol, atol=atol), Progress(progress)
    given, picks, rules = Both(left, right), _for_each_side(outputs), rules_of(ignore)
    examples = examples_for(given, inputs, right_inputs)

    def bind(side: Side) -> BoundModel:
        return BoundModel(given[side], examples[side], side.name.lower(), intercept, picks[side])

    if isinstance(right, Compiled) and recipe_of(right) is None:
        model = bind(Side.LEFT)
        report = _against_library(model, right, examples.right, picks.right, tolerance)
        return finished(report, Both(model, model), rules)
    with modes.held(given) as mode:
        with mode.tracing():
            models = Both(*map(bind, bar.over(Side, "tracing")))
        pair = ModelPair.of(models, names_of(models), hints, bar)
        settings = Settings(fit_tolerance(tolerance, pair.sides), copy=weights == "copy")
        report = judge(pair, settings, gradients)
        report = mode.checked(report, pair, settings.tolerance, settings.copy)
        return finished(report, models, rules)


def names_of(models: Both[BoundModel]) -> Both[str]:
    """What a report calls the two models."""

    names = models.map(lambda model: model.graph.framework.title())
    names = names._replace(right="TVM") if isinstance(models.right.given, Compiled) else names
    return names if all(names) and names.left != names.right else Both("left", "right")


def _check_arguments(left: object, right: object, weights: object, gradients: bool) -> None:
    if not isinstance(weights, str) or weights not in ("own", "copy"):
        raise InputError(f'weights is {weights!r}. Choose "own" or "copy".')
    if isinstance(left, Compiled):
        raise InputError("the left model is compiled. Put the compiled one on the right.")
    if isinstance(right, Compiled) and (weights == "copy" or gradients):
        raise InputError(
            "a compiled model has fixed weights and no gradients. Compare it with "
            'weights="own" and gradients=False, or pass the model that it was compiled from.'
        )


def _for_each_side(outputs: object) -> Both[OutputsFunction | None]:
    functions = outputs if isinstance(outputs, tuple | list) else (outputs, outputs)
    if len(functions) != 2 or not all(x is None or callable(x) for x in functions):
        raise InputError(
            f"outputs is {outputs!r}. Give a function of a model's result, such as "
            "lambda result: result[0], or a pair of them."
        )
    return Both(*functions)


def _against_library(
    left: BoundModel,
    library: Compiled,
    example: Example,
    pick: OutputsFunction | None,
    tolerance: Tolerance,
) -> Report:
    """An exported library holds no graph, so only its outputs can be compared."""
    if not left.has_data:
        raise InputError("the left model has no weights, and a library no structure. Load them.")
    names = Both(left.graph.framework.title() or "left", "TVM")
    pair = ModelPair.of(Both(left, left), names, None, Progress(False))
    side, tolerance = pair.sides.left, fit_tolerance(tolerance, pair.sides)
    args, kwargs = example.arguments(np.array)
    ours, result = pair.real_outputs(Side.LEFT), library(*args, **kwargs)
    theirs = nest.leaves(as_arrays(left.picked_by(pick, result)), np.ndarray)
    # The inputs that either model overwrites follow the results.
    given = nest.leaves(as_arrays((args, kwargs)), np.ndarray)
    theirs += [given[left.order[at]] for at in interface_of(library).writes]
    real = RealOutputs(Both(ours, theirs), tolerance, expected_rounding(side.flat, tolerance))
    message = (
        "the outputs differ, and an exported library holds no layers to point at. "
        "Compare with the result of compile(), or with the saved graph."
    )
    findings = [Finding("value", message)] if real.differ else []
    warnings = weak_match_warnings(pair.runners.left, pair.weights.left, ours)
    return Report(names, findings, [], warnings, [], real.error, real.allowed, real.has_numbers)
