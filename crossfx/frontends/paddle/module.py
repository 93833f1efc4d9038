"""A written graph as a `paddle.nn.Layer` that runs generated code."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
import warnings
from collections.abc import Callable

import attrs
import paddle

from crossfx.errors import CrossfxWarning, InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.rebuilding import Numbered, install_members
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.trace.calls import PyLayerCall, callee_of
from crossfx.ir import dims, nest
from crossfx.ir.contract import CallContract
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.code import Code, write_code
from crossfx.ir.written.expressions import Dialect
from crossfx.ir.written.interpreter import GraphWalker
from crossfx.ir.written.parameters import bind_call, defaults_of, signature_of

# The key in a layer's __dict__, which no sublayer can have taken.
_PROGRAM = "<program>"


def _spell(value: object) -> str | None:
    if isinstance(value, paddle.base.core.DataType) and hasattr(paddle, value.name.lower()):
        return f"paddle.{value.name.lower()}"
    is_cpu = isinstance(value, paddle.base.core.Place) and value.is_cpu_place()
    return "paddle.CPUPlace()" if is_cpu or isinstance(value, paddle.CPUPlace) else None


DIALECT = Dialect(
    "paddle",
    "paddle.static.nn.cond",
    PaddleModel.sublayer_table,
    _spell,
    lambda target: target.py_layer.apply if isinstance(target, PyLayerCall) else target,
)


class GraphRunner(GraphWalker):
    """Runs a graph so that a trace sees all of it: kernels, and both arms of a branch."""

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> object:
        if node.op == "call_function" and not subgraphs(node):
            return callee_of(node.op, node.target, self.fetch)(*args, **kwargs)
        return super().run_node(node, args, kwargs)

    def run_branch(self, predicate: Nest, then: Graph, otherwise: Graph, inputs: Arguments) -> Nest:
        return paddle.static.nn.cond(
            predicate, lambda: self.run(then, inputs), lambda: self.run(otherwise, inputs)
        )


class _PlaceKeepingRunner(GraphRunner):
    """Gives a trace of the module the model's own module paths and lines."""

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> object:
        place = TraceLocation.current()
        assert place is not None
        outer = place.replayed, place.scope
        try:
            with place.replaying(node):
                return super().run_node(node, args, kwargs)
        finally:
            place.replayed, place.scope = outer


@attrs.frozen
class _LayerCode:
    """What a GraphLayer runs, and for which calls that holds.

    With `takes_any_size`, the contract is checked as if each size were 1. A copy has no `graph`.
    """

    code: Code
    signature: inspect.Signature
    contract: CallContract | None
    takes_any_size: bool
    graph: Graph | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _LayerCode, (self.code, self.signature, self.contract, self.takes_any_size)


class _Forward:
    """A layer's own generated function. As with a method, `to_static` can put another over it."""

    def __get__(self, layer: GraphLayer | None, owner: type) -> object:
        if layer is None:
            return self
        graph, place = vars(layer)[_PROGRAM].graph, TraceLocation.current()
        if graph is None or place is None or place.module_path:
            return types.MethodType(vars(layer)["<forward>"], layer)
        runner = _PlaceKeepingRunner(functools.partial(PaddleModel.follow, layer))
        return lambda *args: runner.run(graph, args)


class Holder(Numbered, paddle.nn.Layer):
    """Stands where the model has a layer that was traced through, and holds what that used."""

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __bool__(self) -> bool:
        return True


class GraphLayer(Numbered, paddle.nn.Layer):
    """Runs the code of a graph on the model's weights, which it holds under the same names.

    It takes any sizes, unless the model's code read them while it was traced.
    """

    forward = _Forward()

    def __init__(
        self, graph: Graph, model: ModelIndex, inputs: Inputs | None, reads_sizes: bool
    ) -> None:
        super().__init__()
        self.training = model.root.training
        install_members(self, graph, model, Holder)
        signature = signature_of(graph.placeholders, defaults_of(graph))
        contract, takes_any_size = None, False
        if inputs and list(inputs.specs) == [node.target for node in graph.placeholders]:
            takes_any_size = not reads_sizes and not inputs.shapes.examples
            contract = _of_any_size(inputs.contract) if takes_any_size else inputs.contract
        code = write_code(graph, DIALECT)
        self._load(_LayerCode(code, signature, contract, takes_any_size, graph))

    def call_signature(self) -> inspect.Signature:
        return self._program().signature

    def check_call(self, args: Arguments, kwargs: Keywords) -> list[object]:
        """A value for each placeholder. Raises InputError if the trace does not hold for them."""
        contract, signature = self._program().contract, self._program().signature
        if contract is not None:
            arguments = contract.bind(args, kwargs)
            if paddle.in_dynamic_mode():
                contract.match(arguments, self._describer())
            return list(arguments.values())
        return bind_call(signature, args, kwargs)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return super().__call__(*self.check_call(args, kwargs))

    def __getstate__(self) -> dict[str, object]:
        """Without the function, or what `to_static` made of it, since neither can be pickled."""
        state = {key: x for key, x in vars(self).items() if key not in ("<forward>", "forward")}
        return {**state, "_original_funcs": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._load(self._program())

    def _program(self) -> _LayerCode:
        return vars(self)[_PROGRAM]

    def _load(self, program: _LayerCode) -> None:
        forward = program.code.starting_with("check_if_static", _check_if_static).compile()
        self.__dict__.update({_PROGRAM: program, "<forward>": forward})
        if "code" not in self._sub_layers | self._parameters | self._buffers:
            self.__dict__["code"] = program.code.source

    def _describer(self) -> Callable[[object], TensorSpec | None]:
        takes_any_size = self._program().takes_any_size

        def describe(value: object) -> TensorSpec | None:
            if not isinstance(value, paddle.Tensor | paddle.pir.Value):
                return None
            if takes_any_size:
                return TensorSpec([1] * value.ndim, bridge.dtype_name(value.dtype))
            return bridge.spec_of(value)

        return describe


@paddle.jit.not_to_static
def _check_if_static(layer: GraphLayer, *values: object) -> None:
    """`paddle.jit.save` calls only `forward`, and the program that it writes checks nothing."""
    if paddle.in_dynamic_mode():
        return
    contract = layer._program().contract
    if contract is None:
        return
    if layer._program().takes_any_size:
        contract.match(dict(zip(contract.specs, values, strict=True)), layer._describer())
        return
    given = nest.leaves(nest.pack(values, _is_static), paddle.pir.Value)
    traced = nest.leaves(dict(contract.specs), TensorSpec)
    for value, spec in zip(given, traced, strict=False):
        pairs = list(zip(value.shape, spec.shape, strict=False))
        fits = all(size == dim or dims.symbol_name(dim) for size, dim in pairs)
        if not fits or value.ndim != spec.ndim or bridge.dtype_name(value.dtype) != spec.dtype:
            raise InputError(
                f"an input is declared as {bridge.dtype_name(value.dtype)}{value.shape}, but the "
                f"trace holds only for {spec}. Declare that, or trace with dynamic=."
            )
    if contract.guards:
        guards = " and ".join(map(str, contract.guards))
        message = f"the trace holds only when {guards}, which a static program will not check."
        warnings.warn(message, CrossfxWarning, stacklevel=2)


def _is_static(value: object) -> bool:
    return isinstance(value, paddle.pir.Value)


def _of_any_size(contract: CallContract) -> CallContract:
    names = (f"size{index}" for index in itertools.count())

    def of_any_size(spec: TensorSpec) -> TensorSpec:
        return TensorSpec([next(names) for _ in spec.shape], spec.dtype)

    specs = nest.map_leaves(of_any_size, dict(contract.specs), TensorSpec)
    return attrs.evolve(contract, specs=specs, guards={})
