"""Gives a graph that is recorded flat its regions, once it is known what each one returns."""

from __future__ import annotations

from typing import Any

import attrs

from crossfx.ir.graph import Graph
from crossfx.ir.node import Node
from crossfx.ir.written.regions import Region


def _marker(*held: Any) -> None:
    """The target of a node that holds a place, or holds values as used, until the block ends."""


@attrs.define
class _Span:
    region: Region
    start: Node
    is_implicit: bool
    end: Node | None = None


@attrs.define
class Block:
    """The whole graph, or one arm of a cond. `spare` are nodes to drop if nothing uses them."""

    graph: Graph
    spare: list[Node] = attrs.Factory(list)
    _open: list[_Span] = attrs.Factory(list)
    _closed: list[_Span] = attrs.Factory(list)
    _start: Node = attrs.field(default=attrs.Factory(lambda self: self._mark(), takes_self=True))

    @property
    def in_implicit_region(self) -> bool:
        """A bare ``paddle.set_grad_enabled(False)`` starts a region that no ``with`` ends."""
        return bool(self._open) and self._open[-1].is_implicit

    def enter(self, region: Region, *, is_implicit: bool = False) -> None:
        self._open.append(_Span(region, self._mark(), is_implicit))

    def leave_implicit(self) -> None:
        while self.in_implicit_region:
            self._leave()

    def leave(self) -> None:
        self.leave_implicit()
        if self._open:
            self._leave()

    def finish(self, result: Any) -> tuple[list[Node], Any]:
        """The block's nodes, and its result in terms of them."""
        while self._open:
            self._leave()
        end = self._mark(result)
        for node in reversed(self.spare):
            if not node.users:
                self.graph.erase_node(node)
        for span in self._closed:
            nodes = self._take_between(span.start, span.end)
            if nodes:
                self.graph.outline(nodes, span.region)
        (result,) = end.args
        return self._take_between(self._start, end), result

    def _leave(self) -> None:
        self._closed.append(self._open.pop())
        self._closed[-1].end = self._mark()

    def _mark(self, *held: Any) -> Node:
        return self.graph.call_function(_marker, held)

    def _take_between(self, start: Node, end: Any) -> list[Node]:
        nodes = []
        node = start.next
        while node is not end:
            nodes.append(node)
            node = node.next
        self.graph.erase_node(start)
        self.graph.erase_node(end)
        return nodes
