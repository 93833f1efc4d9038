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
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.op import Body, Composite, Family, Op, Trait, has_trait
from crossfx.ir.canonical.rewrite import inline, rewrite
from crossfx.ir.convention import label
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec

RECURRENT = (ops.rnn, ops.gru, ops.lstm)
# Always spelled out: identities in inference, and attention, which hides several causes.
_SPELLED_OUT = (ops.dropout, ops.stop_gradient, ops.attention)


class OutputPicker(Opaque):
    """The target of a call of the user's `outputs` function. Its subject takes and gives arrays."""


class FlatGraph:
    """A graph without subgraphs, and what its nodes depend on.

    `weight_only` nodes only rearrange weights, and `input_dependent` nodes depend on the inputs.
    `activations` depend on a parameter or on a floating-point input, unlike masks and positions.
    `outputs` has the `returned` tensors, and then the last values of the inputs in `writes`.
    `idle` holds, for a value, the user's calls that returned it unchanged, such as an Identity.
    `dropouts` holds the dropout that a value would go through in training.
    """

    def __init__(self, graph: CanonicalGraph, constants: Collection[str] = ()) -> None:
        """`constants` name buffers that are not to count as weights."""
        self.graph = graph
        self.nodes = [node for node in graph.nodes if node.op != "output"]
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.outputs, self.returned = graph.outputs, len(nest.leaves(graph.result, Node))
        inputs = {node.name: node for node in graph.inputs}
        self.writes = {inputs[name]: node for name, node in graph.writes.items()}
        self.idle: dict[Node, list[Place]] = {}
        self.dropouts: dict[Node, Node] = {}
        self.weight_only: set[Node] = set()
        self.input_dependent: set[Node] = set()
        self.activations: set[Node] = set()
        for node in self.nodes:
            operands = node.all_input_nodes
            role = graph.weight_of(node).role if node.op == "get_attr" else node.op
            is_float = is_tensor(node) and node.tensor_spec.dtype in dtypes.FLOATS
            is_moved = node.target is ops.cast or has_trait(node, Trait.MOVES_DATA)
            is_weight = role in ("parameter", "buffer") and node.target not in constants
            if role == "placeholder" or not self.input_dependent.isdisjoint(operands):
                self.input_dependent.add(node)
            elif is_float and (is_weight or (is_moved and self.weight_only.issuperset(operands))):
                self.weight_only.add(node)
            is_source = is_float and role in ("placeholder", "parameter")
            if is_source or not self.activations.isdisjoint(operands):
                self.activations.add(node)

    def output_name(self, place: int) -> str:
        if place >= self.returned:
            return f"the overwritten input {[*self.writes][place - self.returned].name}"
        paths = [path for path, leaf in nest.paths(self.graph.result) if isinstance(leaf, Node)]
        return label("output", *paths[place])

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

    def ancestors(self, node: Node) -> list[Node]:
        """`node` and all that it depends on, latest first."""
        frontier, found = Frontier(self, [node], backward=True), []
        for ancestor in frontier:
            found.append(ancestor)
            frontier.add(ancestor.all_input_nodes)
        return found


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


def family(node: Node) -> Family:
    return node.target.family if isinstance(node.target, Op) else Family.OTHER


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


def spelled_out_in(left: CanonicalGraph, right: CanonicalGraph) -> Collection[Op]:
    """The ops to expand so that both graphs are at one level of detail."""
    recurs = {any(node.target in RECURRENT for node in graph.walk()) for graph in (left, right)}
    return (*_SPELLED_OUT, *RECURRENT) if len(recurs) > 1 else _SPELLED_OUT


def _unrolled(
    *operands: Value, body: Body[Value], carried: int, scanned: int, reverse: bool
) -> Nest:
    """A recurrent layer projects all of its input ahead of the scan, and a port step by step."""
    projection = operands[carried].node
    if projection.target is ops.linear:
        rows, *weights = nest.map_leaves(Value, projection.args, Node)
        operands, step = (*operands[:carried], rows, *operands[carried + 1 :]), body

        def body(*given: Value) -> tuple[Value, ...]:
            return step(
                *given[:carried], ops.linear(given[carried], *weights), *given[carried + 1 :]
            )

    return ops.unroll_scan(*operands, body=body, carried=carried, scanned=scanned, reverse=reverse)


def flatten(
    graph: CanonicalGraph, spelled_out: Collection[Op], constants: Collection[str]
) -> FlatGraph:
    """A cond becomes both of its arms and a choice, so that the layers of each are paired.

    A scan is unrolled for the same reason.
    """
    dropouts: dict[Node, Node] = {}

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if node.target is ops.cond:
            arms = [body(*args[1:]) for body in kwargs.values()]
            return [ops.where(args[0], *pair) for pair in zip(*arms, strict=True)]
        if node.target is ops.scan and isinstance(args[kwargs["carried"]].shape[0], int):
            return _unrolled(*args, **kwargs) if args[kwargs["carried"]].size else None
        if node.target is ops.dropout:
            dropouts[viewed(args[0].node)] = node
        is_spelled_out = node.target in spelled_out
        return inline(target_of(node, Composite), args, kwargs, visit) if is_spelled_out else None

    is_flat = all(node.target not in (ops.cond, ops.scan, *spelled_out) for node in graph.nodes)
    flat = FlatGraph(graph if is_flat else rewrite(graph, visit), constants)
    flat.dropouts.update(dropouts)
    return flat
