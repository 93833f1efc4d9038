"""Back-propagates through one real model, and records where the gradients go."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from crossfx.comparison.graph.flat import shape_of
from crossfx.comparison.graph.run import as_traced
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.anchored import AnchoredGraph
from crossfx.comparison.models.example import Example
from crossfx.comparison.models.runners import Watcher
from crossfx.comparison.numerics.tolerance import is_float
from crossfx.errors import InputError
from crossfx.ir import dtypes, nest
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.written.regions import Region

# Not a seed that people give their inputs: past a norm, a gradient equal to its input cancels out.
_STREAM = 0x9E3779B9


@attrs.define
class Backward:
    """The gradients of one run, by canonical node and by weight. Zeros where none arrived.

    `written` gives the written node that first holds a value, and `stops` the one that cuts it off.
    """

    nodes: dict[Node, np.ndarray] = attrs.Factory(dict)
    weights: dict[str, np.ndarray] = attrs.Factory(dict)
    written: dict[Node, Node] = attrs.Factory(dict)
    stops: dict[Node, Node] = attrs.Factory(dict)


def backward(
    side: AnchoredGraph, weights: WeightSet, example: Example, watch: bool = False
) -> Backward:
    """With `watch` the written graph runs, node by node, and otherwise the model itself."""
    model, found = side.model, Backward()
    training = model.live.training
    with (
        model.holding(weights.staged),
        training.recording(model.module),
        model.blaming("failed to back-propagate"),
    ):
        tensors = {id(array): model.as_tensor(array) for array in example.arrays}
        leaves: dict[Node | str, Any] = {}
        for node, array in side.inputs(example).items():
            if is_float(array):
                leaves[node] = tensors[id(array)]
                training.track(leaves[node])
                # Models may write to their inputs, which a leaf does not allow.
                tensors[id(array)] = leaves[node] * 1
        leaves.update(
            {name: model.tensor(name) for name, x in model.weights.items() if x.trainable}
        )
        args, kwargs = example.arguments(lambda array: tensors[id(array)])
        if watch:
            result = Watcher(side, _Recorder(side, found).record).call(args, kwargs)
        else:
            result = model.module(*args, **kwargs)
        gradients = _gradients(side, model.picked(result), leaves)
    for key, leaf in leaves.items():
        gradient = gradients[key] if key in gradients else np.zeros(tuple(leaf.shape), np.float32)
        if isinstance(key, Node):
            found.nodes[key] = gradient
        else:
            found.weights[key] = gradient
    if not watch and (unreached := found.weights.keys() - gradients):
        # A model may have cached what it makes of a weight, in a run that kept no gradients.
        uncached = backward(side, weights, example, watch=True).weights
        found.weights.update({name: uncached[name] for name in unreached})
    return found


def _gradients(
    side: AnchoredGraph, result: Nest, leaves: Mapping[Node | str, object]
) -> dict[Node | str, np.ndarray]:
    """Those of the `leaves` that the outputs depend on."""
    model, framework = side.model, side.model.live
    tensors = list(filter(framework.is_tensor, nest.leaves(nest.pack(result, framework.is_tensor))))
    outputs, seeds = [], []
    if len(tensors) < side.flat.returned:
        raise InputError("outputs returned arrays, which have no gradients. Return tensors.")
    for number, place in enumerate(x for x in side.outputs if x < len(tensors)):
        node = side.flat.outputs[place]
        if node.tensor_spec.dtype in dtypes.FLOATS and framework.training.is_tracked(
            tensors[place]
        ):
            # Both models get the same seed for the same output.
            generator = np.random.default_rng([_STREAM, number])
            seed = generator.standard_normal(tuple(tensors[place].shape))
            # Paddle refuses a tensor that is among the outputs twice.
            outputs.append(tensors[place] * 1)
            seeds.append(model.as_tensor(as_traced(np.asarray(seed), node)))
    if not outputs or not leaves:
        return {}
    gradients = framework.training.gradients(outputs, seeds, list(leaves.values()))
    pairs = zip(leaves, gradients, strict=True)
    return {key: np.array(framework.to_numpy(x)) for key, x in pairs if x is not None}


class _Recorder:
    def __init__(self, side: AnchoredGraph, found: Backward) -> None:
        self._flat, self._framework, self._found = side.flat, side.model.live, found
        self._tracked = {x for x in side.flat.graph.inputs if x.tensor_spec.dtype in dtypes.FLOATS}
        for written in side.model.written.graph.placeholders:
            nodes = self._tracked.intersection(self._nodes_of(written))
            found.written.update(dict.fromkeys(nodes, written))

    def record(self, written: Node, node: Node, tensor: Any) -> None:
        found, training = self._found, self._framework.training
        if node.tensor_spec.dtype not in dtypes.FLOATS:
            return
        if not training.is_tracked(tensor):
            self._note_stop(written, node)
            return
        self._tracked.add(node)
        if node in self._flat.input_dependent and node not in found.written:
            found.written[node], found.nodes[node] = (written, np.zeros(shape_of(node), np.float32))
            training.watch(tensor, functools.partial(self._keep, node))

    def _keep(self, node: Node, gradient: Any) -> None:
        if gradient is not None:
            self._found.nodes[node] = np.array(self._framework.to_numpy(gradient))

    def _note_stop(self, written: Node, node: Node) -> None:
        """A block such as no_grad counts once, and not for each op in it."""
        stops = self._found.stops
        sources = [source for used in written.all_input_nodes for source in self._nodes_of(used)]
        if isinstance(written.target, Region) and node in self._flat.input_dependent:
            inside = set(written.kwargs["body"].walk())
            for cut in [cut for cut, stop in stops.items() if stop in inside]:
                del stops[cut]
            stops.setdefault(node, written)
        elif any(source in self._tracked and source not in stops for source in sources):
            stops.setdefault(node, written)

    def _nodes_of(self, written: Node) -> list[Node]:
        graph = self._flat.graph
        if written.op == "placeholder" and written.name not in graph.results:
            return nest.leaves(graph.signature.arguments.get(target_of(written, str)), Node)
        return nest.leaves(graph.results.get(written.name), Node)
