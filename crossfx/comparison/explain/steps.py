"""Lines up the ops of a divergence's two regions."""

from __future__ import annotations

import difflib

import attrs

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.explain.attributes import (
    CONSTANT,
    SettingChange,
    changes,
    kind_of,
    settings,
)
from crossfx.comparison.graph.flat import family, op_name
from crossfx.comparison.locate.divergence import Divergence, Subgraph
from crossfx.ir.node import Node


@attrs.frozen
class Steps:
    """`pairs` are ops of one kind, with `changes` between them. `extra` is left on each side."""

    pairs: list[tuple[Node, Node]]
    changes: list[SettingChange]
    extra: tuple[list[Node], list[Node]]

    @classmethod
    def of(cls, divergence: Divergence) -> Steps:
        subgraphs, layers = divergence.subgraphs, divergence.layers
        ours, theirs = (subgraph.steps for subgraph in subgraphs)
        heads = []
        if layers and _are_one_op(*layers):
            ours, theirs = map(_ahead_of, subgraphs, layers)
            heads.append((layers[0].head, layers[1].head))
        kinds = (
            [kind_of(subgraphs[0].run, x) for x in ours],
            [kind_of(subgraphs[1].run, x) for x in theirs],
        )
        blocks = difflib.SequenceMatcher(None, *kinds, autojunk=False).get_matching_blocks()
        pairs = [(ours[a + i], theirs[b + i]) for a, b, size in blocks for i in range(size)]
        # A constant factor commutes with a product, so both pair up wherever they stand.
        for kind in ("matmul", "multiply"):
            movable = [
                [x for x in _unpaired(nodes, pairs) if _commutes(subgraph, x, kind)]
                for subgraph, nodes in zip(subgraphs, (ours, theirs), strict=True)
            ]
            pairs += zip(*movable, strict=False)
        pairs += heads
        runs = [subgraph.run for subgraph in subgraphs]
        found = [change for pair in pairs for change in changes(runs, *pair)]
        return cls(pairs, found, (_unpaired(ours, pairs), _unpaired(theirs, pairs)))


def _are_one_op(left: Anchor, right: Anchor) -> bool:
    """Whether two paired layers count as the same op, as a linear and a matmul with a bias do."""
    if not left.is_layer:
        return False
    if left.kind in ("matrix", "opaque") or "embedding" in map(op_name, (left.head, right.head)):
        return True
    return op_name(left.head) == op_name(right.head) and family(left.head) != "elementwise"


def _ahead_of(subgraph: Subgraph, layer: Anchor) -> list[Node]:
    """The steps that are not the layer's own, nor slices that take its share of a packed one."""
    return [node for node in subgraph.steps if not subgraph.run.flat.leads_to(layer.head, node)]


def _commutes(subgraph: Subgraph, node: Node, kind: str) -> bool:
    if kind_of(subgraph.run, node) != kind:
        return False
    return kind == "matmul" or CONSTANT in settings(subgraph.run, node)


def _unpaired(nodes: list[Node], pairs: list[tuple[Node, Node]]) -> list[Node]:
    taken = {node for pair in pairs for node in pair}
    return [node for node in nodes if node not in taken]
