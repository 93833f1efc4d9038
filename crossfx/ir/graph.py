"""An ordered, editable list of nodes."""

from __future__ import annotations

import contextlib
import functools
import keyword
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from crossfx.errors import CrossfxError, GraphError
from crossfx.ir import drawing, nest, tables
from crossfx.ir.nest import Function
from crossfx.ir.node import FACTS, LINKS, OPCODES, Node, Target
from crossfx.ir.written import regions
from crossfx.ir.written.operators import has_side_effect


@attrs.define
class Namespace:
    """What a graph shares with its subgraphs: the names in use, a count of edits, and its hooks.

    A trace sets `replay`, which gives each node its spec and returns the flops of each.
    `specs_version` is the version at which the specs were last brought up to date.
    """

    taken: set[str] = attrs.Factory(set)
    suffixes: Counter[str] = attrs.Factory(Counter)
    version: int = 0
    resolve: Callable[[str], Any] | None = None
    mutates: Callable[[Node], bool] | None = None
    replay: Callable[[], tables.Flops] | None = None
    specs_version: int = 0

    def update_specs(self) -> None:
        """A graph in the middle of an edit may not run. Its new nodes then stay without specs."""
        if self.replay and self.specs_version != self.version:
            self.flops()

    def flops(self) -> tables.Flops | None:
        replay, self.replay = self.replay, None  # It reads the specs that it is about to set.
        try:
            return replay() if replay else None
        except CrossfxError:
            return None
        finally:
            self.replay, self.specs_version = replay, self.version

    def find(self, path: str) -> object:
        """The layer or tensor at `path`, or None."""
        try:
            return self.resolve(path) if self.resolve else None
        except AttributeError:
            return None

    def claim(self, wanted: str) -> str:
        name = stem = _identifier(wanted)
        while name in self.taken or keyword.iskeyword(name):
            self.suffixes[stem] += 1
            name = f"{stem}_{self.suffixes[stem]}"
        self.taken.add(name)
        return name


class Graph:
    """A graph as written, with torch.fx's six opcodes and its editing methods.

    A frontend may set `resolve`, which fetches the layer or tensor at a path or raises
    AttributeError, and `mutates`, which tells the calls that write in place though their names
    do not say so.
    """

    def __init__(self, parent: Graph | None = None) -> None:
        self.namespace: Namespace = parent.namespace if parent else Namespace()
        self._root = Node(self, "", "root", "")
        self._cursor: Node | None = None

    @property
    def resolve(self) -> Callable[[str], Any] | None:
        return self.namespace.resolve

    @resolve.setter
    def resolve(self, resolve: Callable[[str], Any] | None) -> None:
        self.namespace.resolve = resolve

    @property
    def mutates(self) -> Callable[[Node], bool] | None:
        return self.namespace.mutates

    @mutates.setter
    def mutates(self, mutates: Callable[[Node], bool] | None) -> None:
        self.namespace.mutates = mutates

    @property
    def nodes(self) -> list[Node]:
        """The nodes in order. The list is a copy, so the graph can be edited while looping."""
        nodes = []
        node = self._root.next
        while node is not self._root:
            nodes.append(node)
            node = node.next
        return nodes

    @property
    def placeholders(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "placeholder"]

    @property
    def output_node(self) -> Node:
        if self._root.prev.op != "output":
            raise GraphError("the graph does not end in an output node. Add one with .output().")
        return self._root.prev

    @property
    def version(self) -> int:
        """Changes with every edit, in subgraphs too."""
        return self.namespace.version

    def touch(self) -> None:
        self.namespace.version += 1

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those of its subgraphs."""
        for node in self.nodes:
            yield node
            for subgraph in subgraphs(node).values():
                yield from subgraph.walk()

    def create_node(
        self,
        op: str,
        target: Target,
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        name: str | None = None,
        **facts: Any,
    ) -> Node:
        """Insert a node: by default last, but ahead of the output. `facts` are Node's fields."""
        if op not in OPCODES:
            raise GraphError(f"{op!r} is not an opcode. Use one of {', '.join(OPCODES)}.")
        self.touch()
        node = Node(self, self.namespace.claim(name or _name_for(target)), op, target, **facts)
        node.set_arguments(args or (), kwargs or {})
        self.adopt(node)
        return node

    def placeholder(self, name: str, **facts: Any) -> Node:
        return self.create_node("placeholder", name, **facts)

    def get_attr(self, path: str, **facts: Any) -> Node:
        return self.create_node("get_attr", path, **facts)

    def call_function(
        self,
        function: Function,
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **facts: Any,
    ) -> Node:
        return self.create_node("call_function", function, args, kwargs, **facts)

    def call_method(
        self,
        method: str,
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **facts: Any,
    ) -> Node:
        return self.create_node("call_method", method, args, kwargs, **facts)

    def call_module(
        self,
        path: str,
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **facts: Any,
    ) -> Node:
        return self.create_node("call_module", path, args, kwargs, **{"module_path": path, **facts})

    def output(self, result: object, **facts: Any) -> Node:
        return self.create_node("output", "output", (result,), **facts)

    def inserting_before(self, node: Node) -> contextlib.AbstractContextManager[None]:
        return self._inserting_ahead_of(self._own(node))

    def inserting_after(self, node: Node) -> contextlib.AbstractContextManager[None]:
        """New nodes follow `node`, in the order in which they are made."""
        return self._inserting_ahead_of(self._own(node).next)

    def adopt(self, node: Node) -> None:
        """Move `node` to the insertion point, from this graph or one that shares its names."""
        self.touch()
        _unlink(node)
        last = self._root.prev
        after = self._cursor or (last if last.op == "output" else self._root)
        node.graph, node.prev, node.next = self, after.prev, after
        after.prev.next = after.prev = node

    def erase_node(self, node: Node) -> None:
        if self._own(node).users:
            raise GraphError(
                f"{node} is still used by {', '.join(map(str, node.users))}. "
                f"Call {node}.replace_all_uses_with(...) first."
            )
        node.set_arguments((), {})
        if self._cursor is node:
            self._cursor = node.next
        _unlink(node)
        node.erased = True

    def eliminate_dead_code(self) -> bool:
        """Erase the nodes that nothing uses, and say whether there were any. Writes are kept."""
        changed = False
        for node in reversed(self.nodes):
            for subgraph in subgraphs(node).values():
                changed |= subgraph.eliminate_dead_code()
            if not node.users and node.op not in ("placeholder", "output") and not writes(node):
                self.erase_node(node)
                changed = True
        return changed

    def outline(self, nodes: Iterable[Node], region: regions.Region | None = None) -> Node:
        """Move a run of consecutive nodes into a subgraph, and return the node that calls it."""
        return regions.outline(self, [self._own(node) for node in nodes], region)

    def inline(self, node: Node) -> list[Node]:
        """Replace a region's node by the nodes of its subgraph, and return them."""
        return regions.inline(self, self._own(node))

    def copy(self, parent: Graph | None = None) -> Graph:
        """An independent graph with the same nodes and names."""
        graph = Graph(parent)
        graph.resolve, graph.mutates = self.resolve, self.mutates
        copies: dict[Node, Node] = {}

        def copied(value: Node | Graph) -> Node | Graph:
            return copies[value] if isinstance(value, Node) else value.copy(graph)

        for node in self.nodes:
            args, kwargs = nest.map_leaves(copied, node.arguments, Node | Graph)
            copies[node] = graph.create_node(node.op, node.target, args, kwargs, **facts_of(node))
            copies[node].name = node.name
            graph.namespace.taken.add(node.name)
        return graph

    def lint(self) -> None:
        """Raise GraphError unless the graph is well formed. Brings specs up to date with edits."""
        self._check()
        self.namespace.update_specs()

    def tabular(self, columns: Sequence[str] | None = None) -> str:
        """The graph as a table. `columns` are from `crossfx.ir.tables.COLUMN_NAMES`, or "all"."""
        return self._table(columns, "simple")

    def print_tabular(self, columns: Sequence[str] | None = None) -> None:
        print(self.tabular(columns))

    def to_dot(self, depth: int | None = None) -> str:
        """The graph for Graphviz. A module that lies `depth` levels down is drawn as one box.

        By default the depth is the greatest at which the picture fits on a page.
        """
        return drawing.to_dot(list(self._rows(0)), self.namespace.flops() or {}, depth)

    def __getstate__(self) -> dict[str, object]:
        links = {x: {name: getattr(x, name) for name in LINKS} for x in (self._root, *self.nodes)}
        return {**vars(self), "links": links}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for node, links in state.pop("links").items():
            node.__setstate__(links)
        vars(self).update(state)

    def _repr_html_(self) -> str:
        return self._table(None, "html")

    def __str__(self) -> str:
        return self.tabular()

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} nodes>"

    def _table(self, columns: Sequence[str] | None, style: str) -> str:
        def count() -> tables.Flops:
            calls = (node for node in self.walk() if node.op.startswith("call"))
            return self.namespace.flops() or dict.fromkeys(calls)

        self.namespace.update_specs()
        return tables.render(list(self._rows(0)), columns, count, style)

    def _rows(self, depth: int) -> Iterator[tables.Row]:
        for node in self.nodes:
            yield depth, node
            for subgraph in subgraphs(node).values():
                yield from subgraph._rows(depth + 1)

    def _check(self) -> None:
        defined: set[Node] = set()
        names: set[str] = set()
        for node in self.nodes:
            fault = self._fault(node, defined, names)
            if fault:
                raise GraphError(f"{node} {fault}\n  {node.place}")
            defined.add(node)
            names.add(node.name)
            for subgraph in subgraphs(node).values():
                subgraph._check()
        _ = self.output_node

    def _fault(self, node: Node, defined: set[Node], names: set[str]) -> str | None:
        if node.op not in OPCODES:
            return f"has the opcode {node.op!r}. Use one of {', '.join(OPCODES)}."
        if node.name in names:
            return "is the name of two nodes. Rename one."
        for used in nest.leaves(node.arguments, Node):
            if used.erased or used.graph is not self:
                return f"uses {used}, which is not in this graph. Give it a node that is."
            if used not in defined:
                return f"uses {used} before it is defined. Insert it after {used}."
            if node not in used.users:
                return "had a list in its arguments changed in place. Assign to .args instead."
        if node.op == "output" and (node.next is not self._root or len(node.args) != 1):
            return "must be the last node and have one argument. Insert nodes before the output."
        if node.op == "call_function":
            if not callable(node.target):
                return f"has the target {node.target!r}. Give call_function a callable."
            arities = {len(subgraph.placeholders) for subgraph in subgraphs(node).values()}
            leading = getattr(node.target, "leading_operands", None)
            if leading is not None and arities != {len(node.args) - leading}:
                return "has a subgraph with another number of inputs. Pass one operand for each."
        elif not isinstance(node.target, str):
            return f"has the target {node.target!r}. Give {node.op} a string."
        elif node.op == "call_method" and not node.args:
            return "calls a method on nothing. Pass the tensor as its first argument."
        elif node.op in ("get_attr", "call_module") and self.resolve is not None:
            try:
                self.resolve(node.target)
            except AttributeError:
                return f"refers to {node.target!r}, which the model lacks. Add it to the model."
        return None

    def _own(self, node: Node) -> Node:
        if not isinstance(node, Node) or node.graph is not self or node.erased:
            raise GraphError(f"{node} is not a node of this graph. Edit it through its .graph.")
        return node

    @contextlib.contextmanager
    def _inserting_ahead_of(self, node: Node) -> Iterator[None]:
        previous, self._cursor = self._cursor, node
        try:
            yield
        finally:
            while previous is not None and previous.erased:
                previous = previous.next
            self._cursor = previous


def subgraphs(node: Node) -> dict[str, Graph]:
    """The graphs that a higher-order node holds among its kwargs."""
    return {name: value for name, value in node.arguments[1].items() if isinstance(value, Graph)}


def facts_of(node: Node) -> dict[str, Any]:
    """What a copy of `node` keeps besides its call, as keywords for `create_node`."""
    return {name: getattr(node, name) for name in FACTS} | {"meta": dict(node.meta)}


def writes(node: Node) -> bool:
    """Whether a node may do more than return a value."""
    mutates = node.graph.mutates
    if has_side_effect(node) or (mutates is not None and mutates(node)):
        return True
    return any(writes(inner) for graph in subgraphs(node).values() for inner in graph.nodes)


def _unlink(node: Node) -> None:
    node.prev.next, node.next.prev = node.next, node.prev


@functools.lru_cache(maxsize=4096)
def _identifier(text: str) -> str:
    name = unicodedata.normalize("NFKC", text) or "node"  # As Python reads a name.
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in name)
    return name if name.isidentifier() else f"_{name}"


def _name_for(target: Target) -> str:
    name = target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)
    if name.startswith("__") and name.endswith("__"):
        return name[2:-2]
    return name if isinstance(target, str) else name.lstrip("_")
