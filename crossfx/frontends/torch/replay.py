"""Runs a written graph on fake tensors, to give it specs or to canonicalize it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import attrs
import torch

from crossfx.errors import Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.replay import REPLAY_REMEDY, Canonicalizer, by_placeholder
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.model import TorchModel, is_built_in
from crossfx.frontends.torch.trace.opaque import OpaqueCalls
from crossfx.frontends.torch.trace.session import Session, spec_of
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.written.interpreter import GraphWalker


class Replay(GraphWalker):
    """Runs each node in `session`."""

    session: Session

    def run_branch(self, predicate: Nest, then: Graph, otherwise: Graph, inputs: Arguments) -> Nest:
        arms = (functools.partial(self.run, arm, inputs) for arm in (then, otherwise))
        return self.session.cond(predicate, *arms)

    def subject_of(self, node: Node) -> Any:
        """The layer, function or autograd Function that a node calls."""
        if node.op == "call_module":
            return self.fetch(target_of(node, str))
        if node.op == "call_method":
            return getattr(torch.Tensor, target_of(node, str), None)
        return getattr(node.target, "subject", node.target)


class SpecPropagation(Replay):
    """For a graph that came from torch.fx. A leaf that cannot be traced counts as intercepted."""

    def __init__(self, session: Session, opaque_calls: OpaqueCalls) -> None:
        super().__init__(session.model.fetch)
        self.session, self.opaque_calls = session, opaque_calls

    def annotate(self, graph: Graph, inputs: Inputs) -> Inputs:
        """Returns `inputs` with the guards that the graph needs."""
        with self.session.model.preserved(), self.session.running():
            self.run(graph, by_placeholder(graph, self.session.declare(inputs)))
            shapes = ShapeEnv.current().copy()
        for node in graph.placeholders:
            node.spec = inputs.specs.get(target_of(node, str))
        return attrs.evolve(inputs, shapes=shapes)

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Any:
        for placeholder, value in zip(graph.placeholders, inputs, strict=True):
            placeholder.spec = spec_of(value)
        result = super().run(graph, inputs)
        graph.output_node.spec = spec_of(result)
        return result

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> Any:
        def body(*args: object, **kwargs: object) -> Any:
            return Replay.run_node(self, node, args, kwargs)

        with self.session.place.replaying(node):
            if node.intercepted or self._is_users_own(node):
                call = self.opaque_calls.observe(
                    self.session, self.subject_of(node), body, args, kwargs
                )
                node.intercepted |= not call.was_traced
                result = call.result
            else:
                result = body(*args, **kwargs)
        node.spec = spec_of(result)
        return result

    def _is_users_own(self, node: Node) -> bool:
        if node.op == "call_module":
            return not is_built_in(self.fetch(target_of(node, str)))
        package = str(getattr(node.target, "__module__", None)).partition(".")[0]
        standard = ("torch", "_operator", "builtins", "math", "crossfx", "None")
        return node.op == "call_function" and package not in standard


class TorchCanonicalizer(Canonicalizer, Replay):
    spec_of = staticmethod(spec_of)

    def __init__(self, model: TorchModel, opaque_calls: OpaqueCalls, inputs: Inputs) -> None:
        self.session = Session(model, Builder(inputs.shapes, framework="torch"))
        self.factory, self.opaque_calls = self.session.factory, opaque_calls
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
        cells = [self.factory.adopt(storage.base).cell for storage in self.factory.outside]
        return [(cell.initial, cell.read()) for cell in cells if cell.is_mutated]

    def layouts(self) -> dict[str, tuple[int, ...]]:
        layouts = {}
        for storage in self.factory.outside if self.factory.depends_on_strides else ():
            if storage.role == "input":
                strides = storage.base.example.strides
                order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
                layouts[storage.base.cell.initial.node.name] = tuple(order)
        return layouts

    def call_opaque(self, node: Node, args: Arguments, kwargs: Keywords) -> Any:
        return self.opaque_calls.replay(self.session, self.subject_of(node), args, kwargs)

    def _value_of(self, tensor: torch.Tensor) -> Value:
        fake = self.factory.adopt(tensor)
        builder, value = Builder.current(), fake.cell.read()
        if not fake.example.dtype.is_complex:
            return value
        with builder.at(*builder.origins or value.node.origins):
            return builder.refuse("a complex result", _COMPLEX, fake.spec, value)

    def _values_of(self, value: object) -> Nest:
        """A nest with the canonical form of each tensor and size."""

        def convert(leaf: object) -> Any:
            if isinstance(leaf, torch.Tensor):
                return self._value_of(leaf)
            return scalars.dim_or_plain(numbers.from_symint(leaf))

        return nest.map_leaves(convert, nest.pack(value, _is_traced))


def _is_traced(value: object) -> bool:
    return isinstance(value, (torch.Tensor, *numbers.SYM_TYPES))


_COMPLEX = Unsupported("only real tensors can leave a graph", "Apply torch.view_as_real to it.")
