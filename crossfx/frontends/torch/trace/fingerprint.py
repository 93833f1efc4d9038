"""Tells whether two traces recorded the same program, whatever the sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from crossfx.frontends.torch import bridge
from crossfx.frontends.torch.model import Model
from crossfx.ir import nest
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node
from crossfx.ir.written.regions import Region


def fingerprint(graph: Graph, model: Model) -> list[Any]:
    """Two graphs with equal fingerprints compute the same function."""

    positions = {node: position for position, node in enumerate(graph.nodes)}

    def describe(leaf: Any) -> Any:
        if isinstance(leaf, Node):
            return Node, positions[leaf]
        if isinstance(leaf, Graph):
            return fingerprint(leaf, model)
        if isinstance(leaf, np.ndarray):
            return leaf.shape, leaf.dtype, leaf.tobytes()
        if isinstance(leaf, Region | bool | int | float):
            return str(leaf)
        return getattr(leaf, "__code__", None) or _Same(leaf)

    def target_of(node: Node) -> Any:
        if node.op == "get_attr" and node.target.startswith("_tensor_constant"):
            tensor = model.fetch(node.target)
            return tensor.shape if tensor.is_meta else bridge.to_numpy(tensor)
        return node.target

    return [
        nest.map_leaves(describe, (node.op, target_of(node), node.arguments))
        for node in graph.nodes
    ]


class _Same:
    """Compares any two constants, even where ``==`` does not give a bool."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Same):
            return False
        return self.value is other.value or (self.value == other.value) is True
