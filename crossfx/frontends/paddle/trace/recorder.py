"""Records the calls that the model's own code makes, as a written graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import paddle

from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.fake import const_eval, control, values
from crossfx.frontends.paddle.fake.evaluator import Machine
from crossfx.frontends.paddle.fake.numbers import SymbolicNumber
from crossfx.frontends.paddle.fake.tensor import Shape, SymbolicTensor, handler
from crossfx.frontends.paddle.model import layers_under
from crossfx.frontends.paddle.trace import patches
from crossfx.frontends.paddle.trace.calls import OpaqueCalls, PyLayerCall, callee_of
from crossfx.frontends.paddle.trace.patches import Args, Function, Kwargs, Patches
from crossfx.frontends.paddle.trace.proxies import PaddleProxy, SizeProxy, TensorProxy, UnknownProxy
from crossfx.frontends.paddle.trace.state import SavedState
from crossfx.frontends.paddle.trace.writing import Block
from crossfx.ir import nest
from crossfx.ir.graph import Graph
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node
from crossfx.ir.written import regions
from crossfx.ir.written.regions import Region

_BUILT_IN = ("paddle.nn.", "paddle.compat.nn", "paddle.incubate.nn.", "paddle.vision.ops")
_CONTAINERS = "paddle.nn.layer.container"
# What the model may learn of a tensor without the graph then holding for only one size.
_FREE_OF_SIZES = ("dtype", "ndim", "dim", "ndimension", "place", "stop_gradient", "element_size")
_UNKNOWN = object()


class Tracer:
    """A `patches.Handler`. Each call is also evaluated on `machine`, which gives its spec.

    `reads_sizes` says whether a size may have gone into the graph as a plain number.
    """

    def __init__(
        self,
        machine: Machine,
        interception: Interception,
        patched: Patches,
        state: SavedState,
        has_inputs: bool,
    ) -> None:
        self.machine = machine
        self.members = machine.members
        self.place = machine.place
        self.graph = Graph()
        self.opaque_calls = OpaqueCalls()
        self.state = state
        self.reads_sizes = False
        self.default_dtype = paddle.get_default_dtype()
        self._interception = interception
        self._intercepted = {getattr(f, "__func__", f): f for f in interception.functions}
        self._patched = patched
        self._has_inputs = has_inputs
        self._blocks: list[Block] = []
        # One for each open region or arm, so that none has to return the weights that it fetches.
        self._fetched: list[dict[int, Node]] = [{}]
        self._grad_modes = [True]

    def run(self, model: Any, arguments: Mapping[str, Any], as_call: Callable[..., Any]) -> None:
        """Trace a call. `arguments` has the symbolic value of each placeholder."""
        result = self._nodes(self.call(model, arguments, as_call))
        _, result = self._blocks.pop().finish(result)
        self.graph.output(result, spec=nest.map_leaves(lambda node: node.spec, result, Node))

    def call(self, model: Any, arguments: Mapping[str, Any], as_call: Callable[..., Any]) -> Any:
        """Record a call and leave the graph open. Returns a nest of proxies."""
        nodes = {
            name: self.graph.placeholder(name, spec=values.spec_of(value))
            for name, value in arguments.items()
        }
        self._blocks.append(Block(self.graph))
        args, kwargs = as_call({n: self._proxy(nodes[n], value) for n, value in arguments.items()})
        self._patched.cover(model)
        with patches.handled_by(self):
            return values.pack(model(*args, **kwargs))

    def record(
        self,
        op: str,
        target: Any,
        args: Args,
        kwargs: Kwargs | None = None,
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
        self._follow_grad_mode()
        arguments = values.pack((args, kwargs or {}))
        writes = self.machine.write_count
        result = self._evaluate(op, target, arguments, intercepted)
        has_effect = intercepted or target is setattr or self.machine.write_count > writes
        is_constant = result is not _UNKNOWN and not nest.leaves(result, values.Symbolic)
        if is_constant or type(result) is list:
            asked = args[1] if target is getattr else target
            self.reads_sizes |= not has_effect and asked not in _FREE_OF_SIZES
        if is_constant and not has_effect:
            return paddle.Size(result) if _is_shape(target, args) else nest.unpack(result)
        if not self._has_inputs:
            result = _UNKNOWN
        operands, keywords = self._nodes(arguments)
        node = self._add(op, target, operands, keywords, result, intercepted=intercepted, **facts)
        if target is getattr or isinstance(result, SymbolicNumber):
            self._blocks[-1].spare.append(node)
        proxies = self._proxy(node, result)
        return Shape(proxies) if self._has_inputs and _is_shape(target, args) else proxies

    def ask(self, question: Callable[[Any], Any], tensor: Any) -> Any:
        """For the protocols, such as `len` and `bool`, whose answer must be a plain value."""
        handler()
        self.reads_sizes = True
        with self.machine.running():
            return question(self.symbolic(tensor))

    def call_function(self, function: Function, eager: Function, args: Args, kwargs: Kwargs) -> Any:
        if function is control.COND:
            return self._cond(*args, **kwargs)
        rule: Any = self._intercepted.get(function, function)
        if rule is not function:
            if not args or args[0] is not rule.__self__:
                return eager(*args, **kwargs)
            function, args = rule, args[1:]
        return self._call(function, args, kwargs, name=patches.public_functions().get(function))

    def call_kernel(self, kernel: Function, args: Args, kwargs: Kwargs) -> Any:
        return self._call(kernel, args, kwargs)

    def call_method(self, name: str, args: Args, kwargs: Kwargs) -> Any:
        """An operator on a real tensor arrives here too, and is recorded as one on a proxy is."""
        if name.startswith("__") and name not in ("__index__", "__bool__"):
            if hasattr(operator, name):
                return self.record("call_function", getattr(operator, name), args)
            if hasattr(operator, forward := name.replace("__r", "__", 1)):
                return self.record("call_function", getattr(operator, forward), args[::-1])
        if name in ("numpy", "__array__"):
            return self.ask(_as_array, args[0])
        member = patches.tensor_member(name)
        if member in self._intercepted:
            return self._call(member, args, kwargs)
        return self.record("call_method", name, args, kwargs)

    def get_attribute(self, tensor: Any, name: str) -> Any:
        return self.record("call_function", getattr, (tensor, name), name=name)

    def call_layer(self, layer: Any, eager: Function, args: Args, kwargs: Kwargs) -> Any:
        is_root = layer is self.members.root and not self.place.module_path
        path = self.members.path_of(layer)
        self.state.extend()
        intercepted = not is_root and self._interception.matches_layer(layer, path)
        with self.place.inside(path):
            if intercepted or (not is_root and _is_leaf(layer, self.state)):
                count = self.members.parameter_count(layer)
                facts: dict[str, Any] = {"intercepted": intercepted, "parameter_count": count}
                return self.record("call_module", path, args, kwargs, **facts)
            self._patched.cover(layer.forward)
            return eager(layer, *args, **kwargs)

    def call_py_layer(self, py_layer: Any, args: Args, kwargs: Kwargs) -> Any:
        self._patched.cover(py_layer.forward)
        intercepted = self._interception.matches_function(py_layer)
        target = PyLayerCall(py_layer)
        return self.record("call_function", target, args, kwargs, intercepted=intercepted)

    def enter_region(self, region: Region) -> None:
        self._blocks[-1].enter(region)
        self._fetched.append({})
        self._grad_modes.append(paddle.is_grad_enabled())

    def exit_region(self) -> None:
        self._blocks[-1].leave()
        self._fetched.pop()
        self._grad_modes.pop()

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        self.place.refuse(cause, remedy)

    def _call(self, function: Function, args: Args, kwargs: Kwargs, **facts: Any) -> Any:
        intercepted = self._interception.matches_function(function)
        return self.record(
            "call_function", function, args, kwargs, intercepted=intercepted, **facts
        )

    def _follow_grad_mode(self) -> None:
        block, is_enabled = self._blocks[-1], paddle.is_grad_enabled()
        if is_enabled == self._grad_modes[-1]:
            block.leave_implicit()
        elif not block.in_implicit_region:
            block.enter(patches.grad_region(is_enabled), is_implicit=True)

    def _evaluate(self, op: str, target: Any, arguments: Any, intercepted: bool) -> Any:
        if nest.leaves(arguments, UnknownProxy) or (intercepted and not self._has_inputs):
            return _UNKNOWN
        callee = callee_of(op, target, self.members.fetch)
        with self.machine.running():
            args, kwargs = nest.unpack(nest.map_leaves(self.symbolic, arguments))
            if intercepted:
                result = self.opaque_calls.add(self.machine, callee, args, kwargs)
            else:
                result = callee(*args, **kwargs)
            return self.machine.lift(values.pack(result))

    def symbolic(self, leaf: Any) -> Any:
        """What a proxy or a real tensor is on the machine."""
        if isinstance(leaf, PaddleProxy):
            return self._own(leaf).symbolic
        return self.machine.lift(leaf)

    def _own(self, proxy: PaddleProxy) -> PaddleProxy:
        if proxy.tracer is not self:
            self.refuse(
                f"`{proxy.node}` is left over from another trace",
                "Do not keep traced tensors in globals or caches between calls.",
            )
        return proxy

    def _nodes(self, value: Any) -> Any:
        """A nest as a node's arguments hold it."""

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, PaddleProxy):
                return self._own(leaf).node
            if isinstance(leaf, values.Symbolic):
                self.refuse(
                    "a tensor from inside a call that is kept whole is used outside it",
                    "Return the tensor from that call.",
                )
            if bridge.is_real(leaf):
                return self._get_attr(leaf)
            # The model may go on to change the array.
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        return nest.map_leaves(convert, value)

    def _get_attr(self, tensor: Any) -> Node:
        for fetched in self._fetched:
            if id(tensor) in fetched:
                return fetched[id(tensor)]
        symbolic = self.machine.lift(tensor)
        node = self._fetched[-1][id(tensor)] = self._add(
            *("get_attr", self.members.path_of(tensor), (), {}),
            symbolic if self._has_inputs else _UNKNOWN,
            role=self.members.role_of(tensor),
            parameter_count=self.members.parameter_count(tensor),
        )
        return node

    def _add(
        self, op: str, target: Any, args: Args, kwargs: Kwargs, result: Any, **facts: Any
    ) -> Node:
        facts = {"module_path": self.place.module_path, "source": self.place.source, **facts}
        return self.graph.create_node(op, target, args, kwargs, spec=_spec_of(result), **facts)

    def _proxy(self, node: Node, value: Any) -> Any:
        """`value` as the model sees it: a proxy, or real containers with proxies in them."""
        if value is _UNKNOWN or not self._has_inputs:
            return UnknownProxy(node, self)
        if isinstance(value, values.Symbolic):
            return (TensorProxy if isinstance(value, SymbolicTensor) else SizeProxy)(
                node, self, value
            )
        if not nest.leaves(value, values.Symbolic):
            return nest.unpack(value)
        form = getattr(value, "form", None)
        items = {}
        for position, (key, item) in enumerate((nest.children(value) or {}).items()):
            pick: Function = getattr if form == "object" else operator.getitem
            args = node, position if form == "tuple" else key
            part = self._add("call_function", pick, args, {}, item, source=node.source)
            self._blocks[-1].spare.append(part)
            items[key] = self._proxy(part, item)
        if form is not None:
            return nest.Record(value.kind, form, items).build()
        return items if type(value) is dict else type(value)(items.values())

    def _cond(
        self,
        pred: Any,
        true_fn: control.Arm = None,
        false_fn: control.Arm = None,
        *_: Any,
        **__: Any,
    ) -> Any:
        arms = []

        def traced(arm: control.Arm) -> Callable[[], Any]:
            def run() -> Any:
                self._blocks.append(Block(self.graph))
                self._fetched.append({})
                with patches.handled_by(self):
                    result = values.pack(arm() if arm else None)
                    arms.append(self._blocks.pop().finish(self._nodes(result)))
                self._fetched.pop()
                return nest.map_leaves(self.symbolic, result)

            return run

        predicate, result = self._nodes(pred), _UNKNOWN
        if self._has_inputs:
            with self.machine.running():
                arguments = self.symbolic(pred), traced(true_fn), traced(false_fn)
                result = values.pack(control.cond(self.machine, *arguments))
        else:
            traced(true_fn)()
            traced(false_fn)()
        place: dict[str, Any] = {"module_path": self.place.module_path, "source": self.place.source}
        node = regions.branch(self.graph, predicate, *arms, spec=_spec_of(result), **place)
        return self._proxy(node, result)


def _spec_of(result: Any) -> Any:
    return None if result is _UNKNOWN else values.spec_of(result)


def _as_array(tensor: SymbolicTensor) -> np.ndarray:
    return np.array(const_eval.fixed_elements(tensor.read(), ".numpy()"))


def _is_shape(target: Any, args: Args) -> bool:
    return target is getattr and args[1] == "shape"


def _is_leaf(top: Any, state: SavedState) -> bool:
    """A built-in layer stays one node, unless the user's code has got into it or changed it."""
    if type(top).__module__ == _CONTAINERS:
        return False
    return all(
        type(layer).__module__.startswith(_BUILT_IN)
        and not (layer._forward_pre_hooks or layer._forward_post_hooks or "forward" in vars(layer))
        and not state.is_reconfigured(layer)
        for layer in layers_under(top)
    )
