"""The real models' outputs: whether they differ beyond rounding, and whether a match says much."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from crossfx.comparison.graph.flat import FlatGraph, is_tensor, is_view, shape_of, size_of
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.models.runners import Outputs, Runner
from crossfx.comparison.numerics.tolerance import Tolerance, is_float, largest, relative_difference
from crossfx.comparison.report.sides import Both, Side
from crossfx.errors import CrossfxError
from crossfx.ir import ops
from crossfx.ir.node import Node

_PRODUCTS = (ops.linear, ops.matmul, ops.attention)
_ALONG_THE_LAST_AXIS = (*_PRODUCTS, ops.softmax, ops.log_softmax, ops.layer_norm, ops.cumsum)
_NEAR_ZERO = 1e-5
_MIN_SENSITIVITY = 1e-4
_REMEDY = (
    "Load trained weights, or calibrate the BatchNorm statistics and fill weights that are zero."
)


@attrs.frozen
class RealOutputs:
    """The outputs of both real models, and how far `rounding` alone may set them apart."""

    values: Both[Outputs]
    tolerance: Tolerance
    rounding: float

    @classmethod
    def of(cls, pair: ModelPair, right_weights: WeightSet, tolerance: Tolerance) -> RealOutputs:
        """Those of models without data are unknown."""
        values = Both[Outputs]([None], [None])
        if pair.has_data:
            values = Both(
                pair.real_outputs(Side.LEFT), pair.real_outputs(Side.RIGHT, right_weights)
            )
        return cls(values, tolerance, max(expected_rounding(x.flat, tolerance) for x in pair.sides))

    def with_right(self, outputs: Outputs) -> RealOutputs:
        return attrs.evolve(self, values=Both(self.values.left, outputs))

    @property
    def is_whole(self) -> bool:
        return all(output is not None for outputs in self.values for output in outputs)

    @property
    def has_numbers(self) -> bool:
        return not _are_all_nan([output for output in self.values.left if output is not None])

    @property
    def error(self) -> float | None:
        return largest_difference(*self.values)

    @property
    def allowed(self) -> float:
        return self.tolerance.allowed(self.rounding)

    @property
    def differ(self) -> bool:
        """Also if they cannot be compared."""
        pairs = comparable(*self.values)
        return pairs is None or any(self.tolerance.exceeds(*pair, self.rounding) for pair in pairs)


def comparable(left: Outputs, right: Outputs) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """The outputs in pairs, if all are known and their shapes agree but for axes of size one."""
    if len(left) != len(right):
        return None
    pairs = []
    for ours, theirs in zip(left, right, strict=True):
        if ours is None or theirs is None or ours.squeeze().shape != theirs.squeeze().shape:
            return None
        pairs.append((ours, theirs.reshape(ours.shape)))
    return pairs


def largest_difference(left: Outputs, right: Outputs) -> float | None:
    pairs = comparable(left, right)
    return (
        None if pairs is None else max((relative_difference(*pair) for pair in pairs), default=0.0)
    )


def expected_rounding(flat: FlatGraph, tolerance: Tolerance) -> float:
    """From the lengths of the sums along the longest path."""
    paths: dict[Node, tuple[int, int]] = {}
    for node in flat.nodes:
        summed, steps = max((paths[used] for used in node.all_input_nodes), default=(0, 0))
        paths[node] = (summed, steps) if is_view(node) else (summed + _terms(node), steps + 1)
    return max((tolerance.rounding(*paths[node]) for node in flat.outputs), default=0.0)


def _terms(node: Node) -> int:
    """How many terms go into each element of the result."""
    operands = list(filter(is_tensor, node.all_input_nodes))
    if not operands:
        return 0
    if node.target in (ops.conv, ops.conv_transpose):
        return size_of(node.args[1]) // max(shape_of(node)[1], 1)
    if node.target in _ALONG_THE_LAST_AXIS:
        return (1, *shape_of(operands[0]))[-1]
    if not is_tensor(node):
        return max(size_of(x) // max(min(shape_of(x), default=1), 1) for x in operands)
    return size_of(operands[0]) // max(size_of(node), 1)


def weak_match_warnings(runner: Runner, weights: WeightSet, outputs: Outputs) -> list[str]:
    """Why a match of these outputs would prove little."""
    arrays = [array for array in outputs if array is not None and array.size]
    floats = [array for array in arrays if is_float(array)]
    if not arrays:
        return []
    if _are_all_nan(arrays):
        return ["The outputs are all NaN or infinite, so a match proves nothing. Try other inputs."]
    if len(floats) == len(arrays) and (size := max(map(largest, floats))) < _NEAR_ZERO:
        return [
            f"The outputs are near zero (at most {size:.1e}), so a match proves nothing. {_REMEDY}"
        ]
    example = runner.side.model.example
    others = [_disturbed(array) for array in example.arrays]
    if all(map(np.array_equal, others, example.arrays)):
        return []
    try:
        change = largest_difference(outputs, runner.outputs(weights, example.with_arrays(others)))
    except CrossfxError as error:
        return [f"Whether the outputs depend on the input is not known: with other values, {error}"]
    if change is not None and change < _MIN_SENSITIVITY:
        return [
            f"The outputs hardly depend on the input (other inputs move them by {change:.1e}), "
            f"so a match proves nothing. {_REMEDY}"
        ]
    return []


def _are_all_nan(arrays: Sequence[np.ndarray]) -> bool:
    """Or infinite, of those that hold floating-point numbers."""
    floats = [array for array in arrays if is_float(array) and array.size]
    return bool(floats) and not any(np.isfinite(array.astype(float)).any() for array in floats)


def _disturbed(array: np.ndarray) -> np.ndarray:
    """Other values of the same kind. Integers are only moved, so that indices stay valid."""
    moved = np.roll(array.ravel()[::-1], 1).reshape(array.shape)
    if not is_float(array):
        return np.array(moved)
    noise = np.random.default_rng(0).uniform(0.2, 1, array.shape)
    return np.asarray(moved.astype(float) * noise + (0 if array.any() else noise)).astype(
        array.dtype
    )
