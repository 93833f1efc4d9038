"""Adds a trace's nodes to a graph, and gives the graph its regions when the trace ends."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from crossfx.frontends.common.interrupts import check_interrupts
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.ir import nest
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.nest import Function, Nest
from crossfx.ir.node import Node, Target, target_of
from crossfx.ir.specs import Spec
from crossfx.ir.written import regions
from crossfx.ir.written.regions import BRANCH, Branch, Loop, Region

Arm = tuple[list[Node], Nest]
# The context of a region that a bare call of set_grad_enabled starts, and that no `with` ends.
_SWITCH = object()


@attrs.define
class _Span:
    """The positions of a region's nodes.

    `context` is what the model entered. `depth` counts the regions and arms around it.
    """

    context: object
    region: Region
    facts: dict[str, Any]
    depth: int
    start: int
    end: int | None = None


class Writer:
    """Writes a flat graph. Regions are spans of it, which are outlined once all uses are known."""

    def __init__(self, model: ModelIndex, place: TraceLocation, grad_mode: bool = True) -> None:
        """`grad_mode` is whether gradients are on as the model is called."""
        self.graph = Graph()
        self._model, self._place, self._grad_mode = model, place, grad_mode
        self._nodes: list[Node] = []
        self._optional: set[Node] = set()
        self._spans: list[_Span] = []
        self._open: list[_Span] = []
        # One for each open region or arm, so that none has to return the weights that it fetches.
        self._fetched: list[dict[str, Node]] = [{}]

    @property
    def position(self) -> int:
        return len(self._nodes)

    @property
    def grad_mode(self) -> bool:
        """Whether gradients are on, according to the regions that are open."""
        mode = self._grad_mode
        for span in self._open:
            mode = regions.GRAD_MODES.get(span.region.name, mode)
        return mode

    def add(
        self,
        op: str,
        target: Target,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        optional: bool = False,
        **facts: Any,
    ) -> Node:
        """An `optional` node stays only if it comes to be used."""
        check_interrupts()
        if op == "call_module":
            count = self._model.parameter_count(self._model.fetch(str(target)))
            facts |= {"module_path": target, "parameter_count": count}
        facts = facts if op == "placeholder" else self._facts | facts
        self._nodes.append(self.graph.create_node(op, target, args, kwargs, **facts))
        if optional:
            self._optional.add(self._nodes[-1])
        return self._nodes[-1]

    def fetch(self, tensor: object, spec: Spec) -> Node:
        """The get_attr node of a real tensor."""
        named = self._model.named(tensor)
        for fetched in self._fetched:
            if named.path in fetched:
                return fetched[named.path]
        count = self._model.parameter_count(tensor)
        node = self._fetched[-1][named.path] = self.add(
            "get_attr", named.path, optional=True, spec=spec, role=named.role, parameter_count=count
        )
        return node

    def take_apart(self, value: object, node: Node, bind: Callable[[Any, Node], Any]) -> Any:
        """`node`'s result, the nest `value`, with ``bind(leaf, its node)`` for each leaf."""

        def add(function: Function, args: tuple[Node, Any], spec: Spec) -> Node:
            return self.add("call_function", function, args, optional=True, spec=spec)

        return take_apart(value, node, add, bind)

    def open_region(self, context: object, region: Region) -> None:
        self._open.append(_Span(context, region, self._facts, len(self._fetched), self.position))
        self._spans.append(self._open[-1])
        self._fetched.append({})

    def close_region(self, context: object) -> None:
        switched = self._end_switch()
        if not self._open or self._open[-1].context is not context:
            self._place.refuse("a no_grad or autocast block ends out of turn", "Use `with`.")
        region = self._close_innermost()
        # Only a block that sets the grad mode puts it back.
        if switched and region.name not in regions.GRAD_MODES:
            self.switch_grad_mode(switched)

    def switch_grad_mode(self, region: Region) -> None:
        """For a bare ``set_grad_enabled``. Switching back ends the region of the last switch."""
        if not self._end_switch() or regions.GRAD_MODES[region.name] != self.grad_mode:
            self.open_region(_SWITCH, region)

    def body(
        self,
        arms: list[Arm],
        function: Function,
        inputs: Sequence[Any],
        bind: Callable[[Any, Node], Any],
        nodes_of: Callable[[Any], Any],
    ) -> Any:
        """Call an arm of a branch or the body of a loop, and add its nodes and result to `arms`."""
        start, depth, arguments = self.position, len(self._open), []
        self._fetched.append({})
        for value in inputs:
            node = self.add("placeholder", "carry", spec=value.spec)
            node.target = node.name
            arguments.append(bind(value, node))
        result = function(*arguments)
        returned = nodes_of(result)
        self._close_regions(depth)
        self._fetched.pop()
        arms.append((self.nodes_since(start), returned))
        return result

    def branch(self, predicate: Node, then: Arm, otherwise: Arm) -> Node:
        return self._enclose(BRANCH, [predicate], {"then": then, "otherwise": otherwise})

    def loop(self, target: Loop, operands: Sequence[Node], bodies: Sequence[Arm]) -> Node:
        return self._enclose(target, operands, dict(zip(target.roles, bodies, strict=True)))

    def discard(self, arm: Arm) -> None:
        for node in reversed(arm[0]):
            self.graph.erase_node(node)

    def end_call(self) -> None:
        """A further call of the model shares no region and no get_attr node with this one."""
        self._close_regions(0)
        self._fetched = [{}]

    def erase_from(self, first: Node) -> None:
        """Erase a node of the main graph, and all that follow it but the output."""
        for node in reversed(self.graph.nodes):
            if node.op != "output" and not first.erased:
                self.graph.erase_node(node)
        start = self._nodes.index(first)
        del self._nodes[start:]
        self._spans = [span for span in self._spans if span.start < start]

    def nodes_since(self, start: int, end: int | None = None) -> list[Node]:
        """The nodes of a span, but for those that have gone into the arms of a branch in it."""
        nodes = [node for node in self._nodes[start:end] if not node.erased]
        return [node for node in nodes if node.graph is nodes[-1].graph]

    def needed_since(self, start: int, result: object) -> list[Node]:
        """The nodes from `start` on, without the optional ones that `finish` would erase."""
        needed: dict[Node, None] = {}
        returned = set(nest.leaves(result, Node))
        for node in reversed(self.nodes_since(start)):
            is_used = node in returned or any(user in needed for user in node.users)
            if is_used or node not in self._optional:
                needed[node] = None
        return list(reversed(needed))

    def regions_over(self, nodes: list[Node]) -> list[tuple[str, list[int]]]:
        """The settings of each region that holds some of `nodes`, and their positions."""
        positions = {node: position for position, node in enumerate(nodes)}
        found = [
            (str(s.region), [positions[n] for n in self._nodes[s.start : s.end] if n in positions])
            for s in self._spans
        ]
        return [region for region in found if region[1]]

    def finish(self, result: object) -> Graph:
        self.graph.output(result, spec=nest.map_leaves(lambda node: node.spec, result, Node))
        for node in reversed(self._nodes):
            if node in self._optional and not node.users and not node.erased:
                node.graph.erase_node(node)
        self._renumber()
        for span, nodes in [(s, self.nodes_since(s.start, s.end)) for s in self._spans]:
            if nodes:
                call = nodes[0].graph.outline(nodes, span.region)
                for name, fact in span.facts.items():
                    setattr(call, name, fact)
        return self.graph

    @property
    def _facts(self) -> dict[str, Any]:
        place = self._place
        return {"module_path": place.module_path, "source": place.source, "scope": place.scope}

    def _enclose(self, target: Branch | Loop, own: Sequence[Node], arms: dict[str, Arm]) -> Node:
        self._nodes.append(regions.enclose(self.graph, target, own, arms, **self._facts))
        return self._nodes[-1]

    def _close_regions(self, depth: int) -> None:
        while len(self._open) > depth:
            self._close_innermost()

    def _close_innermost(self) -> Region:
        span = self._open.pop()
        span.end = self.position
        self._fetched.pop()
        return span.region

    def _end_switch(self) -> Region | None:
        """Close the region of a switch, unless a block or an arm has begun in it."""
        innermost = [(span.context, span.depth) for span in self._open[-1:]]
        is_switch = innermost == [(_SWITCH, len(self._fetched) - 1)]
        return self._close_innermost() if is_switch else None

    def _renumber(self) -> None:
        """Close the gaps that erased nodes have left among the names."""
        names = self.graph.namespace
        names.taken.clear()
        names.suffixes.clear()
        live = set(self.graph.walk())
        for node in filter(live.__contains__, self._nodes):
            is_path = node.op in ("placeholder", "get_attr", "call_module")
            stem = target_of(node, str) if is_path else re.sub(r"_\d+$", "", node.name)
            node.name = names.claim(stem)
            for arm in subgraphs(node).values():
                # A body's last placeholders stand for the outer values, the node's last operands.
                outer = (
                    node.target.split(node.args)[1] if isinstance(node.target, Loop) else node.args
                )
                for placeholder, operand in zip(arm.placeholders[::-1], outer[::-1], strict=False):
                    placeholder.name = operand.name
        self.graph.output_node.name = names.claim("output")


def take_apart(
    value: object, node: Node, add: Callable[..., Node], bind: Callable[[Any, Node], Any]
) -> Nest:
    """See `Writer.take_apart`. ``add(function, args, spec=)`` makes the node of a part."""
    items = nest.children(value)
    if items is None:
        return bind(value, node)
    form = value.form if isinstance(value, nest.Record) else ""
    pick = getattr if form == "object" else operator.getitem
    specs, parts = nest.children(node.spec) or {}, {}
    for position, (key, item) in enumerate(items.items()):
        part = add(pick, (node, position if form == "tuple" else key), spec=specs.get(key))
        parts[key] = take_apart(item, part, add, bind)
    return nest.with_children(value, parts)
