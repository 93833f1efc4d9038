"""Narrows a disagreement down to the fewest ops that cause it.

Two values are a cut if giving the right one the left one's data makes later values meet. The
earliest cut ends a `Divergence`: what lies between it and the values that last met.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.graph.flat import Frontier, family, is_tensor, is_view, op_name, viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.layouts import PLAIN, likely_layouts, squeezed
from crossfx.ir.node import Node

_CANDIDATES = 24
_TRIALS = 60


@attrs.frozen
class Subgraph:
    """`nodes`, in order, lead to `end` from `boundary`, where both models last agreed."""

    run: Run
    end: Node
    nodes: list[Node]
    boundary: list[Node]

    @property
    def steps(self) -> list[Node]:
        """The nodes that compute something. Constants count only if nothing else differs."""
        flat = self.run.flat
        return [
            node
            for node in self.nodes
            if node.op == "call_function"
            and not is_view(node)
            and (node in flat.input_dependent or self.end not in flat.input_dependent)
        ]

    def depths(self) -> dict[Node, int]:
        """For each tensor, the longest chain of steps from the boundary."""
        depths = dict.fromkeys(self.boundary, 0)
        for node in self.nodes:
            before = max((depths.get(used, 0) for used in node.all_input_nodes), default=0)
            depths[node] = before + (not is_view(node))
        known = [node for node in depths if is_tensor(node) and self.run[node] is not None]
        return {node: depths[node] for node in sorted(known, key=depths.__getitem__)[:_CANDIDATES]}


@attrs.frozen
class Substitution:
    """Gives `value` to the node `right`, or only to its `users`."""

    left: Node
    right: Node
    value: np.ndarray | None
    users: Sequence[Node] = ()

    def apply(self, run: Run) -> None:
        self._set(run, self.value)

    def undo(self, run: Run) -> None:
        self._set(run, None)

    def _set(self, run: Run, value: np.ndarray | None) -> None:
        for user in self.users:
            run.reroute(user, self.right, value)
        if not self.users:
            run.pin(self.right, value)


@attrs.frozen
class Divergence:
    """It `is_whole` if its cut ends the disagreement. `layers` are the anchors, if it has them."""

    left: Subgraph
    right: Subgraph
    substitution: Substitution
    error: float
    is_whole: bool
    layers: tuple[Anchor, Anchor] | None = None

    @property
    def subgraphs(self) -> tuple[Subgraph, Subgraph]:
        return self.left, self.right

    @property
    def is_known(self) -> bool:
        """Whether both results could be computed."""
        return all(subgraph.run[subgraph.end] is not None for subgraph in self.subgraphs)


class Narrower:
    """`settled` nodes have been accounted for, and end a region as met ones do."""

    def __init__(self, right: MatchedRun) -> None:
        self.left, self.right = right.left, right
        self.settled: set[Node] = set()

    def agree(self, layers: tuple[Anchor, Anchor], left: Node, right: Node) -> bool:
        ours, theirs = self.left[left], self.right[right]
        if layers[0].kind != "output" or ours is None or theirs is None:
            has_layout = self.right.layout_between(left, right) is not None
            return has_layout or self.is_repeated(left, right)
        is_alike = ours.squeeze().shape == theirs.squeeze().shape
        return is_alike and self.right.tolerance.agree(ours, theirs.reshape(ours.shape))

    def is_repeated(self, left: Node, right: Node) -> bool:
        """Whether one is the other broadcast, as positions may be over the batch."""
        ours, theirs = self.left[left], self.right[right]
        if ours is None or theirs is None or ours.size == theirs.size:
            return False
        small, large = sorted((ours, theirs), key=np.size)
        try:
            spread = np.broadcast_to(small, large.shape)
        except ValueError:
            return False
        return varies(small) and self.right.tolerance.agree(large, spread)

    def divergences(
        self,
        layers: tuple[Anchor, Anchor],
        left: Node,
        right: Node,
        made: Collection[Substitution] = (),
    ) -> Iterator[Divergence]:
        """Ever wider ones, of two results of a pair of anchors. The last takes in the anchors."""
        ours = self.subgraph(self.left, left, layers[0].members)
        theirs = self.subgraph(self.right, right, layers[1].members)
        known = {
            (substitution.left, substitution.right, *substitution.users) for substitution in made
        }
        for substitution in itertools.islice(self._substitutions(ours, theirs, layers), _TRIALS):
            if (substitution.left, substitution.right, *substitution.users) in known:
                continue
            substitution.apply(self.right)
            is_whole = self.agree(layers, left, right)
            works = is_whole or self._makes_progress(substitution, ours, theirs)
            substitution.undo(self.right)
            if works:
                self.right[right]
                subgraphs = (
                    self.subgraph(self.left, substitution.left),
                    self.subgraph(self.right, substitution.right),
                )
                yield Divergence(*subgraphs, substitution, self._error(substitution), is_whole)
        self.right[right]
        substitution = Substitution(left, right, next(self._as_right(left, right), None))
        yield Divergence(ours, theirs, substitution, self._error(substitution), True, layers)

    def subgraph(self, run: Run, end: Node, members: Sequence[Node] = ()) -> Subgraph:
        nodes, boundary = [], []
        first = min((run.flat.position[member] for member in members), default=math.inf)
        frontier = Frontier(run.flat, [end], backward=True)
        for node in frontier:
            is_own = node in members or (
                run.flat.position[node] > first and run.flat.leads_to(members[0], node)
            )
            is_done = (
                self.right.has_match(node) or viewed(node) in self.settled or node in self.settled
            )
            if node.op == "placeholder" or node in run.flat.weight_only or (is_done and not is_own):
                boundary.append(node)
            else:
                nodes.append(node)
                frontier.add(run.flat.operands(node))
        return Subgraph(run, end, nodes[::-1], boundary[::-1])

    def _substitutions(
        self, ours: Subgraph, theirs: Subgraph, layers: tuple[Anchor, Anchor]
    ) -> Iterator[Substitution]:
        our_depths, their_depths = ours.depths(), theirs.depths()

        def promise(pair: tuple[Node, Node]) -> tuple[int, ...]:
            depths = our_depths[pair[0]], their_depths[pair[1]]
            views = sum(
                is_view(node) and depth > 0 for node, depth in zip(pair, depths, strict=True)
            )
            return max(depths), -min(depths), views, op_name(pair[0]) != op_name(pair[1])

        ends = {ours.end, theirs.end, *layers[0].members, *layers[1].members}
        if not layers[0].is_layer:
            ends = {theirs.end}
        pairs = [
            pair
            for pair in itertools.product(our_depths, their_depths)
            if ends.isdisjoint(pair) and self._may_correspond(*pair)
        ]
        for left, right in sorted(pairs, key=promise):
            users = [node for node in theirs.nodes if right in node.all_input_nodes]
            choices = [users, *([user] for user in users if len(users) > 1)]
            for value in self._as_right(left, right):
                if not np.array_equal(value, self.right[right]):
                    for chosen in choices if right in theirs.boundary else [[]]:
                        yield Substitution(left, right, value, chosen)

    def _may_correspond(self, left: Node, right: Node) -> bool:
        ours, theirs = self.left[left], self.right[right]
        if (left in self.left.flat.input_dependent) != (right in self.right.flat.input_dependent):
            return False
        if ours.dtype.kind != theirs.dtype.kind:
            return False
        resizes = {family(left), family(right)} & {"conv_pool", "resize", "reduction"}
        is_cut_or_padded = {op_name(left), op_name(right)} & {"slice", "pad", "pad_edges"}
        is_one_kind = op_name(left) == op_name(right) or is_cut_or_padded or resizes
        return ours.size == theirs.size or bool(ours.ndim == theirs.ndim and is_one_kind)

    def _as_right(self, left: Node, right: Node) -> Iterator[np.ndarray]:
        """The left value in the layouts that the right one is most likely to have."""
        ours, theirs = self.left[left], self.right[right]
        if ours is None:
            return
        if theirs is None:
            is_alike = ours.size == right.spec.size
            theirs = np.broadcast_to(0.0, right.spec.shape if is_alike else ours.shape)
        layouts = likely_layouts(ours, theirs)
        for layout in dict.fromkeys([layouts[0], PLAIN] if layouts else []):
            yield layout.to_right(ours, theirs.shape)
        for layout in layouts[1:3] if squeezed(ours.shape) != squeezed(theirs.shape) else ():
            yield layout.to_right(ours, theirs.shape)
        if not layouts:
            yield ours

    def _makes_progress(self, substitution: Substitution, ours: Subgraph, theirs: Subgraph) -> bool:
        later = set(ours.steps) - {viewed(substitution.left)}
        return any(
            partner in later
            and self.left.flat.leads_to(substitution.left, partner)
            and varies(self.left[partner])
            and not np.array_equal(self.left[partner], self.left[substitution.left])
            for node in theirs.steps
            if node is not substitution.right
            for partner in self.right.partners.get(node, ())
        )

    def _error(self, substitution: Substitution) -> float:
        theirs = self.right[substitution.right]
        if substitution.value is None or theirs is None or substitution.value.shape != theirs.shape:
            return math.inf
        return self.right.tolerance.error(substitution.value, theirs)


def varies(array: np.ndarray) -> bool:
    """A tensor of one repeated value, such as zeros, meets others by chance."""
    return bool(array.any() if array.size == 1 else array.size and (array != array.flat[0]).any())
