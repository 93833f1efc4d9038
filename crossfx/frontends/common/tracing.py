"""Records a call of a model, and then more calls, to find whether one affects the next.

State can be kept anywhere, so it is found by its effect. The later calls go into the same graph as
the first, and are erased from it once they have proved to be the same program.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import attrs

from crossfx.errors import CrossfxError, CrossfxWarning, TraceError
from crossfx.frontends.common.builtins import also_shadowing
from crossfx.frontends.common.fingerprint import fingerprint
from crossfx.frontends.common.interrupts import deferring_interrupts
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.no_inputs import is_number
from crossfx.frontends.common.patching import Patches, Router
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.common.randomness import (
    draws_from,
    generator_patches,
    generator_state,
    ignore,
    refusing_unseen_draws,
)
from crossfx.frontends.common.replay import Canonicalizer, next_call
from crossfx.frontends.common.scalars.faces import SymbolicNumber
from crossfx.frontends.common.state import Change, Snapshot
from crossfx.frontends.common.writer import Writer
from crossfx.ir import nest
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node

_MOST_CALLS = 4
_STATE_REMEDY = "Pass the state as an input and return its new value."
_QUIET: Router[bool] = Router("crossfx_quiet")

Parameters = Sequence[inspect.Parameter]


class Recording(Protocol):
    """What each frontend's recorder offers.

    `reads_sizes` says whether a size may have gone into the graph as a plain number.
    `canonicalizer` sets up one replay of the graph, and does not keep the recorder alive.
    """

    @property
    def model(self) -> ModelIndex: ...

    place: TraceLocation
    writer: Writer
    router: Router[Any]
    reads_sizes: bool
    canonicalizer: Callable[[Inputs], Canonicalizer]

    def recording(self) -> contextlib.AbstractContextManager[object]:
        """A block in which the framework's calls become nodes."""

    def declare(self, inputs: Inputs) -> dict[str, Nest]:
        """Each argument as a nest of fake tensors."""

    def bind(self, value: Nest, node: Node) -> object:
        """`value` as the model gets it, with each part known as coming from `node`."""

    def unknown(self, placeholder: Node) -> object:
        """What the model gets for a parameter in a trace without inputs."""

    def as_result(self, value: object) -> Nest:
        """What the model returned, in terms of nodes."""


@attrs.frozen
class Trace:
    """A finished recording. Its `inputs` have the guards, and `modes` each layer's `training`."""

    model: ModelIndex
    graph: Graph
    inputs: Inputs | None
    canonicalizer: Callable[[Inputs], Canonicalizer]
    fingerprint: list[object] = attrs.Factory(list)
    reads_sizes: bool = True
    modes: list[tuple[Any, bool]] = attrs.Factory(
        lambda self: [(layer, layer.training) for _, layer in self.model.layers], True
    )


@attrs.frozen
class _Call:
    """One recorded call. `uses_earlier` says that it takes up a value of one before it."""

    result: Nest
    fingerprint: list[object]
    uses_earlier: bool


def record(recorder: Recording, inputs: Inputs | Parameters) -> Trace:
    """Without inputs, each of the given parameters becomes a placeholder."""
    model, writer = recorder.model, recorder.writer
    known = inputs if isinstance(inputs, Inputs) else None
    generators = generator_state()
    with model.preserved() as before:
        with (
            recorder.recording(),
            Patches(generator_patches(recorder.router)),
            also_shadowing(next=functools.partial(_next, recorder, before)),
        ):
            first = _record_call(recorder, inputs)
            if recorder.place.refusal is not None:
                raise recorder.place.refusal
            shapes, external = ShapeEnv.current().copy(), dict(model.external)
            changes = before.changes()
            after_first = model.snapshot() if changes else before
            marker = writer.add("call_function", next_call)
            with quietly(), refusing_unseen_draws(generators):
                later, unsettled = _later_calls(recorder, inputs, after_first, changes)
        # Traced at one size, the calls cannot show what a size does to a call at another.
        unsettled += [change for change in changes if nest.leaves(change.after, SymbolicNumber)]
        if all(call.fingerprint == first.fingerprint for call in later):
            writer.erase_from(marker)
            graph = writer.finish(first.result)
        else:
            graph = writer.finish([call.result for call in (first, *later)])
            _check_alike(recorder, known, later, changes)
            output = graph.output_node
            output.args, output.spec = output.args[0][:1], nest.item(output.spec, 0)
            writer.erase_from(marker)
        # What the model does to its surroundings, such as a hook's log, is done once.
        after_first.restore()
        before.keep_outside(only_logs=bool(unsettled))
    model.external = external
    for path in dict.fromkeys(change.path for change in unsettled):
        _warn(f"the model changes {path} as it runs, and the graph does not")
    known = known and attrs.evolve(known, shapes=shapes)
    return Trace(
        model, graph, known, recorder.canonicalizer, first.fingerprint, recorder.reads_sizes
    )


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keep this thread from printing and warning again what it has in an earlier call."""
    outlets = [_QUIET.patch(warnings, "warn", ignore), _QUIET.patch(builtins, "print", ignore)]
    with deferring_interrupts(), Patches(outlets), _QUIET.handled_by(True):
        yield


def _next(recorder: Recording, state: Snapshot, iterator: object, *default: object) -> object:
    """An iterator cannot be wound back, so one that outlives the call is not advanced at all."""
    if id(iterator) in state.iterators:
        cause = f"one call of the model affects the next, through {state.iterators[id(iterator)]}"
        recorder.place.refuse(cause, _STATE_REMEDY)
    return NotImplemented


def _record_call(recorder: Recording, inputs: Inputs | Parameters) -> _Call:
    model, writer, start = recorder.model, recorder.writer, recorder.writer.position
    add = functools.partial(writer.add, "placeholder")
    if isinstance(inputs, Inputs):
        fakes = recorder.declare(inputs)
        nodes = {name: add(name, spec=inputs.specs[name]) for name in fakes}
        values = {name: recorder.bind(fakes[name], node) for name, node in nodes.items()}
        args, kwargs = inputs.as_call(values)
    else:
        values = {
            p.name: recorder.unknown(add(p.name, (p.default,) if is_number(p) else ()))
            for p in inputs
        }
        args = tuple(values[p.name] for p in inputs if p.kind is not p.KEYWORD_ONLY)
        kwargs = {p.name: values[p.name] for p in inputs if p.kind is p.KEYWORD_ONLY}
    arguments = Snapshot((model.tensor_type, model.layer_type))
    arguments.include("", values)
    try:
        result = recorder.as_result(model.subject(*args, **kwargs))
    finally:
        changes = arguments.restore()
    for name in dict.fromkeys(change.path.partition(".")[0] for change in changes):
        warnings.warn(
            f"the model changes what its argument {name} holds, and the graph does not. "
            "If the caller needs that, return it.",
            CrossfxWarning,
            stacklevel=2,
        )
    writer.end_call()
    used = writer.needed_since(start, result)
    found = [*fingerprint(used, model.data_of, result), writer.regions_over(used)]
    operands = {operand for node in used for operand in node.all_input_nodes}
    return _Call(result, found, not set(used).issuperset([*operands, *nest.leaves(result, Node)]))


def _later_calls(
    recorder: Recording, inputs: Inputs | Parameters, state: Snapshot, changes: list[Change]
) -> tuple[list[_Call], list[Change]]:
    """Calls until one leaves the state as it found it, and what the last one still changed."""
    calls: list[_Call] = []
    for change in filter(lambda change: change.is_random_draw, changes):
        raise TraceError(draws_from(change.path))
    while True:
        try:
            calls.append(_record_call(recorder, inputs))
        except Exception as error:
            recorder.place.refusal = None
            _refuse_state(changes, f"The next call failed with {type(error).__name__}: {error}\n")
        if recorder.place.refusal is not None:
            _refuse_state(changes)
        unsettled = list(filter(state.is_material, state.changes()))
        if not unsettled or len(calls) + 1 == _MOST_CALLS:
            return calls, unsettled
        recorder.writer.add("call_function", next_call)
        state = recorder.model.snapshot()


def _check_alike(
    recorder: Recording, inputs: Inputs | None, later: list[_Call], changes: list[Change]
) -> None:
    """A cache makes later calls shorter. They must still compute what the first one does."""
    if not any(call.uses_earlier for call in later) and inputs is None:
        _refuse_state(changes)
    if inputs is None:
        return _warn("the model keeps a tensor for its next call, and the graph does not")
    try:
        with quietly():
            replay = recorder.canonicalizer(inputs)
            first, *others = replay.fingerprints(recorder.writer.graph, len(later) + 1)
    except CrossfxError as error:
        _refuse_state(changes, f"The calls could not be compared: {error}\n")
    if any(other != first for other in others):
        _refuse_state(changes)
    return None


def _refuse_state(changes: list[Change], detail: str = "") -> NoReturn:
    paths = list(dict.fromkeys(change.path for change in changes))
    places = ", ".join(paths[:5]) or "an iterator, a library, the clock or a random number"
    raise TraceError(
        f"one call of the model affects the next, through {places}. {detail}{_STATE_REMEDY}"
    )


def _warn(cause: str) -> None:
    message = f"{cause}. If later calls depend on it: {_STATE_REMEDY}"
    warnings.warn(message, CrossfxWarning, stacklevel=3)
