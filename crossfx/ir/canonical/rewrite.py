"""Makes one canonical graph from another. Origins, guards and the signature carry over."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from crossfx.ir import dims, nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Signature
from crossfx.ir.canonical.op import Composite, specs_of
from crossfx.ir.contract import check_guards
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec

# Given a call and its arguments in the new graph: what replaces it, or None to keep it.
Visitor = Callable[[Node, tuple[Any, ...], dict[str, Any]], Any]


def rewrite(
    graph: CanonicalGraph, visit: Visitor, sizes: Mapping[str, int] | None = None
) -> CanonicalGraph:
    """A new graph in which `visit` has had its say on each call, inside a cond's arms too.

    `visit` runs under the new Builder, whose origins are those of the node. It does not see cond
    and getitem nodes. `sizes`, if given, fixes every symbol.
    """
    shapes = graph.shapes if sizes is None else None
    with Builder(shapes, framework=graph.framework) as builder:
        inputs = [builder.input(node.name, fix_sizes(node.spec, sizes)) for node in graph.inputs]
        values = replay(graph, inputs, visit, sizes)
        arguments = builder.nodes_of(_look_up(dict(graph.signature.arguments), values))
        builder.graph.signature = Signature(arguments, graph.signature.positional)
        builder.graph.layouts = dict(graph.layouts)
        for name, result in graph.results.items():
            builder.record(name, _look_up(result, values))
        by_name = {node.name: values[node] for node in graph.inputs}
        writes = [(by_name[name], values[node]) for name, node in graph.writes.items()]
        return builder.finish(_look_up(fix_sizes(graph.result, sizes), values), writes)


def replay(
    graph: CanonicalGraph,
    inputs: Sequence[Value],
    visit: Visitor,
    sizes: Mapping[str, int] | None = None,
) -> dict[Node, Any]:
    """Add the nodes of `graph` to the ambient Builder, and return what each has become."""
    builder = Builder.current()
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        args, kwargs = _look_up(fix_sizes(node.arguments, sizes), values)
        with builder.at(*(node.origins or builder.origins)):
            if node.op == "get_attr":
                value = builder.weight(graph.weights[node.target])
            elif node.target is operator.getitem:
                value = (nest.children(args[0]) or {})[args[1]]
            elif node.target is ops.cond:
                arms = [
                    _arm(kwargs[name], args[1:], visit, sizes) for name in ("then", "otherwise")
                ]
                value = ops.branch(args[0], *arms)
            elif (value := visit(node, args, kwargs)) is None:
                value = _keep(node, args, kwargs, sizes)
        values[node] = value
    return values


def expand(
    graph: CanonicalGraph, keep: Callable[[Node], bool] = lambda node: False
) -> CanonicalGraph:
    """Replace each composite that `keep` does not claim by its definition, all the way down.

    `keep` also sees the nodes of definitions, where every operand is a placeholder or a call.
    """

    def visit(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(node.target, Composite) or keep(node):
            return None
        definition = node.target.definition(specs_of(args), kwargs)
        return _look_up(definition.result, replay(definition, nest.leaves(args, Value), visit))

    return rewrite(graph, visit)


def specialise(graph: CanonicalGraph, sizes: Mapping[str, int]) -> CanonicalGraph:
    """The graph at fixed sizes."""
    check_guards(graph.shapes.guards, sizes)
    return rewrite(graph, lambda node, args, kwargs: None, sizes)


def fix_sizes(value: Any, sizes: Mapping[str, int] | None) -> Any:
    """A nest with its symbolic dims evaluated, those in specs too."""
    if not sizes:
        return value

    def fix(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return attrs.evolve(leaf, shape=fix_sizes(leaf.shape, sizes))
        return dims.evaluate(leaf, sizes)

    return nest.map_leaves(fix, value, dims.SymDim | TensorSpec)


def _keep(
    node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], sizes: Mapping[str, int] | None
) -> Any:
    old_specs = nest.map_leaves(lambda used: used.spec, node.args, Node)
    if isinstance(node.target, Opaque) or (not sizes and specs_of(args) == old_specs):
        return Builder.current().emit(node.target, args, kwargs, fix_sizes(node.spec, sizes))
    return node.target(*args, **kwargs)


def _arm(
    graph: CanonicalGraph,
    operands: Sequence[Value],
    visit: Visitor,
    sizes: Mapping[str, int] | None,
) -> Callable[[], Any]:
    return lambda: _look_up(graph.result, replay(graph, operands, visit, sizes))


def _look_up(value: Any, values: Mapping[Node, Any]) -> Any:
    return nest.map_leaves(values.__getitem__, value, Node)
