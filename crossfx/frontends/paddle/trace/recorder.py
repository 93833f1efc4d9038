"""Records the calls that the model's own code makes, as a written graph."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
import paddle

from crossfx.frontends.common.builtins import shadow_builtins
from crossfx.frontends.common.inputs import NEEDS_INPUTS, Inputs
from crossfx.frontends.common.location import TRACE_REMEDY, TraceLocation
from crossfx.frontends.common.opaque.shapes import symbolic_sizes
from crossfx.frontends.common.patching import Patches
from crossfx.frontends.common.recording import Recording, reads_shape
from crossfx.frontends.common.scalars import guarding_errors
from crossfx.frontends.common.writer import Arm
from crossfx.frontends.paddle import bridge, const_eval, routing
from crossfx.frontends.paddle.fake import control, values
from crossfx.frontends.paddle.fake.evaluator import HANDLED_FUNCTIONS, SymbolicEvaluator
from crossfx.frontends.paddle.fake.tensor import Shape, SymbolicTensor, handler
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.numbers import SymbolicScalar
from crossfx.frontends.paddle.trace import patches
from crossfx.frontends.paddle.trace.calls import LeafCalls, OpaqueCalls, PyLayerCall, callee_of
from crossfx.frontends.paddle.trace.proxies import (
    SHADOWS,
    PaddleProxy,
    SizeProxy,
    TensorProxy,
    UnknownProxy,
)
from crossfx.frontends.paddle.trace.session import declare, session
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.dims import Dim
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.node import Node, Target
from crossfx.ir.specs import DimSpec, Spec
from crossfx.ir.written.regions import Region

_BUILT_IN = ("paddle.nn.", "paddle.compat.nn", "paddle.incubate.nn.", "paddle.vision.ops")
_CONTAINERS = "paddle.nn.layer.container"
# What the model may learn of a tensor without the graph then holding for only one size.
_FREE_OF_SIZES = ("dtype", "ndim", "dim", "ndimension", "place", "stop_gradient", "element_size")
_SHAPE_QUERIES = ("shape", "size", "ndim", "dim", "ndimension", "numel", paddle.shape, paddle.numel)
_UNKNOWN = object()


class Recorder(Recording):
    """A `routing.Handler` that adds nodes. Each call also runs on `evaluator`, for its spec."""

    router = routing.ROUTER

    def __init__(self, model: PaddleModel, inputs: Inputs | None, rules: Interception) -> None:
        super().__init__(model, TraceLocation(model.is_framework_file), rules)
        self.evaluator = SymbolicEvaluator(model, self.place)
        self.proxies: WeakValueDictionary[int, TensorProxy] = WeakValueDictionary()
        self.builder = Builder(inputs.shapes if inputs else None, framework="paddle")
        self.opaque_calls, self.default_dtype = OpaqueCalls(), paddle.get_default_dtype()
        self._inputs, self._leaf_calls = inputs, LeafCalls(self.evaluator)
        self._patched = Patches()
        self._covered: set[int] = set()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        shadows = SHADOWS if self._inputs else {"type": SHADOWS["type"]}
        with (
            shadow_builtins(self.model.functions, shadows),
            session(self.evaluator, self.builder, TRACE_REMEDY, self.interception.functions),
            self._patched,
            routing.handled_by(self),
        ):
            self._cover(self.model.subject)
            yield

    def declare(self, inputs: Inputs) -> dict[str, Nest]:
        return declare(self.evaluator, inputs)

    def bind(self, value: Nest, node: Node) -> Nest:
        if value is _UNKNOWN or self._inputs is None:
            return UnknownProxy(node, self)

        def proxy(leaf: object, part: Node) -> object:
            if not isinstance(leaf, SymbolicTensor):
                return SizeProxy(part, self, leaf) if isinstance(leaf, SymbolicScalar) else leaf
            tensor = TensorProxy(part, self, leaf)
            self.proxies[id(tensor)] = tensor
            return tensor

        return nest.unpack(self.writer.take_apart(value, node, proxy))

    def node_of(self, value: object) -> Node | None:
        return value.node if isinstance(value, TensorProxy | UnknownProxy) else None

    def is_same_tensor(self, one: object, other: object) -> bool:
        are_tensors = isinstance(one, TensorProxy) and isinstance(other, TensorProxy)
        return are_tensors and vars(one)["symbolic"] is vars(other)["symbolic"]

    def record(
        self,
        op: str,
        target: Target,
        args: Arguments,
        kwargs: Keywords | None = None,
        *,
        intercepted: bool = False,
        **facts: Any,
    ) -> Any:
        """Add a node and return its proxies. A call that only gives a constant leaves no node."""
        if handler() is not self:
            handler().refuse(
                "a traced tensor is used in another trace, or in a call that is kept whole",
                "Pass it there as an argument.",
            )
        if paddle.get_default_dtype() != self.default_dtype:
            self.refuse("the model changes Paddle's default dtype", "Pass dtype= to each call.")
        if paddle.is_grad_enabled() != self.writer.grad_mode:
            self.writer.switch_grad_mode(patches.grad_region(paddle.is_grad_enabled()))
        arguments = values.pack((args, kwargs or {}))
        writes = self.evaluator.write_count
        result = self._evaluate(op, target, arguments, intercepted)
        has_effect = intercepted or target is setattr or self.evaluator.write_count > writes
        is_constant = result is not _UNKNOWN and not nest.leaves(result, values.Symbolic)
        if is_constant or type(result) is list:
            asked = args[1] if target is getattr else target
            self.reads_sizes |= not has_effect and asked not in _FREE_OF_SIZES
        if (args[1] if target is getattr else target) in _SHAPE_QUERIES:
            self.checks.note_size_read()
        if is_constant and not has_effect:
            return paddle.Size(result) if reads_shape(target, args) else nest.unpack(result)
        is_optional = target is getattr or isinstance(result, SymbolicScalar)
        facts |= {"spec": self._spec_of(result), "intercepted": intercepted}
        operands, keywords = self.as_argument(arguments)
        node = self.writer.add(op, target, operands, keywords, is_optional, **facts)
        if intercepted and self.opaque_calls.last and result is not _UNKNOWN:
            self.checks.after_intercepted(node, self.opaque_calls.last)
        self.checks.after_call(node)
        proxies = self.bind(result, node)
        return Shape(proxies) if self._inputs and reads_shape(target, args) else proxies

    def record_effect(self, function: Function, args: Arguments) -> None:
        if handler() is self:
            self.writer.add("call_function", function, self.as_argument(args))

    def ask(self, question: Callable[[Any], Any], tensor: object) -> Any:
        """For the protocols, such as `len` and `bool`, whose answer must be a plain value."""
        handler()
        self.reads_sizes = True
        self.checks.note_size_read()
        with self.evaluator.running():
            return question(self.symbolic(tensor))

    def call_function(
        self, function: Function, eager: Function, args: Arguments, kwargs: Keywords
    ) -> Any:
        if function is control.COND:
            return self._cond(*args, **kwargs)
        if function is control.RUN_CELL:  # Its cell is the user's own layer.
            return eager(*args, **kwargs)
        if function is control.WHILE_LOOP:
            return self._while_loop(*args, **kwargs)
        rule, bound = self.interception.rule_for_call(function, args)
        name = patches.public_functions().get(function)
        if rule is None and name is None and function not in HANDLED_FUNCTIONS:
            return eager(*args, **kwargs)
        return self._call(rule or function, args[bound:], kwargs, name=name)

    def call_kernel(self, kernel: Function, args: Arguments, kwargs: Keywords) -> Any:
        return self._call(kernel, args, kwargs)

    def call_method(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        """An operator on a real tensor arrives here too, and is recorded as one on a proxy is."""
        if name.startswith("__") and name not in ("__index__", "__bool__"):
            if hasattr(operator, name):
                return self.record("call_function", getattr(operator, name), args)
            if hasattr(operator, forward := name.replace("__r", "__", 1)):
                return self.record("call_function", getattr(operator, forward), args[::-1])
        if name in ("numpy", "__array__"):
            return self.ask(_as_array, args[0])
        member = routing.tensor_member(name)
        if member in self.interception.functions:
            return self._call(member, args, kwargs)
        return self.record("call_method", name, args, kwargs)

    def get_attribute(self, tensor: object, name: str) -> Any:
        return self.record("call_function", getattr, (tensor, name), name=name)

    def call_layer(self, layer: Any, eager: Function, args: Arguments, kwargs: Keywords) -> Any:
        path, intercepted = self.locate_layer(layer)
        may_be_leaf = type(layer).__module__ != _CONTAINERS
        if path and (intercepted or (may_be_leaf and self.is_leaf(layer, path, _is_plain))):
            with self.place.inside(path):
                return self.record("call_module", path, args, kwargs, intercepted=intercepted)
        self._cover(layer.forward)
        with self.place.calling(path, layer):
            return eager(layer, *args, **kwargs)

    def call_py_layer(self, py_layer: Any, args: Arguments, kwargs: Keywords) -> Any:
        self._cover(py_layer.forward)
        intercepted = self.interception.matches_function(py_layer)
        target = PyLayerCall(py_layer)
        return self.record("call_function", target, args, kwargs, intercepted=intercepted)

    def enter_region(self, region: Region) -> None:
        self.writer.open_region(self, region)

    def exit_region(self) -> None:
        self.writer.close_region(self)

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        self.place.refuse(cause, remedy)

    def _call(self, function: Function, args: Arguments, kwargs: Keywords, **facts: Any) -> Any:
        intercepted = self.interception.matches_function(function)
        return self.record(
            "call_function", function, args, kwargs, intercepted=intercepted, **facts
        )

    def _cover(self, function: object) -> None:
        self._patched.add(patches.kept_builtins(function, self._covered))

    def _evaluate(self, op: str, target: Target, arguments: object, intercepted: bool) -> Any:
        if nest.leaves(arguments, UnknownProxy) or (intercepted and self._inputs is None):
            return _UNKNOWN
        callee = callee_of(op, target, self.model.fetch)

        def sizes() -> Sequence[Dim]:
            specs = [proxy.node.spec for proxy in nest.leaves(arguments, PaddleProxy)]
            return symbolic_sizes(nest.map_leaves(lambda dim: dim.size, specs, DimSpec))

        with guarding_errors(self.place, sizes), self.evaluator.running():
            args, kwargs = nest.unpack(nest.map_leaves(self.symbolic, arguments))
            if intercepted:
                result = self.opaque_calls.add(self.evaluator, callee, args, kwargs)
            elif op == "call_module":
                result = self._leaf_calls.call(callee, *args, **kwargs)
            else:
                result = callee(*args, **kwargs)
            return self.evaluator.lift(values.pack(result))

    def symbolic(self, leaf: object) -> Any:
        """What a proxy or a real tensor is on the evaluator."""
        if isinstance(leaf, PaddleProxy):
            return self._own(leaf).symbolic
        return self.evaluator.lift(leaf)

    def _own(self, proxy: PaddleProxy) -> PaddleProxy:
        if proxy.tracer is not self:
            self.refuse(
                f"`{proxy.node}` is left over from another trace",
                "Do not keep traced tensors in globals or caches between calls.",
            )
        return proxy

    def as_argument(self, value: object) -> Nest:
        def convert(leaf: object) -> Any:
            if isinstance(leaf, PaddleProxy):
                return self._own(leaf).node
            if isinstance(leaf, values.Symbolic):
                self.refuse(
                    "a tensor from inside a call that is kept whole is used outside it",
                    "Return the tensor from that call.",
                )
            if bridge.is_real(leaf):
                return self.writer.fetch(leaf, self._spec_of(self.evaluator.lift(leaf)))
            # The model may go on to change the array.
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        return nest.map_leaves(convert, values.pack(value))

    def _spec_of(self, result: Nest) -> Spec:
        return None if result is _UNKNOWN or self._inputs is None else values.spec_of(result)

    def _cond(
        self,
        pred: object,
        true_fn: control.Arm = None,
        false_fn: control.Arm = None,
        *_: object,
        **__: object,
    ) -> Any:
        arms: list[Arm] = []
        then, otherwise = (self._recorded(f or (lambda: None), arms) for f in (true_fn, false_fn))
        predicate, result = self.as_argument(pred), _UNKNOWN
        if self._inputs is not None:
            with self.evaluator.running():
                arguments = self.symbolic(pred), then, otherwise
                result = values.pack(control.cond(self.evaluator, *arguments))
        else:
            then()
            otherwise()
        node = self.writer.branch(predicate, *arms)
        node.spec = self._spec_of(result)
        return self.bind(result, node)

    def _while_loop(
        self, cond: control.Body, body: control.Body, loop_vars: Nest, *_: object, **__: object
    ) -> Nest:
        if self._inputs is None:
            self.refuse("a loop needs the shapes of what it carries", NEEDS_INPUTS)
        flat, arms = nest.leaves(loop_vars), list[Arm]()
        test = self._recorded(lambda *x: cond(*nest.fill(loop_vars, x)), arms)
        step = self._recorded(lambda *x: nest.leaves(body(*nest.fill(loop_vars, x))), arms)
        own = self.as_argument(flat)
        with self.evaluator.running():
            result = control.while_loop(self.evaluator, test, step, [*map(self.symbolic, flat)])
        first_test, steps, later_test = arms
        self.writer.discard(first_test)
        node = self.writer.loop(control.while_target(len(flat)), own, [later_test, steps])
        node.spec = self._spec_of(result)
        return nest.fill(loop_vars, self.bind(result, node))

    def _recorded(self, body: Function, arms: list[Arm]) -> Function:
        """`body`, but its nodes go to `arms`, with a placeholder for each argument."""

        def run(*inputs: SymbolicTensor) -> Nest:
            with routing.handled_by(self):
                result = self.writer.body(arms, body, inputs, self.bind, self.as_argument)
            return nest.map_leaves(self.symbolic, values.pack(result))

        return run


def _is_plain(layer: paddle.nn.Layer, path: str) -> bool:
    has_hooks = layer._forward_pre_hooks or layer._forward_post_hooks or "forward" in vars(layer)
    return type(layer).__module__.startswith(_BUILT_IN) and not has_hooks


def _as_array(tensor: SymbolicTensor) -> np.ndarray:
    return np.array(const_eval.fixed_elements(tensor.read(), ".numpy()"))
