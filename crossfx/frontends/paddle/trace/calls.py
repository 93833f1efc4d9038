"""Carries out one written call on the evaluator, for the tracer and for a replay alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, get_args

import attrs
import paddle

from crossfx.frontends.common import opaque
from crossfx.frontends.common.opaque import Behaviour
from crossfx.frontends.common.opaque.shapes import symbolic_sizes
from crossfx.frontends.common.opaque.trials import Trials
from crossfx.frontends.paddle import bridge, const_eval, routing
from crossfx.frontends.paddle.fake import values
from crossfx.frontends.paddle.fake.evaluator import SymbolicEvaluator
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.graph import Opaque, Role, data_symbols_in
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.canonical.op import specs_of
from crossfx.ir.interception import ObjectCall
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec, tensor_specs

_LEAF = Opaque(("leaf",))


@attrs.frozen
class PyLayerCall:
    """The target of a node that applies a PyLayer, and so keeps its backward."""

    py_layer: Any

    @property
    def subject(self) -> Any:
        return self.py_layer

    @property
    def __name__(self) -> str:
        return self.py_layer.__name__

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.py_layer.apply(*args, **kwargs)

    def __str__(self) -> str:
        return f"{self.py_layer.__name__}.apply"


def callee_of(op: str, target: Any, fetch: Callable[[str], Any]) -> Function:
    """What a call_module, call_method or call_function node calls."""
    if op == "call_module":
        return fetch(target)
    if op == "call_method":
        return lambda receiver, *args, **kwargs: getattr(receiver, target)(*args, **kwargs)
    return routing.routed(target)


def subject_of(callee: object) -> Any:
    return callee.subject if isinstance(callee, PyLayerCall | ObjectCall) else callee


@attrs.define
class LeafCalls:
    """Spares a built-in layer a second run on like operands, as each later call of a model has.

    Only a result in memory of its own is stood in for, and only where it depends on the inputs.
    """

    evaluator: SymbolicEvaluator
    _results: dict[Hashable, tuple[TensorSpec, bool]] = attrs.Factory(dict)
    _unknown: set[Node] = attrs.Factory(set)

    def call(self, layer: Function, /, *args: Nest, **kwargs: Nest) -> Nest:
        if kwargs or not all(map(self._is_unknown, args)):
            return layer(*args, **kwargs)
        key = id(layer), paddle.is_grad_enabled(), *((x.spec, x.stop_gradient) for x in args)
        if key in self._results:
            spec, stop_gradient = self._results[key]
            value = Builder.current().emit(_LEAF, [x.read() for x in args], {}, spec)
            return SymbolicTensor(Cell(value), stop_gradient)
        writes, result = self.evaluator.write_count, layer(*args)
        if self.evaluator.write_count == writes and self._is_unknown(result):
            cell = result.cell
            if cell.base is cell and not any(cell.may_share_memory(x.cell) for x in args):
                self._results[key] = result.spec, result.stop_gradient
        return result

    def _is_unknown(self, value: object) -> bool:
        """Whether it is a tensor whose elements, but not its sizes, depend on the inputs' data."""
        if type(value) is not SymbolicTensor or data_symbols_in(value.spec):
            return False
        node = value.read().node
        if const_eval.known_ancestors(node, get_args(Role), self._unknown) is None:
            self._unknown.add(node)
        return node in self._unknown


@attrs.define
class OpaqueCalls:
    """Adds intercepted calls to the canonical graph. A replay reuses what the trace found out.

    `last` is the behaviour of the latest one.
    """

    last: Behaviour | None = None
    _known: dict[opaque.CallKey, Behaviour] = attrs.Factory(dict)

    def add(
        self, evaluator: SymbolicEvaluator, callee: object, args: Arguments, kwargs: Keywords
    ) -> Nest:
        subject = subject_of(callee)
        arguments = evaluator.lift(values.pack((args, kwargs)))
        operands, tensors = values.canonical(arguments), nest.leaves(arguments, SymbolicTensor)
        key = opaque.CallKey(subject, specs_of(operands))
        if key not in self._known:
            self._known[key] = _observe(evaluator, callee, specs_of(operands))
        self.last = self._known[key]
        result = self.last.emit(subject, operands, [tensor.cell for tensor in tensors])
        return nest.unpack(evaluator.fresh(result, arguments))


def _observe(outer: SymbolicEvaluator, callee: Any, arguments: Nest) -> Behaviour:
    """Without data if the body can be traced, and otherwise by running it on made-up data."""
    model, builder = outer.model, Builder(parent=Builder.current())
    evaluator, builder.refusals = SymbolicEvaluator(model, outer.place), {}
    # What the body keeps between calls is its converter's business, and no part of the graph.
    with (
        builder,
        opaque.attempt(outer.place) as attempt,
        PaddleModel(subject_of(callee)).preserved(),
        evaluator.running(),
    ):
        inputs = evaluator.fresh(
            nest.map_leaves(lambda x: builder.input("x", x), arguments, TensorSpec)
        )
        operands = nest.leaves(inputs, SymbolicTensor)
        args, kwargs = nest.unpack(inputs)
        result = evaluator.lift(values.pack(callee(*args, **kwargs)))
        spec = specs_of(values.canonical(result))
    if not attempt.has_succeeded or opaque.hides_sizes(spec):
        return _observe_real_runs(outer, callee, arguments)
    behaviour = Behaviour.of(
        tensor_specs(arguments),
        spec,
        [*operands, *nest.leaves(result, SymbolicTensor)],
        [tensor.cell.is_mutated for tensor in operands],
        lambda first, second: first.cell.may_share_memory(second.cell),
    )
    has_guess = bool(builder.refusals) and bool(symbolic_sizes(arguments))
    return attrs.evolve(behaviour, is_checked=attempt.assumes or has_guess)


def _observe_real_runs(evaluator: SymbolicEvaluator, callee: Any, arguments: Nest) -> Behaviour:
    owner = getattr(callee, "__self__", callee)
    if isinstance(owner, paddle.nn.Layer) and not all(map(bridge.has_data, owner.parameters())):
        evaluator.refuse(
            "an intercepted layer that cannot be traced must be run, but its weights have no data",
            "Initialise that layer's weights.",
        )
    trials = Trials(
        PaddleModel(subject_of(callee)),
        callee,
        arguments,
        lambda position, array: bridge.from_numpy(array),
        lambda first, second: first._is_shared_buffer_with(second),
    )
    with routing.handled_by(None), paddle.no_grad():
        return trials.observe(None)[0]
