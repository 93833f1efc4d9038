"""The one walker of a canonical graph. What a value is, an array or a Relax variable, is open."""

from __future__ import annotations

import abc
import operator
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from crossfx.ir import nest
from crossfx.ir.canonical.graph import CanonicalGraph, Weight
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node

T = TypeVar("T")


class Evaluator(abc.ABC, Generic[T]):
    """Gives each node of a graph a value, in order. A subclass says what a weight and a call are.

    In the keywords of a higher-order op, `call` finds each body as `body` has wrapped it: by
    default a function from the body's inputs to its outputs. So no evaluator needs to know which
    ops have bodies, or what those are called.
    """

    # Dropping a value after its last use bounds the memory of a run.
    keeps_values = True

    @abc.abstractmethod
    def weight(self, node: Node, weight: Weight) -> T: ...

    @abc.abstractmethod
    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        """The result of an op or an intercepted call: one value, or a nest like the node's spec."""

    def body(self, graph: CanonicalGraph) -> object:
        return lambda *inputs: tuple(self.outputs(graph, inputs))

    def values(self, graph: CanonicalGraph, inputs: Sequence[T]) -> dict[Node, Nest]:
        return self._walk(graph, graph.nodes, dict(zip(graph.inputs, inputs, strict=True)))

    def value_of(self, graph: CanonicalGraph, nodes: Sequence[Node]) -> Nest:
        """Of the last of `nodes`, which are all that it needs, in order and without an input."""
        return self._walk(graph, nodes, {})[nodes[-1]]

    def _walk(
        self, graph: CanonicalGraph, nodes: Sequence[Node], values: dict[Node, Nest]
    ) -> dict[Node, Nest]:
        last_users = {used: node for node in nodes for used in node.all_input_nodes}

        def resolve(leaf: Node | CanonicalGraph) -> Nest:
            return values[leaf] if isinstance(leaf, Node) else self.body(leaf)

        for node in nodes:
            if node.op == "get_attr":
                values[node] = self.weight(node, graph.weight_of(node))
            elif node.op == "call_function":
                args, kwargs = nest.map_leaves(resolve, node.arguments, Node | CanonicalGraph)
                is_item = node.target is operator.getitem
                values[node] = nest.item(*args) if is_item else self.call(node, args, kwargs)
                for used in () if self.keeps_values else node.all_input_nodes:
                    if last_users[used] is node:
                        del values[used]
        return values

    def outputs(self, graph: CanonicalGraph, inputs: Sequence[T]) -> list[T]:
        """The values of `graph.outputs`."""
        return look_up(graph.outputs, self.values(graph, inputs))

    def result(self, graph: CanonicalGraph, inputs: Sequence[T]) -> Nest:
        """The value of `graph.result`."""
        return look_up(graph.result, self.values(graph, inputs))


def look_up(nodes: Nest, values: Mapping[Node, Nest]) -> Nest:
    return nest.map_leaves(values.__getitem__, nodes, Node)
