"""What gives a model's real results: its framework, its compiled code, or the NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from crossfx.api.compiling import Compiled, Recipe, recipe_of
from crossfx.comparison.graph.flat import is_tensor
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.anchored import AnchoredGraph
from crossfx.comparison.models.example import Example
from crossfx.ir import nest
from crossfx.ir.canonical.rewrite import exposing
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.written.interpreter import GraphWalker

# The paired outputs of one model. One is None if it cannot be computed.
Outputs = Sequence[np.ndarray | None]


class Runner(Protocol):
    """Something that runs one side of a comparison."""

    @property
    def side(self) -> AnchoredGraph: ...

    def outputs(self, weights: WeightSet, example: Example) -> Outputs: ...

    def observe(self, weights: WeightSet) -> dict[Node, np.ndarray]:
        """The real values of as many of the graph's nodes as can be seen."""


def runner_for(side: AnchoredGraph) -> Runner:
    given = side.model.given
    if isinstance(given, Compiled) and (recipe := recipe_of(given)):
        return CompiledRunner(side, given, recipe)
    return EagerRunner(side) if side.model.capture else ReferenceRunner(side)


@attrs.frozen
class EagerRunner:
    """A model or a trace, in its own framework."""

    side: AnchoredGraph

    def outputs(self, weights: WeightSet, example: Example) -> Outputs:
        model = self.side.model
        with model.holding(weights.staged), model.blaming("failed on these inputs"):
            args, kwargs = example.arguments(model.as_tensor)
            result = model.live.runnable(model.module)(*args, **kwargs)
            return self.side.paired_outputs(result, (args, kwargs))

    def observe(self, weights: WeightSet) -> dict[Node, np.ndarray]:
        model, observed = self.side.model, dict[Node, np.ndarray]()

        def keep(written: Node, node: Node, tensor: object) -> None:
            observed.setdefault(node, np.array(model.live.to_numpy(tensor)))

        with model.holding(weights.staged):
            call = model.live.runnable(Watcher(self.side, keep).call)
            call(*model.example.arguments(model.as_tensor))
        return observed


@attrs.frozen
class CompiledRunner:
    """Machine code, with the weights that it was compiled with."""

    side: AnchoredGraph
    compiled: Compiled
    recipe: Recipe

    def outputs(self, weights: WeightSet, example: Example) -> Outputs:
        with self.side.model.blaming("failed on these inputs"):
            args, kwargs = example.arguments(np.array)
            return self.side.paired_outputs(self.compiled(*args, **kwargs), (args, kwargs))

    def observe(self, weights: WeightSet) -> dict[Node, np.ndarray]:
        """Builds the model again, with the result of every written node and layer as an output."""
        flat, graph = self.side.flat, self.side.flat.graph
        wanted = {*nest.leaves(graph.results, Node), *(layer.node for layer in self.side.layers)}
        nodes = flat.in_order(wanted & flat.input_dependent)
        nodes = [node for node in nodes if is_tensor(node) and node.all_input_nodes]
        executable = self.recipe.build(exposing(graph, nodes))
        return dict(zip(nodes, executable.run(list(self.side.inputs().values())), strict=True))


@attrs.frozen
class ReferenceRunner:
    """A loaded graph, which has nothing behind it but the graph."""

    side: AnchoredGraph

    def outputs(self, weights: WeightSet, example: Example) -> Outputs:
        return self.side.results(self.side.run(weights, wide=False, example=example))

    def observe(self, weights: WeightSet) -> dict[Node, np.ndarray]:
        return {}


# Given a written node, one of the canonical nodes that hold its result, and that node's tensor.
Watch = Callable[[Node, Node, Any], None]


class Watcher(GraphWalker):
    def __init__(self, side: AnchoredGraph, watch: Watch) -> None:
        super().__init__(side.model.written.fetch)
        self._side, self._watch = side, watch

    def call(self, args: Arguments, kwargs: Keywords) -> Any:
        model = self._side.model
        arguments = model.graph.contract.bind(args, kwargs)
        return self.run(model.written.graph, list(arguments.values()))

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> Any:
        result = super().run_node(node, args, kwargs)
        for canonical, tensor in self._parts(node, result):
            self._watch(node, canonical, tensor)
        return result

    def _parts(self, written: Node, result: object) -> Iterator[tuple[Node, Any]]:
        is_tensor = self._side.model.live.is_tensor
        parts = dict(nest.paths(nest.pack(result, is_tensor)))
        for path, node in nest.paths(self._side.flat.graph.results.get(written.name)):
            if isinstance(node, Node) and is_tensor(parts.get(path)):
                yield node, parts[path]
