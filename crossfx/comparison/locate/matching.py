"""Notices where the right model computes a tensor that the left one has too, in any layout.

Such a value is then replaced by the left one exactly. So rounding never builds up, and a
difference that appears between two matches was made there.
"""

from __future__ import annotations

import bisect
import collections
from typing import Any

import numpy as np

from crossfx.comparison.graph.flat import is_tensor, is_view, viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.numerics.layouts import PLAIN, LayoutMap, find_layout
from crossfx.comparison.numerics.tolerance import Tolerance, is_float, typical_size
from crossfx.ir import ops
from crossfx.ir.node import Node

_CANDIDATES = 12


class TensorIndex:
    """The tensors of a run, looked up by what no layout changes: their count and typical size."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._by_size: dict[int, list[tuple[float, int]]] = collections.defaultdict(list)
        sizes: dict[Node, float] = {}
        for position, node in enumerate(run.flat.nodes):
            if node not in run.flat.weight_only and is_tensor(node) and run[node] is not None:
                source = viewed(node)
                is_known = source in sizes and run[source].size == run[node].size
                sizes[node] = sizes[source] if is_known else typical_size(run[node])
                self._by_size[run[node].size].append((sizes[node], position))
        for entries in self._by_size.values():
            entries.sort()

    def similar_to(self, value: np.ndarray, margin: float, near: int) -> list[Node]:
        """Of many, such as tensors of zeros, those closest to the position `near`."""
        entries, size = self._by_size[value.size], typical_size(value)
        first = bisect.bisect_left(entries, (size * (1 - margin), -1))
        last = bisect.bisect_right(entries, (size * (1 + margin), len(self.run.flat.nodes)))
        positions = sorted((entry[1] for entry in entries[first:last]), key=lambda p: abs(p - near))
        return [self.run.flat.nodes[position] for position in positions[:_CANDIDATES]]


class MatchedRun(Run):
    """The right model's run. `partners` holds, for each of its nodes, the left ones it equals."""

    def __init__(self, run: Run, index: TensorIndex, tolerance: Tolerance) -> None:
        super().__init__(run.flat, run.weights, run.inputs, run.call_opaque, run.wide)
        self.left, self.tolerance = index.run, tolerance
        self.partners: dict[Node, dict[Node, LayoutMap]] = {}
        self._index = index
        self._left_matches: collections.Counter[Node] = collections.Counter()

    def accept(self, node: Node, value: object) -> Any:
        if value is None and node.target in (ops.reshape, ops.broadcast_to):
            return self._reshaped_as_on_the_left(node)
        if not isinstance(value, np.ndarray) or (is_view(node) and self.has_match(node)):
            return value
        found = self._equals(node, value)
        if not found:
            return value
        self.partners[node] = found
        self._left_matches.update(found.keys())
        partner, layout = next(iter(found.items()))
        exact = layout.to_right(self.left[partner], value.shape)
        return exact.astype(value.dtype, copy=False) if is_float(value) else value

    def discard(self, node: Node) -> None:
        self._left_matches.subtract(self.partners.pop(node, {}).keys())

    def has_match(self, node: Node) -> bool:
        """For a node of either model."""
        while node not in self.partners and self._left_matches[node] <= 0:
            if not is_view(node):
                return False
            node = node.args[0]
        return True

    def partners_of(self, node: Node) -> dict[Node, LayoutMap]:
        """Those of `node`, or of the node that it is a view of."""
        while node not in self.partners and is_view(node):
            node = node.args[0]
        return self.partners.get(node, {})

    def layout_between(self, left: Node, right: Node) -> LayoutMap | None:
        """The layout in which the two nodes agree, if they do."""
        ours, theirs = self.left[left], self[right]
        if ours is None or theirs is None:
            return None
        known = self.partners.get(right, {}).get(left)
        return known or find_layout(ours, theirs, self.tolerance.agree)

    def _equals(self, node: Node, value: np.ndarray) -> dict[Node, LayoutMap]:
        near = self.flat.position[node] * len(self.left.flat.nodes) // len(self.flat.nodes)
        candidates = self._index.similar_to(value, 4 * self.tolerance.tight, near)
        found = {}
        for views in (False, True):
            for candidate in candidates:
                if is_view(candidate) == views and (
                    layout := find_layout(self.left[candidate], value, self.tolerance.agree)
                ):
                    found[candidate] = layout
            if found:
                break
        return found

    def _reshaped_as_on_the_left(self, node: Node) -> np.ndarray | None:
        """After a fault that changes shapes, the sizes traced into a reshape no longer hold."""
        operand = self.operand(node, node.args[0])
        for partner, layout in self.partners_of(node.args[0]).items():
            for user in self.left.flat.users(partner) if layout == PLAIN else ():
                is_alike = (
                    user.target is node.target and user.tensor_spec.ndim == node.tensor_spec.ndim
                )
                if is_alike and operand is not None and self.left[partner].shape == operand.shape:
                    return self.left[user]
        return None
