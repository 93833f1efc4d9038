"""Compares two attentions by what they compute, however each is spelled.

The input of the softmax is ``scale * product + bias``. Evaluating it with zeros for the product
gives the bias, which holds the masks, and the rest gives the scale.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import attrs
import numpy as np

from crossfx.comparison.explain.attributes import CONSTANT, kind_of, settings
from crossfx.comparison.explain.masks import is_seen, mask_difference
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.flat import family, is_tensor, is_view, shape_of, size_of
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.divergence import Subgraph
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.layouts import likely_layouts
from crossfx.comparison.report.findings import Finding, Place
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import ops
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

_REACH, _STEPS_TO_CONTEXT = 16, 4
_BATCH_FIRST = (
    "attention runs along the first axis in {} and along the second in {}: one reads its input "
    "time first and the other batch first. Torch's attention and Transformer layers need "
    "batch_first=True to read it as Paddle's do."
)


@attrs.frozen(eq=False)
class Attention:
    """One attention in a run.

    `scores` lead from the product of queries and keys to the softmax, whose weights go into
    `context`, the product with the values.
    """

    run: Run
    scores: list[Node]
    softmax: Node
    context: Node

    @classmethod
    def within(cls, subgraph: Subgraph) -> Attention | None:
        """The first whose product with the values is among the subgraph's nodes."""
        run, nodes = subgraph.run, {*subgraph.nodes}
        if not subgraph.has_products:
            return None
        earlier = set(subgraph.boundary)
        for _ in range(_STEPS_TO_CONTEXT):
            earlier |= {
                x for node in earlier if node.target is not ops.matmul for x in node.all_input_nodes
            }
        for node in run.flat.in_order(nodes | earlier):
            if node.target is ops.softmax and node.kwargs["axis"] == len(shape_of(node)) - 1:
                scores, context = (
                    _path_to_product(run, node, True),
                    _path_to_product(run, node, False),
                )
                if (
                    scores
                    and context
                    and context[-1] in nodes
                    and all(run[x] is not None for x in (*scores, context[-1]))
                ):
                    return cls(run, scores[::-1], node, context[-1])
        return None

    @property
    def product(self) -> Node:
        return self.scores[0]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Groups, queries and keys."""
        *groups, queries, keys = (1, *shape_of(self.softmax))
        return math.prod(groups), queries, keys

    @property
    def operands(self) -> list[Node]:
        """The queries, keys and values, ahead of their views and constant factors."""
        flat = self.run.flat
        values = [x for x in self.context.args if not flat.leads_to(self.softmax, x)]
        return [[*self._upstream(node)][-1] for node in (*self.product.args, *values)]

    @property
    def factors(self) -> dict[Node, float]:
        """The constant factors on the queries and the keys."""
        nodes = (node for operand in self.product.args for node in self._upstream(operand))
        return {node: factor for node in nodes if (factor := _factor(self.run, node)) is not None}

    @functools.cached_property
    def bias(self) -> np.ndarray:
        values = {self.product: np.zeros_like(self.run[self.product])}
        for node in self.scores[1:]:
            values[node] = self.run.compute(node, None, values)
        return self.grouped(values[self.scores[-1]])

    @property
    def masks(self) -> list[tuple[Node, Node]]:
        """Each op that brings another tensor to the scores, with that tensor."""
        others = ((node, x) for node in self.scores[1:] for x in node.all_input_nodes)
        return [(node, x) for node, x in others if x not in self.scores and size_of(x) > 1]

    def grouped(self, array: np.ndarray) -> np.ndarray:
        return array.astype(np.float64).reshape(self.shape)

    def slope(self, bar: float) -> float | None:
        """What the product is multiplied by, if that is all that happens to it."""
        seen = is_seen(self.bias)
        scores, product = (self.grouped(self.run[x])[seen] for x in (self.scores[-1], self.product))
        return ratio(scores - self.bias[seen], product, bar)

    def _upstream(self, node: Node) -> Iterator[Node]:
        yield node
        while (is_view(node) and is_tensor(node.args[0])) or _factor(self.run, node) is not None:
            node = max(node.all_input_nodes, key=size_of)
            yield node


def ratio(array: np.ndarray, base: np.ndarray, bar: float) -> float | None:
    """The number that gives `array` when `base` is multiplied by it, if there is one."""
    array, base = array.astype(np.float64).ravel(), base.astype(np.float64).ravel()
    if array.size != base.size or not base.any() or not np.isfinite([array, base]).all():
        return None
    factor = float(array @ base / (base @ base))
    return factor if np.abs(array - factor * base).max() <= bar * np.abs(array).max() else None


def unequal_operands(both: Both[Attention], right: MatchedRun) -> list[tuple[Node, Node]]:
    """Those of the queries, keys and values that differ by more than a factor and a layout."""
    bar, pairs = (
        right.tolerance.loose,
        [*zip(both.left.operands, both.right.operands, strict=False)],
    )

    def is_unequal(left: Node, node: Node) -> bool:
        ours, theirs = right.left[left], right[node]
        if ours is None or theirs is None or (right.has_match(left) and right.has_match(node)):
            return False
        layouts = likely_layouts(ours, theirs)[:1]
        return any(not ratio(theirs, x.to_right(ours, theirs.shape), bar) for x in layouts)

    return [pair for pair in pairs[2 if _product_ratio(both, bar) else 0 :] if is_unequal(*pair)]


def other_axis(both: Both[Attention], labels: Labels, bar: float) -> Finding | None:
    """The same queries, which attend along the batch on one side."""
    ours, theirs = both.map(lambda x: x.run[x.product.args[0]])
    if ours.size != theirs.size or min(ours.ndim, theirs.ndim) < 3 or ratio(theirs, ours, bar):
        return None
    length, other_length, depth = ours.shape[-2], theirs.shape[-2], ours.shape[-1]
    if ours.size % (length * other_length * depth):
        return None
    if not ratio(theirs, ours.reshape(other_length, -1, length, depth).transpose(2, 1, 0, 3), bar):
        return None
    first = Side.LEFT if _reads_time_first(*both, labels) else Side.RIGHT
    message = _BATCH_FIRST.format(labels.names[first], labels.names[first.other])
    return Finding("attribute", message, *both.map(lambda x: Place.of(x.product)))


def other_scores(
    both: Both[Attention], labels: Labels, bar: float
) -> tuple[Finding | None, Finding | None]:
    """How the scale differs, and how the masks do, if the products agree but for a factor."""
    factor = _product_ratio(both, bar)
    if factor is None or any(x.slope(bar) is None and is_seen(x.bias).any() for x in both):
        return None, None
    scale, (ours, theirs) = None, both.map(lambda x: x.slope(bar))
    if ours and theirs and abs(theirs * factor / ours - 1) > bar:
        earlier = math.prod(both.left.factors.values())
        message = labels.contrast(
            "the scale factor of the attention scores", earlier * ours, earlier * theirs * factor
        )
        scale = Finding("attribute", message, *both.map(_place_of_scale))
    found = mask_difference(both.map(lambda x: x.bias), labels, bar)
    places = both.map(lambda x: Place.of(x.masks[-1][0] if x.masks else x.softmax))
    return scale, Finding(*found, *places) if found else None


def _product_ratio(both: Both[Attention], bar: float) -> float | None:
    ours, theirs = both.map(lambda x: x.run[x.product])
    is_comparable = both.left.shape == both.right.shape and theirs is not None
    return ratio(theirs, ours, bar) if is_comparable else None


def _reads_time_first(attention: Attention, other: Attention, labels: Labels) -> bool:
    """Whether it is this one that attends along the first axis of its input."""
    shapes = (shape_of(x) for x in other.run.flat.ancestors(other.product) if is_tensor(x))
    width = size_of(other.product.args[0]) // (attention.shape[1] * other.shape[1])
    first = next((shape[0] for shape in shapes if len(shape) == 3 and shape[2] == width), None)
    if attention.shape[1] == other.shape[1] or first is None:
        return labels.frameworks[0] == "torch"
    return first == attention.shape[1]


def _place_of_scale(attention: Attention) -> Place:
    later = [node for node in attention.scores if _factor(attention.run, node) is not None]
    return Place.of([*later, *attention.factors, attention.product][0])


def _factor(run: Run, node: Node) -> float | None:
    is_scaling = node.op == "call_function" and kind_of(run, node) is ops.multiply
    return settings(run, node).get(CONSTANT) if is_scaling else None


def _path_to_product(run: Run, softmax: Node, backward: bool) -> list[Node]:
    """The shortest through views and elementwise ops to a product of two activations."""
    flat, paths = run.flat, [[softmax]]
    for _ in range(_REACH):
        paths = [
            [*path, node]
            for path in paths
            for node in (path[-1].all_input_nodes if backward else flat.users(path[-1]))
            if node in flat.activations and is_tensor(node)
        ]
        for path in paths:
            is_product = path[-1].target is ops.matmul and flat.input_dependent.issuperset(
                path[-1].args
            )
            if is_product and (not backward or size_of(path[-1]) == size_of(softmax)):
                return path[1:]
        paths = [
            path
            for path in paths
            if size_of(path[-1]) == size_of(softmax)
            and (is_view(path[-1]) or family(path[-1]) == Family.ELEMENTWISE)
        ][:_REACH]
    return []
