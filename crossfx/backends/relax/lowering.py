"""Walks a canonical graph once, and gives each node to a rule, a converter or its definition."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs
import tvm
from tvm import relax

from crossfx.backends.relax import tensors
from crossfx.backends.relax.converters import Converters
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules import RULES, control, creation
from crossfx.backends.relax.table import RuleSet
from crossfx.ir import nest, ops
from crossfx.ir.canonical import CanonicalGraph, Opaque, Weight
from crossfx.ir.errors import Refusal, Unsupported, UnsupportedOpError
from crossfx.ir.node import Node
from crossfx.ir.op import Composite
from crossfx.ir.specs import TensorSpec

# Which weights are inputs of `main`: none, the model's own, or those and literal tensors too.
Params = Literal["constants", "inputs", "all"]


@attrs.frozen
class Lowered:
    """`main` takes the graph's inputs and then `weights`. Each variable bears its node's name.

    `checks` are the messages of the flags that follow the outputs, if it returns any.
    """

    module: tvm.IRModule
    weights: list[Weight]
    checks: list[str]


def lower(
    graph: CanonicalGraph,
    *,
    rules: Sequence[RuleSet] = (),
    converters: Converters | None = None,
    params: Params = "constants",
    standalone: bool = True,
) -> Lowered:
    """`rules` are tried ahead of the backend's own.

    A `standalone` function raises when a check fails, and returns a single output as it is. The
    other kind is pure: it returns a tuple of the outputs and a flag for each check.
    """
    converters = converters or Converters(None)
    converters.require_all(graph)
    with graph.shapes.copy().activate():
        return _Lowering(graph, [*rules, RULES], converters, params).function(standalone)


class _Lowering:
    def __init__(
        self, graph: CanonicalGraph, tables: list[RuleSet], converters: Converters, params: Params
    ) -> None:
        self.graph = graph
        self.tables = tables
        self.converters = converters
        self.params = params
        self.builder = relax.BlockBuilder()
        self.emit = Emitter(self.builder, graph)
        self.inputs = [relax.Var(node.name, self.emit.type_of(node.spec)) for node in graph.inputs]
        self.parameters = list(self.inputs)
        self.weights: list[Weight] = []
        self.weight_values: dict[str, relax.Expr] = {}

    def function(self, standalone: bool) -> Lowered:
        builder, checks = self.builder, self.emit.checks
        for weight in self.graph.weights.values():
            self.weight(weight)
        has_branches = any(node.target is ops.cond for node in self.graph.nodes)
        # The scope keeps `parameters` itself, to which definitions may yet add their literals.
        with builder.function("main", self.parameters, {"num_input": len(self.inputs)}):
            with self.block(is_dataflow=not has_branches):
                outputs = nest.leaves(self.run(self.graph, self.inputs))
                export = builder.emit if has_branches else builder.emit_output
                flags = [flag for _, flag in checks]
                if standalone:
                    result = export(outputs[0] if len(outputs) == 1 else outputs, "output")
                    flags = [export(flag, "valid") for flag in flags]
                else:
                    result = export([*outputs, *flags], "output")
            if standalone and checks:
                control.raise_unless(builder, [message for message, _ in checks], flags)
            builder.emit_func_output(result)
        module = builder.get()
        if has_branches and standalone:
            module = relax.transform.ConvertToDataflow()(module)
        return Lowered(module, self.weights, [] if standalone else [text for text, _ in checks])

    @contextlib.contextmanager
    def block(self, is_dataflow: bool) -> Iterator[None]:
        with self.builder.dataflow() if is_dataflow else contextlib.nullcontext():
            yield

    def run(
        self, graph: CanonicalGraph, inputs: Sequence[relax.Expr], subject: Node | None = None
    ) -> Any:
        """The values of `graph.outputs`. A definition is run on behalf of a `subject`."""
        values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = self.weight(graph.weights[node.target])
            elif node.op == "call_function":
                args, kwargs = nest.map_leaves(values.__getitem__, node.arguments, Node)
                self.emit.begin(node, subject or node)
                values[node] = self.call(node, args, kwargs)
        return [values[node] for node in graph.outputs]

    def call(self, node: Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        emit, op = self.emit, node.target
        if op is operator.getitem:
            return (nest.children(args[0]) or {})[args[1]]
        if isinstance(op, Opaque):
            return self.converters.convert(emit, args, dict(kwargs))
        if op is ops.cond:
            return control.branch(emit, self.run, *args, **kwargs)
        if _is_empty(node):
            return creation.empty(emit)
        result = self.apply_rules(node, args, kwargs)
        if result is not None:
            if isinstance(node.spec, TensorSpec):
                return emit.conform(result, node.spec)
            return tuple(map(emit.conform, result, node.spec))
        if not isinstance(op, Composite):
            raise self.refusal(Unsupported("the Relax backend has no rule for it"))
        definition = op.definition(emit.operands, kwargs)
        results = iter(self.run(definition, nest.leaves(args, relax.Expr), emit.subject))
        return nest.map_leaves(lambda _: next(results), definition.result, Node)

    def apply_rules(self, node: Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        for table in self.tables:
            if node.target in table:
                try:
                    result = table[node.target](self.emit, *args, **kwargs)
                except Unsupported as cause:
                    raise self.refusal(cause) from None
                if result is not None:
                    return result
        return None

    def refusal(self, cause: Unsupported) -> UnsupportedOpError:
        op, place = self.emit.node.target.name, self.emit.subject
        return UnsupportedOpError(
            [Refusal(op, cause.reason, place.module_path, place.source, cause.remedy)]
        )

    def weight(self, weight: Weight) -> relax.Expr:
        if weight.name not in self.weight_values:
            is_literal = weight.role == "constant" and weight.load is not None
            if self.params == "all" or (self.params == "inputs" and not is_literal):
                value = relax.Var(weight.name, self.emit.type_of(weight.spec))
                self.parameters.append(value)
                self.weights.append(weight)
            else:
                value = relax.const(tensors.copy(weight.array(), tvm.cpu()), weight.spec.dtype)
            self.weight_values[weight.name] = value
        return self.weight_values[weight.name]


def _is_empty(node: Node) -> bool:
    """Whether there is nothing to compute. A composite may still hold a check, and is expanded."""
    is_plain = not isinstance(node.target, Composite) and node.target is not ops.check
    return is_plain and isinstance(node.spec, TensorSpec) and 0 in node.spec.shape
