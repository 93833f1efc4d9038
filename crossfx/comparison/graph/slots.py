"""Weight expressions: how a layer sees the tensors that a model stores.

Transposes, reshapes, slices and concatenations can be run backward. So what one model's layer
reads can be written through the other's expression, and that is the whole weight mapping.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs
import numpy as np

from crossfx.comparison.graph.flat import shape_of
from crossfx.comparison.numerics.layouts import Shape, possible_layouts
from crossfx.ir import nest, ops
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.canonical.op import Primitive
from crossfx.ir.node import Node, target_of


class WeightSet:
    """A model's weights, with `staged` arrays in place of some. The model is never written to."""

    def __init__(self, weights: Mapping[str, Weight], staged: Mapping[str, np.ndarray] = {}):
        self.weights, self.staged = weights, dict(staged)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.staged[name] if name in self.staged else self.weights[name].array()

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        self.staged[name] = array

    def has_data(self, names: Iterable[str]) -> bool:
        return all(name in self.staged or self.weights[name].load for name in names)

    def copy(self) -> WeightSet:
        return WeightSet(self.weights, self.staged)

    def filled(self, value: float) -> WeightSet:
        """A set of the same shapes that holds `value` until it is written to."""
        shapes = {name: [*map(int, weight.spec.shape)] for name, weight in self.weights.items()}
        return WeightSet(self.weights, {x: np.broadcast_to(value, shapes[x]) for x in shapes})


@attrs.frozen(eq=False)
class Slot:
    """One weight of a layer: the value of `node`, perhaps transposed, perhaps only some rows.

    A matrix is seen as [out, in], whatever the framework.
    """

    node: Node
    transposed: bool = False
    rows: tuple[int, ...] | None = None

    @property
    def shape(self) -> Shape:
        shape = tuple(shape_of(self.node))
        if self.transposed:
            shape = (*shape[:-2], shape[-1], shape[-2])
        return shape if self.rows is None else (len(self.rows), *self._as_rows(shape)[1:])

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def names(self) -> tuple[str, ...]:
        """The stored tensors that it reads."""
        return tuple(dict.fromkeys(target_of(node, str) for node in sources(self.node)))

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for every use of the same elements."""
        return _spelling(self.node), self.rows

    def read(self, weights: WeightSet) -> np.ndarray:
        whole = self._whole(weights)
        if self.rows is None:
            return whole
        return whole.reshape(self._as_rows(whole.shape))[list(self.rows)]

    def fits(self, other: Slot) -> bool:
        return bool(possible_layouts(other.shape, self.shape))

    def fitted(self, array: np.ndarray) -> np.ndarray:
        """What a slot that `fits` holds, in this one's shape."""
        return possible_layouts(array.shape, self.shape)[0].to_right(array, self.shape)

    def write(self, weights: WeightSet, array: np.ndarray) -> None:
        array = self.fitted(array)
        if self.rows is not None:
            whole = self._whole(weights).copy()
            whole.reshape(self._as_rows(whole.shape))[list(self.rows)] = array
            array = whole
        _write(self.node, weights, array.swapaxes(-1, -2) if self.transposed else array)

    def _whole(self, weights: WeightSet) -> np.ndarray:
        array = read(self.node, weights)
        return array.swapaxes(-1, -2) if self.transposed else array

    @staticmethod
    def _as_rows(shape: Shape) -> Shape:
        """A bias may carry axes of size one, with which it broadcasts."""
        size = int(np.prod(shape))
        return (size,) if size == max(shape) else shape


def sources(node: Node) -> list[Node]:
    if node.op == "get_attr":
        return [node]
    return [source for used in node.all_input_nodes for source in sources(used)]


def read(node: Node, weights: WeightSet) -> np.ndarray:
    """The value of a weight-only node. Casts are left out: they say nothing of what is stored."""
    if node.op == "get_attr":
        return weights[target_of(node, str)]
    operands = nest.map_leaves(lambda used: read(used, weights), node.args, Node)
    return (
        operands[0]
        if node.target is ops.cast
        else target_of(node, Primitive).numpy(*operands, **node.kwargs)
    )


def _write(node: Node, weights: WeightSet, array: np.ndarray) -> None:
    op, attributes = node.target, node.kwargs
    if node.op == "get_attr":
        weights[target_of(node, str)] = array
        return
    if op is ops.concat:
        ends = np.cumsum([shape_of(piece)[attributes["axis"]] for piece in node.args[0]])
        parts = np.split(array, ends[:-1], attributes["axis"])
        for piece, part in zip(node.args[0], parts, strict=True):
            _write(piece, weights, part)
        return
    operand = node.args[0]
    if op is ops.transpose:
        array = array.transpose(np.argsort(attributes["permutation"]))
    elif op is ops.flip:
        array = np.flip(array, attributes["axes"])
    elif op is ops.broadcast_to:
        sizes = (*[1] * (array.ndim - operand.tensor_spec.ndim), *shape_of(operand))
        array = array[tuple(slice(size) for size in sizes)]
    elif op is ops.slice:
        whole = read(operand, weights).copy()
        target_of(node, Primitive).numpy(whole, **attributes)[...] = array
        array = whole
    _write(operand, weights, array.reshape(shape_of(operand)))


def _spelling(node: Node) -> object:
    if node.op == "get_attr":
        return node.target
    operands = tuple(map(_spelling, node.all_input_nodes))
    is_partial = node.target in (ops.slice, ops.concat)
    return (*operands, *node.kwargs.values()) if is_partial else operands[0]
