"""Narrows a disagreement down to the fewest ops that cause it.

Giving a right node the data of a left one is a `Substitution`. The earliest that makes later values
match ends a `Divergence`: what lies between it and the values that last matched.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Hashable, Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.align.matcher import Pair
from crossfx.comparison.graph.flat import (
    Frontier,
    family,
    is_tensor,
    is_view,
    op_name,
    shape_of,
    size_of,
    viewed,
)
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.checkpoints import Checkpoint
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.layouts import PLAIN, likely_layouts, squeezed
from crossfx.comparison.numerics.tolerance import varies
from crossfx.ir import ops
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

_CANDIDATES = 24
_TRIALS = 60


@attrs.frozen
class Subgraph:
    """One side of a divergence: `nodes` lead to `end` from `boundary`, where both last agreed."""

    run: Run
    end: Node
    nodes: list[Node]
    boundary: list[Node]

    @property
    def steps(self) -> list[Node]:
        """The nodes that compute something. Constants count only if nothing else differs."""
        varying = self.run.flat.input_dependent
        calls = [node for node in self.nodes if node.op == "call_function" and not is_view(node)]
        return [node for node in calls if node in varying or self.end not in varying]

    @property
    def data_inputs(self) -> set[Node]:
        """The tensors of activations that it starts from, weights aside."""
        flat = self.run.flat
        return {
            viewed(x) for x in self.boundary if x in flat.activations and x in flat.input_dependent
        }

    @property
    def has_products(self) -> bool:
        """Whether it multiplies two matrices of activations, as attention does."""
        varying = self.run.flat.input_dependent
        return any(x.target is ops.matmul and varying.issuperset(x.args) for x in self.nodes)

    def depths(self) -> dict[Node, int]:
        """For each tensor, the longest chain of steps from the boundary."""
        depths, activations = dict.fromkeys(self.boundary, 0), self.run.flat.activations
        for node in self.nodes:
            alike = [x for x in node.all_input_nodes if (x in activations) == (node in activations)]
            before = max((depths.get(used, 0) for used in alike), default=0)
            depths[node] = before + (not is_view(node))
        known = [node for node in depths if is_tensor(node) and self.run[node] is not None]
        # The many steps that make a mask must not crowd out those that the data takes.
        data = [node for node in known if node in activations]
        others = [node for node in known if node not in activations]
        chosen = (sorted(nodes, key=depths.__getitem__)[:_CANDIDATES] for nodes in (data, others))
        return {node: depths[node] for nodes in chosen for node in nodes}


@attrs.frozen
class Substitution:
    """Gives `value` to the node `right`, or only to its `users`."""

    left: Node
    right: Node
    value: np.ndarray | None = attrs.field(eq=False)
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
    """Two subgraphs that get the same values and give different ones.

    It `is_whole` if its substitution ends the disagreement. `layers` are the anchors in it, if any.
    """

    left: Subgraph
    right: Subgraph
    substitution: Substitution
    error: float
    is_whole: bool
    layers: Pair | None = None

    @property
    def subgraphs(self) -> tuple[Subgraph, Subgraph]:
        return self.left, self.right

    @property
    def runs(self) -> tuple[Run, Run]:
        return self.left.run, self.right.run

    @property
    def is_known(self) -> bool:
        """Whether both results could be computed."""
        return all(subgraph.run[subgraph.end] is not None for subgraph in self.subgraphs)


class Narrower:
    """Finds divergences. `settled` nodes are accounted for, and bound one as matched ones do."""

    def __init__(self, right: MatchedRun) -> None:
        self.left, self.right = right.left, right
        self.settled: set[Node] = set()
        self._fruitful: set[Hashable] = set()

    def agree(self, checkpoint: Checkpoint) -> bool:
        layers, left, right = checkpoint
        ours, theirs = self.left[left], self.right[right]
        if layers[0].kind != "output" or ours is None or theirs is None:
            return bool(self.right.layout_between(left, right)) or self.is_repeated(left, right)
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

    def divergences(self, at: Checkpoint, made: Collection[Substitution]) -> Iterator[Divergence]:
        """Ever wider ones, but none that was `made` before. The last takes in the anchors."""
        ours, theirs = self.subgraphs(at)
        for trial in itertools.islice(self._trials(ours, theirs, at.layers), _TRIALS):
            if trial in made:
                continue
            trial.apply(self.right)
            is_whole = self.agree(at)
            works = is_whole or self._makes_progress(trial, ours, theirs)
            trial.undo(self.right)
            if works:
                self._fruitful.update([_code_of(trial.left, trial.right)] if is_whole else [])
                self.right[at.right]
                parts = self.subgraph(self.left, trial.left), self.subgraph(self.right, trial.right)
                yield Divergence(*parts, trial, self._error(trial), is_whole)
        yield self.whole(at)

    def whole(self, at: Checkpoint) -> Divergence:
        """All that lies between a checkpoint and the values that last matched."""
        substitution = self.substitution(at.left, at.right)
        return Divergence(
            *self.subgraphs(at), substitution, self._error(substitution), True, at.layers
        )

    def substitution(self, left: Node, right: Node) -> Substitution:
        return Substitution(left, right, next(self._as_right(left, right), None))

    def subgraphs(self, at: Checkpoint) -> tuple[Subgraph, Subgraph]:
        self.right[at.right]
        ours = self.subgraph(self.left, at.left, at.layers[0].members)
        return ours, self.subgraph(self.right, at.right, at.layers[1].members)

    def subgraph(self, run: Run, end: Node, members: Sequence[Node] = ()) -> Subgraph:
        nodes, boundary = [], []
        first = min((run.flat.position[member] for member in members), default=math.inf)
        frontier = Frontier(run.flat, [end], backward=True)
        for node in frontier:
            is_later = run.flat.position[node] > first
            is_own = node in members or (is_later and run.flat.leads_to(members[0], node))
            is_done = self.right.has_match(node) or bool(self.settled & {node, viewed(node)})
            if node.op == "placeholder" or node in run.flat.weight_only or (is_done and not is_own):
                boundary.append(node)
            else:
                nodes.append(node)
                frontier.add(run.flat.operands(node))
        return Subgraph(run, end, nodes[::-1], boundary[::-1])

    def _trials(self, ours: Subgraph, theirs: Subgraph, layers: Pair) -> Iterator[Substitution]:
        our_depths, their_depths = ours.depths(), theirs.depths()

        def promise(pair: tuple[Node, Node]) -> tuple[int, ...]:
            depths = our_depths[pair[0]], their_depths[pair[1]]
            views = sum(is_view(x) and depth > 0 for x, depth in zip(pair, depths, strict=True))
            # The same code has the same fault in each block. And an op that the right model adds is
            # tried before one that it replaces, which an idempotent op after it would also allow.
            is_new = _code_of(*pair) not in self._fruitful
            is_other = pair[0].target is not pair[1].target
            return is_new, max(depths), depths[0] > 0, -min(depths), views, is_other

        ends = {ours.end, theirs.end, *layers[0].members, *layers[1].members}
        if not layers[0].is_layer:
            ends = {theirs.end}
        candidates = filter(ends.isdisjoint, itertools.product(our_depths, their_depths))
        pairs = [pair for pair in candidates if self._may_correspond(*pair)]
        if theirs.steps:
            # An idempotent op, such as a resize, passes the finished result on and proves nothing.
            result = viewed(ours.end)
            pairs = [x for x in pairs if viewed(x[0]) is not result or x[1] not in theirs.boundary]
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
        resizes = {family(left), family(right)} & {
            Family.CONV_POOL,
            Family.RESIZE,
            Family.REDUCTION,
        }
        is_cut_or_padded = {left.target, right.target} & {ops.slice, ops.pad, ops.pad_edges}
        is_one_kind = left.target is right.target or is_cut_or_padded or resizes
        return ours.size == theirs.size or bool(ours.ndim == theirs.ndim and is_one_kind)

    def _as_right(self, left: Node, right: Node) -> Iterator[np.ndarray]:
        """The left value in the layouts that the right one is most likely to have."""
        ours, theirs = self.left[left], self.right[right]
        if ours is None:
            return
        if theirs is None:
            is_alike = ours.size == size_of(right)
            theirs = np.broadcast_to(0.0, shape_of(right) if is_alike else ours.shape)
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


def _code_of(*nodes: Node) -> Hashable:
    """Equal for the same nodes in each of a model's repeated blocks."""
    return tuple((op_name(x), x.source, re.sub(r"\d+", "", x.module_path)) for x in nodes)
