"""Traces a model: records one call, and then more, to find whether one affects the next.

State can be kept anywhere, so it is found by its effect. The later calls go into the same graph as
the first, and are erased from it once they have proved to compute the same. A snapshot of what the
model can reach names the state, undoes it, and tells when further calls can show nothing new.
"""

from __future__ import annotations

import builtins
import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import attrs

from crossfx.errors import CrossfxError, CrossfxWarning, TraceError
from crossfx.frontends.common.builtins import also_shadowing
from crossfx.frontends.common.fingerprint import ancestors
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.interrupts import deferring_interrupts
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.patching import Patches, Router
from crossfx.frontends.common.randomness import (
    generator_patches,
    generator_state,
    ignore,
    refuse_draws,
    refusing_unseen_draws,
)
from crossfx.frontends.common.recording import Parameters, RecordedCall, Recording, record_call
from crossfx.frontends.common.replay import Canonicalizer, next_call
from crossfx.frontends.common.scalars.faces import SymbolicNumber
from crossfx.frontends.common.state import Change, Snapshot
from crossfx.ir import nest
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node, target_of
from crossfx.ir.written.operators import has_side_effect

_MOST_CALLS = 4
_REMEDY = "Pass the state as an input and return its new value."
_QUIET: Router[bool] = Router("crossfx_quiet")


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


Tracing = Callable[[Inputs | Parameters], Trace]


def record(
    recorder: Recording, inputs: Inputs | Parameters, replay: Callable[[Inputs], Canonicalizer]
) -> Trace:
    """`replay` sets up one replay of the graph. It must not keep the recorder alive."""
    model, generators = recorder.model, generator_state()
    with model.preserved() as before:
        series = _CallSeries(recorder, inputs, before)
        with (
            recorder.recording(),
            Patches(generator_patches(recorder.router, model.functions)),
            also_shadowing(next=series.refuse_to_advance),
        ):
            first = record_call(recorder, inputs)
            if recorder.place.refusal is not None:
                raise recorder.place.refusal
            shapes, external = ShapeEnv.current().copy(), dict(model.external)
            with quietly(), refusing_unseen_draws(generators):
                after_first = series.go_on(first)
        before.restore()
        graph = series.graph_of_first(replay)
        # What the model does to its surroundings, such as a hook's log, is done once.
        after_first.restore()
        before.keep_outside(only_logs=bool(series.unsettled))
    model.external = external
    for path in dict.fromkeys(series.unsettled):
        warnings.warn(
            f"the model changes {path} as it runs, and the graph does not. "
            f"If later calls depend on it: {_REMEDY}",
            CrossfxWarning,
            stacklevel=2,
        )
    known = attrs.evolve(inputs, shapes=shapes) if isinstance(inputs, Inputs) else None
    return Trace(model, graph, known, replay, first.fingerprint, recorder.reads_sizes)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keep this thread from printing and warning again what it has in an earlier call."""
    outlets = [_QUIET.patch(warnings, "warn", ignore), _QUIET.patch(builtins, "print", ignore)]
    with deferring_interrupts(), Patches(outlets), _QUIET.handled_by(True):
        yield


def retrace(tracing: Tracing, inputs: Inputs) -> Trace | None:
    """A trace for comparison only: it does not warn, and is None if it is refused."""
    with quietly(), contextlib.suppress(CrossfxError):
        return tracing(inputs)
    return None


class _CallSeries:
    """Successive calls of a model. `unsettled` names what the last of them still changed."""

    def __init__(self, recorder: Recording, inputs: Inputs | Parameters, before: Snapshot) -> None:
        self._recorder, self._inputs, self._before = recorder, inputs, before
        self._calls: list[RecordedCall] = []
        self._markers: list[Node] = []
        self._changes: list[Change] = []
        self.unsettled: list[str] = []

    def refuse_to_advance(self, iterator: object, *default: object) -> object:
        """Shadows `next`: an iterator that outlives the call could not be wound back."""
        if path := self._before.iterators.get(id(iterator)):
            cause = f"one call of the model affects the next, through {path}"
            self._recorder.place.refuse(cause, _REMEDY)
        return NotImplemented

    def go_on(self, first: RecordedCall) -> Snapshot:
        """Call until the state stays as it is. Returns the state that the `first` call left."""
        model, self._calls, self._changes = self._recorder.model, [first], self._before.changes()
        refuse_draws(self._changes)
        for path in self._before.advanced_iterators():
            raise TraceError(f"one call of the model affects the next, through {path}. {_REMEDY}")
        state = after_first = model.snapshot() if self._changes else self._before
        while True:
            self._call_again()
            self.unsettled = [c.path for c in state.changes() if self._is_progress(state, c)]
            if not self.unsettled or len(self._calls) == _MOST_CALLS:
                break
            state = model.snapshot()
        last, inherited = self._calls[-1], self._calls[-1].inherited
        if any(
            has_side_effect(n) and not n.intercepted and _target(n) in inherited for n in last.nodes
        ):
            self.unsettled += [change.path for change in self._changes]
        # Calls at one size cannot show what a size that is kept does to a call at another.
        self.unsettled += [c.path for c in self._changes if nest.leaves(c.after, SymbolicNumber)]
        return after_first

    def graph_of_first(self, replay: Callable[[Inputs], Canonicalizer]) -> Graph:
        """Refuses unless all the calls compute the same."""
        writer, (first, *later) = self._recorder.writer, self._calls
        are_same = all(call.fingerprint == first.fingerprint for call in later)
        # A hook on a leaf, or a custom function, may use state that no node shows.
        may_hide_state = self._changes and any(map(self._hides_users_code, first.nodes))
        if are_same and not (may_hide_state and isinstance(self._inputs, Inputs)):
            writer.erase_from(self._markers[0])
            return writer.finish(first.result)
        inherits = any(call.inherited for call in later)
        output = writer.finish([call.result for call in self._calls]).output_node
        if isinstance(self._inputs, Inputs):
            self._compare_computations(replay(self._inputs))
        elif inherits:
            self.unsettled += [change.path for change in self._changes]
        else:
            self._refuse()
        output.args, output.spec = output.args[0][:1], nest.item(output.spec, 0)
        writer.erase_from(self._markers[0])
        return writer.graph

    def _call_again(self) -> None:
        recorder = self._recorder
        self._markers.append(recorder.writer.add("call_function", next_call))
        try:
            self._calls.append(record_call(recorder, self._inputs))
            if recorder.place.refusal is not None:
                raise recorder.place.refusal
        except Exception as error:
            recorder.place.refusal = None
            self._refuse(f"The next call failed with {type(error).__name__}: {error}\n")

    def _is_progress(self, state: Snapshot, change: Change) -> bool:
        """Whether a later call could tell the new value from the old, as of a count or a sum."""
        values = change.before, change.after
        old, new = (nest.leaves(nest.map_leaves(self._recorder.node_of, x), Node) for x in values)
        sources = ancestors([node.arguments for node in new], (), {}) if old else []
        if state.is_material(change):
            return True
        pairs = zip(*map(nest.leaves, values), strict=False)
        is_handed_on = all(a is b or self._recorder.is_same_tensor(a, b) for a, b in pairs)
        if is_handed_on and not any(map(has_side_effect, [*new, *sources])):
            return False
        return not set(old).isdisjoint(sources)

    def _hides_users_code(self, node: Node) -> bool:
        if node.op == "call_module":
            layers = self._recorder.model.layers_in(
                self._recorder.model.fetch(target_of(node, str))
            )
            hooks = (hook for layer in layers for hook in vars(layer).items() if "hooks" in hook[0])
            return not node.intercepted and any(table for _, table in hooks)
        return hasattr(node.target, "subject") and not node.intercepted

    def _compare_computations(self, replay: Canonicalizer) -> None:
        """A cache makes later calls shorter, so they are compared by their canonical graphs."""
        try:
            with quietly():
                first, *others = replay.fingerprints(self._recorder.writer.graph, len(self._calls))
        except CrossfxError as error:
            self._refuse(f"The calls could not be compared: {error}\n")
        if any(other != first for other in others):
            self._refuse()

    def _refuse(self, detail: str = "") -> NoReturn:
        paths = list(dict.fromkeys(change.path for change in self._changes))
        places = ", ".join(paths[:5]) or "an iterator, a library, the clock or a random number"
        raise TraceError(
            f"one call of the model affects the next, through {places}. {detail}{_REMEDY}"
        )


def _target(write: Node) -> Node | None:
    return next(iter(nest.leaves(write.args[:1], Node)), None)
