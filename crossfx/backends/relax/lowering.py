"""Walks a canonical graph once, and gives each node to a rule, a converter or its definition."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs
import tvm
from tvm import relax

from crossfx.backends.relax import tensors
from crossfx.backends.relax.converters import Converters
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules import RULES, control, creation
from crossfx.backends.relax.table import RuleSet
from crossfx.errors import Refusal, Unsupported, UnsupportedOpError
from crossfx.ir import nest, ops
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Weight
from crossfx.ir.canonical.op import Composite
from crossfx.ir.node import Node
from crossfx.ir.source import Origin
from crossfx.ir.specs import TensorSpec

# Which weights are inputs of `main`: none, the model's own, or those and literal tensors too.
Params = Literal["constants", "inputs", "all"]

_ARMS = ("then", "otherwise")
# TVM keeps one stack of open BlockBuilders for all threads.
_builder_stack = threading.RLock()


@attrs.frozen
class Lowered:
    """`main` takes the graph's inputs and then `weights`. `origins` is keyed by variable name.

    `checks` are the messages of the flags that follow the outputs, if it returns any.
    """

    module: tvm.IRModule
    weights: list[Weight]
    checks: list[str]
    origins: dict[str, tuple[Origin, ...]]


def lower(
    graph: CanonicalGraph,
    *,
    rules: Sequence[RuleSet] = (),
    converters: Converters | None = None,
    params: Params = "constants",
    standalone: bool = True,
) -> Lowered:
    """`rules` are tried ahead of the backend's own.

    A `standalone` function raises when a guard or a check fails, and returns a single output as it
    is. The other kind is pure: it returns a tuple of the outputs and a flag for each check.
    """
    converters = converters or Converters(None)
    converters.require_all(graph)
    program = _Program(graph, [*rules, RULES], converters)
    main = _Function(program, params)
    with _builder_stack, graph.shapes.copy().activate():
        main.define_main(standalone)
    module = program.builder.get()
    if standalone and _has_branches(graph):
        module = relax.transform.ConvertToDataflow()(module)
    checks = [] if standalone else main.emit.messages
    return Lowered(module, main.weights, checks, program.origins)


@attrs.frozen
class _Program:
    """What the functions of one module share."""

    graph: CanonicalGraph
    tables: list[RuleSet]
    converters: Converters
    builder: relax.BlockBuilder = attrs.Factory(relax.BlockBuilder)
    origins: dict[str, tuple[Origin, ...]] = attrs.Factory(dict)


class _Function:
    """Lowers one graph to one Relax function: `main`, or an arm of a cond."""

    def __init__(self, program: _Program, params: Params) -> None:
        self.program = program
        self.params = params
        self.builder = program.builder
        self.emit = Emitter(program.builder, program.graph, program.origins)
        self.parameters: list[relax.Var] = []
        self.weights: list[Weight] = []
        self.weight_values: dict[str, relax.Expr] = {}

    def define_main(self, standalone: bool) -> None:
        graph, builder = self.program.graph, self.builder
        inputs = self.declare_inputs(graph)
        for weight in graph.weights.values():
            self.weight(weight)
        with self.scope("main", attrs={"num_input": len(inputs)}):
            if standalone:
                control.enforce_guards(self.emit)
            with self.block(graph) as export:
                outputs = self.run(graph, inputs)
                if standalone:
                    result = export(outputs[0] if len(outputs) == 1 else outputs, "output")
                    flags = [export(flag, "valid") for flag in self.emit.flags]
                else:
                    result = export([*outputs, *self.emit.flags], "output")
            if standalone:
                control.raise_unless(builder, self.emit.messages, flags)
            builder.emit_func_output(result)

    def define_arm(self, cond: Node, name: str) -> control.Arm:
        graph, emit = cond.kwargs[name], self.emit
        if emit.symbols:
            self.parameters.append(relax.Var("sizes", relax.ShapeType(emit.symbols)))
        inputs = self.declare_inputs(graph)
        # The builder would merge arms that differ only in their origins.
        label = f"{cond.name}_{name}"
        with self.scope(label, attrs={"crossfx.arm": label}, private=True):
            with self.block(graph) as export:
                outputs = self.run(graph, inputs)
                emit.begin(cond, cond)
                result = export([*map(emit.conform, outputs, cond.spec), *emit.flags], "output")
            return control.Arm(self.builder.emit_func_output(result), emit.messages)

    def declare_inputs(self, graph: CanonicalGraph) -> list[relax.Var]:
        inputs = [relax.Var(node.name, self.emit.type_of(node.spec)) for node in graph.inputs]
        self.parameters += inputs
        return inputs

    @contextlib.contextmanager
    def scope(self, name: str, **options: Any) -> Iterator[None]:
        # The builder keeps `parameters` itself, to which definitions may yet add their literals.
        with self.builder.function(name, self.parameters, **options):
            try:
                yield
            except BaseException:
                self.builder._end_block()  # Left open, it would be complained of on stderr.
                raise

    @contextlib.contextmanager
    def block(self, graph: CanonicalGraph) -> Iterator[Callable[..., relax.Var]]:
        """A dataflow block, unless an If forbids it. Yields the way to bind its results."""
        if _has_branches(graph):
            yield self.builder.emit
        else:
            with self.builder.dataflow():
                yield self.builder.emit_output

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
            return self.program.converters.convert(emit, args, dict(kwargs))
        if op is ops.cond:
            arms = [_Function(self.program, "constants").define_arm(node, name) for name in _ARMS]
            return control.branch(emit, args[0], args[1:], arms)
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
        for table in self.program.tables:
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
                value = relax.const(tensors.copy(weight.array()), weight.spec.dtype)
            self.weight_values[weight.name] = value
        return self.weight_values[weight.name]


def _has_branches(graph: CanonicalGraph) -> bool:
    return any(node.target is ops.cond for node in graph.nodes)


def _is_empty(node: Node) -> bool:
    """Whether there is nothing to compute. A composite may still hold a check, and is expanded."""
    is_plain = not isinstance(node.target, Composite) and node.target is not ops.check
    return is_plain and isinstance(node.spec, TensorSpec) and 0 in node.spec.shape
