"""Each model's flat graph with its anchors, found in a way that suits the other model's."""

from __future__ import annotations

import collections
import functools
import itertools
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
    flatten,
    is_tensor,
    is_view,
    size_of,
    spelled_out_in,
    viewed,
)
from crossfx.comparison.graph.run import Run
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.example import Example, input_numbers
from crossfx.comparison.report.findings import Place
from crossfx.comparison.report.sides import Both, Side
from crossfx.errors import InputError
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node, target_of
from crossfx.runtime.agreement import as_arrays

Hints = Mapping[str, str]


@attrs.frozen(eq=False)
class AnchoredGraph:
    """One side of a comparison.

    `outputs` are the places, among the flat graph's outputs, of those that have a partner. `moved`
    names those whose partner stands elsewhere.
    """

    model: BoundModel
    flat: FlatGraph
    anchors: list[Anchor]
    outputs: list[int]
    moved: list[str]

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

    def paired_outputs(self, result: Nest, call: Nest) -> list[np.ndarray]:
        """From what a real model returned, and its arguments as it left them."""
        given = nest.leaves(as_arrays(call), np.ndarray)
        places = dict(zip(self.flat.graph.inputs, self.model.order, strict=True))
        arrays = nest.leaves(as_arrays(self.model.picked(result)), np.ndarray)
        arrays += [given[places[node]] for node in self.flat.writes]
        return [np.array(arrays[place]) for place in self.outputs]

    def results(self, run: Run) -> list[np.ndarray | None]:
        return [run[self.flat.outputs[place]] for place in self.outputs]

    def weight_set(self, make_up: bool) -> WeightSet:
        """With `make_up`, learned weights that have no data get random values."""
        learned = {name for layer in self.layers if layer.is_learned for name in layer.names}
        made_up = {
            name: attrs.evolve(weight, load=functools.cache(functools.partial(_made_up, weight)))
            for name, weight in self.model.weights.items()
            if make_up and weight.load is None and name in learned
        }
        return WeightSet(self.model.weights | made_up)


def both_sides(models: Both[BoundModel], hints: Hints | None) -> Both[AnchoredGraph]:
    spelled_out = spelled_out_in(models.left.graph, models.right.graph)
    flats = models.map(lambda model: flatten(model.graph, spelled_out, model.unsaved_buffers()))
    found = [find_layers(flat, x.slots_inside) for flat, x in zip(flats, models, strict=True)]
    _apply_hints(found, {} if hints is None else hints)
    sides = []
    numbers = input_numbers(models.map(lambda model: model.example))
    orders = Both.of(lambda side: [numbers[side][place] for place in models[side].order])
    ends, moved = _pair_outputs(flats)
    ends += _pair_writes(flats, orders)
    for side, model, flat, layers in zip(Side, models, flats, unpack(flats, found), strict=True):
        flat.idle.update(_idle_calls(model, flat))
        outputs = [pair[side] for pair in ends]
        anchors = linked(flat, layers, orders[side], [flat.outputs[place] for place in outputs])
        names = [flat.output_name(pair[side]) for pair in moved]
        sides.append(AnchoredGraph(model, flat, anchors, outputs, names))
        weights = WeightSet(model.weights)
        for layer in layers:
            layer.is_learned = is_learned(layer, weights)
            if models.left.has_data and models.right.has_data:
                layer.digest = digest(layer, weights)
    return Both(*sides)


def _idle_calls(model: BoundModel, flat: FlatGraph) -> dict[Node, list[Place]]:
    capture, idle = model.capture, collections.defaultdict(list)
    for written in capture.graph.walk() if capture else ():
        node: Any = flat.graph.results.get(written.name)
        is_call = written.op.startswith("call") and isinstance(node, Node)
        if capture and is_call and all(x.node != written.name for x in node.origins):
            is_layer = written.op == "call_module"
            label = (
                type(capture.fetch(target_of(written, str))).__name__ if is_layer else written.name
            )
            idle[viewed(node)].append(Place(written.module_path, written.source, label))
    return idle


def _pair_outputs(flats: Both[FlatGraph]) -> tuple[list[Both[int]], list[Both[int]]]:
    """The places of the returned tensors that correspond, and of those that have moved.

    They pair by key where the results have keys in common, and otherwise in order, unless only
    another order makes their sizes agree.
    """
    ours, theirs = flats.map(
        lambda flat: [path for path, x in nest.paths(flat.graph.result) if isinstance(x, Node)]
    )
    pairs = [Both(ours.index(path), theirs.index(path)) for path in ours if path in theirs]
    if len(pairs) < min(len(ours), len(theirs)):
        pairs = [Both(place, place) for place in range(min(len(ours), len(theirs)))]
    sizes = flats.map(lambda flat: [size_of(node) for node in flat.outputs[: flat.returned]])
    kept = [pair for pair in pairs if sizes.left[pair.left] == sizes.right[pair.right]]
    moved: list[Both[int]] = []
    for pair in itertools.starmap(Both, itertools.product(range(len(ours)), range(len(theirs)))):
        is_free = all(pair.left != x.left and pair.right != x.right for x in (*kept, *moved))
        if len(kept) < len(pairs) and is_free and sizes.left[pair.left] == sizes.right[pair.right]:
            moved.append(pair)
    return (sorted(kept + moved), moved) if len(kept + moved) == len(pairs) else (pairs, [])


def _pair_writes(flats: Both[FlatGraph], orders: Both[list[int]]) -> list[Both[int]]:
    """The places, among the outputs, of the inputs that both models overwrite."""

    def places(side: Side) -> dict[int, int]:
        numbers = dict(zip(flats[side].graph.inputs, orders[side], strict=True))
        return {numbers[x]: at for at, x in enumerate(flats[side].writes, flats[side].returned)}

    ours, theirs = Both.of(places)
    return [Both(ours[number], theirs[number]) for number in ours if number in theirs]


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
