"""`compare`."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from crossfx.api.compiling import Compiled, recipe_of
from crossfx.comparison.checks.lockstep import Settings
from crossfx.comparison.checks.verdict import judge
from crossfx.comparison.models.anchored import Hints
from crossfx.comparison.models.bound import BoundModel, Example
from crossfx.comparison.models.outputs import RealOutputs, expected_rounding, weak_match_warnings
from crossfx.comparison.models.pair import ModelPair, fit_tolerance
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import Finding, Report
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both, Side
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.runtime.agreement import as_arrays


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
        return _against_library(BoundModel(left, example, "left", intercept), right, tolerance)
    given = bar.over([("left", left), ("right", right)], "tracing")
    models = Both(*(BoundModel(model, example, role, intercept) for role, model in given))
    pair = ModelPair.of(models, _names_of(models), hints, bar)
    return judge(pair, Settings(fit_tolerance(tolerance, pair.sides), weights == "copy"), gradients)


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


def _names_of(models: Both[BoundModel]) -> Both[str]:
    names = models.map(
        lambda x: "TVM" if isinstance(x.given, Compiled) else x.graph.framework.title()
    )
    return names if all(names) and names.left != names.right else Both("left", "right")


def _against_library(left: BoundModel, library: Compiled, tolerance: Tolerance) -> Report:
    """An exported library holds no graph, so only its outputs can be compared."""
    if not left.has_data:
        raise InputError("the left model has no weights, and a library no structure. Load them.")
    pair = ModelPair.of(
        Both(left, left), Both(left.graph.framework.title() or "left", "TVM"), None, Progress(False)
    )
    ours, tolerance = pair.real_outputs(Side.LEFT), fit_tolerance(tolerance, pair.sides)
    args, kwargs = left.example.arguments(np.array)
    theirs = nest.leaves(as_arrays(library(*args, **kwargs)), np.ndarray)
    real = RealOutputs(
        Both(ours, theirs), tolerance, expected_rounding(pair.sides.left.flat, tolerance)
    )
    warnings = weak_match_warnings(pair.runners.left, pair.weights.left, ours)
    message = (
        "the outputs differ, and an exported library holds no layers to point at. "
        "Compare with the result of compile(), or with the saved graph."
    )
    findings = [Finding("value", message)] if real.differ else []
    return Report(pair.labels.names, findings, [], warnings, [], real.error, real.allowed)
