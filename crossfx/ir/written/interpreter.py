"""Runs a written graph, node by node, in whatever the arguments are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.graph import Graph
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.written.regions import Branch, Loop, Region


class GraphWalker:
    """The base of replays. Override `run_node`, `run_region` or `run_branch` to step in."""

    def __init__(self, fetch: Callable[[str], Any]) -> None:
        self.fetch = fetch

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Any:
        """The graph's result, given one value for each placeholder."""
        nodes = graph.nodes
        placeholders = [node for node in nodes if node.op == "placeholder"]
        if len(inputs) != len(placeholders):
            raise InputError(f"got {len(inputs)} inputs. Pass one for each of {placeholders}.")
        values: dict[Node, Any] = dict(zip(placeholders, inputs, strict=True))
        last_user = {used: node for node in nodes for used in node.all_input_nodes}
        for node in nodes:
            if node.op == "placeholder":
                continue
            args, kwargs = substitute(node.arguments, values)
            if node.op == "output":
                return args[0]
            values[node] = self.run_node(node, args, kwargs)
            for used in node.all_input_nodes:
                if last_user[used] is node:
                    del values[used]
        return None

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> Any:
        match node.op, node.target:
            case "get_attr", str(path):
                return self.fetch(path)
            case "call_module", str(path):
                return self.fetch(path)(*args, **kwargs)
            case _, str(method):
                return getattr(args[0], method)(*args[1:], **kwargs)
            case _, Region():
                return self.run_region(node, kwargs["body"], args)
            case _, Branch():
                return self.run_branch(args[0], kwargs["then"], kwargs["otherwise"], args[1:])
            case _, Loop() as loop:
                bodies = [lambda *x, body=body: self.run(body, x) for body in kwargs.values()]
                return loop.run(bodies, args)
        assert callable(node.target)
        return node.target(*args, **kwargs)

    def run_region(self, node: Node, body: Graph, operands: Sequence[Any]) -> Any:
        with target_of(node, Region).context():
            return self.run(body, operands)

    def run_branch(self, predicate: Nest, then: Graph, otherwise: Graph, inputs: Arguments) -> Nest:
        return self.run(then if predicate else otherwise, inputs)


def substitute(value: Nest, values: Mapping[Node, object]) -> Nest:
    """Containers that are values of nodes pass through as they are, so their identity is kept."""
    return nest.unpack(value, lambda leaf: values[leaf] if type(leaf) is Node else leaf)
