"""Each model's flat graph with its anchors, found in a way that suits the other model's."""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor, linked
from crossfx.comparison.align.layers import find_layers
from crossfx.comparison.align.packing import unpack
from crossfx.comparison.align.weight_map import is_learned
from crossfx.comparison.explain.weights import digest
from crossfx.comparison.graph.flat import (
    FlatGraph,
    common_level,
    is_tensor,
    is_view,
    size_of,
    viewed,
)
from crossfx.comparison.graph.run import Run
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.bound import BoundModel, Example
from crossfx.comparison.report.findings import Place
from crossfx.comparison.report.sides import Both
from crossfx.errors import InputError
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.node import Node

Hints = Mapping[str, str]


@attrs.frozen(eq=False)
class AnchoredGraph:
    """One side of a comparison. `outputs` are the places of the result's paired tensors."""

    model: BoundModel
    flat: FlatGraph
    anchors: list[Anchor]
    outputs: list[int]

    @property
    def layers(self) -> list[Anchor]:
        return [anchor for anchor in self.anchors if anchor.is_layer]

    @property
    def values_held(self) -> int:
        """How many elements a run keeps."""
        nodes = [node for node in self.flat.nodes if node not in self.flat.weight_only]
        return sum(size_of(node) for node in nodes if is_tensor(node) and not is_view(node))

    def inputs(self, example: Example | None = None) -> dict[Node, np.ndarray]:
        arrays = (example or self.model.example).arrays
        nodes = self.flat.graph.inputs
        return {node: arrays[place] for node, place in zip(nodes, self.model.order, strict=True)}

    def run(self, weights: WeightSet, wide: bool = True, example: Example | None = None) -> Run:
        return Run(self.flat, weights, self.inputs(example), self.model.call_opaque, wide)

    def paired_outputs(self, result: Any) -> list[np.ndarray]:
        arrays = nest.leaves(result, np.ndarray)
        return [arrays[place] for place in self.outputs]

    def results(self, run: Run) -> list[np.ndarray | None]:
        return [run[self.flat.outputs[place]] for place in self.outputs]

    def weight_set(self, make_up: bool) -> WeightSet:
        """With `make_up`, learned weights that have no data get random values."""
        weights = WeightSet(self.model.weights)
        learned = {x for layer in self.layers if is_learned(layer, weights) for x in layer.names}
        made_up = {
            name: attrs.evolve(weight, load=functools.cache(functools.partial(_made_up, weight)))
            for name, weight in self.model.weights.items()
            if make_up and weight.load is None and name in learned
        }
        return WeightSet(self.model.weights | made_up)


def both_sides(models: Both[BoundModel], hints: Hints | None) -> Both[AnchoredGraph]:
    flats = common_level(models.left.graph, models.right.graph)
    found = [find_layers(flat, x.slots_inside) for flat, x in zip(flats, models, strict=True)]
    _apply_hints(found, {} if hints is None else hints)
    sides = []
    parts = zip(models, flats, unpack(flats, found), _pair_outputs(*flats), strict=True)
    for model, flat, layers, outputs in parts:
        flat.idle.update(_idle_calls(model, flat))
        anchors = linked(flat, layers, model.order, [flat.outputs[place] for place in outputs])
        sides.append(AnchoredGraph(model, flat, anchors, outputs))
        if models.left.has_data and models.right.has_data:
            for layer in layers:
                layer.digest = digest(layer, WeightSet(model.weights))
    return Both(*sides)


def _idle_calls(model: BoundModel, flat: FlatGraph) -> dict[Node, list[Place]]:
    capture, idle = model.capture, collections.defaultdict(list)
    for written in capture.graph.walk() if capture else ():
        node: Any = flat.graph.results.get(written.name)
        is_call = written.op.startswith("call") and isinstance(node, Node)
        if capture and is_call and all(x.node != written.name for x in node.origins):
            is_layer = written.op == "call_module"
            label = type(capture.fetch(written.target)).__name__ if is_layer else written.name
            idle[viewed(node)].append(Place(written.module_path, written.source, label))
    return idle


def _pair_outputs(left: FlatGraph, right: FlatGraph) -> tuple[list[int], list[int]]:
    """By key where the results are mappings with keys in common, and otherwise in order."""
    paths = [
        [path for path, leaf in nest.paths(flat.graph.result) if isinstance(leaf, Node)]
        for flat in (left, right)
    ]
    shared = [path for path in paths[0] if path in paths[1]]
    if len(shared) == min(map(len, paths)):
        return [paths[0].index(path) for path in shared], [paths[1].index(path) for path in shared]
    in_order = list(range(min(map(len, paths))))
    return in_order, in_order


def _apply_hints(layers: Sequence[Sequence[Anchor]], hints: Hints) -> None:
    if not isinstance(hints, Mapping) or not all(
        isinstance(path, str) for hint in hints.items() for path in hint
    ):
        raise InputError(f'hints is {hints!r}. Write it as {{"left.module": "right.module"}}.')
    for hint_group, paths in enumerate(sorted(hints.items(), key=lambda hint: len(hint[0]))):
        for side, path, name in zip(layers, paths, ("left", "right"), strict=True):
            covered = [layer for layer in side if _is_under(layer, path)]
            if not covered:
                raise InputError(
                    f"the hint {path!r} names no layer with weights that the {name} model uses. "
                    "Give a module path as crossfx.trace prints it."
                )
            for layer in covered:
                layer.hint_group = hint_group


def _is_under(layer: Anchor, path: str) -> bool:
    names = (layer.head.module_path, *layer.names)
    return any(f"{name}.".startswith(f"{path}.") for name in names)


def _made_up(weight: Weight) -> np.ndarray:
    """Vectors are positive, as a variance must be, and matrices keep their inputs' scale."""
    rng = np.random.default_rng(zlib.crc32(weight.name.encode()))
    shape = weight.spec.shape
    values = rng.random(shape, np.float32)
    if weight.spec.size == max(shape, default=1):
        is_variance = "var" in weight.name.rpartition(".")[2]
        values = values + 0.5 if is_variance or "weight" in weight.name else values * 0.5 + 0.01
    else:
        values = (values - 0.5) * (12 * len(values) / values.size) ** 0.5
    return np.asarray(values).astype(dtypes.to_numpy(weight.spec.dtype))
