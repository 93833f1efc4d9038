"""Makes one canonical graph from another. Origins, guards and the signature carry over."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.evaluate import Evaluator, look_up
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Weight
from crossfx.ir.canonical.op import Composite, HigherOrder, Op, specs_of
from crossfx.ir.contract import check_guards
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec

# Given a call and its arguments in the new graph: what replaces it, or None to keep it.
Visitor = Callable[[Node, Arguments, Keywords], Nest]


def _keep_all(node: Node, args: Arguments, kwargs: Keywords) -> None:
    """The visitor that changes nothing."""


def rewrite(
    graph: CanonicalGraph,
    visit: Visitor = _keep_all,
    sizes: Mapping[str, int] | None = None,
    result_of: Callable[[Mapping[Node, Nest]], Nest] | None = None,
) -> CanonicalGraph:
    """A new graph in which `visit` has had its say on each call, inside bodies too.

    `visit` runs under the new Builder, whose origins are those of the node. It gets the bodies of
    a higher-order op as functions of Values. `sizes`, if given, fixes the inputs' symbols.
    `result_of` makes another result from what each node has become.
    """
    shapes = graph.shapes if sizes is None else None
    with Builder(shapes, framework=graph.framework) as builder:
        inputs = [builder.input(node.name, fix_sizes(node.spec, sizes)) for node in graph.inputs]
        values = replay(graph, inputs, visit, sizes)
        arguments = builder.nodes_of(look_up(dict(graph.signature.arguments), values))
        builder.graph.signature = attrs.evolve(graph.signature, arguments=arguments)
        builder.graph.layouts = dict(graph.layouts)
        for name, result in graph.results.items():
            builder.record(name, look_up(result, values))
        by_name = {node.name: values[node] for node in graph.inputs}
        writes = [(by_name[name], values[node]) for name, node in graph.writes.items()]
        result = result_of(values) if result_of else look_up(fix_sizes(graph.result, sizes), values)
        return builder.finish(result, writes)


def exposing(graph: CanonicalGraph, nodes: Sequence[Node]) -> CanonicalGraph:
    """A graph of the same inputs, whose only outputs are the values of `nodes`."""
    with Builder(graph.shapes, framework=graph.framework) as builder:
        inputs = [builder.input(node.name, node.tensor_spec) for node in graph.inputs]
        return builder.finish(look_up(list(nodes), replay(graph, inputs, _keep_all)))


def replay(
    graph: CanonicalGraph,
    inputs: Sequence[Value],
    visit: Visitor,
    sizes: Mapping[str, int] | None = None,
) -> dict[Node, Nest]:
    """Add the nodes of `graph` to the ambient Builder, and return what each has become."""
    return _Rewriter(visit, sizes).values(graph, inputs)


def inline(op: Composite, args: Arguments, kwargs: Keywords, visit: Visitor) -> Nest:
    """Add the definition of a composite in its place, and let `visit` see each of its calls."""
    return _Rewriter(visit).result(op.definition(specs_of(args), kwargs), nest.leaves(args, Value))


def expand(
    graph: CanonicalGraph, keep: Callable[[Node], bool] = lambda node: False
) -> CanonicalGraph:
    """Replace each composite that `keep` does not claim by its definition, all the way down.

    `keep` also sees the nodes of definitions, where every operand is a placeholder or a call.
    """

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if not isinstance(node.target, Composite) or keep(node):
            return None
        return inline(node.target, args, kwargs, visit)

    return rewrite(graph, visit)


def specialise(graph: CanonicalGraph, sizes: Mapping[str, int]) -> CanonicalGraph:
    """The graph at fixed sizes."""
    check_guards(graph.shapes.guards, sizes)
    return rewrite(graph, sizes=sizes)


def fix_sizes(value: Nest, sizes: Mapping[str, int] | None) -> Nest:
    """A nest with values for the symbols in `sizes`: in its dims, specs and conditions."""
    if not sizes:
        return value

    def fix(leaf: dims.SymDim | dims.Condition | TensorSpec) -> object:
        if isinstance(leaf, TensorSpec):
            return attrs.evolve(leaf, shape=fix_sizes(leaf.shape, sizes))
        if isinstance(leaf, dims.Condition):
            return leaf.substituted(sizes)
        return dims.substitute(leaf, sizes)

    return nest.map_leaves(fix, value, dims.SymDim | dims.Condition | TensorSpec)


@attrs.frozen
class _Rewriter(Evaluator[Value]):
    visit: Visitor
    sizes: Mapping[str, int] | None = None

    def weight(self, node: Node, weight: Weight) -> Value:
        builder = Builder.current()
        with builder.at(*(node.origins or builder.origins)):
            return builder.weight(weight)

    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        builder = Builder.current()
        args, kwargs = fix_sizes((args, kwargs), self.sizes)
        with builder.at(*(node.origins or builder.origins)):
            replacement = self.visit(node, args, kwargs)
            return self._keep(node, args, kwargs) if replacement is None else replacement

    def _keep(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        op = node.target
        if isinstance(op, HigherOrder):
            return op.trace(*args, **kwargs)
        old_specs = nest.map_leaves(lambda used: used.spec, node.args, Node)
        if isinstance(op, Opaque) or (not self.sizes and specs_of(args) == old_specs):
            return Builder.current().emit(op, args, kwargs, fix_sizes(node.spec, self.sizes))
        return target_of(node, Op)(*args, **kwargs)
