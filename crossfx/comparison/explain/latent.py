"""Differences between ops whose results meet all the same. They may matter for other inputs."""

from __future__ import annotations

from collections.abc import Iterator

from crossfx.comparison.explain import attributes
from crossfx.comparison.explain.causes import attribute_finding
from crossfx.comparison.explain.wording import Sides, describe
from crossfx.comparison.graph.flat import family, is_view, op_name, viewed
from crossfx.comparison.locate.matching import MeetingRun
from crossfx.comparison.report.findings import Finding, Place
from crossfx.ir.node import Node

_LIMITERS = ("clip", "maximum", "minimum", "tanh", "abs")


def harmless_differences(right: MeetingRun, blamed: set[Node], sides: Sides) -> Iterator[Finding]:
    """`blamed` nodes meet only because they were made to."""
    runs = (right.left, right)
    twins = set(blamed)
    for node in right.flow.in_order(right.partners):
        if node in blamed or node not in right.flow.dynamic or is_view(node):
            continue
        partners = [x for x in right.partners[node] if _take_the_same(right, x, node)]
        alike = [x for x in partners if op_name(x) == op_name(node)]
        twins.update(alike, [node] * bool(alike))
        changes = [
            [c for c in attributes.changes(runs, x, node) if c.name not in attributes.QUIRKS]
            for x in alike
        ]
        if changes and all(changes):
            yield attribute_finding(changes[0], sides)
        rivals = [x for x in partners if _is_activation(x)]
        if not alike and rivals and _is_activation(node):
            twins.update([node, rivals[0]])
            words = describe(right.left.flow, rivals[:1]), describe(right.flow, [node])
            message = (
                f"{words[0]} in {sides.names[0]} is replaced by {words[1]} in {sides.names[1]}"
            )
            yield Finding("structure", message, Place.of(rivals[0]), Place.of(node))
    yield from _idle_activations(right, twins, sides)


def _idle_activations(right: MeetingRun, twins: set[Node], sides: Sides) -> Iterator[Finding]:
    """Those that only one model has, and that leave these values as they are."""
    for side, run in enumerate((right.left, right)):
        for node in run.flow.nodes:
            if not _is_activation(node) or node in twins or node not in run.flow.dynamic:
                continue
            operand = run.flow.operands(node)[0]
            if (
                right.is_met(node)
                and right.is_met(operand)
                and right.tolerance.agree(run[node], run[operand])
            ):
                message = f"{describe(run.flow, [node])} is only in {sides.names[side]}"
                places = [Place.of(node), None]
                yield Finding("structure", message, *(places[::-1] if side else places))


def _is_activation(node: Node) -> bool:
    is_unary = len(node.all_input_nodes) == 1
    return is_unary and (family(node) == "activation" or op_name(node) in _LIMITERS)


def _take_the_same(right: MeetingRun, left: Node, node: Node) -> bool:
    ours, theirs = right.left.flow.operands(left), right.flow.operands(node)
    return bool(ours and theirs) and viewed(ours[0]) in map(viewed, right.partners_of(theirs[0]))
