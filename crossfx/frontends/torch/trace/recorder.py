"""Records what a model's own code calls, as a written graph."""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from crossfx.errors import CrossfxWarning
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.common.redirection import redirect_calls
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.selections import refuse_selections
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.model import Model, is_built_in, parameter_count
from crossfx.frontends.torch.trace import calls, patches
from crossfx.frontends.torch.trace.opaque import run_black_box
from crossfx.frontends.torch.trace.regions import region_of
from crossfx.frontends.torch.trace.session import Args, Kwargs, Session, as_untraced, spec_of
from crossfx.frontends.torch.trace.sizes import TracedNumber, traced_number
from crossfx.frontends.torch.trace.writing import Writer
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node
from crossfx.ir.proxy import Proxy
from crossfx.ir.written import regions

aten = torch.ops.aten

# Calls that return no tensor and write to none, and still belong in the graph.
_EFFECTS = ("_assert_async", "_set_grad_enabled")


class Recorder(Session):
    """While a recorded call runs the recorder is suspended, so that what it calls stays unseen.

    `overwrites` has the `Outcome.overwrites` of each intercepted node. With `opens_hooked`, a layer
    with hooks is no leaf, which is the cure when a tensor `has_leaked` out of one.
    """

    def __init__(
        self,
        model: Model,
        builder: Builder | None,
        interception: Interception,
        opens_hooked: bool = False,
    ) -> None:
        super().__init__(model, builder)
        self.interception, self.opens_hooked = interception, opens_hooked
        self.writer = Writer(self.place)
        self.graph = self.writer.graph
        self.overwrites: dict[Node, dict[int, int | None]] = {}
        self.is_recording = self.has_leaked = False
        self._nodes: dict[int, tuple[Any, Node]] = {}

    def trace(self, inputs: Inputs) -> None:
        with self.tracing():
            with self._recording(False):
                fakes = self.fake_inputs(inputs)
            values = {}
            for name, value in fakes.items():
                placeholder = self.graph.placeholder(name, spec=inputs.specs[name])
                values[name] = nest.unpack(self._bind(value, placeholder, numbers_too=False))
            contents = {name: _contents(value) for name, value in values.items()}
            self.call_model(*inputs.as_call(values))
            for name in (name for name in values if _contents(values[name]) != contents[name]):
                warnings.warn(
                    f"the model changes what its argument {name} holds, and the graph does not. "
                    "If the caller needs that, return it.",
                    CrossfxWarning,
                    stacklevel=2,
                )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        redirected = redirect_calls(self.interception.functions, self._call_intercepted)
        with self.running(), redirected, self._recording(True):
            yield
        self.writer.finish()

    def call_model(self, args: Args, kwargs: Kwargs) -> None:
        result = self.model.subject(*args, **kwargs)
        refuse_selections(result)
        returned = self.as_argument(result)
        self.graph.output(returned, spec=nest.map_leaves(lambda n: n.spec, returned, Node))

    def call(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        callee = calls.identify(function)
        run = functools.partial(super().call, function, args, kwargs)
        is_higher_order = isinstance(function, torch._ops.HigherOrderOperator)
        # Under vmap only the ATen calls are on tensors of this trace.
        if not self.is_recording or is_higher_order or torch._C._are_functorch_transforms_active():
            return run()
        if self.interception.rules and self.interception.matches_function(function):
            return self._intercept(callee.op, callee.target, function, function, args, kwargs)
        if callee.name in calls.DATA_READS or (
            callee.is_query and not self.is_traced_query(callee, args)
        ):
            with self._recording(False):
                return run()
        if callee.name == "__deepcopy__":
            return self.record("call_method", "clone", args[:1], {}, run)
        return self.record(callee.op, callee.target, callee.node_args(args), kwargs, run)

    def call_layer(self, layer: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = nest.map_leaves(as_untraced, (args, kwargs))
            return super(Recorder, self).call_layer(layer, args, kwargs)

        path = self._path_of(layer) if self.is_recording else None
        if path and self.interception.matches_layer(layer, path):
            self._refuse_if_changed(layer, path)
            return self._intercept("call_module", path, layer, run, args, kwargs)
        if path and self._is_leaf(layer, path):
            return self.record("call_module", path, args, kwargs, lambda: run(*args, **kwargs))
        return super().call_layer(layer, args, kwargs)

    def apply_function(self, cls: type, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        """An autograd Function stays one node, so that a rebuilt module has its backward."""
        if not self.is_recording:
            return forward(*args, **kwargs)
        has_context = bool(args) and isinstance(args[0], torch.autograd.function.FunctionCtx)
        body = functools.partial(forward, *args[:has_context])
        operands, target = args[has_context:], applier(cls)
        if self.interception.matches_function(cls):
            return self._intercept("call_function", target, cls, body, operands, kwargs)
        return self.record(
            "call_function", target, operands, kwargs, lambda: body(*operands, **kwargs)
        )

    def enter_region(self, context: Any) -> None:
        if self.is_recording:
            if isinstance(context, torch.set_grad_enabled):
                self.writer.retract(torch._C._set_grad_enabled)
            self.writer.open_region(context, region_of(context))

    def exit_region(self, context: Any) -> None:
        if self.is_recording:
            self.writer.close_region(context)

    def cond(self, predicate: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not self.is_recording or not self.is_tensor(predicate):
            return super().cond(predicate, then, otherwise)
        choice = self.as_argument(predicate)
        arms: list[tuple[list[Node], Any]] = []

        def record(arm: Callable[[], Any]) -> Any:
            start, outside = self.writer.position, dict(self._nodes)
            result = arm()
            returned = self.as_argument(result)
            arms.append((self.writer.nodes_since(start), returned))
            self._nodes = outside
            return result

        result = self.run_cond(predicate, lambda: record(then), lambda: record(otherwise))
        node = regions.branch(self.graph, choice, *arms, **self.writer.facts)
        return self.returning(result, self.writer.note(node))

    def run_cond(
        self, predicate: Any, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        return super().cond(predicate, then, otherwise)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def record(
        self, op: str, target: Any, args: Args, kwargs: Kwargs, run: Callable[[], Any], **facts: Any
    ) -> Any:
        """Add a node for a call that `run` makes."""
        arguments = self.as_argument((args, kwargs))
        operands = [(fake, fake.memory.writes) for fake in nest.leaves((args, kwargs), Fake)]
        steps = len(self.memory.tape.steps)
        with self._recording(False):
            result = run()
        name = getattr(target, "__name__", "")
        is_query = target is getattr or target in calls.SIZE_QUERIES or target is torch.numel
        has_run = len(self.memory.tape.steps) > steps or op == "call_module" or facts
        if not (has_run or is_query or name in _EFFECTS or target is setattr or _is_traced(result)):
            return result
        node = self.add_node(op, target, *arguments, **facts)
        written = {id(fake) for fake, writes in operands if fake.memory.writes != writes}
        if isinstance(target, str) and target.endswith("_"):
            written.add(id(args[0]))
        return self.returning(result, node, written, numbers_too=is_query)

    def add_node(self, op: str, target: Any, args: Args, kwargs: Kwargs, **facts: Any) -> Node:
        if op == "call_module":
            count = parameter_count(self.model.fetch(target))
            facts |= {"module_path": target, "parameter_count": count}
        return self.writer.add(op, target, args, kwargs, **facts)

    def returning(
        self, result: Any, node: Node, written: Any = (), numbers_too: bool = False
    ) -> Any:
        """`result` as the model gets it, with each part known as coming from `node`."""
        if isinstance(result, torch.Size):
            node.spec = spec_of(result)
            sizes = torch.Size(self._bind(tuple(result), node, numbers_too=True))
            self._nodes[id(sizes)] = sizes, node
            return sizes

        def distinct(tensor: torch.Tensor) -> Fake:
            # Dropout in eval mode returns its input, whose other uses must not go through it.
            fake = self.memory.adopt(tensor)
            is_known = fake is not tensor or id(fake) in self._nodes
            return fake.twin() if is_known and id(fake) not in written else fake

        with self._recording(False), torch._C.DisableTorchFunction():
            packed = nest.map_leaves(distinct, nest.pack(result, torch.is_tensor), torch.Tensor)
            node.spec = spec_of(packed)
        return nest.unpack(self._bind(packed, node, numbers_too))

    def derive(self, function: Callable[..., Any], operands: Args, number: Any) -> Any:
        if patches.ACTIVE.get() is not self or not self.is_recording:
            return numbers.disguise(number)
        node = self.writer.add("call_function", function, self.as_argument(operands), optional=True)
        node.spec = spec_of(numbers.disguise(number))
        return traced_number(number, node, self)

    def as_argument(self, value: Any) -> Any:
        """`value` with a node for all in it that is traced, and copies of what may change."""
        return nest.map_leaves(self._node_or_constant, nest.pack(value, _is_leaf))

    def _node_or_constant(self, leaf: Any) -> Any:
        if id(leaf) in self._nodes:
            return self._nodes[id(leaf)][1]
        if isinstance(leaf, Proxy):
            return leaf.node
        if isinstance(leaf, TracedNumber):
            return leaf.written if leaf.tracer is self else leaf.number
        if isinstance(leaf, torch.Size):
            return self.as_argument(tuple(leaf))
        if isinstance(leaf, torch.Tensor):
            return self._fetch(leaf)
        if isinstance(leaf, numbers.DISGUISES):
            return numbers.pin(numbers.reveal(leaf))
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    def _fetch(self, tensor: torch.Tensor) -> Node:
        if isinstance(tensor, Fake) and tensor.memory.tape is self.memory.tape:
            self.has_leaked = True
            self.place.refuse(
                f"a {tensor.spec} left a built-in or intercepted layer other than by its result, "
                "as through a hook or an attribute",
                "Return it from that layer, or compute it outside.",
            )
        with self._recording(False):
            attribute = self.memory.attribute(tensor)
            facts: dict[str, Any] = {
                "role": attribute.role,
                "parameter_count": parameter_count(tensor),
            }
            node = self.writer.add("get_attr", attribute.path, optional=True, **facts)
            node.spec = spec_of(tensor)
        self._nodes[id(tensor)] = tensor, node
        return node

    def _bind(self, value: Any, node: Node, numbers_too: bool) -> Any:
        """Give each traced part of the nest `value` a node that takes it out of `node`."""
        if isinstance(value, Fake):
            self._nodes[id(value)] = value, node
            return value
        if isinstance(value, numbers.DISGUISES) or (numbers_too and type(value) is int):
            return traced_number(numbers.reveal(value), node, self)
        items = nest.children(value)
        if items is None or not (numbers_too or _is_traced(value)):
            return value
        specs = nest.children(node.spec) or {}
        take = getattr if isinstance(value, nest.Record) and value.form == "object" else None
        parts: list[Any] = []
        for key, item in items.items():
            index = len(parts) if isinstance(value, nest.Record) and value.form == "tuple" else key
            part = self.writer.add(
                "call_function", take or operator.getitem, (node, index), optional=True
            )
            part.spec = specs.get(key)
            parts.append(self._bind(item, part, numbers_too))
        return nest.fill(value, nest.leaves(parts))

    def _intercept(
        self,
        op: str,
        target: Any,
        subject: Any,
        body: Callable[..., Any],
        args: Args,
        kwargs: Kwargs,
    ) -> Any:
        outcomes = []

        def run() -> Any:
            with self.place.inside(target if op == "call_module" else self.place.module_path):
                outcomes.append(run_black_box(self, subject, body, args, kwargs))
            return outcomes[0].result

        start = self.writer.position
        result = self.record(op, target, args, kwargs, run, intercepted=True)
        node = next(node for node in self.writer.nodes_since(start) if node.intercepted)
        self.overwrites[node] = outcomes[0].overwrites if outcomes else {}
        return result

    def _call_intercepted(self, function: Any, body: Any, args: Args, kwargs: Kwargs) -> Any:
        if patches.ACTIVE.get() is not self or not self.is_recording:
            return body(*args, **kwargs)
        self.interception.matches_function(function)
        return self._intercept("call_function", function, function, body, args, kwargs)

    def _record_stray(self, op: Any, args: Args, kwargs: Kwargs) -> Any:
        """An ATen call from where a TorchFunctionMode cannot see, such as ``torch.from_numpy``."""
        if op is aten.lift_fresh.default:
            with self._recording(False), torch._C.DisableTorchFunction():
                fake = self.memory.literal(args[0], may_change=True)
            return self.record("call_method", "clone", (fake.memory.data,), {}, lambda: fake)

        def run() -> Any:
            with self.dispatch, torch._C.DisableTorchFunction():
                return op(*args, **kwargs)

        with torch._C.DisableTorchFunction():
            return self.record("call_function", op, args, kwargs, run)

    @contextlib.contextmanager
    def _recording(self, is_recording: bool) -> Iterator[None]:
        outer = self.is_recording, self.dispatch.on_stray
        self.is_recording = is_recording
        self.dispatch.on_stray = self._record_stray if is_recording else None
        try:
            yield
        finally:
            self.is_recording, self.dispatch.on_stray = outer

    def is_traced_query(self, callee: calls.Callee, args: Args) -> bool:
        return callee.name in calls.SIZE_QUERIES and bool(args) and isinstance(args[0], Fake)

    def _path_of(self, layer: nn.Module) -> str | None:
        """A layer that the model does not own gets a path, unless it is a mere function."""
        path = self.model.path_of(layer)
        if path is not None:
            return path
        tensors = [*layer.parameters(), *layer.buffers()]
        has_weights = bool(tensors) and not any(isinstance(tensor, Fake) for tensor in tensors)
        if not has_weights and not self.interception.matches_layer(layer, ""):
            return None
        return self.model.add(type(layer).__name__.lower(), layer)

    def _refuse_if_changed(self, layer: nn.Module, path: str) -> None:
        """A converter, and the rebuilt module, would see the layer as it was."""
        names = [name for name in self.model.changed_attributes(layer) if "hook" not in name]
        if names:
            self.place.refuse(
                f"the model sets {', '.join(names)} on the intercepted layer {path} as it runs",
                "Pass that as an argument, or intercept the layer that sets it.",
            )

    def _is_leaf(self, layer: nn.Module, path: str) -> bool:
        """Built-in layers are leaves, unless they hold one that the user wrote or intercepts.

        Nor is a layer that the model has just changed, as a node would call it as it was.
        """
        if not is_built_in(layer) or isinstance(layer, nn.Sequential | nn.DataParallel):
            return False
        return not self.model.changed_attributes(layer) and all(
            (is_built_in(inner) or "parametrizations" in inner_path)
            and not (self.opens_hooked and (inner._forward_hooks or inner._forward_pre_hooks))
            and not self.interception.matches_layer(inner, inner_path)
            for inner_path, inner in layer.named_modules(prefix=path)
        )


@functools.cache
def applier(cls: Any) -> Callable[..., Any]:
    """``cls.apply`` under the name of the class, which is its `subject`."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        return cls.apply(*args, **kwargs)

    apply.__name__ = apply.__qualname__ = cls.__name__
    apply.subject = cls  # type: ignore[attr-defined]
    return apply


def _is_leaf(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, torch.Size, TracedNumber, Proxy, *numbers.DISGUISES))


def _contents(value: Any) -> list[tuple[Any, int]]:
    packed = nest.pack(value, torch.is_tensor)
    return [(path, id(leaf)) for path, leaf in nest.paths(packed) if torch.is_tensor(leaf)]


def _is_traced(value: Any) -> bool:
    packed = nest.pack(value, _is_leaf)
    return bool(nest.leaves(packed, (torch.Tensor, *numbers.DISGUISES)))
