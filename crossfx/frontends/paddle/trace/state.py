"""Keeps a model as it was while its code runs on stand-ins, and tells its calls apart."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Sequence
from typing import Any

import paddle

from crossfx.frontends.common.state import Change, Snapshot
from crossfx.frontends.paddle.model import Members
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.node import Node


class SavedState:
    """Restores each layer's attributes, its tensors' `stop_gradient` and Paddle's generator.

    After the ``with`` block, `changes` are those that were undone.
    """

    def __init__(self, members: Members) -> None:
        self.changes: list[Change] = []
        self._members = members
        self._snapshot = Snapshot((paddle.Tensor, paddle.nn.Layer))
        self._attributes: dict[int, list[Any]] = {}
        self._flags = [(tensor, tensor.stop_gradient) for tensor in members.tensors]
        self._generator = paddle.get_rng_state()

    def __enter__(self) -> SavedState:
        self.extend()
        return self

    def __exit__(self, *exception: object) -> None:
        self.changes = self._snapshot.restore()
        paddle.set_rng_state(self._generator)
        for tensor, stop_gradient in self._flags:
            if tensor.stop_gradient != stop_gradient:
                tensor.stop_gradient = stop_gradient

    def extend(self) -> None:
        """Also save the layers that have become known since."""
        for layer in self._members.layers[len(self._attributes) :]:
            self._snapshot.include(self._members.path_of(layer), layer)
            self._attributes[id(layer)] = _attributes_of(layer)

    def is_reconfigured(self, layer: Any) -> bool:
        """Whether an attribute has been set since, which the layer's later calls would miss."""
        before, now = self._attributes.get(id(layer), ()), _attributes_of(layer)
        return len(before) != len(now) or not all(map(operator.is_, before, now))


def _attributes_of(layer: Any) -> list[Any]:
    tables = vars(layer), layer._parameters, layer._buffers, layer._sub_layers
    return [value for table in tables for value in table.values()]


def fingerprint(result: Any, inputs: Sequence[Value]) -> str | None:
    """Equal for results that are computed alike from their inputs. None if others go into it."""
    digests = _digests(Builder.current().graph, [value.node for value in inputs])
    found = [digests[value.node] for value in nest.leaves(result, Value)]
    return (
        None if None in found else repr(nest.map_leaves(lambda v: digests[v.node], result, Value))
    )


def _digests(graph: CanonicalGraph, inputs: Sequence[Node]) -> dict[Node, str | None]:
    digests: dict[Node, str | None] = {node: str(index) for index, node in enumerate(inputs)}

    def describe(leaf: Node | CanonicalGraph) -> str | None:
        if isinstance(leaf, Node):
            return digests[leaf]
        return _digests(leaf, leaf.inputs)[leaf.output_node]

    for node in graph.nodes:
        if node.op == "placeholder" or None in map(digests.get, node.all_input_nodes):
            digests.setdefault(node, None)
        else:
            arguments = nest.map_leaves(describe, node.arguments, Node | CanonicalGraph)
            digests[node] = hashlib.sha256(f"{node.target}{arguments}".encode()).hexdigest()
    return digests
