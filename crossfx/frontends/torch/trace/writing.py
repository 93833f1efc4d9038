"""Adds a trace's nodes to a graph, and tidies the graph when the trace ends."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from crossfx.frontends.common.location import TraceLocation
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node
from crossfx.ir.written.regions import Region


@attrs.define
class _Block:
    context: Any
    region: Region
    facts: dict[str, Any]
    start: int
    end: int | None = None


class Writer:
    """Regions are noted as spans of a flat graph, and outlined when all uses are known."""

    def __init__(self, place: TraceLocation) -> None:
        self.graph = Graph()
        self._place = place
        self._nodes: list[Node] = []
        self._optional: set[Node] = set()
        self._blocks: list[_Block] = []
        self._open: list[_Block] = []

    @property
    def facts(self) -> dict[str, Any]:
        return {"module_path": self._place.module_path, "source": self._place.source}

    @property
    def position(self) -> int:
        return len(self._nodes)

    def add(
        self,
        op: str,
        target: Any,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        optional: bool = False,
        **facts: Any,
    ) -> Node:
        """An `optional` node stays only if it comes to be used."""
        node = self.graph.create_node(op, target, args, kwargs, **self.facts | facts)
        if optional or (target is getattr and node.args[1] == "shape"):
            self._optional.add(node)
        return self.note(node)

    def note(self, node: Node) -> Node:
        self._nodes.append(node)
        return node

    def nodes_since(self, start: int, end: int | None = None) -> list[Node]:
        """The nodes of a span, but for those that have gone into the arms of a branch in it."""
        nodes = [node for node in self._nodes[start:end] if not node.erased]
        return [node for node in nodes if node.graph is nodes[-1].graph]

    def retract(self, target: Any) -> None:
        """Erase the last node if it calls `target`."""
        if self._nodes and self._nodes[-1].target is target:
            self.graph.erase_node(self._nodes.pop())

    def open_region(self, context: Any, region: Region) -> None:
        self._open.append(_Block(context, region, self.facts, self.position))
        self._blocks.append(self._open[-1])

    def close_region(self, context: Any) -> None:
        if not self._open or self._open[-1].context is not context:
            self._place.refuse(
                f"a {type(context).__name__} block ends out of turn", "Enter it with `with`."
            )
        self._open.pop().end = self.position

    def finish(self) -> None:
        for node in reversed(self._nodes):
            if node in self._optional and not node.users:
                node.graph.erase_node(node)
        self._renumber()
        spans = [(block, self.nodes_since(block.start, block.end)) for block in self._blocks]
        for block, nodes in spans:
            if nodes:
                call = nodes[0].graph.outline(nodes, block.region)
                call.module_path, call.source = block.facts["module_path"], block.facts["source"]

    def _renumber(self) -> None:
        """Close the gaps that erased nodes have left among the names."""
        names = self.graph.namespace
        names.taken = {node.name for node in self.graph.placeholders}
        names.suffixes.clear()
        for node in self._nodes:
            if not node.erased:
                is_path = node.op in ("get_attr", "call_module")
                node.name = names.claim(node.target if is_path else re.sub(r"_\d+$", "", node.name))
        names.claim("output")
