"""Trains two models side by side, and notes the first step at which each difference shows.

The right model gets the left one's gradients before its update, and its weights after. So each
stage starts from equal values, and neither a fault nor rounding carries over into the next.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.models.example import Example
from crossfx.comparison.numerics.tolerance import difference, relative_difference, typical_size
from crossfx.comparison.report.findings import Finding
from crossfx.comparison.report.sides import Both, Side
from crossfx.comparison.training.dropouts import DropoutPairing
from crossfx.comparison.training.losses import Objective
from crossfx.comparison.training.mapping import Arrays, PairedWeight, WeightMap
from crossfx.comparison.training.updates import Cause, Update, update_causes
from crossfx.frontends.common.optimizers import Stepper
from crossfx.runtime import frameworks

# A gradient that is zero in theory is held to this share of the largest.
_FLOOR = 1e-2
# Rounding can put a value on the other side of a kink, such as ReLU's, and change this much.
_KINK = 0.05
_VARIANCE_NOTE = (
    "the running variance is unbiased in Torch and biased in Paddle. No setting changes that, and "
    "it shows only in eval mode"
)

# From a batch and its two losses, to why the models or their loss functions differ on it.
Diagnose = Callable[[Both[Example], Both[float]], list[Finding]]


@attrs.define
class TrainingRun:
    """Both models, some steps into training.

    `causes` has the first step of each difference. `rounding` is what a loss may differ by.
    """

    weights: WeightMap
    objectives: Both[Objective]
    steppers: Both[Stepper]
    labels: Labels
    rounding: float
    diagnose: Diagnose
    losses: list[Both[float]] = attrs.Factory(list)
    causes: dict[object, tuple[int, Cause]] = attrs.Factory(dict)
    has_diverged: bool = False

    def step(self, batch: Both[Example]) -> None:
        self._synchronise_statistics()
        losses = self._back_propagate(batch)
        self.losses.append(losses)
        statistics = list(self._statistics_causes())
        gradients = Both.of(self._gradients)
        self._note([*self._forward_causes(batch, losses, gradients), *statistics])
        self._share(gradients)
        self._note(self._update())
        for stepper in self.steppers:
            stepper.advance_schedule(losses.left)

    def _note(self, causes: Sequence[Cause]) -> None:
        for cause in causes:
            _, earlier = self.causes.get(cause.key, (0, None))
            if earlier is None or (earlier.is_note and not cause.is_note):
                self.causes[cause.key] = len(self.losses), cause

    @contextlib.contextmanager
    def _as_a_trial(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for model in self.weights.models:
                stack.enter_context(model.live.index_type(model.module).preserving_data())
            yield

    def _back_propagate(self, batch: Both[Example]) -> Both[float]:
        with self._as_a_trial():
            pairing = DropoutPairing.of(
                self.weights.models, lambda x: self.objectives[x].try_on(batch[x])
            )

        def run(side: Side) -> float:
            model, stepper = self.weights.models[side], self.steppers[side]
            for parameter in stepper.parameters:
                stepper.set_gradient(parameter, None)
            with (
                pairing.masking(side, seed=len(self.losses)),
                model.live.training.recording(model.module),
                model.blaming(f"failed at step {len(self.losses) + 1}"),
            ):
                loss = self.objectives[side].loss(batch[side])
                loss.backward()
            return float(frameworks.to_numpy(loss).astype(float).item())

        return Both.of(run)

    def _gradients(self, side: Side) -> Arrays:
        model, stepper = self.weights.models[side], self.steppers[side]
        found = {x: stepper.gradient(model.tensor(x)) for x in self.weights.names(side)}
        zeros = {x: np.zeros([*map(int, model.weights[x].spec.shape)], "float32") for x in found}
        return zeros | {name: array for name, array in found.items() if array is not None}

    def _forward_causes(
        self, batch: Both[Example], losses: Both[float], gradients: Both[Arrays]
    ) -> list[Cause]:
        """Once the models have diverged, a later step would only show the same again."""
        worst, error = self._worst_gradient(gradients)
        loss_error = relative_difference(*losses.map(np.array))
        if self.has_diverged or (loss_error <= self.rounding and error <= 20 * self.rounding):
            return []
        with self._as_a_trial():
            found = self.diagnose(batch, losses)
        if not found and loss_error > 10 * self.rounding:
            message = f"{self.labels.contrast('the loss', *losses)}, and the cause is not known"
            found = [Finding("value", message)]
        if not found and worst and error > _KINK:
            message = f"the gradients differ by {error:.1e}, and the cause is not known"
            found = [Finding("gradient", message, *worst.places)]
        self.has_diverged = bool(found)
        return [Cause(finding, finding) for finding in found]

    def _worst_gradient(self, gradients: Both[Arrays]) -> tuple[PairedWeight | None, float]:
        pairs = {weight: weight.read(gradients) for weight in self.weights.parameters}
        sizes = {weight: max(map(typical_size, both)) for weight, both in pairs.items()}
        floor = _FLOOR * max(sizes.values(), default=0) or 1.0
        errors = {
            weight: typical_size(np.minimum(difference(*both), 1e30)) / max(sizes[weight], floor)
            for weight, both in pairs.items()
        }
        return max(errors.items(), key=lambda item: item[1], default=(None, 0.0))

    def _share(self, gradients: Both[Arrays]) -> None:
        model, stepper = self.weights.models.right, self.steppers.right
        for name, gradient in self.weights.carried_over(gradients).items():
            if stepper.gradient(model.tensor(name)) is not None:
                stepper.set_gradient(model.tensor(name), np.ascontiguousarray(gradient))

    def _update(self) -> list[Cause]:
        weights, before = self.weights, Both.of(self.weights.values)
        trained = [
            x for x in weights.parameters if all(self._has_gradient(x, side) for side in Side)
        ]
        settings = {
            weight: Both.of(lambda x: self.steppers[x].hyperparameters(self._tensor(weight, x)))  # noqa: B023
            for weight in trained
        }
        given = self.steppers.map(lambda stepper: stepper.gradient_norm())
        used = self.steppers.map(lambda stepper: stepper.update())
        after = Both.of(weights.values)
        updates = [Update(x, x.read(before).left, x.read(after), settings[x]) for x in trained]
        weights.models.right.assign(weights.carried_over(after))
        # The norms differ from the start where a weight is frozen, or unused, in one model.
        norms = Both.of(lambda x: used[x] * given.left / given[x] if given[x] else 0.0)
        norms = used if math.isclose(*used, rel_tol=1e-3) else norms
        return list(update_causes(updates, norms, given.left, self.labels))

    def _tensor(self, weight: PairedWeight, side: Side) -> object:
        return self.weights.models[side].tensor(weight.slots[side].names[0])

    def _has_gradient(self, weight: PairedWeight, side: Side) -> bool:
        return self.steppers[side].gradient(self._tensor(weight, side)) is not None

    def _statistics_causes(self) -> Iterator[Cause]:
        is_across = len({*self.labels.frameworks}) > 1
        for (ours, theirs), places in self.weights.norms:
            means = Both(ours.mean, theirs.mean).map(frameworks.to_numpy)
            variances = Both(ours.variance, theirs.variance).map(frameworks.to_numpy)
            if ours.momentum != theirs.momentum and not np.allclose(*means, rtol=1e-6, atol=0):
                message = self._momenta(Both(ours.momentum, theirs.momentum))
                yield Cause(places, Finding("attribute", message, *places))
            elif is_across and not np.allclose(*variances, rtol=1e-5, atol=0):
                yield Cause("variance", Finding("value", _VARIANCE_NOTE, *places), is_note=True)

    def _momenta(self, shares: Both[float | None]) -> str:
        shown = shares.map(lambda share: "None (a plain average)" if share is None else share)
        message = self.labels.contrast("BatchNorm's momentum, as the share of each batch,", *shown)
        is_paddle = "paddle" in self.labels.frameworks
        return message + ". Paddle's momentum= is 1 minus that share" * is_paddle

    def _synchronise_statistics(self) -> None:
        framework = self.weights.models.right.live
        for (ours, theirs), _ in self.weights.norms:
            for source, target in ((ours.mean, theirs.mean), (ours.variance, theirs.variance)):
                dtype = framework.to_numpy(target).dtype
                framework.assign(target, frameworks.to_numpy(source).astype(dtype))
