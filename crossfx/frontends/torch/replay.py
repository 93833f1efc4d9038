"""Runs a written graph on fake tensors, to give it specs or to canonicalize it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import attrs
import torch

from crossfx.errors import Unsupported
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.common.replay import REPLAY_REMEDY, Canonicalizer, by_placeholder
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.selections import refuse_selections
from crossfx.frontends.torch.model import TorchModel, is_built_in
from crossfx.frontends.torch.trace.opaque import run_black_box
from crossfx.frontends.torch.trace.session import Args, Kwargs, Session, spec_of
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import DimSpec, TensorSpec
from crossfx.ir.written.interpreter import Interpreter

Overwrites = dict[Node, dict[int, int | None]]


class Replay(Interpreter):
    """Runs each node in `session`."""

    session: Session

    def run_branch(
        self, node: Node, predicate: Any, then: Graph, otherwise: Graph, operands: Sequence[Any]
    ) -> Any:
        arms = (functools.partial(self.run, arm, operands) for arm in (then, otherwise))
        return self.session.cond(predicate, *arms)

    def subject_of(self, node: Node) -> Any:
        """The layer, function or autograd Function that a node calls."""
        if node.op == "call_module":
            return self.fetch(node.target)
        if node.op == "call_method":
            return getattr(torch.Tensor, node.target, None)
        return getattr(node.target, "subject", node.target)


class SpecPropagation(Replay):
    """For a graph that came from torch.fx. A leaf that cannot be traced counts as intercepted."""

    def __init__(self, session: Session, overwrites: Overwrites) -> None:
        super().__init__(session.model.fetch)
        self.session, self.overwrites = session, overwrites

    def annotate(self, graph: Graph, inputs: Inputs) -> Inputs:
        """Returns `inputs` with the guards that the graph needs."""
        with self.session.model.preserved(), self.session.running():
            self.run(graph, by_placeholder(graph, self.session.declare(inputs)))
            shapes = ShapeEnv.current().copy()
        for node in graph.placeholders:
            node.spec = inputs.specs.get(node.target)
        return attrs.evolve(inputs, shapes=shapes)

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Any:
        for placeholder, value in zip(graph.placeholders, inputs, strict=True):
            placeholder.spec = spec_of(value)
        result = super().run(graph, inputs)
        refuse_selections(result)
        graph.output_node.spec = spec_of(result)
        return result

    def run_node(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        def body(*args: Any, **kwargs: Any) -> Any:
            return Replay.run_node(self, node, args, kwargs)

        with self.session.place.replaying(node):
            if node.intercepted or self._is_users_own(node):
                outcome = run_black_box(self.session, self.subject_of(node), body, args, kwargs)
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


class TorchCanonicalizer(Canonicalizer, Replay):
    spec_of = staticmethod(spec_of)

    def __init__(self, model: TorchModel, overwrites: Overwrites, inputs: Inputs) -> None:
        self.session = Session(model, Builder(inputs.shapes, framework="torch"))
        self.memory, self.overwrites = self.session.memory, overwrites
        super().__init__(model, self.session.place, inputs)

    def running(self) -> contextlib.AbstractContextManager[None]:
        return self.session.running(REPLAY_REMEDY)

    def declare(self) -> dict[str, Nest]:
        return self.session.declare(self.inputs)

    def tensors_of(self, value: object) -> Nest:
        return nest.map_leaves(self._value_of, nest.pack(value, _is_traced), torch.Tensor)

    def result_of(self, value: object) -> Nest:
        result = self._values_of(value)
        return nest.fill(result, self.session.dispatch.checked(nest.leaves(result, Value)), Value)

    def writes(self) -> list[tuple[Value, Value]]:
        cells = [self.memory.adopt(storage.base).cell for storage in self.memory.outside]
        return [(cell.initial, cell.read()) for cell in cells if cell.is_mutated]

    def layouts(self) -> dict[str, tuple[int, ...]]:
        layouts = {}
        for storage in self.memory.outside if self.memory.depends_on_strides else ():
            if storage.role == "input":
                strides = storage.base.example.strides
                order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
                layouts[storage.base.cell.initial.node.name] = tuple(order)
        return layouts

    def call_opaque(self, node: Node, args: Args, kwargs: Kwargs) -> Any:
        builder, subject = Builder.current(), self.subject_of(node)
        operands = nest.leaves(nest.pack((args, kwargs), torch.is_tensor), torch.Tensor)
        fakes = [self.memory.adopt(operand) for operand in operands]
        traced_with = nest.map_leaves(lambda used: used.spec, node.arguments, Node)
        known = nest.leaves(traced_with, TensorSpec)
        if len(known) == len(fakes) and known != [fake.spec for fake in fakes]:
            builder.refuse(f"intercepted {node.name}", _STALE_SPEC)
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
