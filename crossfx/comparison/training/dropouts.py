"""Pairs the dropouts of two models by the values that reach them, and gives both the same masks."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.numerics.layouts import LayoutMap, find_layout, likely_layouts
from crossfx.comparison.numerics.tolerance import relative_difference
from crossfx.comparison.report.findings import Finding, Place
from crossfx.comparison.report.sides import Both, Side
from crossfx.frontends.common.train_mode import DROPOUTS, Dropout, Tensor
from crossfx.ir.source import find_source
from crossfx.runtime import frameworks

# Far above rounding in any dtype, and far below the difference between two unrelated tensors.
_SAME_VALUES = 0.05


@attrs.frozen(eq=False)
class DropoutCall:
    """A dropout that ran, with the values that it got while nothing was dropped."""

    dropout: Dropout
    values: np.ndarray
    place: Place

    @property
    def mask_shape(self) -> tuple[int, ...]:
        shared = {axis % self.values.ndim for axis in self.dropout.shared_axes}
        return tuple(1 if axis in shared else n for axis, n in enumerate(self.values.shape))

    def factors(self, kept: np.ndarray) -> np.ndarray:
        rate = self.dropout.rate
        return kept / (1 - rate if self.dropout.rescales and rate < 1 else 1.0)


@attrs.frozen
class Partners:
    """Two dropouts that correspond. Unless `gets_same_values`, only their sizes say so."""

    calls: Both[DropoutCall]
    layout: LayoutMap
    gets_same_values: bool


@attrs.frozen
class DropoutPairing:
    """Each model's dropouts in the order of one run, and which of them correspond."""

    calls: Both[list[DropoutCall]]
    partners: list[Partners]

    @classmethod
    def of(cls, models: Both[BoundModel], run: Callable[[Side], object]) -> DropoutPairing:
        calls = Both.of(lambda side: _record(models[side], lambda: run(side)))
        partners: list[Partners] = []
        for by_value in (True, False):
            for ours in calls.left:
                free = _unpaired(calls.right, partners) if _unpaired([ours], partners) else []
                found = (_as_partners(Both(ours, theirs), by_value) for theirs in free)
                partners += filter(None, [next(filter(None, found), None)])
        return cls(calls, partners)

    def findings(self, labels: Labels) -> Iterator[Finding]:
        for pair in self.partners:
            if message := _difference(pair.calls, labels):
                yield Finding("attribute", message, *pair.calls.map(lambda call: call.place))
        for side in Side:
            for call in _unpaired(self.calls[side], self.partners):
                message = (
                    f"a dropout with rate {call.dropout.rate:g} runs only in {labels.names[side]}. "
                    "Check that the other model has it, and that both get the same training= flag"
                )
                yield Finding.sided("structure", message, side, call.place, None)

    def misplaced(self) -> list[Finding]:
        """The cause, once the same masks are seen to give other results."""
        message = "the dropout is applied to other values, so the same mask gives another result"
        return [
            Finding("structure", message, *pair.calls.map(lambda call: call.place))
            for pair in self.partners
            if not pair.gets_same_values
        ]

    @contextlib.contextmanager
    def masking(self, side: Side, seed: int) -> Iterator[None]:
        """One more run of a model, in which partners drop the same elements."""
        calls = iter(self.calls[side])
        partners = {pair.calls.right: pair for pair in self.partners}

        def uniform(call: DropoutCall) -> np.ndarray:
            if pair := partners.get(call):
                return pair.layout.to_right(uniform(pair.calls.left), call.values.shape)
            number = [*self.calls.left, *self.calls.right].index(call)
            drawn = np.random.default_rng([seed, number]).random(call.mask_shape)
            return np.broadcast_to(drawn, call.values.shape)

        def factors(dropout: Dropout, tensor: Tensor) -> np.ndarray | None:
            call = next(calls, None)
            # A mask can change what runs later, as in routing. Such calls drop nothing.
            if call is None or np.shape(frameworks.to_numpy(tensor)) != call.values.shape:
                return None
            return call.factors(uniform(call) >= dropout.rate)

        with DROPOUTS.handled_by(factors):
            yield


def _record(model: BoundModel, run: Callable[[], object]) -> list[DropoutCall]:
    layers = model.live.training.mode.layers(model.module) if model.capture else {}
    paths = {id(layer): path for path, layer in layers.items()}
    calls = []

    def note(dropout: Dropout, tensor: Tensor) -> None:
        path = _running_layer(paths)
        source = find_source(lambda file: f"/{model.live.name}/nn/" in file.replace("\\", "/"))
        values = np.array(frameworks.to_numpy(tensor))
        calls.append(DropoutCall(dropout, values, Place(path, source, "dropout")))

    with DROPOUTS.handled_by(note):
        run()
    return calls


def _running_layer(paths: dict[int, str]) -> str:
    frame = inspect.currentframe()
    while frame is not None and id(frame.f_locals.get("self")) not in paths:
        frame = frame.f_back
    return paths[id(frame.f_locals["self"])] if frame else ""


def _unpaired(calls: Sequence[DropoutCall], partners: Sequence[Partners]) -> list[DropoutCall]:
    taken = {call for pair in partners for call in pair.calls}
    return [call for call in calls if call not in taken]


def _as_partners(calls: Both[DropoutCall], by_value: bool) -> Partners | None:
    ours, theirs = calls.map(lambda call: call.values)
    if ours.size != theirs.size:
        return None
    if not by_value:
        return Partners(calls, likely_layouts(ours, theirs)[0], gets_same_values=False)
    layout = find_layout(ours, theirs, lambda a, b: relative_difference(a, b) < _SAME_VALUES)
    return Partners(calls, layout, gets_same_values=True) if layout else None


def _difference(calls: Both[DropoutCall], labels: Labels) -> str | None:
    ours, theirs = calls.map(lambda call: call.dropout)
    if not math.isclose(ours.rate, theirs.rate, rel_tol=1e-6):
        return labels.contrast("the dropout rate", ours.rate, theirs.rate)
    if math.prod(calls.left.mask_shape) != math.prod(calls.right.mask_shape):
        return labels.contrast("the shape of the dropout's mask", *(x.mask_shape for x in calls))
    if ours.rescales != theirs.rescales:
        name = labels.names[ours.rescales]
        return f"the dropout in {name} does not scale up what it keeps. Use mode='upscale_in_train'"
    return None
