"""Differences between ops whose results match all the same.

They may matter for other inputs, in another precision, or in training.
"""

from __future__ import annotations

from collections.abc import Iterator

from crossfx.comparison.explain import attributes
from crossfx.comparison.explain.causes import attribute_finding
from crossfx.comparison.explain.wording import Labels, describe, sentences
from crossfx.comparison.graph.flat import family, is_view, viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.layouts import find_layout
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.findings import Finding, Place
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import ops
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

_LIMITERS = (ops.clip, ops.maximum, ops.minimum, ops.tanh, ops.abs)
_IN_TRAINING = "It has no effect in eval mode."


def latent_differences(right: MatchedRun, blamed: set[Node], labels: Labels) -> Iterator[Finding]:
    """`blamed` nodes match only because they were made to."""
    runs = Both[Run](right.left, right)
    twins = set(blamed)
    for node in right.flat.in_order(right.partners):
        if node in blamed or is_view(node):
            continue
        if node not in right.flat.input_dependent and node not in right.flat.activations:
            continue
        yield from _dropouts(right, node, labels)
        partners = [x for x in right.partners[node] if _take_the_same(right, x, node)]
        alike = [x for x in partners if x.target is node.target]
        twins.update(alike, [node] * bool(alike))
        changes = [
            [c for c in attributes.changes(runs, x, node) if c.name not in attributes.QUIRKS]
            for x in alike
        ]
        if changes and all(changes):
            yield attribute_finding(changes[0], labels)
        if alike and node.target is ops.embedding:
            yield from _zeroed_padding(runs, Both(alike[0], node), blamed, labels)
        rivals = [x for x in partners if _is_activation(x)]
        if not alike and rivals and _is_activation(node):
            twins.update([node, rivals[0]])
            words = describe(right.left.flat, rivals[:1]), describe(right.flat, [node])
            message = (
                f"{words[0]} in {labels.names[0]} is replaced by {words[1]} in {labels.names[1]}"
            )
            yield Finding("structure", message, Place.of(rivals[0]), Place.of(node))
        elif not alike:
            yield from _only_close(right, node, labels)
    yield from _idle_activations(right, twins, labels)


def _dropouts(right: MatchedRun, node: Node, labels: Labels) -> Iterator[Finding]:
    """Attention often passes on its rate only in training, so one that is not seen says nothing."""
    lefts = [viewed(x) for x in right.partners[node]]
    left = next((x for x in lefts if x in right.left.flat.dropouts), lefts[0])
    nodes, flats = Both(left, node), Both(right.left.flat, right.flat)
    dropouts = Both.of(lambda side: flats[side].dropouts.get(nodes[side]))
    if not any(dropouts):
        return
    rates = dropouts.map(lambda dropout: dropout.kwargs["rate"] if dropout else 0.0)
    is_attention = any(x.target is ops.softmax for y in nodes for x in (y, *y.all_input_nodes))
    has_twin = any(left in right.partners_of(x) for x in right.flat.dropouts if x is not node)
    if not attributes.is_same(*rates) and (all(dropouts) or not (is_attention or has_twin)):
        message = sentences(labels.contrast("the dropout rate", *rates), _IN_TRAINING)
        yield Finding("attribute", message, *(Place.of(dropouts[x] or nodes[x]) for x in Side))


def _zeroed_padding(
    runs: Both[Run], nodes: Both[Node], blamed: set[Node], labels: Labels
) -> Iterator[Finding]:
    """A padding row that is not zero, which one model returns and the other would not."""
    zeroes = nodes.map(
        lambda node: any(x.target is ops.where and x.origins == node.origins for x in node.users)
    )
    for side in Side:
        row, table = nodes[side].kwargs["padding_idx"], runs[side][nodes[side].args[0]]
        is_latent = zeroes[side] and not zeroes[side.other] and blamed.isdisjoint(nodes[side].users)
        if is_latent and row is not None and table is not None and table[row].any():
            message = (
                f"the row at padding_idx is not zero: {labels.names[side.other]} returns it, and "
                f"{labels.names[side]} returns zeros. That matters for inputs that hold {row}."
            )
            yield Finding("attribute", message, *nodes.map(Place.of))


def _only_close(right: MatchedRun, node: Node, labels: Labels) -> Iterator[Finding]:
    """An activation and its formula, which half precision cannot tell from a similar one."""
    left, exact = next(iter(right.partners[node])), Tolerance("float32")
    if right.tolerance.tight < exact.loose or not any(map(_is_activation, (left, node))):
        return
    ours, theirs = right.left[left], right.compute(node)
    if theirs is not None and not find_layout(
        ours, theirs, lambda a, b: exact.error(a, b) <= exact.loose
    ):
        side = Side.LEFT if _is_activation(left) else Side.RIGHT
        name = describe(Both(right.left, right)[side].flat, [(left, node)[side]])
        message = (
            f"{name} in {labels.names[side]} and the formula in {labels.names[side.other]} are not "
            f"the same, but closer than {right.tolerance.dtype} can show. Compare in float32."
        )
        yield Finding("structure", message, Place.of(left), Place.of(node))


def _idle_activations(right: MatchedRun, twins: set[Node], labels: Labels) -> Iterator[Finding]:
    """Those that only one model has, and that leave these values as they are."""
    for side, run in zip(Side, (right.left, right), strict=True):
        for node in run.flat.nodes:
            if not _is_activation(node) or node in twins or node not in run.flat.input_dependent:
                continue
            operand = run.flat.operands(node)[0]
            is_matched = right.has_match(node) and right.has_match(operand)
            if is_matched and right.tolerance.agree(run[node], run[operand]):
                message = f"{describe(run.flat, [node])} is only in {labels.names[side]}"
                yield Finding.sided("structure", message, side, Place.of(node), None)


def _is_activation(node: Node) -> bool:
    is_unary = len(node.all_input_nodes) == 1
    return is_unary and (family(node) == Family.ACTIVATION or node.target in _LIMITERS)


def _take_the_same(right: MatchedRun, left: Node, node: Node) -> bool:
    ours, theirs = right.left.flat.operands(left), right.flat.operands(node)
    return bool(ours and theirs) and viewed(ours[0]) in map(viewed, right.partners_of(theirs[0]))
