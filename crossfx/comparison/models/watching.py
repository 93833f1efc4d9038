"""Runs a written graph in its framework, and ties each result to its canonical nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from crossfx.comparison.models.anchored import AnchoredGraph
from crossfx.ir import nest
from crossfx.ir.node import Node
from crossfx.ir.written.interpreter import Interpreter

# Given a written node, one of the canonical nodes that hold its result, and that node's tensor.
Watch = Callable[[Node, Node, Any], None]


class Watcher(Interpreter):
    def __init__(self, side: AnchoredGraph, watch: Watch) -> None:
        super().__init__(side.model.written.fetch)
        self._side, self._watch = side, watch

    def call(self, args: Any, kwargs: Any) -> Any:
        model = self._side.model
        arguments = model.graph.contract.bind(args, kwargs)
        return self.run(model.written.graph, list(arguments.values()))

    def run_node(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().run_node(node, args, kwargs)
        for canonical, tensor in self._parts(node, result):
            self._watch(node, canonical, tensor)
        return result

    def _parts(self, written: Node, result: Any) -> Iterator[tuple[Node, Any]]:
        is_tensor = self._side.model.live.is_tensor
        parts = dict(nest.paths(nest.pack(result, is_tensor)))
        for path, node in nest.paths(self._side.flat.graph.results.get(written.name)):
            if isinstance(node, Node) and is_tensor(parts.get(path)):
                yield node, parts[path]
