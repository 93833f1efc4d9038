"""Judges two spellings without running them, for models too large to run on made-up weights.

Nothing can be proved then, so only what no spelling explains is a finding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from crossfx.comparison.explain import attributes
from crossfx.comparison.explain.attributes import CONSTANT, QUIRKS, SettingChange, Steps
from crossfx.comparison.graph.flat import family, shape_of
from crossfx.comparison.locate.divergence import Divergence
from crossfx.ir import nest, ops
from crossfx.ir.canonical.op import Composite, Family
from crossfx.ir.node import Node

# What a formula needs however it is arranged, by the primitives that provide it.
_INGREDIENTS: dict[object, str] = {
    **dict.fromkeys((ops.exp, ops.expm1, ops.tanh), "exp"),
    **dict.fromkeys((ops.log, ops.log1p), "log"),
    **dict.fromkeys((ops.sum, ops.matmul, ops.conv), "sum"),
    ops.erf: "erf",
}
_BY_INPUT_SIZE = ("size", "start", "shape")
_EPSILONS = (0, 1e-2)


def certain_changes(divergence: Divergence, steps: Steps) -> list[SettingChange]:
    found = [
        change
        for change in steps.changes
        if change.name not in (*QUIRKS, *attributes.FOR_TRAINING)
        and not _follows_from_its_input(change)
    ]
    if not all(steps.extra):
        return found
    found = [
        c
        for c in found
        if family(c.nodes[0]) not in (Family.ELEMENTWISE, Family.SHAPE, Family.REDUCTION)
    ]
    return [*found, *_epsilons(divergence, steps)]


def is_certainly_other(steps: Steps) -> bool:
    """Whether the ops that are left over cannot be two spellings of one thing."""
    ours, theirs = steps.extra
    if not ours or not theirs:
        return any(family(node) not in (Family.SHAPE, Family.CREATION) for node in (*ours, *theirs))
    are_single = len(ours) == len(theirs) == 1
    if are_single and family(ours[0]) == family(theirs[0]) in (
        Family.ACTIVATION,
        Family.NORM,
        Family.CONV_POOL,
    ):
        return True
    needs = [{_INGREDIENTS.get(op) for op in _primitives(side)} for side in steps.extra]
    return bool((needs[0] ^ needs[1]) - {None})


def _follows_from_its_input(change: SettingChange) -> bool:
    shapes = [[shape_of(used) for used in node.all_input_nodes] for node in change.nodes]
    return change.name in _BY_INPUT_SIZE and shapes[0] != shapes[1]


def _epsilons(divergence: Divergence, steps: Steps) -> Iterator[SettingChange]:
    """A normalisation's epsilon, against the small constant that its spelled-out partner adds."""
    found: list[dict[Node, float]] = [{}, {}]
    for side, subgraph in enumerate(divergence.subgraphs):
        for node in steps.extra[side]:
            name = CONSTANT if node.target is ops.add else "epsilon"
            value = attributes.settings(subgraph.run, node).get(name)
            if value is not None and _EPSILONS[0] < value < _EPSILONS[1]:
                found[side][node] = value
    for (ours, our_value), (theirs, their_value) in zip(*(x.items() for x in found), strict=False):
        if not attributes.is_same(our_value, their_value):
            yield SettingChange("epsilon", (ours, theirs), (our_value, their_value))


def _primitives(nodes: Sequence[Node]) -> Iterator[object]:
    for node in nodes:
        if isinstance(node.target, Composite):
            specs = nest.map_leaves(lambda used: used.spec, node.args, Node)
            yield from _primitives(node.target.definition(specs, node.kwargs).nodes)
        else:
            yield node.target
