"""The landmarks by which two graphs are aligned: layers with weights, inputs and outputs.

However a model spells the steps between them, it has to use each weight somewhere. Everything
that has no weights becomes a `Link` from one anchor to the next.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterator, Sequence

import attrs

from crossfx.comparison.graph.flat import (
    FlatGraph,
    Frontier,
    family,
    is_tensor,
    is_view,
    op_name,
    viewed,
)
from crossfx.comparison.graph.slots import Slot
from crossfx.ir import nest, ops
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

BEFORE, AFTER = 0, 1
# A residual stream links each layer to all the others, so a search ends after this many.
_LINKS_SOUGHT = 5
_GATES = (ops.sigmoid, ops.tanh)
_ORDER_MATTERS = (ops.matmul, ops.attention, ops.concat, ops.subtract, ops.divide, ops.where)


@attrs.frozen
class Link:
    """The ops between two anchors. `rank` is 0 for the nearest neighbours in a direction."""

    ops: frozenset[str]
    rank: int = 0


@attrs.define(eq=False, repr=False, slots=False)
class Anchor:
    """A layer with weights, an input or an output.

    `members` are the nodes that apply its weights, and `node` holds its result. `hint_group`
    numbers the hint that covers it. `digest` sums up its weights, where they are known. A layer
    `is_learned` unless it only holds buffers such as masks and tables.
    """

    kind: str
    node: Node
    members: list[Node] = attrs.Factory(list)
    slots: dict[str, Slot] = attrs.Factory(dict)
    links: tuple[dict[Anchor, Link], dict[Anchor, Link]] = attrs.Factory(lambda: ({}, {}))
    index: int = 0
    hint_group: int | None = None
    digest: Hashable = None
    is_learned: bool = True
    position: int = 0
    depth: int = 0

    @property
    def is_layer(self) -> bool:
        return self.kind not in ("input", "output")

    @property
    def head(self) -> Node:
        """The node that stands for the layer in a report."""
        return self.members[0] if self.members else self.node

    @property
    def names(self) -> list[str]:
        """The stored tensors that it reads."""
        return list(dict.fromkeys(name for slot in self.slots.values() for name in slot.names))

    @property
    def main_slot(self) -> Slot:
        return next(iter(self.slots.values()))

    @functools.cached_property
    def key(self) -> Hashable:
        """Equal for layers that could hold each other's weights."""
        if not self.is_layer or self.kind == "opaque":
            return self.kind, self.hint_group, self.index
        first = self.main_slot
        rows = first.shape[0] if self.kind in ("matrix", "recurrent") and first.shape else 0
        return self.kind, self.hint_group, first.size, rows

    @functools.cached_property
    def identity(self) -> Hashable:
        """Equal for every call of one layer."""
        return tuple(slot.identity for slot in self.slots.values()) or self

    @property
    def results(self) -> dict[Hashable, Node]:
        """Its tensors, by their place in what it returns."""
        return dict(_tensors_of(self.node, ()))

    def nearest(self, direction: int) -> list[tuple[Anchor, Link]]:
        return [item for item in self.links[direction].items() if item[1].rank == 0]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.head.module_path or self.node}>"


def slot_pairs(left: Anchor, right: Anchor) -> list[tuple[str, Slot, Slot]]:
    """The weights that correspond in two paired layers, with what the left one calls them."""
    pairs = [(role, left.slots[role], right.slots[to]) for role, to in _roles(left, right).items()]
    return [(role, ours, theirs) for role, ours, theirs in pairs if theirs.fits(ours)]


def lone_slots(anchor: Anchor, partner: Anchor) -> dict[str, Slot]:
    """The weights for which `partner` has no place at all."""
    placed = _roles(anchor, partner)
    return {role: slot for role, slot in anchor.slots.items() if role not in placed}


def _roles(left: Anchor, right: Anchor) -> dict[str, str]:
    """Inside a black box there is no dataflow to go by, but only names, or else sizes and order."""
    if len(left.slots) == len(right.slots) == 1:
        return dict(zip(left.slots, right.slots, strict=True))
    if left.kind != "opaque" or left.slots.keys() == right.slots.keys():
        return {role: role for role in left.slots if role in right.slots}
    roles: dict[str, str] = {}
    for role, slot in left.slots.items():
        free = (to for to, x in right.slots.items() if x.fits(slot) and to not in roles.values())
        if (to := next(free, None)) is not None:
            roles[role] = to
    return roles


def linked(
    flat: FlatGraph, layers: Sequence[Anchor], order: Sequence[int], outputs: Sequence[Node]
) -> list[Anchor]:
    """All the anchors, in order and with their links. `order` numbers the inputs."""
    inputs = zip(order, flat.graph.inputs, strict=True)
    anchors = [
        *(Anchor("input", node, index=index) for index, node in inputs),
        *sorted(layers, key=lambda layer: flat.position[layer.node]),
        *(Anchor("output", node, index=index) for index, node in enumerate(outputs)),
    ]
    for position, anchor in enumerate(anchors):
        anchor.position = position
    between = _Search(flat, anchors).connections()
    for earlier, later in sorted(between, key=lambda pair: pair[1].position):
        later.depth = max(later.depth, earlier.depth + 1)
        earlier.links[AFTER][later] = later.links[BEFORE][earlier] = Link(between[earlier, later])
    for anchor in anchors:
        for links in anchor.links:
            gaps = sorted({abs(neighbour.depth - anchor.depth) for neighbour in links})
            for neighbour, link in links.items():
                links[neighbour] = Link(link.ops, gaps.index(abs(neighbour.depth - anchor.depth)))
    return anchors


class _Search:
    """Walks from each anchor to its nearest neighbours, noting the ops on the way."""

    def __init__(self, flat: FlatGraph, anchors: Sequence[Anchor]) -> None:
        self._flat, self._anchors = flat, anchors
        self._entered_at: dict[Node, list[Anchor]] = {}
        self._left_at: dict[Node, list[Anchor]] = {}
        self._outputs_at: dict[Node, list[Anchor]] = {}
        for anchor in anchors:
            ends = self._outputs_at if anchor.kind == "output" else self._left_at
            ends.setdefault(anchor.node, []).append(anchor)
            for member in anchor.members:
                self._entered_at.setdefault(member, []).append(anchor)

    def connections(self) -> dict[tuple[Anchor, Anchor], frozenset[str]]:
        found = {}
        for anchor in self._anchors:
            found.update({(other, anchor): ops for other, ops in self._backward(anchor).items()})
        for anchor in self._anchors:
            if anchor.kind != "output":
                found.update({(anchor, other): ops for other, ops in self._forward(anchor).items()})
        return {(a, b): ops for (a, b), ops in found.items() if a.position < b.position}

    def _forward(self, start: Anchor) -> dict[Anchor, frozenset[str]]:
        found: dict[Anchor, frozenset[str]] = {}
        trail = {start.node: frozenset[str]()}
        frontier = Frontier(self._flat, [start.node])
        for node in frontier:
            if node is not start.node and node in self._entered_at:
                found.update(dict.fromkeys(self._entered_at[node], trail[node]))
            elif len(found) < _LINKS_SOUGHT:
                found.update(dict.fromkeys(self._outputs_at.get(node, ()), trail[node]))
                for user in self._flat.users(node):
                    ops = () if user in self._entered_at else _ops_on(node, user)
                    trail[user] = trail[node].union(trail.get(user, ()), ops)
                    frontier.add([user])
        return found

    def _backward(self, start: Anchor) -> dict[Anchor, frozenset[str]]:
        found: dict[Anchor, frozenset[str]] = {}
        entries = [used for member in start.members for used in self._flat.operands(member)]
        entries = [start.node] if start.kind == "output" else entries
        trail = dict.fromkeys(entries, frozenset[str]())
        frontier = Frontier(self._flat, entries, backward=True)
        for node in frontier:
            if others := [x for x in self._left_at.get(node, ()) if x is not start]:
                found.update(dict.fromkeys(others, trail[node]))
            elif len(found) < _LINKS_SOUGHT and node not in self._entered_at:
                for used in self._flat.operands(node):
                    trail[used] = trail[node].union(trail.get(used, ()), _ops_on(used, node))
                    frontier.add([used])
        return found


def _ops_on(operand: Node, user: Node) -> list[str]:
    """Words for one edge. The family lets a replaced op still resemble the original."""
    if is_view(user):
        return []
    name = op_name(user)
    if user.target in _ORDER_MATTERS:
        operands = nest.leaves(user.args)
        return [name, *(f"{name} {at}" for at, used in enumerate(operands) if used is operand)]
    if user.target is ops.multiply:
        factors = [viewed(used) for used in user.all_input_nodes if used is not operand]
        return [name, *(f"times {op_name(x)}" for x in factors if x.target in _GATES)]
    return [name] if family(user) == Family.ELEMENTWISE else [name, family(user)]


def _tensors_of(node: Node, path: tuple[Hashable, ...]) -> Iterator[tuple[Hashable, Node]]:
    if is_tensor(node):
        yield path, node
        return
    for user in node.users:
        if user.target is operator.getitem:
            yield from _tensors_of(user, (*path, user.args[1]))
