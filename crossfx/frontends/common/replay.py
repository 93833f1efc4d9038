"""Canonicalizes a written graph, by running it on a frontend's tensors without data."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Iterator, Sequence

import attrs

from crossfx.errors import UnsupportedOpError, remedy_in_eval_mode
from crossfx.frontends.common.fingerprint import ancestors, fingerprint
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.graph import Graph
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_name, target_of
from crossfx.ir.source import Origin
from crossfx.ir.specs import Spec
from crossfx.ir.written.interpreter import GraphWalker
from crossfx.ir.written.regions import GRAD_MODES, Region

REPLAY_REMEDY = "Check the node at that place, and any edit that leads to it."


def next_call() -> None:
    """The target of a node that stands between two calls of a model in one graph."""


class Canonicalizer(GraphWalker, abc.ABC):
    """One replay. It stamps origins and notes results; a frontend's subclass runs the nodes."""

    def __init__(self, model: ModelIndex, place: TraceLocation, inputs: Inputs) -> None:
        super().__init__(model.fetch)
        model.reindex()
        self.model, self.place, self.inputs = model, place, inputs
        self._grad_enabled, self._annotates = True, False
        self._overwritten: list[tuple[Value, Value]] = []

    @abc.abstractmethod
    def running(self) -> contextlib.AbstractContextManager[object]:
        """A block in which the framework's calls add to the ambient Builder."""

    @abc.abstractmethod
    def declare(self) -> dict[str, Nest]:
        """Add inputs to the Builder, and return each argument as a nest of fake tensors."""

    @abc.abstractmethod
    def call_opaque(self, node: Node, args: Arguments, kwargs: Keywords) -> object: ...

    @abc.abstractmethod
    def spec_of(self, value: object) -> Spec: ...

    @abc.abstractmethod
    def tensors_of(self, value: object) -> Nest:
        """A nest with a Value for each tensor in `value`."""

    @abc.abstractmethod
    def result_of(self, value: object) -> Nest:
        """What the model returns, as a nest of Values, dims and constants."""

    @abc.abstractmethod
    def writes(self) -> list[tuple[Value, Value]]:
        """Each input and weight that has been overwritten, with its present value."""

    @abc.abstractmethod
    def layouts(self) -> dict[str, tuple[int, ...]]:
        """See `CanonicalGraph.layouts`."""

    def canonicalize(self, graph: Graph) -> CanonicalGraph:
        with self.model.preserved(), self._fitting_remedies(), self.running():
            result = self.result_of(self.run(graph, by_placeholder(graph, self.declare())))
            writes, builder = self.writes(), Builder.current()
            builder.graph.layouts = self.layouts()
            convention = self.inputs.convention
            builder.graph.signature = attrs.evolve(builder.graph.signature, convention=convention)
            return builder.finish(result, writes)

    def annotate(self, graph: Graph) -> CanonicalGraph:
        self._annotates = True
        with self.model.preserved(), self.running():
            self.run(graph, by_placeholder(graph, self.declare()))
            for node in graph.placeholders:
                node.spec = self.inputs.specs.get(target_of(node, str))
            return Builder.current().graph

    def fingerprints(self, graph: Graph, count: int) -> list[list[object]]:
        """What each of several calls in one graph computes from its inputs, and writes to them."""
        with self.model.preserved(), self.running():
            calls = [self.declare() for _ in range(count)]
            given = [_nodes(nest.leaves(self.tensors_of(call), Value)) for call in calls]
            results = self.run(graph, [nest.unpack(v) for call in calls for v in call.values()])
            # A write to a weight is refused later, unless the graph is only to be run as written.
            writes = _nodes([*self._overwritten, *self.writes()])
            aliases = {new: old for old, new in writes if old.op == "get_attr"}
            found = []
            for inputs, call, result in zip(given, calls, results, strict=True):
                outputs = _nodes((self.result_of(result), self.tensors_of(call)))
                nodes = ancestors(outputs, inputs, aliases)
                found.append(fingerprint(nodes, self._weight_data, outputs, aliases))
            return found

    def run(self, graph: Graph, inputs: Sequence[object]) -> Nest:
        for placeholder, value in zip(graph.placeholders, inputs, strict=False):
            if placeholder.name not in Builder.current().graph.results:
                Builder.current().record(placeholder.name, self.tensors_of(value))
            self._annotate(placeholder, value)
        result = super().run(graph, inputs)
        self._annotate(graph.output_node, result)
        return result

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> object:
        if node.target is next_call:
            self._overwritten += self.writes()
        builder = Builder.current()
        with builder.at(self._origin(node)), self.place.replaying(node):
            run = self.call_opaque if node.intercepted else super().run_node
            result = run(node, args, kwargs)
            builder.record(node.name, self.tensors_of(result))
            self._annotate(node, result)
        return result

    def run_region(self, node: Node, body: Graph, operands: Sequence[object]) -> object:
        outer = self._grad_enabled
        self._grad_enabled = GRAD_MODES.get(target_of(node, Region).name, outer)
        result = super().run_region(node, body, operands)
        self._grad_enabled = outer
        return result

    @contextlib.contextmanager
    def _fitting_remedies(self) -> Iterator[None]:
        """A rule does not know whether the layer that it refuses is in training mode."""
        training = {path for path, layer in self.model.layers if layer.training}
        try:
            yield
        except UnsupportedOpError as error:
            raise UnsupportedOpError(
                one
                if one.module_path in training
                else attrs.evolve(one, remedy=remedy_in_eval_mode(one.remedy))
                for one in error.refusals
            ).with_traceback(error.__traceback__) from error.__cause__

    def _origin(self, node: Node) -> Origin:
        label = target_name(node.target).partition(".")[0].lstrip("_")
        if node.op == "call_module":
            label = type(self.fetch(target_of(node, str))).__name__
        scope, grad_enabled = node.scope, self._grad_enabled
        return Origin(node.name, node.module_path, node.source, label, scope, grad_enabled)

    def _annotate(self, node: Node, result: object) -> None:
        if not self._annotates:
            return
        node.spec = self.spec_of(result)
        if node.op in ("get_attr", "call_module"):
            member = self.model.fetch(target_of(node, str))
            node.parameter_count = self.model.parameter_count(member)
            node.role = self.model.named(member).role if self.model.is_tensor(member) else ""

    def _weight_data(self, name: str) -> object:
        weight = Builder.current().graph.weights[name]
        return weight.load() if weight.load else weight.spec


def by_placeholder(graph: Graph, arguments: dict[str, Nest]) -> list[object]:
    """A placeholder that `arguments` does not name takes its default."""
    given = nest.unpack(arguments)
    return [given.get(target_of(node, str), *node.args) for node in graph.placeholders]


@contextlib.contextmanager
def inside_layer(
    builder: Builder | None, place: TraceLocation, path: str | None, layer: object
) -> Iterator[None]:
    """Stamp what a layer adds with its own path, also where it is part of a leaf."""
    with place.calling(path, layer), contextlib.ExitStack() as stack:
        if builder is not None and path is not None:
            inner = functools.partial(
                attrs.evolve, module_path=path, label=type(layer).__name__, scope=place.scope
            )
            stack.enter_context(builder.at(*map(inner, builder.origins)))
        yield


def _nodes(value: Nest) -> Nest:
    return nest.map_leaves(lambda leaf: leaf.node, value, Value)
