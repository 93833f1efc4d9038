"""The canonical graph: framework-neutral, pure, fully typed and immutable."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs
import numpy as np

from crossfx.errors import GraphError, InputError
from crossfx.ir import dims, nest
from crossfx.ir.contract import CallContract
from crossfx.ir.convention import Convention
from crossfx.ir.dims import Condition, ShapeEnv, SymDim
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import Spec, TensorSpec, tensor_specs

Role = Literal["parameter", "buffer", "constant"]


@attrs.frozen(eq=False)
class Weight:
    """A named tensor beside the graph. `load` is None when the model has no data for it."""

    name: str
    spec: TensorSpec
    role: Role
    load: Callable[[], np.ndarray] | None = attrs.field(repr=False)
    trainable: bool = False

    def array(self) -> np.ndarray:
        """The data, which may be the model's own memory: never write to it."""
        if self.load is None:
            raise InputError(
                f"the weight {self.name!r} has no data, as on the meta device or under LazyGuard. "
                'Load the weights and trace again, or use to_relax(..., params="inputs").'
            )
        return self.load()

    def checksum(self) -> int:
        """Tells whether the data has changed since it was last asked for."""
        return zlib.crc32(np.ascontiguousarray(self.array()).reshape(-1).view(np.uint8).data)


@attrs.frozen(eq=False)
class Opaque:
    """The target of an intercepted call. Its node keeps the call's args and kwargs.

    `subject` is the live layer or function, and None in a loaded file. `names` are those by which
    a converter can ask for it: its own first, then those of its base classes. `is_checked` says
    that the sizes of its result come from trial runs, so that every run must check them.
    """

    names: tuple[str, ...]
    subject: Any = attrs.field(default=None, repr=False)
    is_checked: bool = attrs.field(default=False, repr=False)

    @property
    def name(self) -> str:
        return self.names[0]

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.subject(*args, **kwargs)

    def __str__(self) -> str:
        return f"intercepted {self.name}"


@attrs.frozen
class Signature:
    """How a model is called: for each argument a nest of input nodes and constants.

    The first `positional` arguments were traced by position, and the others by keyword.
    """

    arguments: Mapping[str, nest.Nest] = attrs.Factory(dict)
    positional: int = 0
    convention: Convention = attrs.field(factory=Convention, eq=False)


class CanonicalGraph(Graph):
    """Made by a `Builder`.

    Placeholders and get_attr nodes are tensors; the latter name an entry of `weights`. A call's
    target is an `Op` (operands in args, attributes in kwargs), an `Opaque`, or ``operator.getitem``
    on one with several results. The output node holds the model's result, and under the kwarg
    ``writes`` the final value of each input that the model overwrites. `results` maps the name of
    a written node to the nodes that hold its value, with None for any that was not needed.

    Whether a reshape shares memory, and so what a write reaches, can depend on an input's strides.
    `layouts` then has, for that input's name, its axes from outermost to innermost as traced.
    """

    def __init__(self, parent: CanonicalGraph | None = None) -> None:
        super().__init__(parent)
        self.weights: dict[str, Weight] = parent.weights if parent else {}
        self.shapes: ShapeEnv = parent.shapes if parent else ShapeEnv()
        self.signature = Signature()
        self.results: dict[str, nest.Nest] = {}
        self.layouts: dict[str, tuple[int, ...]] = {}
        self.framework = ""
        self.frozen = False

    @property
    def inputs(self) -> list[Node]:
        return self.placeholders

    @property
    def contract(self) -> CallContract:
        specs = nest.map_leaves(lambda node: node.spec, dict(self.signature.arguments), Node)
        return CallContract(specs, self.shapes.guards, self.signature.convention)

    @property
    def result(self) -> nest.Nest:
        """The model's result, as a nest of nodes, dims and constants."""
        return self.output_node.args[0]

    @property
    def writes(self) -> Mapping[str, Node]:
        """The final value of each overwritten input, by the name of its placeholder."""
        return self.output_node.kwargs.get("writes", {})

    @property
    def outputs(self) -> list[Node]:
        """The tensors of the result, followed by the writes."""
        return nest.leaves(self.output_node.arguments, Node)

    def weight_of(self, node: Node) -> Weight:
        """What a get_attr node names."""
        return self.weights[target_of(node, str)]

    def touch(self) -> None:
        if self.frozen:
            raise GraphError("a canonical graph is immutable. Edit Traced.graph instead.")

    def eliminate_dead_code(self) -> bool:
        """A node without users stays if it checks sizes, or binds one that is used later."""
        bound = {node: names for node in self.nodes if (names := sizes_bound_by(node))}
        mentioned: set[str] = set()
        changed = False
        for node in reversed(self.nodes):
            if node.users or _has_effect(node) or not mentioned.isdisjoint(bound.get(node, ())):
                mentioned |= _sizes_mentioned_by(node) if bound else set()
            else:
                self.erase_node(node)
                changed = True
        return changed

    def _fault(self, node: Node, defined: set[Node], names: set[str]) -> str | None:
        """Also checks each node's spec against its op's shape rule."""
        fault = super()._fault(node, defined, names)
        if fault or node.op == "output":
            return fault
        if isinstance(node.target, Opaque):
            return None if tensor_specs(node.spec) else "has no tensor among its results."
        if node.op == "placeholder":
            return None if isinstance(node.spec, TensorSpec) else "is an input but not a tensor."
        expected = self._expected_spec(node)
        return None if expected == node.spec else f"has the spec {node.spec}, not {expected}."

    def _expected_spec(self, node: Node) -> Spec:
        if node.op == "get_attr" and node.target in self.weights:
            return self.weight_of(node).spec
        operands = nest.map_leaves(lambda used: used.spec, node.args, Node)
        if node.target is operator.getitem:
            return (nest.children(operands[0]) or {}).get(operands[1])
        if not hasattr(node.target, "infer"):
            raise GraphError(f"{node} has the target {node.target!r}, which is not canonical.")
        shapes = self.shapes.copy()
        if data_symbols_in(operands):
            shapes.asserted = self.shapes.asserted.union(
                nest.leaves([n.arguments for n in self.nodes], Condition)
            )
        with shapes.activate():
            return node.target.infer(*operands, **node.kwargs)


def sizes_bound_by(node: Node) -> set[str]:
    """The data-dependent symbols that get their values from the axes of this node's result."""
    if not isinstance(node.target, Opaque) and getattr(node.target, "name", "") != "dynamic_iota":
        return set()
    axes = [size for spec in tensor_specs(node.spec) for size in spec.shape]
    given = data_symbols_in([used.spec for used in node.all_input_nodes])
    return data_symbols_in([size for size in axes if dims.symbol_name(size)]) - given


def data_symbols_in(value: nest.Nest) -> set[str]:
    """The data-dependent symbols in a nest's specs, dims and conditions."""
    shapes = [spec.shape for spec in tensor_specs(value)]
    return set().union(*map(dims.data_symbols, nest.leaves((value, shapes), SymDim | Condition)))


def _sizes_mentioned_by(node: Node) -> set[str]:
    inner = [n for body in nest.leaves(node.arguments, CanonicalGraph) for n in body.walk()]
    return data_symbols_in([(each.spec, each.arguments) for each in (node, *inner)])


def _has_effect(node: Node) -> bool:
    if isinstance(node.target, Opaque):
        return node.target.is_checked
    return node.op in ("placeholder", "output") or node.spec is None
