"""Splits a layer whose outputs go separate ways, such as a packed QKV, into one layer for each."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.graph.flat import FlatGraph, is_view, shape_of
from crossfx.ir import ops
from crossfx.ir.canonical.graph import data_symbols_in
from crossfx.ir.canonical.op import Primitive
from crossfx.ir.node import Node, target_of

_DEEPEST = 2
_REACH = 12

Rows = tuple[int, ...]
# choices[k]: the layers that one layer becomes after k nested splits.
Choices = list[list[Anchor]]


def unpack(
    flats: Sequence[FlatGraph], layers: Sequence[Sequence[Anchor]]
) -> tuple[list[Anchor], list[Anchor]]:
    """Both models' layers, cut so that their sizes correspond as far as they can."""
    sides = [
        [_choices(flat, layer) for layer in side] for flat, side in zip(flats, layers, strict=True)
    ]
    depths = _best_depths(sides)
    left, right = (
        [layer for choices in side for layer in choices[depths.get(_kind(number, choices), 0)]]
        for number, side in enumerate(sides)
    )
    return left, right


_Kind = tuple[int, tuple[tuple[Hashable, ...], ...]]


def _kind(side: int, choices: Choices) -> _Kind:
    """Layers of one kind are cut alike."""
    return side, tuple(tuple(piece.key for piece in pieces) for pieces in choices)


def _best_depths(sides: Sequence[Sequence[Choices]]) -> dict[_Kind, int]:
    counts = collections.Counter(
        _kind(number, choices) for number, side in enumerate(sides) for choices in side
    )

    pieces = (x for side in sides for choices in side for layers in choices for x in layers)
    sizes = {piece.key: piece.main_slot.size if piece.slots else 0 for piece in pieces}

    def mismatch(depths: dict[_Kind, int]) -> int:
        """In elements, so that an extra block weighs the same however it is cut."""
        surplus: collections.Counter[Hashable] = collections.Counter()
        for (side, keys), count in counts.items():
            for key in keys[depths.get((side, keys), 0)]:
                surplus[key] += count if side else -count
        return sum(abs(count) * sizes[key] for key, count in surplus.items())

    options = {kind: len(kind[1]) for kind in counts if len(kind[1]) > 1}
    best = []
    for start in (1, 0):
        depths = dict.fromkeys(options, start)
        for _, (kind, count) in itertools.product(range(2), options.items()):
            order = sorted(range(count), key=lambda depth: depth != depths[kind])
            depths[kind] = min(order, key=lambda depth: mismatch({**depths, kind: depth}))
        best.append(depths)
    return min(best, key=mismatch)


def _choices(flat: FlatGraph, layer: Anchor) -> Choices:
    choices = [[layer]]
    head = layer.head
    if (
        layer.kind != "matrix"
        or head.target is ops.conv_transpose
        or head.kwargs.get("groups", 1) > 1
    ):
        return choices
    weight = layer.slots["weight"]
    if (head.target is not ops.conv and len(weight.shape) != 2) or not _is_cut(flat, head, _REACH):
        return choices
    axis = {ops.conv: 1, ops.matmul: -1 if weight.transposed else -2}.get(head.target, -1)
    shape = shape_of(head)
    rows = np.arange(shape[axis], dtype=np.int32).reshape(-1, *[1] * (len(shape[axis:]) - 1))
    for depth in range(1, _DEEPEST + 1):
        tips: dict[Rows, Node] = {}
        _follow(flat, head, np.broadcast_to(rows, shape), head, depth, tips)
        taken = sorted(itertools.chain.from_iterable(tips))
        if len(tips) <= len(choices[-1]) or taken != list(range(shape[axis])):
            break
        choices.append([_piece(layer, part, tip) for part, tip in tips.items()])
    return choices


def _passes_rows_on(node: Node, user: Node) -> bool:
    if data_symbols_in((user.spec, node.spec)):
        return False
    if user.target is ops.add:
        return shape_of(user) == shape_of(node)
    return is_view(user) or user.target is ops.slice


def _is_cut(flat: FlatGraph, node: Node, reach: int) -> bool:
    """Whether all that is done with `node` is to take slices of it."""
    return reach > 0 and all(
        user.op != "output"
        and _passes_rows_on(node, user)
        and (user.target is ops.slice or _is_cut(flat, user, reach - 1))
        for user in node.users
    )


def _follow(
    flat: FlatGraph, node: Node, rows: np.ndarray, tip: Node, cuts: int, tips: dict[Rows, Node]
) -> None:
    """`rows` says, for each element of `node`, which row of the weight it came from."""
    if not cuts or not _is_cut(flat, node, _REACH):
        tips.setdefault(tuple(np.unique(rows).tolist()), tip)
        return
    for user in node.users:
        is_moved = user.target not in (ops.add, ops.cast)
        moved = target_of(user, Primitive).numpy(rows, **user.kwargs) if is_moved else rows
        is_fewer = user.target is ops.slice and len(np.unique(moved)) < len(np.unique(rows))
        _follow(flat, user, moved, user if is_fewer else tip, cuts - is_fewer, tips)


def _piece(layer: Anchor, rows: Rows, tip: Node) -> Anchor:
    slots = {role: attrs.evolve(slot, rows=rows) for role, slot in layer.slots.items()}
    return Anchor(layer.kind, tip, layer.members, slots, hint_group=layer.hint_group)
