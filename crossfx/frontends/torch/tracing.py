"""From a model to its written graph."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import attrs
from torch import Tensor, fx, nn

from crossfx.errors import CrossfxError
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.common.statefulness import check_stateless
from crossfx.frontends.torch.fx.importer import Importer
from crossfx.frontends.torch.model import Model
from crossfx.frontends.torch.replay import Overwrites, SpecPropagation
from crossfx.frontends.torch.trace.fingerprint import fingerprint
from crossfx.frontends.torch.trace.no_inputs import SymbolicRecorder, placeholder_parameters
from crossfx.frontends.torch.trace.recorder import Recorder
from crossfx.frontends.torch.trace.session import Session
from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.dims import Condition, ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.interception import Interception
from crossfx.ir.specs import TensorSpec

_MOST_SYMBOLS_RETRACED = 4


@attrs.frozen
class Trace:
    model: Model
    graph: Graph
    inputs: Inputs | None
    overwrites: Overwrites = attrs.Factory(dict)

    @property
    def fingerprint(self) -> list[Any]:
        return fingerprint(self.graph, self.model)


def signature_of(model: Any) -> inspect.Signature:
    """Torch's built-in functions have no signature, and take anything."""
    while isinstance(model, nn.Module) and "_orig_mod" in model._modules:
        model = model._orig_mod
    try:
        return inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


def trace_without_inputs(subject: Any, interception: Interception) -> Trace:
    def record(parameters: list[Any]) -> Trace:
        recorder = SymbolicRecorder(Model(subject), None, interception)
        with recorder.model.preserved():
            recorder.trace_parameters(parameters)
        return Trace(recorder.model, recorder.graph, None)

    required, numbers = placeholder_parameters(signature_of(subject))
    if numbers:
        # A number that steers a branch or a loop has to keep its default.
        with contextlib.suppress(CrossfxError):
            return record(required + numbers)
    return record(required)


def trace_fx(module: fx.GraphModule, inputs: Inputs | None, interception: Interception) -> Trace:
    model = Model(module)
    graph = Importer(model, interception).convert(module, inputs)
    if inputs is None:
        return Trace(model, graph, None)
    propagation = SpecPropagation(model, _scratch_builder(inputs), {})
    propagation.annotate(graph, inputs)
    return Trace(model, graph, _with_guards(inputs, propagation), propagation.overwrites)


def trace_code(
    subject: Any, inputs: Inputs, interception: Interception, opens_hooked: bool = False
) -> Trace:
    def new_recorder(model: Model, builder: Builder | None = None) -> Recorder:
        return Recorder(model, builder, interception, opens_hooked)

    recorder = new_recorder(Model(subject), _scratch_builder(inputs))
    try:
        with recorder.model.preserved() as changes:
            recorder.trace(inputs)
    except CrossfxError:
        if opens_hooked or not recorder.has_leaked:
            raise
        return trace_code(subject, inputs, interception, opens_hooked=True)
    check_stateless(changes, Tensor, lambda n: _successive_calls(subject, inputs, new_recorder, n))
    return Trace(
        recorder.model, recorder.graph, _with_guards(inputs, recorder), recorder.overwrites
    )


def retrace(subject: Any, inputs: Inputs, interception: Interception) -> Trace | None:
    """A trace for comparison only: it does not warn, and gives None if it fails."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return trace_code(subject, inputs, interception)
        except CrossfxError:
            return None


def admit_size_one(trace: Trace, interception: Interception) -> Trace:
    """Drop the guards that set a size of 1 apart, if the model does the same either way.

    Code often asks ``length > 1`` for an answer that it then does not use. Tracing on both sides
    of each such question proves whether the graph depends on it. The trace that is kept is the one
    at sizes above 1, where views and copies are what they are in general.
    """
    inputs = trace.inputs
    if inputs is None:
        return trace
    examples = inputs.shapes.examples
    asked = {name for guard in inputs.shapes.guards if (name := _sets_one_apart(guard))}
    names = sorted(asked | {name for name, size in examples.items() if size == 1})
    if not names or len(names) > _MOST_SYMBOLS_RETRACED:
        return trace
    traces = []
    for sizes in itertools.product(*((max(examples[name], 2), 1) for name in names)):
        shapes = ShapeEnv(examples | dict(zip(names, sizes, strict=True)))
        other = trace
        if shapes.examples != examples:
            resized = attrs.evolve(inputs, shapes=shapes, examples=inputs.specs)
            other = retrace(trace.model.subject, resized, interception)  # type: ignore[assignment]
        if other is None or other.inputs is None or other.fingerprint != trace.fingerprint:
            return trace
        traces.append((other, other.inputs.shapes))
    general, shapes = traces[0]
    guards = {
        guard: place
        for _, env in traces
        for guard, place in env.guards.items()
        if _sets_one_apart(guard) not in names
    }
    if not all(guard.holds(examples) for guard in guards):
        return trace
    return attrs.evolve(
        general, inputs=attrs.evolve(inputs, shapes=ShapeEnv(shapes.examples, guards))
    )


def _sets_one_apart(guard: Condition) -> str | None:
    """The symbol of a guard that says no more than whether it is 1."""
    names = dims.symbols_of(guard.left) | dims.symbols_of(guard.right)
    if len(names) != 1:
        return None
    (name,) = names
    above_one = {name: dims.symbol(name) + 1}
    left, right = (dims.evaluate(side, above_one) for side in (guard.left, guard.right))
    verdict = Condition(left, guard.relation, right).prove()
    return name if verdict is not None and verdict != guard.holds({name: 1}) else None


def _scratch_builder(inputs: Inputs) -> Builder | None:
    """Symbolic shapes come from the canonical ops, so those are built and thrown away."""
    return Builder(inputs.shapes) if inputs.shapes.examples else None


def _with_guards(inputs: Inputs, session: Session) -> Inputs:
    if session.builder is None:
        return inputs
    return attrs.evolve(inputs, shapes=session.builder.graph.shapes.copy())


def _successive_calls(
    subject: Any, inputs: Inputs, new_recorder: Callable[[Model], Recorder], count: int
) -> list[Any]:
    """The fingerprints of some calls in a row, at the example's sizes."""
    specs = nest.map_leaves(
        lambda spec: TensorSpec(map(inputs.shapes.example, spec.shape), spec.dtype),
        dict(inputs.specs),
        TensorSpec,
    )
    static = attrs.evolve(inputs, specs=specs, shapes=ShapeEnv())
    model = Model(subject)

    def call() -> Any:
        model.reindex()
        recorder = new_recorder(model)
        try:
            recorder.trace(static)
        except CrossfxError:
            return None
        return fingerprint(recorder.graph, model)

    with model.preserved(), warnings.catch_warnings(action="ignore"):
        return [call() for _ in range(count)]
