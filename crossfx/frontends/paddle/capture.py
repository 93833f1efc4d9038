"""One trace of a Paddle model, and its replay into a canonical graph."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import paddle

from crossfx.errors import CrossfxError, InputError, TraceError
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.protocol import Capture, Framework, Inputs
from crossfx.frontends.common.shadowing import shadow_builtins
from crossfx.frontends.common.statefulness import check_stateless
from crossfx.frontends.paddle.fake import values
from crossfx.frontends.paddle.fake.evaluator import HANDLED_FUNCTIONS, Machine
from crossfx.frontends.paddle.model import Members, layer_behind
from crossfx.frontends.paddle.module import GraphLayer, GraphRunner
from crossfx.frontends.paddle.trace import patches, shadows
from crossfx.frontends.paddle.trace.calls import OpaqueCalls, callee_of
from crossfx.frontends.paddle.trace.patches import Args, Kwargs, Patches
from crossfx.frontends.paddle.trace.recorder import Tracer
from crossfx.frontends.paddle.trace.state import SavedState, fingerprint
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node
from crossfx.ir.source import Origin

_PADDLE = os.path.dirname(paddle.__file__) + os.sep
_MODEL_ZOO = os.path.join(_PADDLE, "vision", "models")
_TRACE_REMEDY = (
    "Check that the model runs eagerly on such inputs. If it does, keep that layer whole with "
    "trace(..., intercept=[TheLayer])."
)


class PaddleCapture(Capture):
    def __init__(
        self, framework: Framework, model: Any, inputs: Inputs | None, interception: Interception
    ) -> None:
        self.framework, self.inputs = framework, inputs
        self.members = Members(layer_behind(model))
        with self._tracing(model, self.members, interception) as tracer:
            if inputs is None:
                tracer.run(model, *_unknown_arguments(framework.signature(model)))
            else:
                tracer.run(model, _declare(inputs, tracer.machine), inputs.as_call)
            guards = Builder.current().graph.shapes.guards
        calls = functools.partial(self._successive_calls, model, interception)
        check_stateless(tracer.state.changes, paddle.Tensor, calls)
        if inputs is not None:
            inputs.shapes.guards.update(guards)
        self.graph = tracer.graph
        self.graph.resolve, self.graph.mutates = self.fetch, _writes_to_an_argument
        self._reads_sizes = tracer.reads_sizes
        self._opaque_calls = tracer.opaque_calls
        self._default_dtype = tracer.default_dtype
        self._modes = [(layer, layer.training) for layer in self.members.layers]

    def fetch(self, path: str) -> Any:
        return self.members.fetch(path)

    def module(self) -> GraphLayer:
        return GraphLayer(self.graph.copy(), self.members, self.inputs, self._reads_sizes)

    def canonicalize(self) -> CanonicalGraph:
        if self.inputs is None:
            raise InputError("the trace has no shapes. Pass inputs: trace(model, inputs).")
        members = Members(self.members.root, dict(self.members.outsiders))
        remedy = "Check the arguments of that node, if the graph was edited."
        with self._as_when_traced(members), self._session(members, remedy) as (machine, _):
            builder, arguments = Builder.current(), _declare(self.inputs, machine)
            for node, value in zip(self.graph.placeholders, arguments.values(), strict=False):
                builder.record(node.name, values.canonical(value))
            with machine.running():
                replay = _Replay(machine, self._opaque_calls)
                result = replay.run(self.graph, nest.unpack(list(arguments.values())))
                result = values.canonical(machine.lift(values.pack(result)))
            builder.graph.layouts = machine.input_layouts()
            return builder.finish(result, machine.external_writes())

    @contextlib.contextmanager
    def _as_when_traced(self, members: Members) -> Iterator[None]:
        """The model's own code took its branches under these settings, so its layers must too."""
        with SavedState(members), contextlib.ExitStack() as undo:
            for layer, is_training in self._modes:
                vars(layer)["training"] = is_training
            if paddle.get_default_dtype() != self._default_dtype:
                undo.callback(paddle.set_default_dtype, paddle.get_default_dtype())
                paddle.set_default_dtype(self._default_dtype)
            yield

    def _successive_calls(self, model: Any, interception: Interception, count: int) -> list[Any]:
        """The fingerprint of each of several calls, with the model's state carried over."""
        if self.inputs is None:
            return [""] * count
        found = []
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.suppress(CrossfxError),
            self._tracing(model, Members(self.members.root), interception) as tracer,
        ):
            for _ in range(count):
                arguments = _declare(self.inputs, tracer.machine)
                given = nest.leaves(values.canonical(arguments), Value)
                result = tracer.call(model, arguments, self.inputs.as_call)
                result = values.canonical(nest.map_leaves(tracer.symbolic, result))
                found.append(fingerprint(result, given))
        return found + [None] * (count - len(found))

    @contextlib.contextmanager
    def _tracing(
        self, model: Any, members: Members, interception: Interception
    ) -> Iterator[Tracer]:
        is_symbolic = self.inputs is not None and bool(self.inputs.shapes.examples)
        builtins = shadows.FOR_SYMBOLIC_SIZES if is_symbolic else shadows.ALWAYS
        with (
            shadow_builtins([model, *members.layers], builtins, _is_paddle_file),
            SavedState(members) as state,
            self._session(members, _TRACE_REMEDY, interception.functions) as (machine, patched),
        ):
            if is_symbolic:
                patched.add(shadows.SQUARE_ROOT)
            yield Tracer(machine, interception, patched, state, self.inputs is not None)

    @contextlib.contextmanager
    def _session(
        self, members: Members, remedy: str, functions: Sequence[Any] = ()
    ) -> Iterator[tuple[Machine, Patches]]:
        if not paddle.in_dynamic_mode():
            raise TraceError("Paddle is in static mode. Call paddle.disable_static() first.")
        place = TraceLocation(_is_paddle_file)
        shapes = self.inputs.shapes if self.inputs else None
        with (
            patches.handled_by(None),
            paddle.enable_grad(),
            Patches([*HANDLED_FUNCTIONS, *functions]) as patched,
            Builder(shapes, framework=self.framework.name) as builder,
            place.explaining_failures(remedy),
        ):
            builder.graph.shapes.place = place.__str__
            yield Machine(members, place), patched


def _is_paddle_file(file: str) -> bool:
    """Paddle's own vision models count as the user's code."""
    return file.startswith(_PADDLE) and not file.startswith(_MODEL_ZOO)


class _Replay(GraphRunner):
    def __init__(self, machine: Machine, opaque_calls: OpaqueCalls) -> None:
        super().__init__(lambda path: machine.lift(machine.members.fetch(path)))
        self._machine, self._opaque_calls = machine, opaque_calls

    def run_node(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        builder, machine, place = Builder.current(), self._machine, self._machine.place
        place.replayed = node.source
        origin = Origin(node.name, node.module_path, node.source, self._label(node))
        with builder.at(origin), place.inside(node.module_path), machine.running():
            if node.intercepted:
                callee = callee_of(node.op, node.target, self.fetch)
                result = self._opaque_calls.add(machine, callee, args, kwargs)
            else:
                result = super().run_node(node, args, kwargs)
            packed = nest.map_leaves(_value_or_none, values.pack(result))
            builder.record(node.name, packed)
        return result

    def _label(self, node: Node) -> str:
        if node.op == "call_module":
            return type(self.fetch(node.target)).__name__
        return getattr(node.target, "__name__", str(node.target)).lstrip("_")


def _value_or_none(leaf: Any) -> Value | None:
    return leaf.read() if isinstance(leaf, values.SymbolicTensor) else None


def _declare(inputs: Inputs, machine: Machine) -> dict[str, Any]:
    arguments = Builder.current().declare_inputs(inputs.specs, inputs.positional)
    return nest.map_leaves(machine.external, arguments, Value)


def _unknown_arguments(signature: inspect.Signature) -> tuple[dict[str, Any], Any]:
    """A placeholder for each parameter that has no default, and how to pass them."""
    parameters = [p for p in signature.parameters.values() if p.default is p.empty]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named and parameters:
        raise InputError("the signature does not say what the inputs are. Pass example inputs.")

    def as_call(proxies: dict[str, Any]) -> tuple[Args, Kwargs]:
        keywords = {p.name: proxies.pop(p.name) for p in named if p.kind is p.KEYWORD_ONLY}
        return tuple(proxies.values()), keywords

    return dict.fromkeys(p.name for p in named), as_call


def _writes_to_an_argument(node: Node) -> bool:
    """The calls whose names do not say so."""
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    has_output = len(node.args) > 1 or node.kwargs.get("output") is not None
    return name in ("set_value", "increment", "contiguous") or (name == "assign" and has_output)
