"""Finds a graph's layers, however they are spelled, and names each weight by its role.

A matmul followed by the addition of a stored vector is one layer with a bias. So is a
normalisation that is written out as arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.graph.flat import (
    RECURRENT,
    FlatGraph,
    OutputPicker,
    family,
    is_tensor,
    is_view,
    shape_of,
    size_of,
)
from crossfx.comparison.graph.slots import Slot
from crossfx.comparison.numerics.layouts import squeezed
from crossfx.ir import nest, ops
from crossfx.ir.canonical.graph import Opaque
from crossfx.ir.canonical.op import Family, Op
from crossfx.ir.node import Node, target_of

MATRIX_OPS = (ops.linear, ops.conv, ops.conv_transpose, ops.matmul)
_ROOTS = (ops.sqrt, ops.rsqrt, ops.power)
# How many nodes a layer that is written out may span.
_REACH = 8


def find_layers(flat: FlatGraph, slots_inside: Callable[[Node], dict[str, Slot]]) -> list[Anchor]:
    """`slots_inside` gives the weights of an intercepted layer."""
    finder = _Finder(flat)
    for node in flat.nodes:
        if isinstance(node.target, OutputPicker):
            continue
        if isinstance(node.target, Opaque):
            finder.add("opaque", node, slots_inside(node))
        elif node not in flat.weight_only and not flat.weight_only.isdisjoint(node.all_input_nodes):
            finder.visit(node)
    layers = list(dict.fromkeys(finder.owners.values()))
    for layer in layers:
        if layer.kind == "vector":
            finder.extend_to_the_data(layer)
    return layers


class _Finder:
    def __init__(self, flat: FlatGraph) -> None:
        self.flat = flat
        self.owners: dict[Node, Anchor] = {}

    def add(self, kind: str, node: Node, slots: dict[str, Slot]) -> None:
        self.owners[node] = Anchor(kind, node, [node], slots)

    def visit(self, node: Node) -> None:
        op, weights = node.target, self._weights_of(node)
        if op is ops.matmul and len(weights) == 1:
            (operand,) = weights.values()
            self.add("matrix", node, {"weight": _matrix(operand, operand is node.args[1])})
        elif op in MATRIX_OPS and "weight" in weights:
            self.add("matrix", node, {role: Slot(used) for role, used in weights.items()})
        elif op in RECURRENT:
            roles = sorted(weights, key=lambda role: role != "input_weight")
            self.add("recurrent", node, {role: Slot(weights[role]) for role in roles})
        else:
            self._visit_elements(node, weights)

    def extend_to_the_data(self, layer: Anchor) -> None:
        """A layer that first works out its scale and shift ends where it applies them."""
        pending = [member for member in layer.members if member not in self.flat.input_dependent]
        while pending and len(layer.members) < 3 * _REACH:
            users = self.flat.users(pending.pop())
            for user in users:
                is_own = family(user) in (Family.ELEMENTWISE, Family.NORM) or is_view(user)
                if is_own and user not in self.owners and len(users) <= 2:
                    self._join(layer, user)
                    pending += [] if user in self.flat.input_dependent else [user]
        layer.members = self.flat.in_order(layer.members)
        layer.node = layer.members[-1]

    def _weights_of(self, node: Node) -> dict[str, Node]:
        parameters = target_of(node, Op).signature.parameters
        return {
            f"{name}_{index}" if index else name: used
            for name, operand in zip(parameters, node.args, strict=False)
            for index, used in enumerate(nest.leaves(operand))
            if isinstance(used, Node) and used in self.flat.weight_only
        }

    def _visit_elements(self, node: Node, weights: dict[str, Node]) -> None:
        slots = {
            role: Slot(_unsliced(used), self._is_transposed(node, used))
            for role, used in weights.items()
        }
        if family(node) == Family.ELEMENTWISE:
            roles = [self._role(node, used) for used in weights.values()]
            slots = (
                dict(zip(roles, slots.values(), strict=True))
                if len({*roles}) == len(roles)
                else slots
            )
        is_vector = all(len(squeezed(slot.shape)) <= 1 for slot in slots.values())
        if family(node) == Family.ELEMENTWISE and self._absorb(node, slots):
            return
        self.add("vector" if is_vector or family(node) == Family.NORM else "table", node, slots)

    def _is_transposed(self, node: Node, weight: Node) -> bool:
        """For a matrix that is masked or scaled on its way to a product: is it [in, out] here?"""
        is_transposed = False
        while node not in self.flat.input_dependent and weight.tensor_spec.ndim == 2:
            users = [user for user in self.flat.users(node) if is_tensor(user)]
            if not users:
                break
            node, operand = max(users, key=lambda user: size_of(user)), node
            is_transposed ^= node.target is ops.transpose and node.tensor_spec.ndim == 2
            if node.target in (ops.linear, ops.matmul) and operand is node.args[1]:
                return is_transposed ^ (node.target is ops.matmul)
        return False

    def _role(self, node: Node, weight: Node) -> str:
        op, next_ops = node.target, [user.target for user in self._consumers(node)]
        if node not in self.flat.input_dependent:
            if op in _ROOTS or (op is ops.add and set(next_ops) & set(_ROOTS)):
                return "variance"
            if op is ops.multiply and next_ops == [ops.subtract] and self._is_subtracted(node):
                is_alone = sum(used in self.flat.weight_only for used in node.all_input_nodes) == 1
                return "mean" if is_alone or weight is node.args[0] else "weight"
        if op in (ops.subtract, ops.divide) and weight is node.args[1]:
            return "mean" if op is ops.subtract else "divisor"
        return "bias" if op in (ops.add, ops.subtract) else "weight"

    def _is_subtracted(self, node: Node) -> bool:
        return all(user.args[0] is not node for user in self._consumers(node))

    def _consumers(self, node: Node) -> Iterator[Node]:
        for user in self.flat.users(node):
            yield from self._consumers(user) if is_view(user) else [user]

    def _absorb(self, node: Node, slots: dict[str, Slot]) -> bool:
        """Make `node` part of the layer that it completes, if there is one."""
        size = next(iter(slots.values())).size
        if slots.keys() == {"bias"} and node.target is ops.add:
            for layer, is_direct in self._summands(node, True, _REACH):
                if (
                    "bias" not in layer.slots
                    and layer.slots["weight"].shape[_out_axis(layer)] == size
                ):
                    layer.slots.update(slots)
                    self.owners[node] = layer
                    if is_direct:
                        layer.members.append(node)
                        layer.node = node
                    return True
        parts: list[Anchor] = []
        roles = set(slots)
        for part in dict.fromkeys(self._factors(node, _REACH)):
            is_finished = "bias" in part.slots and part.node in self.flat.input_dependent
            sizes = {slot.size for slot in part.slots.values()}
            if sizes == {size} and roles.isdisjoint(part.slots) and not is_finished:
                parts.append(part)
                roles.update(part.slots)
        if not parts:
            return False
        layer = parts[0]
        for part in parts[1:]:
            layer.slots.update(part.slots)
            for member in part.members:
                self._join(layer, member)
        layer.slots.update(slots)
        self._join(layer, node)
        return True

    def _join(self, layer: Anchor, node: Node) -> None:
        layer.members.append(node)
        layer.node = node
        self.owners[node] = layer

    def _summands(self, node: Node, is_direct: bool, reach: int) -> Iterator[tuple[Anchor, bool]]:
        """The matrix layers whose results reach `node` alone, through views and sums."""
        for used in reversed(self.flat.operands(node)):
            layer = self.owners.get(used)
            if len(used.users) > 1 or not reach:
                continue
            if layer is not None and layer.kind == "matrix" and used in layer.members:
                yield layer, is_direct
            elif is_view(used) or used.target is ops.add:
                yield from self._summands(used, is_direct and is_view(used), reach - 1)

    def _factors(self, node: Node, reach: int) -> Iterator[Anchor]:
        """The layers that reach `node` through arithmetic that adds no other data to them."""
        for used in self.flat.operands(node):
            is_dynamic = used in self.flat.input_dependent
            streams = sum(operand in self.flat.input_dependent for operand in used.all_input_nodes)
            is_scaling = used.target in (ops.multiply, ops.divide)
            if (is_dynamic and len(used.users) > 1) or not reach:
                continue
            if used in self.owners:
                if (
                    self.owners[used].kind in ("vector", "table")
                    and used.target is not ops.embedding
                ):
                    yield self.owners[used]
            elif is_view(used) or (
                family(used) == Family.ELEMENTWISE and (streams <= 1 or is_scaling)
            ):
                yield from self._factors(used, reach - 1)


def _out_axis(layer: Anchor) -> int:
    return {ops.conv_transpose: 1, ops.matmul: -2}.get(layer.head.target, 0)


def _matrix(node: Node, transposed: bool) -> Slot:
    """Without the copies that a batched product may make of it."""
    inner = node
    while inner.target in (ops.reshape, ops.broadcast_to, ops.cast):
        inner = inner.args[0]
        if shape_of(inner) == shape_of(node)[-2:]:
            return Slot(inner, transposed)
    return Slot(node, transposed)


def _unsliced(node: Node) -> Node:
    """The whole of a table that is cut to the input's length or repeated over the batch."""
    chain = [node]
    while chain[-1].op != "get_attr" and chain[-1].target is not ops.concat:
        chain.append(chain[-1].args[0])
    for outer, inner in zip(reversed(chain[:-1]), reversed(chain), strict=False):
        if outer.target is ops.broadcast_to or (outer.target is ops.slice and _has_one_use(inner)):
            return inner
    return node


def _has_one_use(node: Node) -> bool:
    return len(node.users) == 1 and (
        node.op == "get_attr" or all(map(_has_one_use, node.all_input_nodes))
    )
