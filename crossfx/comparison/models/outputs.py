"""The real models' outputs: whether they differ beyond rounding, and whether a match says much."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crossfx.comparison.graph.flat import FlatGraph, is_tensor, is_view, op_name
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.anchored import AnchoredGraph
from crossfx.comparison.models.bound import Example
from crossfx.comparison.numerics.tolerance import Tolerance, is_float, largest, relative_difference
from crossfx.errors import CrossfxError
from crossfx.ir.node import Node

_NEAR_ZERO = 1e-5
_MIN_SENSITIVITY = 1e-4
_REMEDY = (
    "Load trained weights, or calibrate the BatchNorm statistics and fill weights that are zero."
)

Outputs = Sequence[np.ndarray | None]


def real_outputs(
    side: AnchoredGraph, weights: WeightSet, example: Example | None = None
) -> Outputs:
    """From the framework or the compiled code, or for a loaded graph from the NumPy reference."""
    model = side.model
    if model.compiled or model.capture:
        return side.paired_outputs(model.run(example or model.example, weights.staged))
    return side.results(side.run(weights, wide=False, example=example))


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


def differ(left: Outputs, right: Outputs, tolerance: Tolerance, rounding: float) -> bool:
    pairs = comparable(left, right)
    return pairs is None or any(tolerance.exceeds(*pair, rounding) for pair in pairs)


def expected_rounding(flat: FlatGraph, tolerance: Tolerance) -> float:
    """From the lengths of the sums along the longest path."""
    paths: dict[Node, tuple[int, int]] = {}
    for node in flat.nodes:
        summed, steps = max((paths[used] for used in node.all_input_nodes), default=(0, 0))
        paths[node] = (summed, steps) if is_view(node) else (summed + _terms(node), steps + 1)
    return max((tolerance.rounding(*paths[node]) for node in flat.outputs), default=0.0)


def _terms(node: Node) -> int:
    """How many terms go into each element of the result."""
    name, tensors = op_name(node), [x.spec for x in node.all_input_nodes if is_tensor(x)]
    if not tensors:
        return 0
    if name in ("conv", "conv_transpose"):
        return node.args[1].spec.size // max(node.spec.shape[1], 1)
    if name in ("linear", "matmul", "attention", "softmax", "log_softmax", "layer_norm", "cumsum"):
        return tensors[0].shape[-1] if tensors[0].shape else 1
    if not is_tensor(node):
        return max(spec.size // max(min(spec.shape, default=1), 1) for spec in tensors)
    return tensors[0].size // max(node.spec.size, 1)


def weak_match_warnings(side: AnchoredGraph, weights: WeightSet, outputs: Outputs) -> list[str]:
    """Why a match of these outputs would prove little."""
    arrays = [array for array in outputs if array is not None and array.size]
    floats = [array for array in arrays if is_float(array)]
    if not arrays:
        return []
    if floats and not any(np.isfinite(array.astype(float)).any() for array in floats):
        return ["The outputs are all NaN or infinite, so a match proves nothing. Try other inputs."]
    if len(floats) == len(arrays) and (size := max(map(largest, floats))) < _NEAR_ZERO:
        return [
            f"The outputs are near zero (at most {size:.1e}), so a match proves nothing. {_REMEDY}"
        ]
    example = side.model.example
    others = [_disturbed(array) for array in example.arrays]
    if all(map(np.array_equal, others, example.arrays)):
        return []
    try:
        change = largest_difference(
            outputs, real_outputs(side, weights, example.with_arrays(others))
        )
    except CrossfxError:
        return []
    if change is not None and change < _MIN_SENSITIVITY:
        return [
            f"The outputs hardly depend on the input (other inputs move them by {change:.1e}), "
            f"so a match proves nothing. {_REMEDY}"
        ]
    return []


def _disturbed(array: np.ndarray) -> np.ndarray:
    """Other values of the same kind. Integers are only moved, so that indices stay valid."""
    moved = np.roll(array.ravel()[::-1], 1).reshape(array.shape)
    if not is_float(array):
        return np.array(moved)
    noise = np.random.default_rng(0).uniform(0.2, 1, array.shape)
    return np.asarray(moved.astype(float) * noise + (0 if array.any() else noise)).astype(
        array.dtype
    )
