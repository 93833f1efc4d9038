"""Walks a canonical graph once, and gives each node to a rule, a converter or its definition."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs
import tvm
from tvm import relax

from crossfx.backends.relax import loops, tensors
from crossfx.backends.relax.converters import Converters
from crossfx.backends.relax.emitter import Emitter, symbols_in
from crossfx.backends.relax.rules import RULES, control, creation
from crossfx.backends.relax.table import RuleSet
from crossfx.errors import Refusal, Unsupported, UnsupportedOpError
from crossfx.ir import dims, nest, ops
from crossfx.ir.canonical.evaluate import Evaluator
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Weight
from crossfx.ir.canonical.op import Composite, Op
from crossfx.ir.dims import Shape
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.ops import selection
from crossfx.ir.source import Origin
from crossfx.ir.specs import TensorSpec, tensor_specs

# Which weights are inputs of `main`: none, the model's own, or those and literal tensors too.
Params = Literal["constants", "inputs", "all"]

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
    graph = loops.normalise(graph)
    program = _ModuleState(graph, [*rules, RULES], converters)
    main = _Function(program, params)
    with _builder_stack, graph.shapes.copy().activate():
        main.define_main(standalone)
    module = program.builder.get()
    if standalone and _has_control_flow(graph):
        module = relax.transform.ConvertToDataflow()(module)
    checks = [] if standalone else main.emit.messages
    return Lowered(module, main.weights, checks, program.origins)


@attrs.frozen
class _ModuleState:
    """What the functions of one module share."""

    graph: CanonicalGraph
    tables: list[RuleSet]
    converters: Converters
    builder: relax.BlockBuilder = attrs.Factory(relax.BlockBuilder)
    origins: dict[str, tuple[Origin, ...]] = attrs.Factory(dict)
    body_numbers: Iterator[int] = attrs.Factory(itertools.count)


class _Function(Evaluator[relax.Expr]):
    """Lowers one graph to one Relax function: `main`, or the body of a higher-order op."""

    def __init__(self, program: _ModuleState, params: Params) -> None:
        self.program = program
        self.params = params
        self.builder = program.builder
        self.emit = Emitter(program.builder, program.graph, program.origins)
        self.parameters: list[relax.Var] = []
        self.weights: list[Weight] = []
        self.weight_values: dict[str, relax.Expr] = {}
        # The node whose definition is being lowered, if any.
        self.subject: Node | None = None

    def define_main(self, standalone: bool) -> None:
        graph, builder = self.program.graph, self.builder
        inputs = self.declare_inputs(graph)
        for weight in graph.weights.values():
            self.declare_weight(weight)
        with self.scope("main", graph, attrs={"num_input": len(inputs)}):
            if standalone:
                control.enforce_guards(self.emit)
            with self.block(graph) as export:
                outputs = self.outputs(graph, inputs)
                if standalone:
                    result = export(outputs[0] if len(outputs) == 1 else outputs, "output")
                    flags = [export(flag, "valid") for flag in self.emit.flags]
                else:
                    result = export([*outputs, *self.emit.flags], "output")
            if standalone:
                control.raise_unless(builder, self.emit.messages, flags)
            builder.emit_func_output(result)

    def define_body(self, graph: CanonicalGraph, sizes: Shape) -> control.Subroutine:
        emit = self.emit
        if sizes:
            self.parameters.append(relax.Var("sizes", relax.ShapeType(emit.shape(sizes))))
        inputs = self.declare_inputs(graph)
        # The builder would merge bodies that differ only in their origins.
        label = f"body_{next(self.program.body_numbers)}"
        with self.scope(label, graph, attrs={"crossfx.body": label}, private=True):
            with self.block(graph) as export:
                result = export([*self.outputs(graph, inputs), *emit.flags], "output")
            function = self.builder.emit_func_output(result)
        return control.Subroutine(function, sizes, len(inputs), emit.messages)

    def declare_inputs(self, graph: CanonicalGraph) -> list[relax.Var]:
        inputs = [
            relax.Var(node.name, self.emit.type_of(node.tensor_spec)) for node in graph.inputs
        ]
        self.parameters += inputs
        return inputs

    @contextlib.contextmanager
    def scope(self, name: str, graph: CanonicalGraph, **options: Any) -> Iterator[None]:
        # The builder keeps `parameters` itself, to which definitions may yet add their literals.
        with self.builder.function(name, self.parameters, pure=not _asserts(graph), **options):
            try:
                yield
            except BaseException:
                # TVM complains on stderr of a block left open. Ctrl-C can fall between two blocks.
                with contextlib.suppress(tvm.error.InternalError):
                    self.builder._end_block()
                raise

    @contextlib.contextmanager
    def block(self, graph: CanonicalGraph) -> Iterator[Callable[..., relax.Var]]:
        """A dataflow block, where control flow allows one. Yields the way to bind its results."""
        if _has_control_flow(graph):
            yield self.builder.emit
        else:
            with self.builder.dataflow():
                yield self.builder.emit_output

    def weight(self, node: Node, weight: Weight) -> relax.Expr:
        return self.declare_weight(weight)

    def body(self, graph: CanonicalGraph) -> control.Subroutine:
        function = _Function(self.program, "constants")
        function.subject = self.subject
        used = set().union(*(symbols_in((node.spec, node.arguments)) for node in graph.walk()))
        sizes = [dims.symbol(symbol.name) for symbol in self.emit.symbols if symbol.name in used]
        return function.define_body(graph, tuple(sizes))

    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        emit, op = self.emit, node.target
        emit.begin(node, self.subject or node)
        if isinstance(op, Opaque):
            return self.program.converters.convert(emit, args, kwargs)
        if _is_empty(node):
            return creation.empty(emit)
        result = self.apply_rules(node, args, kwargs)
        if result is not None:
            if isinstance(node.spec, TensorSpec):
                return emit.conform(result, node.spec)
            return tuple(map(emit.conform, result, tensor_specs(node.spec)))
        if not isinstance(op, Composite):
            raise self.refusal(Unsupported("the Relax backend has no rule for it"))
        definition = loops.normalise(op.definition(emit.operands, kwargs))
        outer, self.subject = self.subject, emit.subject
        result = self.result(definition, nest.leaves(args, relax.Expr))
        self.subject = outer
        return result

    def apply_rules(self, node: Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        for table in self.program.tables:
            if node.target in table:
                try:
                    result = table[target_of(node, Op)](self.emit, *args, **kwargs)
                except Unsupported as cause:
                    raise self.refusal(cause) from None
                if result is not None:
                    return result
        return None

    def refusal(self, cause: Unsupported) -> UnsupportedOpError:
        op, place = target_of(self.emit.node, Op).name, self.emit.subject
        return UnsupportedOpError(
            [Refusal(op, cause.reason, place.module_path, place.source, cause.remedy)]
        )

    def declare_weight(self, weight: Weight) -> relax.Expr:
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


def _has_control_flow(graph: CanonicalGraph) -> bool:
    return _asserts(graph) or any(node.target is ops.cond for node in graph.nodes)


def _asserts(graph: CanonicalGraph) -> bool:
    return any(node.target is selection.assert_size for node in graph.walk())


def _is_empty(node: Node) -> bool:
    """Whether there is nothing to compute. A composite may still hold a check, and is expanded."""
    is_plain = not isinstance(node.target, Composite) and node.target is not ops.check
    return is_plain and isinstance(node.spec, TensorSpec) and 0 in node.spec.shape
