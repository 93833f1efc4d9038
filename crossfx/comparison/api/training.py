"""`compare_training`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Literal

import attrs
import numpy as np

from crossfx.api.tracing import trace
from crossfx.comparison.api.comparing import compare, names_of
from crossfx.comparison.api.finishing import Ignore, finished, rules_of
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.models.anchored import Hints
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.example import Example, examples_for
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.report.findings import Finding, Report, listed
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both, Side
from crossfx.comparison.training import modes
from crossfx.comparison.training.losses import (
    LossFunction,
    Objective,
    model_inputs,
    reduction_finding,
)
from crossfx.comparison.training.mapping import WeightMap
from crossfx.comparison.training.stepping import TrainingRun
from crossfx.comparison.transfer.copying import settled_copy
from crossfx.errors import CrossfxError, InputError
from crossfx.frontends.common.optimizers import Stepper
from crossfx.frontends.common.protocol import Framework
from crossfx.runtime import frameworks

# No loss is held to less than this, since it sums over the whole batch.
_LEAST_ROUNDING = 1e-5


def compare_training(
    left: object,
    right: object,
    batches: Iterable[object],
    *,
    optimizers: Sequence[object],
    loss: Sequence[LossFunction] | LossFunction | None = None,
    weights: Literal["own", "copy"] = "own",
    intercept: object = (),
    hints: Hints | None = None,
    ignore: Ignore = (),
    progress: bool | None = None,
) -> Report:
    """Train two models side by side, and name the first step and the cause of each difference.

    The models, the optimizers, the schedulers and the random generators end as they began.

    Args:
        left, right: A module or layer of either framework, in the mode that it is trained in.
        batches: The inputs of each step, each as for `compare`.
        optimizers: One for each model, or ``(optimizer, scheduler)``. A scheduler steps each batch.
        loss: For each model, a function ``(result, batch) -> loss``. None if the models return it.
        weights, intercept, hints, ignore, progress: As for `compare`.
    """
    given, rules, bar = Both(left, right), rules_of(ignore), Progress(progress)
    owners, functions = Both.of(lambda side: _framework(given[side], side)), _loss_functions(loss)
    steppers = _steppers(given, owners, optimizers)
    first, rest = _split(batches)

    def inputs_of(batch: Both[Example]) -> Both[Example]:
        signatures = Both.of(lambda side: owners[side].signature(given[side]))
        return Both.of(lambda x: model_inputs(batch[x], signatures[x])) if loss else batch

    def compare_on(batch: Both[Example], weights: Literal["own", "copy"] = "own") -> Report:
        ours, theirs = (
            kwargs or args for args, kwargs in (x.arguments(np.array) for x in inputs_of(batch))
        )
        return compare(
            left,
            right,
            ours,
            right_inputs=theirs,
            gradients=True,
            intercept=intercept,
            hints=hints,
            progress=False,
            weights=weights,
        )

    with contextlib.ExitStack() as stack:
        for side in Side:
            index = owners[side].index_type(given[side])
            stack.enter_context(index.preserving_data(parameters_too=True))
            stack.enter_context(steppers[side].preserved())
        batch = examples_for(given, first)
        start = compare_on(batch, weights=weights)
        with stack.enter_context(modes.held(given)).tracing():
            examples = inputs_of(batch)
            models = Both.of(lambda x: BoundModel(given[x], examples[x], x.name.lower(), intercept))
        pair = ModelPair.of(models, names_of(models), hints, Progress(False))
        alignment, copied = settled_copy(pair)
        if weights == "copy":
            models.right.assign(copied.staged)
        objectives = Both.of(lambda side: Objective(models[side], functions[side]))

        def diagnose(batch: Both[Example], losses: Both[float]) -> list[Finding]:
            found = compare_on(batch).findings if len(run.losses) > 1 else []
            return found or _loss_findings(objectives, batch, losses, pair.labels)

        rounding = max(start.tolerance or 0, _LEAST_ROUNDING)
        mapping = WeightMap.of(models, alignment)
        run = TrainingRun(mapping, objectives, steppers, pair.labels, rounding, diagnose)
        run.has_diverged = not start.ok
        for inputs in bar.over(itertools.chain([first], rest), "training"):
            run.step(examples_for(given, inputs))
    return finished(_report(start, run, models), models, rules)


def _report(start: Report, run: TrainingRun, models: Both[BoundModel]) -> Report:
    def at(step: int, finding: Finding) -> Finding:
        return attrs.evolve(finding, message=f"at step {step}, {finding.message}")

    findings = [at(1, finding) for finding in start.findings]
    findings += [at(step, x.finding) for step, x in run.causes.values() if not x.is_note]
    told = {(x.left, x.right) for x in findings if x.kind == "attribute"}
    notes = [note for note in start.notes if (note.left, note.right) not in told]
    notes += [cause.finding for _, cause in run.causes.values() if cause.is_note]
    warnings = [
        f"The first batch does not use {listed(unused)} in the {model.role} model, so those were "
        "not compared."
        for model in models
        if (unused := model.unused_parameters())
    ]
    return attrs.evolve(
        start,
        findings=findings,
        notes=notes,
        warnings=[*start.warnings, *warnings],
        losses=[(left, right) for left, right in run.losses],
    )


def _loss_findings(
    objectives: Both[Objective], batch: Both[Example], losses: Both[float], labels: Labels
) -> list[Finding]:
    """The models agree, so compare the two loss functions as models of their own."""
    if reduction := reduction_finding(losses, labels):
        return [reduction]
    if objectives.left.function is None:
        return []
    calls = Both.of(lambda x: (objectives[x].try_on(batch[x]), objectives[x].as_given(batch[x])))
    try:
        traces = Both.of(lambda side: trace(objectives[side].function, calls[side]))
        found = compare(*traces, calls.left, right_inputs=calls.right, progress=False).findings
    except CrossfxError as error:
        shown = labels.contrast("the loss", *losses)
        cause = f"{shown}. The loss functions could not be looked into: {error}"
        return [] if np.isclose(*losses, rtol=1e-4, atol=0) else [Finding("value", cause)]
    return [attrs.evolve(x, message=f"in the loss function, {x.message}") for x in found]


def _framework(model: object, side: Side) -> Framework:
    framework = modes.framework_of(model)
    if framework is None:
        raise InputError(
            f"the {side.name.lower()} model is a {type(model).__name__}, which cannot be trained. "
            "Pass a torch.nn.Module or a paddle.nn.Layer, such as Traced.module()."
        )
    return framework


def _loss_functions(loss: object) -> Both[LossFunction | None]:
    functions = loss if isinstance(loss, tuple | list) else (loss, loss)
    if loss is not None and (len(functions) != 2 or not all(map(callable, functions))):
        raise InputError(f"loss is {loss!r}. Give two functions (result, batch) -> loss.")
    return Both(*functions)


def _steppers(models: Both[object], owners: Both[Framework], optimizers: object) -> Both[Stepper]:
    if not isinstance(optimizers, tuple | list) or len(optimizers) != 2:
        raise InputError(f"optimizers is {optimizers!r}. Give one for each model: (left, right).")

    def stepper_of(side: Side) -> Stepper:
        entry = optimizers[side]
        optimizer, scheduler = (
            entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, None)
        )
        training, name = owners[side].training, side.name.lower()
        parameters = [x.tensor for x in training.state(models[side]).values() if x.is_parameter]
        stepper = training.stepper_type(optimizer, scheduler, parameters)
        is_own = isinstance(optimizer, stepper.optimizer_type)
        if not is_own or not (scheduler is None or hasattr(scheduler, "step")):
            raise InputError(
                f"the {name} model's optimizer is a {type(optimizer).__name__}. Give a "
                f"{owners[side].name.title()} optimizer, or (optimizer, scheduler)."
            )
        if not any(map(stepper.hyperparameters, parameters)):
            raise InputError(
                f"the {name} optimizer holds no parameter of the {name} model. Build it from them."
            )
        return stepper

    return Both.of(stepper_of)


def _split(batches: object) -> tuple[object, Iterable[object]]:
    if (
        frameworks.is_tensor(batches)
        or isinstance(batches, dict)
        or not isinstance(batches, Iterable)
    ):
        raise InputError(
            f"batches is a {type(batches).__name__}. Give a list of each step's inputs."
        )
    # A DataLoader gives a list for a tuple.
    rest = (tuple(batch) if type(batch) is list else batch for batch in batches)
    first = next(rest, None)
    if first is None:
        raise InputError("there are no batches. Give the inputs of at least one step.")
    return first, rest
