"""A canonical graph made ready for comparison: fixed sizes, no subgraphs, one level of detail."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from crossfx.comparison.numerics.tolerance import epsilon
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import specs_of
from crossfx.ir.node import Node
from crossfx.ir.source import Origin
from crossfx.ir.specs import TensorSpec

RECURRENT = ("rnn", "gru", "lstm")
# Ports often spell these out, and their insides hold weights or hide several causes.
_OFTEN_SPELLED_OUT = (("attention",), RECURRENT)
_VIEWS = ("reshape", "transpose", "broadcast_to", "getitem")
_WEIGHT_MOVES = ("reshape", "transpose", "broadcast_to", "slice", "flip", "concat", "cast")


class FlatGraph:
    """`weight_only` nodes only rearrange weights. `input_dependent` nodes depend on the inputs.

    `idle` holds, for a value, the user's calls that returned it unchanged, such as a dropout.
    """

    def __init__(self, graph: CanonicalGraph) -> None:
        self.graph = graph
        self.nodes = [node for node in graph.nodes if node.op != "output"]
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.outputs: list[Node] = nest.leaves(graph.result, Node)
        self.idle: dict[Node, list[Origin]] = {}
        self.weight_only: set[Node] = set()
        self.input_dependent: set[Node] = set()
        for node in self.nodes:
            operands = node.all_input_nodes
            if node.op == "placeholder" or not self.input_dependent.isdisjoint(operands):
                self.input_dependent.add(node)
            elif self._is_weight(node) or (
                op_name(node) in _WEIGHT_MOVES
                and node.spec.dtype in dtypes.FLOATS
                and self.weight_only.issuperset(operands)
            ):
                self.weight_only.add(node)

    def users(self, node: Node) -> list[Node]:
        return [user for user in node.users if user.op != "output"]

    def operands(self, node: Node) -> list[Node]:
        """What `node` takes, weights aside."""
        return [used for used in node.all_input_nodes if used not in self.weight_only]

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def leads_to(self, start: Node, end: Node) -> bool:
        """Whether `end` is `start` or depends on it."""
        seen, pending = {end}, [end]
        while pending and start not in seen:
            for used in pending.pop().all_input_nodes:
                if used not in seen and self.position[used] >= self.position[start]:
                    seen.add(used)
                    pending.append(used)
        return start in seen

    def _is_weight(self, node: Node) -> bool:
        if node.op != "get_attr" or node.spec.dtype not in dtypes.FLOATS:
            return False
        return self.graph.weights[node.target].role != "constant"


class Frontier:
    """Yields nodes in the graph's order, or against it, while more are being added."""

    def __init__(self, flat: FlatGraph, nodes: Iterable[Node], backward: bool = False) -> None:
        self._flat, self._sign = flat, -1 if backward else 1
        self._heap: list[int] = []
        self._seen: set[Node] = set()
        self.add(nodes)

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._seen:
                self._seen.add(node)
                heapq.heappush(self._heap, self._sign * self._flat.position[node])

    def __iter__(self) -> Iterator[Node]:
        while self._heap:
            yield self._flat.nodes[abs(heapq.heappop(self._heap))]


def op_name(node: Node) -> str:
    if node.op != "call_function":
        return node.op
    if node.target is operator.getitem:
        return "getitem"
    return node.target.name if hasattr(node.target, "family") else "opaque"


def family(node: Node) -> str:
    return getattr(node.target, "family", "")


def is_tensor(node: Node) -> bool:
    return isinstance(node.spec, TensorSpec)


def is_view(node: Node) -> bool:
    """Whether `node` holds its operand's values, all of them and no others."""
    if op_name(node) == "cast":
        return not loses_precision(node)
    return op_name(node) in _VIEWS


def loses_precision(cast: Node) -> bool:
    before, after = cast.args[0].spec.dtype, cast.spec.dtype
    if before not in dtypes.FLOATS:
        return after == "bool"
    return after not in dtypes.FLOATS or epsilon(after) > max(epsilon(before), epsilon("float32"))


def viewed(node: Node) -> Node:
    """The node whose values `node` holds."""
    while is_view(node) and is_tensor(node.args[0]):
        node = node.args[0]
    return node


def common_level(left: CanonicalGraph, right: CanonicalGraph) -> tuple[FlatGraph, FlatGraph]:
    """Both graphs, with each large op that only one of them keeps whole spelled out."""
    names = [[op_name(node) for node in graph.walk()] for graph in (left, right)]
    spelled_out = [
        name
        for group in _OFTEN_SPELLED_OUT
        if len({sum(name in group for name in side) for side in names}) > 1
        and (group is not RECURRENT or not all(set(group) & set(side) for side in names))
        for name in group
    ]
    return flatten(left, spelled_out), flatten(right, spelled_out)


def flatten(graph: CanonicalGraph, spelled_out: Collection[str] = ()) -> FlatGraph:
    """A cond becomes both of its arms and a choice, so that the layers of each are paired."""
    if not any(op_name(node) in ("cond", *spelled_out) for node in graph.nodes):
        return FlatGraph(graph)
    with Builder(framework=graph.framework) as builder:
        inputs = [builder.input(node.name, node.spec) for node in graph.inputs]
        values = _inline(graph, inputs, spelled_out)
        for name, result in graph.results.items():
            builder.record(name, _look_up(result, values))
        return FlatGraph(builder.finish(_look_up(graph.result, values)))


def _inline(
    graph: CanonicalGraph, inputs: Sequence[Value], spelled_out: Collection[str]
) -> dict[Node, Any]:
    builder = Builder.current()
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))

    def result_of(body: CanonicalGraph, operands: Any) -> Any:
        return _look_up(body.result, _inline(body, nest.leaves(operands, Value), spelled_out))

    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        args, kwargs = _look_up(node.arguments, values)
        with builder.at(*(node.origins or builder.origins)):
            if node.op == "get_attr":
                values[node] = builder.weight(graph.weights[node.target])
            elif node.target is operator.getitem:
                values[node] = (nest.children(args[0]) or {})[args[1]]
            elif node.target is ops.cond:
                arms = [result_of(kwargs[arm], args[1:]) for arm in ("then", "otherwise")]
                values[node] = [ops.where(args[0], *pair) for pair in zip(*arms, strict=True)]
            elif op_name(node) in spelled_out:
                values[node] = result_of(node.target.definition(specs_of(args), kwargs), args)
            else:
                values[node] = builder.emit(node.target, args, kwargs, node.spec)
    return values


def _look_up(value: Any, values: Mapping[Node, Any]) -> Any:
    return nest.map_leaves(values.__getitem__, value, Node)
