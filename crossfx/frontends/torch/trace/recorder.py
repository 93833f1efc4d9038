"""Records what a model's own code calls, as a written graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from crossfx.frontends.common import scalars
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.location import TRACE_REMEDY
from crossfx.frontends.common.patching import Patches, plain_functions
from crossfx.frontends.common.recording import Recording, reads_shape
from crossfx.frontends.common.scalars import Number, guarding_errors
from crossfx.frontends.common.writer import Arm
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.tensor import Fake, sizes_in
from crossfx.frontends.torch.internals import OpOverload
from crossfx.frontends.torch.model import TorchModel, is_built_in
from crossfx.frontends.torch.trace import calls, patches
from crossfx.frontends.torch.trace.opaque import OpaqueCalls
from crossfx.frontends.torch.trace.regions import grad_mode, region_of
from crossfx.frontends.torch.trace.session import Session, as_untraced, spec_of
from crossfx.frontends.torch.trace.sizes import TracedNumber, traced_number
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.node import Node, Target
from crossfx.ir.proxy import Proxy
from crossfx.ir.written.regions import Loop

aten = torch.ops.aten


class Recorder(Session, Recording):
    """Adds a node for each call of the model's own. What that call does in turn stays unseen.

    With `opens_hooked` a layer with hooks is no leaf, for when a tensor `has_leaked` out of one.
    """

    model: TorchModel
    failure_remedy, router = TRACE_REMEDY, patches.ROUTER

    def __init__(
        self,
        model: TorchModel,
        builder: Builder | None,
        interception: Interception,
        opens_hooked: bool = False,
    ) -> None:
        Session.__init__(self, model, builder)
        Recording.__init__(self, model, self.place, interception, torch.is_grad_enabled())
        self.opaque_calls, self.opens_hooked = OpaqueCalls(), opens_hooked
        self.is_recording = self.has_leaked = False
        self._nodes: dict[int, tuple[Any, Node]] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        functions = plain_functions(self.interception.functions)
        redirected = Patches(patches.ROUTER.patch_code(f, _call_intercepted, f) for f in functions)
        with self.running(self.failure_remedy), redirected, self._recording(True):
            yield

    def declare(self, inputs: Inputs) -> dict[str, Nest]:
        with self._recording(False):
            return super().declare(inputs)

    def bind(self, value: Nest, node: Node) -> object:
        return nest.unpack(self._bind(value, node, numbers_too=False))

    def node_of(self, value: object) -> Node | None:
        return self._nodes[id(value)][1] if id(value) in self._nodes else None

    def is_same_tensor(self, one: object, other: object) -> bool:
        return isinstance(one, Fake) and any(alias is other for alias in one.aliases)

    def call(self, function: Function, args: Arguments, kwargs: Keywords) -> Any:
        callee = calls.identify(function)
        run = functools.partial(super().call, function, args, kwargs)
        is_higher_order = isinstance(function, internals.HigherOrderOperator)
        # Under vmap only the ATen calls are on tensors of this trace.
        if not self.is_recording or is_higher_order or internals.are_transforms_active():
            return run()
        if function is internals.set_grad_enabled:
            self.writer.switch_grad_mode(grad_mode(*args))
            return run()
        if self.interception.rules and self.interception.matches_function(function):
            return self._intercept(callee.op, callee.target, function, function, args, kwargs)
        if callee.op == "call_method" and self.intercepts_method(callee.name):
            return self.call(*calls.as_function_call(callee.name, args, kwargs))
        if callee.name in (*calls.SIZE_QUERIES, "__len__", "dim", "ndim", "ndimension"):
            self.checks.note_size_read()
        if callee.name in calls.DATA_READS or (
            callee.is_query and not self.is_traced_query(callee, args)
        ):
            with self._recording(False):
                result = run()
            if callee.name not in ("item", "tolist") or not _is_traced(result):
                return result
            run = functools.partial(lambda: result)
        if callee.name == "__deepcopy__":
            return self.record("call_method", "clone", args[:1], {}, run)
        return self.record(callee.op, callee.target, callee.node_args(args), kwargs, run)

    def intercepts_method(self, name: str) -> bool:
        """A method counts as the function of its name."""
        return any(rule is vars(torch).get(name) for rule in self.interception.rules)

    def call_layer(self, layer: nn.Module, args: Arguments, kwargs: Keywords) -> Any:
        def run(*args: object, **kwargs: object) -> Any:
            args, kwargs = nest.map_leaves(as_untraced, (args, kwargs))
            return super(Recorder, self).call_layer(layer, args, kwargs)

        if not self.is_recording:
            return super().call_layer(layer, args, kwargs)
        path, is_intercepted = self.locate_layer(layer)
        if is_intercepted:
            return self._intercept("call_module", path, layer, run, args, kwargs)
        is_container = isinstance(layer, nn.Sequential | nn.DataParallel) or not is_built_in(layer)
        if path and not is_container and self.is_leaf(layer, path, self._is_plain):
            return self.record("call_module", path, args, kwargs, lambda: run(*args, **kwargs))
        return super().call_layer(layer, args, kwargs)

    def apply_function(
        self, cls: type, forward: Function, /, *args: object, **kwargs: object
    ) -> Any:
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

    def enter_region(self, context: object) -> None:
        if self.is_recording:
            if isinstance(context, torch.set_grad_enabled):
                # Its constructor has switched the mode already, as for a bare call.
                self.writer.switch_grad_mode(grad_mode(context.prev))
            self.writer.open_region(context, region_of(context))

    def exit_region(self, context: object) -> None:
        if self.is_recording:
            self.writer.close_region(context)

    def cond(self, predicate: object, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not self.is_recording or not self.is_tensor(predicate):
            return super().cond(predicate, then, otherwise)
        choice = self.as_argument(predicate)
        arms: list[Arm] = []
        result = self.run_cond(
            predicate, self._recorded(then, arms), self._recorded(otherwise, arms)
        )
        return self.returning(result, self.writer.branch(choice, *arms))

    def loop(
        self, target: Loop, bodies: Sequence[Callable[..., Any]], operands: Arguments
    ) -> Arguments:
        if not self.is_recording:
            return super().loop(target, bodies, operands)
        own = self.as_argument(operands)
        arms: list[Arm] = []
        result = super().loop(target, [self._recorded(body, arms) for body in bodies], operands)
        return self.returning(result, self.writer.loop(target, own, arms))

    def _recorded(self, body: Function, arms: list[Arm]) -> Function:
        """`body`, but its nodes go to `arms`, with a placeholder for each argument."""

        def run(*inputs: Fake) -> Any:
            outside = dict(self._nodes)
            result = self.writer.body(arms, body, inputs, self.bind, self.as_argument)
            self._nodes = outside
            return result

        return run

    def run_cond(
        self, predicate: object, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        return super().cond(predicate, then, otherwise)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def record(
        self,
        op: str,
        target: Target,
        args: Arguments,
        kwargs: Keywords,
        run: Callable[[], Any],
        **facts: Any,
    ) -> Any:
        """Add a node for a call that `run` makes."""
        node_args, node_kwargs = self.as_argument((args, kwargs))
        operands = [(fake, fake.storage.writes) for fake in nest.leaves((args, kwargs), Fake)]
        steps = len(self.factory.tape.steps)
        with (
            self._recording(False),
            guarding_errors(
                self.place, lambda: sizes_in(nest.map_leaves(as_untraced, (args, kwargs)))
            ),
        ):
            result = run()
        is_query = target is getattr or target in calls.SIZE_QUERIES or target is torch.numel
        has_run = len(self.factory.tape.steps) > steps or op == "call_module" or facts
        if not (
            has_run or is_query or target in (internals.assert_async, setattr) or _is_traced(result)
        ):
            return result
        node = self.writer.add(
            op, target, node_args, node_kwargs, reads_shape(target, args), **facts
        )
        written = {id(fake) for fake, writes in operands if fake.storage.writes != writes}
        if isinstance(target, str) and target.endswith("_"):
            written.add(id(args[0]))
        result = self.returning(result, node, written, numbers_too=is_query)
        self.checks.after_call(node)
        return result

    def returning(
        self, result: object, node: Node, written: Any = (), numbers_too: bool = False
    ) -> Nest:
        """`result` as the model gets it, with each part known as coming from `node`."""
        if isinstance(result, torch.Size):
            node.spec = spec_of(result)
            sizes = torch.Size(self._bind(tuple(result), node, numbers_too=True))
            self._nodes[id(sizes)] = sizes, node
            return sizes

        def distinct(tensor: torch.Tensor) -> Fake:
            # Dropout in eval mode returns its input, whose other uses must not go through it.
            fake = self.factory.adopt(tensor)
            is_known = fake is not tensor or id(fake) in self._nodes
            return fake.alias() if is_known and id(fake) not in written else fake

        with self._recording(False), internals.DisableTorchFunction():
            packed = nest.map_leaves(distinct, nest.pack(result, torch.is_tensor), torch.Tensor)
            node.spec = spec_of(packed)
        return nest.unpack(self._bind(packed, node, numbers_too))

    def derive(self, function: Function, operands: Arguments, number: Number) -> Any:
        if patches.current() is not self or not self.is_recording:
            return numbers.to_symint(number)
        node = self.writer.add("call_function", function, self.as_argument(operands), optional=True)
        node.spec = spec_of(numbers.to_symint(number))
        return traced_number(number, node, self)

    def record_effect(self, function: Function, args: Arguments) -> None:
        if patches.current() is self and self.is_recording:
            self.writer.add("call_function", function, self.as_argument(args))

    def as_argument(self, value: object) -> Nest:
        return nest.map_leaves(self._node_or_constant, nest.pack(value, _is_atom))

    def _node_or_constant(self, leaf: object) -> Any:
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
        if isinstance(leaf, numbers.SYM_TYPES):
            return scalars.specialise(numbers.from_symint(leaf))
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    def _fetch(self, tensor: torch.Tensor) -> Node:
        if isinstance(tensor, Fake) and tensor.storage.tape is self.factory.tape:
            self.has_leaked = True
            self.place.refuse(
                f"a {tensor.spec} left a built-in or intercepted layer other than by its result, "
                "as through a hook or an attribute",
                "Return it from that layer, or compute it outside.",
            )
        with self._recording(False):
            return self.writer.fetch(self.factory.attribute(tensor).tensor, spec_of(tensor))

    def _bind(self, value: Nest, node: Node, numbers_too: bool) -> Nest:
        def bind(leaf: object, part: Node) -> object:
            if isinstance(leaf, Fake):
                self._nodes[id(leaf)] = leaf, part
            elif isinstance(leaf, numbers.SYM_TYPES) or (numbers_too and type(leaf) is int):
                return traced_number(numbers.from_symint(leaf), part, self)
            return leaf

        return self.writer.take_apart(value, node, bind)

    def _intercept(
        self,
        op: str,
        target: Any,
        subject: Any,
        body: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> Any:
        observed = []

        def run() -> Any:
            with self.place.inside(target if op == "call_module" else self.place.module_path):
                observed.append(self.opaque_calls.observe(self, subject, body, args, kwargs))
            return observed[0].result

        start = self.writer.position
        result = self.record(op, target, args, kwargs, run, intercepted=True)
        node = next(node for node in self.writer.nodes_since(start) if node.intercepted)
        for call in observed:
            self.checks.after_intercepted(node, call.behaviour)
        return result

    def call_intercepted(
        self, plain: Function, body: Function, args: Arguments, kwargs: Keywords
    ) -> Any:
        rule, bound = self.interception.rule_for_call(plain, args)
        if rule is None or not self.is_recording:
            return body(*args, **kwargs)
        body = functools.partial(body, *args[:bound])
        return self._intercept(
            "call_function", rule, getattr(rule, "subject", rule), body, args[bound:], kwargs
        )

    def _record_aten_call(self, op: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
        """An ATen call from where a TorchFunctionMode cannot see, such as ``torch.from_numpy``."""
        if op is aten.lift_fresh.default:
            with self._recording(False), internals.DisableTorchFunction():
                fake = self.factory.literal(args[0], may_change=True)
            return self.record("call_method", "clone", (fake.storage.data,), {}, lambda: fake)

        def run() -> Any:
            with self.dispatch, internals.DisableTorchFunction():
                return op(*args, **kwargs)

        with internals.DisableTorchFunction():
            return self.record("call_function", op, args, kwargs, run)

    @contextlib.contextmanager
    def _recording(self, is_recording: bool) -> Iterator[None]:
        outer = self.is_recording, self.dispatch.on_direct_aten_call
        self.is_recording = is_recording
        self.dispatch.on_direct_aten_call = self._record_aten_call if is_recording else None
        try:
            yield
        finally:
            self.is_recording, self.dispatch.on_direct_aten_call = outer

    def is_traced_query(self, callee: calls.Callee, args: Arguments) -> bool:
        return callee.name in calls.SIZE_QUERIES and bool(args) and isinstance(args[0], Fake)

    def _is_plain(self, layer: nn.Module, path: str) -> bool:
        is_hooked = self.opens_hooked and (layer._forward_hooks or layer._forward_pre_hooks)
        return (is_built_in(layer) or "parametrizations" in path) and not is_hooked


@functools.cache
def applier(cls: Any) -> Function:
    """``cls.apply`` under the name of the class, which is its `subject`."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        return cls.apply(*args, **kwargs)

    apply.__name__ = apply.__qualname__ = cls.__name__
    apply.subject = cls  # type: ignore[attr-defined]
    return apply


def _is_atom(value: object) -> bool:
    return isinstance(value, (torch.Tensor, torch.Size, TracedNumber, Proxy, *numbers.SYM_TYPES))


def _call_intercepted(
    session: Session, body: Function, plain: Function, /, *args: object, **kwargs: object
) -> Any:
    if not isinstance(session, Recorder):
        return body(*args, **kwargs)
    return session.call_intercepted(plain, body, args, kwargs)


def _is_traced(value: object) -> bool:
    leaves = nest.leaves(nest.pack(value, _is_atom))
    return any(isinstance(leaf, (torch.Tensor, *numbers.SYM_TYPES)) for leaf in leaves)
