"""Makes models in training mode comparable, and checks the dropouts that this switches off.

Their graphs are compared with BatchNorm on the batch's statistics, and with nothing dropped. The
real models then run once more with the same dropout masks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.models.outputs import RealOutputs
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.models.runners import Outputs
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import TOP_LEVEL, Finding, Place, Report
from crossfx.comparison.report.sides import Both, Side
from crossfx.comparison.training.dropouts import DropoutPairing
from crossfx.comparison.transfer.copying import settled_copy
from crossfx.frontends.common.protocol import Framework
from crossfx.frontends.common.train_mode import DROPOUTS, DropNothing
from crossfx.runtime import frameworks


@attrs.define
class Modes:
    """What is known of two models while they are held. `recurrent` has the rates switched off."""

    layers: list[tuple[object, Framework]]
    recurrent: Both[dict[str, float]]
    dropouts: DropNothing = attrs.Factory(DropNothing)

    @contextlib.contextmanager
    def tracing(self, as_evaluated: bool = False) -> Iterator[None]:
        """The block in which to trace the models. `as_evaluated` puts them in eval mode for it."""
        with contextlib.ExitStack() as stack:
            for model, framework in self.layers:
                mode = framework.training.mode
                stack.enter_context((mode.evaluating if as_evaluated else mode.tracing)(model))
            yield

    def checked(self, report: Report, pair: ModelPair, tolerance: Tolerance, copy: bool) -> Report:
        """`report`, with what differs in the dropouts."""
        found = list(self._recurrent_findings(pair.labels))
        if self.dropouts.was_called and pair.has_data:
            found += _dropout_findings(pair, tolerance, copy, results_differ=bool(report.findings))
        # The graphs' notes on a dropout say the same, and that it has no effect.
        notes = [x for x in report.notes if not (found and "dropout" in x.message)]
        return attrs.evolve(report, findings=[*report.findings, *dict.fromkeys(found)], notes=notes)

    def _recurrent_findings(self, labels: Labels) -> Iterator[Finding]:
        rates = self.recurrent.map(lambda rates: sorted(rates.values()))
        if rates.left != rates.right:
            shown = rates.map(lambda each: ", ".join(map(str, each)) or 0)
            places = self.recurrent.map(lambda paths: next(map(Place, paths), None))
            yield Finding("attribute", labels.contrast("the recurrent dropout", *shown), *places)


def framework_of(model: object) -> Framework | None:
    """That of a module or layer, and None for a function, a trace or a compiled model."""
    is_layer = hasattr(model, "training") and not isinstance(model, type)
    return frameworks.of_model(model) if is_layer else None


@contextlib.contextmanager
def held(models: Both[object]) -> Iterator[Modes]:
    """In this block nothing is dropped. After it, buffers and generators are as they were."""
    owners = models.map(framework_of)
    modes = Modes(
        [(model, owner) for model, owner in zip(models, owners, strict=True) if owner],
        Both.of(lambda side: _recurrent_rates(models[side], owners[side])),
    )
    with contextlib.ExitStack() as stack:
        for model, framework in modes.layers:
            stack.enter_context(framework.index_type(model).preserving_data())
            stack.enter_context(framework.training.mode.routing_dropouts(model))
        stack.enter_context(DROPOUTS.handled_by(modes.dropouts))
        yield modes


def _recurrent_rates(model: object, framework: Framework | None) -> dict[str, float]:
    if framework is None:
        return {}
    mode = framework.training.mode
    return {
        path: rate for path, x in mode.layers(model).items() if (rate := mode.recurrent_dropout(x))
    }


def _dropout_findings(
    pair: ModelPair, tolerance: Tolerance, copy: bool, results_differ: bool
) -> list[Finding]:
    weights = pair.weights._replace(right=settled_copy(pair)[1]) if copy else pair.weights
    models = pair.sides.map(lambda side: side.model)
    pairing = DropoutPairing.of(models, lambda side: pair.real_outputs(side, weights[side]))
    findings = list(pairing.findings(pair.labels))
    if findings or results_differ:
        return findings

    def masked(side: Side) -> Outputs:
        with pairing.masking(side, seed=0):
            return pair.real_outputs(side, weights[side])

    plain = RealOutputs.of(pair, weights.right, tolerance)
    # Scaling up what is kept scales up the rounding too.
    rounding = 4 * max(plain.rounding, plain.error or 0)
    if not attrs.evolve(plain, values=Both.of(masked), rounding=rounding).differ:
        return []
    message = "with the same dropout masks the outputs differ, and the cause is not known"
    return pairing.misplaced() or [Finding("value", message, *TOP_LEVEL)]
