"""A canonical graph made ready for comparison: fixed sizes, no subgraphs, one level of detail."""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Collection, Iterable, Iterator

from crossfx.comparison.numerics.layouts import Shape
from crossfx.comparison.numerics.tolerance import epsilon
from crossfx.comparison.report.findings import Place
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.op import Op, Trait, has_trait
from crossfx.ir.canonical.rewrite import inline, rewrite
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec

RECURRENT = (ops.rnn, ops.gru, ops.lstm)
# Ports often spell these out, and their insides hold weights or hide several causes.
_OFTEN_SPELLED_OUT = ((ops.attention,), RECURRENT)


class OutputPicker(Opaque):
    """The target of a call of the user's `outputs` function. Its subject takes and gives arrays."""


class FlatGraph:
    """A graph without subgraphs, and what its nodes depend on.

    `weight_only` nodes only rearrange weights, and `input_dependent` nodes depend on the inputs.
    `outputs` has the `returned` tensors, and then the last values of the inputs in `writes`.
    `idle` holds, for a value, the user's calls that returned it unchanged, such as a dropout.
    """

    def __init__(self, graph: CanonicalGraph) -> None:
        self.graph = graph
        self.nodes = [node for node in graph.nodes if node.op != "output"]
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.outputs, self.returned = graph.outputs, len(nest.leaves(graph.result, Node))
        inputs = {node.name: node for node in graph.inputs}
        self.writes = {inputs[name]: node for name, node in graph.writes.items()}
        self.idle: dict[Node, list[Place]] = {}
        self.weight_only: set[Node] = set()
        self.input_dependent: set[Node] = set()
        for node in self.nodes:
            operands = node.all_input_nodes
            if node.op == "placeholder" or not self.input_dependent.isdisjoint(operands):
                self.input_dependent.add(node)
            elif self._is_weight(node) or (
                (node.target is ops.cast or has_trait(node, Trait.MOVES_DATA))
                and node.tensor_spec.dtype in dtypes.FLOATS
                and self.weight_only.issuperset(operands)
            ):
                self.weight_only.add(node)

    def output_name(self, place: int) -> str:
        if place >= self.returned:
            return f"the overwritten input {[*self.writes][place - self.returned].name}"
        paths = [path for path, leaf in nest.paths(self.graph.result) if isinstance(leaf, Node)]
        return "output" + "".join(f"[{key!r}]" for key in paths[place])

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
        if node.op != "get_attr" or node.tensor_spec.dtype not in dtypes.FLOATS:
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
    """For messages and hashes. Ops are told apart by their identity."""
    if isinstance(node.target, Op):
        return node.target.name
    is_opaque = isinstance(node.target, Opaque)
    return "opaque" if is_opaque else getattr(node.target, "__name__", node.op)


def family(node: Node) -> str:
    return getattr(node.target, "family", "")


def is_tensor(node: Node) -> bool:
    return isinstance(node.spec, TensorSpec)


def shape_of(node: Node) -> Shape:
    """A size that depends on the data counts as one."""
    return tuple(size if isinstance(size, int) else 1 for size in node.tensor_spec.shape)


def size_of(node: Node) -> int:
    return math.prod(shape_of(node))


def is_view(node: Node) -> bool:
    """Whether `node` holds its operand's values, all of them and no others."""
    if node.target is ops.cast:
        return not loses_precision(node)
    return node.target is operator.getitem or has_trait(node, Trait.LAYOUT_ONLY)


def loses_precision(cast: Node) -> bool:
    before, after = cast.args[0].tensor_spec.dtype, cast.tensor_spec.dtype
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
    used = [[node.target for node in graph.walk()] for graph in (left, right)]
    spelled_out = [
        op
        for group in _OFTEN_SPELLED_OUT
        if len({sum(op in group for op in side) for side in used}) > 1
        and (group is not RECURRENT or not all(set(group) & set(side) for side in used))
        for op in group
    ]
    return flatten(left, spelled_out), flatten(right, spelled_out)


def flatten(graph: CanonicalGraph, spelled_out: Collection[Op] = ()) -> FlatGraph:
    """A cond becomes both of its arms and a choice, so that the layers of each are paired."""
    spelled_out = (*spelled_out, ops.dropout, ops.stop_gradient)

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if node.target is ops.cond:
            arms = [body(*args[1:]) for body in kwargs.values()]
            return [ops.where(args[0], *pair) for pair in zip(*arms, strict=True)]
        return inline(node.target, args, kwargs, visit) if node.target in spelled_out else None

    is_flat = all(node.target not in (ops.cond, *spelled_out) for node in graph.nodes)
    return FlatGraph(graph if is_flat else rewrite(graph, visit))
