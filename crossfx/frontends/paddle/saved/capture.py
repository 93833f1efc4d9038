"""One trace of a saved program."""

from __future__ import annotations

import functools
from collections.abc import Callable

import attrs

from crossfx.errors import CrossfxError, ShapeError, TraceError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Framework
from crossfx.frontends.paddle.capture import PaddleCapture, capture_code
from crossfx.frontends.paddle.saved import sizes
from crossfx.frontends.paddle.saved.layers import SavedModel
from crossfx.frontends.paddle.saved.running import ProgramRunner
from crossfx.ir.interception import Interception


def capture_saved(
    framework: Framework, model: SavedModel, inputs: Inputs, interception: Interception
) -> PaddleCapture:
    capture = functools.partial(_capture, framework, model, interception)
    sizes.check_inputs(inputs, model.inputs)
    found = _at_fitting_example(capture, model.runner, list(sizes.with_examples(inputs)))
    has_own_names = dict(inputs.specs) == sizes.declared_specs(model.inputs)
    if has_own_names and found.inputs and (merged := sizes.unified(found.inputs)):
        found = capture(merged)
    model.runner.warn_about_mismatch()
    return found


def _at_fitting_example(
    capture: Callable[[Inputs], PaddleCapture], runner: ProgramRunner, candidates: list[Inputs]
) -> PaddleCapture:
    """The first trace whose shapes are those in the file, or else the first that succeeds."""
    failures, doubtful = [], []
    for inputs in candidates:
        try:
            found = capture(inputs)
        except CrossfxError as error:
            if len(candidates) == 1 or not isinstance(error.__context__, ShapeError):
                raise
            failures.append(error)
            continue
        if not runner.mismatch:
            return found
        doubtful.append((found, runner.mismatch))
    if not doubtful:
        raise TraceError(
            f"{failures[0]}\nThe program does not say which sizes it takes, and none of the usual "
            "ones fit. Pass example inputs: load(path, inputs, dynamic=...)."
        ) from failures[0]
    found, runner.mismatch = doubtful[0]
    return found


def _capture(
    framework: Framework, model: SavedModel, interception: Interception, inputs: Inputs
) -> PaddleCapture:
    """Tries again for as long as a failure tells of another `if` or `while` to specialise."""
    runner = model.runner
    runner.specialised.clear()
    while True:
        count, runner.mismatch = len(runner.specialised), ""
        attempt = attrs.evolve(inputs, shapes=inputs.shapes.copy())
        try:
            return capture_code(framework, model, attempt, interception)
        except CrossfxError:
            if len(runner.specialised) == count:
                raise
