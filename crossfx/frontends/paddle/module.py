"""A written graph as a `paddle.nn.Layer`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import paddle

from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.model import Members, follow
from crossfx.frontends.paddle.trace.calls import callee_of
from crossfx.frontends.paddle.trace.patches import Args, Kwargs
from crossfx.ir import nest
from crossfx.ir.contract import CallContract
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.interpreter import Interpreter


class GraphRunner(Interpreter):
    """Runs a graph so that a trace sees all of it: kernels, and both arms of a branch."""

    def run_node(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        if node.op == "call_function" and not subgraphs(node):
            return callee_of(node.op, node.target, self.fetch)(*args, **kwargs)
        return super().run_node(node, args, kwargs)

    def run_branch(
        self, node: Node, predicate: Any, then: Graph, otherwise: Graph, operands: Sequence[Any]
    ) -> Any:
        return paddle.static.nn.cond(
            predicate, lambda: self.run(then, operands), lambda: self.run(otherwise, operands)
        )


class GraphLayer(paddle.nn.Layer):
    """Holds the model's own sublayers and tensors, under the same names.

    It takes any sizes, unless the model's code read them while it was traced.
    """

    def __init__(
        self, graph: Graph, members: Members, inputs: Inputs | None, reads_sizes: bool
    ) -> None:
        super().__init__()
        # Past Layer.__setattr__, and under names that no sublayer can have taken.
        self.__dict__.update({"<graph>": graph, "<contract>": _contract(inputs, reads_sizes)})
        root = members.root
        if root is not None:
            self.training = root.training
            for table in _TABLES:
                getattr(self, table).update(getattr(root, table))
        for name, outsider in members.outsiders.items():
            setattr(self, name, outsider)

    def call_signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [node.target for node in vars(self)["<graph>"].placeholders]
        return inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        graph, contract = vars(self)["<graph>"], vars(self)["<contract>"]
        if contract is not None and list(contract.specs) == list(self.call_signature().parameters):
            arguments = contract.bind(args, kwargs)
            contract.match(arguments, _spec_of)
        else:
            try:
                arguments = self.call_signature().bind(*args, **kwargs).arguments
            except TypeError as error:
                raise InputError(f"{error}. Pass {self.call_signature()}, as traced.") from None
        return GraphRunner(lambda path: follow(self, path)).run(graph, list(arguments.values()))


_TABLES = ("_sub_layers", "_parameters", "_buffers", "_non_persistable_buffer_names_set")


def _spec_of(value: Any) -> TensorSpec | None:
    return bridge.spec_of(value) if isinstance(value, paddle.Tensor) else None


def _contract(inputs: Inputs | None, reads_sizes: bool) -> CallContract | None:
    if inputs is None or reads_sizes or inputs.shapes.examples:
        return inputs.contract if inputs else None
    names = (f"size{index}" for index in itertools.count())

    def of_any_size(spec: TensorSpec) -> TensorSpec:
        return TensorSpec([size and next(names) for size in spec.shape], spec.dtype)

    return CallContract(nest.map_leaves(of_any_size, dict(inputs.specs), TensorSpec), {})
