"""Differences between ops whose results meet all the same. They may matter for other inputs."""

from __future__ import annotations

from collections.abc import Iterator

from crossfx.comparison.explain import attributes
from crossfx.comparison.explain.causes import attribute_finding
from crossfx.comparison.explain.wording import Labels, describe
from crossfx.comparison.graph.flat import family, is_view, viewed
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.report.findings import Finding, Place
from crossfx.comparison.report.sides import Side
from crossfx.ir import ops
from crossfx.ir.node import Node

_LIMITERS = (ops.clip, ops.maximum, ops.minimum, ops.tanh, ops.abs)


def latent_differences(right: MatchedRun, blamed: set[Node], labels: Labels) -> Iterator[Finding]:
    """`blamed` nodes meet only because they were made to."""
    runs = (right.left, right)
    twins = set(blamed)
    for node in right.flat.in_order(right.partners):
        if node in blamed or node not in right.flat.input_dependent or is_view(node):
            continue
        partners = [x for x in right.partners[node] if _take_the_same(right, x, node)]
        alike = [x for x in partners if x.target is node.target]
        twins.update(alike, [node] * bool(alike))
        changes = [
            [c for c in attributes.changes(runs, x, node) if c.name not in attributes.QUIRKS]
            for x in alike
        ]
        if changes and all(changes):
            yield attribute_finding(changes[0], labels)
        rivals = [x for x in partners if _is_activation(x)]
        if not alike and rivals and _is_activation(node):
            twins.update([node, rivals[0]])
            words = describe(right.left.flat, rivals[:1]), describe(right.flat, [node])
            message = (
                f"{words[0]} in {labels.names[0]} is replaced by {words[1]} in {labels.names[1]}"
            )
            yield Finding("structure", message, Place.of(rivals[0]), Place.of(node))
    yield from _idle_activations(right, twins, labels)


def _idle_activations(right: MatchedRun, twins: set[Node], labels: Labels) -> Iterator[Finding]:
    """Those that only one model has, and that leave these values as they are."""
    for side, run in zip(Side, (right.left, right), strict=True):
        for node in run.flat.nodes:
            if not _is_activation(node) or node in twins or node not in run.flat.input_dependent:
                continue
            operand = run.flat.operands(node)[0]
            if (
                right.has_match(node)
                and right.has_match(operand)
                and right.tolerance.agree(run[node], run[operand])
            ):
                message = f"{describe(run.flat, [node])} is only in {labels.names[side]}"
                yield Finding.sided("structure", message, side, Place.of(node), None)


def _is_activation(node: Node) -> bool:
    is_unary = len(node.all_input_nodes) == 1
    return is_unary and (family(node) == "activation" or node.target in _LIMITERS)


def _take_the_same(right: MatchedRun, left: Node, node: Node) -> bool:
    ours, theirs = right.left.flat.operands(left), right.flat.operands(node)
    return bool(ours and theirs) and viewed(ours[0]) in map(viewed, right.partners_of(theirs[0]))
