"""Tells whether two runs of nodes, written or canonical, are the same program at any sizes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from crossfx.frontends.common.model_index import UNNAMED
from crossfx.ir import dims, nest
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node, target_of
from crossfx.ir.tables import without_address


def fingerprint(
    nodes: Sequence[Node],
    data_of: Callable[[str], object],
    result: object = None,
    aliases: Mapping[Node, Node] | None = None,
) -> list[object]:
    """Equal for runs of nodes that compute `result` alike, whatever the nodes' names.

    A tensor that has no path of its own counts by its ``data_of(path)``, and a key of `aliases`
    as its value.
    """
    positions = {node: position for position, node in enumerate(nodes)}
    positions |= {node: positions.get(other, -1) for node, other in (aliases or {}).items()}

    # Each call has its own symbols for the sizes that depend on data.
    numbers: dict[str, int] = {}

    def describe(leaf: object) -> object:
        if isinstance(leaf, Node):
            return positions.get(leaf, -1)
        if isinstance(leaf, Graph):
            return fingerprint(leaf.nodes, data_of)
        # An intercepted layer is one object for all calls, and other constants may be made anew.
        return id(getattr(leaf, "subject", None)), dims.renumbered(spelling(leaf), numbers)

    def called(node: Node) -> object:
        if node.op == "get_attr" and (path := target_of(node, str)).startswith(UNNAMED):
            return data_of(path)
        return node.op != "placeholder" and node.target

    calls = [(node.op, called(node), node.arguments) for node in nodes]
    return nest.map_leaves(describe, [*calls, result])


def ancestors(result: object, inputs: Sequence[Node], aliases: Mapping[Node, Node]) -> list[Node]:
    """`inputs` and all that `result` needs, in an order that depends only on how it needs them."""
    found, pending = dict.fromkeys(inputs), nest.leaves(result, Node)
    while pending:
        node = pending.pop()
        if (node := aliases.get(node, node)) not in found:
            found[node] = None
            pending += node.all_input_nodes
    return list(found)


def spelling(value: object) -> str:
    """Equal for equal Python values, whatever their addresses."""
    if isinstance(value, np.ndarray):
        return f"array({value.dtype}, {value.shape}, {zlib.crc32(value.tobytes())})"
    return without_address(repr(value))
