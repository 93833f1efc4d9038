"""Runs a written graph on fake tensors, to give it specs or to lower it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from crossfx.errors import Unsupported
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.selections import refuse_selections
from crossfx.frontends.torch.model import Model, is_built_in
from crossfx.frontends.torch.trace.opaque import run_black_box
from crossfx.frontends.torch.trace.session import Args, Kwargs, Session, spec_of
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node
from crossfx.ir.source import Origin
from crossfx.ir.specs import DimSpec, TensorSpec
from crossfx.ir.written.interpreter import Interpreter

Overwrites = dict[Node, dict[int, int | None]]


class Replay(Session, Interpreter):
    failure_remedy = "Check the node at that place, and any edit that leads to it."

    def __init__(self, model: Model, builder: Builder | None, overwrites: Overwrites) -> None:
        model.reindex()
        Session.__init__(self, model, builder)
        Interpreter.__init__(self, model.fetch)
        self.overwrites = overwrites

    def run_on(self, graph: Graph, inputs: Inputs) -> Any:
        """Placeholders that `inputs` does not name take their default."""
        given = nest.unpack(self.fake_inputs(inputs))
        values = [given.get(node.target, *node.args) for node in graph.placeholders]
        return self.run(graph, values)

    def run_node(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        self.place.replayed = node.source
        with self.place.inside(node.module_path):
            return self.evaluate(node, args, kwargs)

    def evaluate(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        return super().run_node(node, args, kwargs)

    def run_branch(
        self, node: Node, predicate: Any, then: Graph, otherwise: Graph, operands: Sequence[Any]
    ) -> Any:
        arms = (functools.partial(self.run, arm, operands) for arm in (then, otherwise))
        return self.cond(predicate, *arms)

    def subject_of(self, node: Node) -> Any:
        """The layer, function or autograd Function that a node calls."""
        if node.op == "call_module":
            return self.fetch(node.target)
        if node.op == "call_method":
            return getattr(torch.Tensor, node.target, None)
        return getattr(node.target, "subject", node.target)


class SpecPropagation(Replay):
    """For a graph that came from torch.fx. A leaf that cannot be traced counts as intercepted."""

    failure_remedy = Session.failure_remedy

    def annotate(self, graph: Graph, inputs: Inputs) -> None:
        with self.model.preserved(), self.running():
            self.run_on(graph, inputs)
        for node in graph.placeholders:
            node.spec = inputs.specs.get(node.target)

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Any:
        for placeholder, value in zip(graph.placeholders, inputs, strict=True):
            placeholder.spec = spec_of(value)
        result = super().run(graph, inputs)
        refuse_selections(result)
        graph.output_node.spec = spec_of(result)
        return result

    def evaluate(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        def body(*args: Any, **kwargs: Any) -> Any:
            return Replay.evaluate(self, node, args, kwargs)

        if node.intercepted or self._is_users_own(node):
            outcome = run_black_box(self, self.subject_of(node), body, args, kwargs)
            node.intercepted |= not outcome.was_traced
            self.overwrites[node], result = outcome.overwrites, outcome.result
        else:
            result = body(*args, **kwargs)
        node.spec = spec_of(result)
        return result

    def _is_users_own(self, node: Node) -> bool:
        if node.op == "call_module":
            return not is_built_in(self.fetch(node.target))
        package = str(getattr(node.target, "__module__", None)).partition(".")[0]
        standard = ("torch", "_operator", "builtins", "math", "crossfx", "None")
        return node.op == "call_function" and package not in standard


class Lowering(Replay):
    def __init__(self, model: Model, inputs: Inputs, overwrites: Overwrites) -> None:
        super().__init__(model, Builder(inputs.shapes, framework="torch"), overwrites)
        self._inputs = inputs
        self._node: Node | None = None

    def canonicalize(self, graph: Graph) -> CanonicalGraph:
        with self.model.preserved(), self.running():
            returned = self.run_on(graph, self._inputs)
            builder = Builder.current()
            result = self._values_of(returned)
            result = nest.fill(result, self.dispatch.checked(nest.leaves(result, Value)), Value)
            cells = [self.memory.adopt(storage.base).cell for storage in self.memory.outside]
            writes = [(cell.initial, cell.read()) for cell in cells if cell.is_mutated]
        if self.memory.depends_on_strides:
            for storage in (storage for storage in self.memory.outside if storage.role == "input"):
                strides = storage.base.example.strides
                order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
                builder.graph.layouts[storage.base.cell.initial.node.name] = tuple(order)
        with builder:
            return builder.finish(result, writes)

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Any:
        for placeholder, value in zip(graph.placeholders, inputs, strict=False):
            if placeholder.name not in Builder.current().graph.results:
                self._record(placeholder, value)
        return super().run(graph, inputs)

    def evaluate(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        builder = Builder.current()
        self._node = node
        label = (
            node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        )
        with builder.at(Origin(node.name, node.module_path, node.source, label.partition(".")[0])):
            if node.intercepted:
                result = self._call_opaque(node, args, kwargs)
            else:
                result = super().evaluate(node, args, kwargs)
            self._record(node, result)
        return result

    def call_layer(self, layer: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        builder, path = Builder.current(), self.model.path_of(layer)
        if path is None or self._node is None:
            return super().call_layer(layer, args, kwargs)
        with builder.at(Origin(self._node.name, path, self._node.source, type(layer).__name__)):
            return super().call_layer(layer, args, kwargs)

    def _call_opaque(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        builder, subject = Builder.current(), self.subject_of(node)
        operands = nest.leaves(nest.pack((args, kwargs), torch.is_tensor), torch.Tensor)
        fakes = [self.memory.adopt(operand) for operand in operands]
        traced_with = nest.map_leaves(lambda used: used.spec, node.arguments, Node)
        known = nest.leaves(traced_with, TensorSpec)
        if len(known) == len(fakes) and known != [fake.spec for fake in fakes]:
            builder.refuse(f"intercepted {node.name}", _STALE_SPEC)
        if node.op == "call_module":
            builder.origins = (Origin(node.name, node.target, node.source, type(subject).__name__),)
        spec = nest.map_leaves(lambda dim: dim.size, node.spec, DimSpec)
        values = builder.opaque(subject, *self._values_of((args, kwargs)), spec=spec)
        results = [self.memory.source(v.spec, "intercepted", v) for v in nest.leaves(values, Value)]
        for position, result in self.overwrites.get(node, {}).items():
            if result is None:
                builder.refuse(f"intercepted {node.name}", _HIDDEN_WRITE)
            else:
                results[result] = fakes[position].copy_(results[result])
        returned = nest.map_leaves(numbers.disguise, nest.fill(values, results, Value))
        return nest.unpack(returned)

    def _record(self, node: Node, result: Any) -> None:
        packed = nest.pack(result, _is_traced)
        Builder.current().record(node.name, nest.map_leaves(self._value_of, packed, torch.Tensor))

    def _value_of(self, tensor: torch.Tensor) -> Value:
        fake = self.memory.adopt(tensor)
        builder, value = Builder.current(), fake.cell.read()
        if not fake.example.dtype.is_complex:
            return value
        with builder.at(*builder.origins or value.node.origins):
            return builder.refuse("a complex result", _COMPLEX, fake.spec, value)

    def _values_of(self, value: Any) -> Any:
        """A nest with the canonical form of each tensor and size."""
        refuse_selections(value)

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return self._value_of(leaf)
            return numbers.as_dim(leaf.node.number) if isinstance(leaf, numbers.DISGUISES) else leaf

        return nest.map_leaves(convert, nest.pack(value, _is_traced))


def _is_traced(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, *numbers.DISGUISES))


_STALE_SPEC = Unsupported(
    "its inputs have other shapes or dtypes than it was traced with",
    "Trace the edited graph's .module() again.",
)
_COMPLEX = Unsupported("only real tensors can leave a graph", "Apply torch.view_as_real to it.")
_HIDDEN_WRITE = Unsupported(
    "it writes to an argument that it does not return",
    "Return that tensor from it, or trace through it.",
)
