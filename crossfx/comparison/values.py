"""The last word belongs to the frameworks: runs the real models, and holds them to their graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.agreement import as_arrays
from crossfx.comparison.evaluation import Run
from crossfx.comparison.flow import Flow, is_tensor, is_view, op_name, viewed
from crossfx.comparison.side import Side
from crossfx.comparison.subject import Example
from crossfx.comparison.tolerance import Tolerance, is_float, largest, relative_error
from crossfx.comparison.weights import WeightSet
from crossfx.extras import load_part
from crossfx.ir import nest
from crossfx.ir.builder import Builder
from crossfx.ir.errors import CrossfxError
from crossfx.ir.interpreter import Interpreter
from crossfx.ir.node import Node
from crossfx.ir.rewrite import replay

_NEAR_ZERO = 1e-5
_DEAF = 1e-4
_REMEDY = (
    "Load trained weights, or calibrate the BatchNorm statistics and fill weights that are zero."
)

Outputs = Sequence[np.ndarray | None]


def outputs_of(side: Side, weights: WeightSet, example: Example | None = None) -> Outputs:
    """From the framework or the compiled code, or for a loaded graph from the NumPy reference."""
    subject = side.subject
    if subject.can_run and (subject.capture or subject.compiled):
        return side.paired_outputs(subject.run(example or subject.example, weights.staged))
    return side.results(side.run(weights, wide=False, example=example))


def comparable(left: Outputs, right: Outputs) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """The outputs in pairs, if all are known and their shapes agree but for axes of size one."""
    pairs = []
    for ours, theirs in zip(left, right, strict=True):
        if ours is None or theirs is None or ours.squeeze().shape != theirs.squeeze().shape:
            return None
        pairs.append((ours, theirs.reshape(ours.shape)))
    return pairs


def largest_error(left: Outputs, right: Outputs) -> float | None:
    pairs = comparable(left, right)
    return None if pairs is None else max((relative_error(*pair) for pair in pairs), default=0.0)


def differ(left: Outputs, right: Outputs, tolerance: Tolerance, rounding: float) -> bool:
    pairs = comparable(left, right)
    return pairs is None or any(tolerance.exceeds(*pair, rounding) for pair in pairs)


def expected_rounding(flow: Flow, tolerance: Tolerance) -> float:
    """From the lengths of the sums along the longest path."""
    paths: dict[Node, tuple[int, int]] = {}
    for node in flow.nodes:
        summed, steps = max((paths[used] for used in node.all_input_nodes), default=(0, 0))
        paths[node] = (summed, steps) if is_view(node) else (summed + _terms(node), steps + 1)
    return max((tolerance.rounding(*paths[node]) for node in flow.outputs), default=0.0)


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


def doubts(side: Side, weights: WeightSet, outputs: Outputs) -> list[str]:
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
    example = side.subject.example
    others = [_disturbed(array) for array in example.arrays]
    if all(map(np.array_equal, others, example.arrays)):
        return []
    try:
        change = largest_error(outputs, outputs_of(side, weights, example.with_arrays(others)))
    except CrossfxError:
        return []
    if change is not None and change < _DEAF:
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


@attrs.frozen
class Departure:
    """A node whose real result is not what its graph computes."""

    node: Node
    error: float


def departures(side: Side, weights: WeightSet, bar: float) -> list[Departure]:
    """Ops that are wrong on their own inputs, or else the first ones at which errors add up."""
    observed = _observe_compiled(side) if side.subject.compiled else _observe_eager(side, weights)
    for is_local in (True, False):
        audit = _Audit(side.flow, weights, side.inputs(), side.subject.call_opaque)
        audit.observed, audit.bar, audit.is_local, audit.found = observed, bar, is_local, []
        side.results(audit)
        if audit.found:
            return audit.found if is_local else audit.found[:1]
    return []


class _Audit(Run):
    observed: Mapping[Node, np.ndarray]
    bar: float
    is_local: bool
    found: list[Departure]

    def accept(self, node: Node, value: Any) -> Any:
        real = self.observed.get(node)
        if real is None or value is None or node not in self.flow.dynamic:
            return value
        error = relative_error(value, real) if real.shape == value.shape else np.inf
        if error > self.bar:
            self.found.append(Departure(viewed(node), error))
        return self._carried(real) if self.is_local or error > self.bar else value


def _observe_eager(side: Side, weights: WeightSet) -> dict[Node, np.ndarray]:
    subject, observed = side.subject, {}
    if subject.capture is None:
        return {}

    def keep(written: Node, result: Any) -> None:
        for node, array in held_by(side.flow, written, as_arrays(result)):
            observed.setdefault(node, np.array(array))

    with subject.holding(weights.staged):
        subject.live.runnable(
            lambda: Watcher(side, keep).call(subject.example.arguments(subject.as_tensor))
        )()
    return observed


def _observe_compiled(side: Side) -> dict[Node, np.ndarray]:
    """Builds the model again, with the result of every written node as an output."""
    recipe, graph = side.subject.recipe, side.flow.graph
    if recipe is None:
        return {}
    recorded = {*nest.leaves(graph.results, Node), *(layer.node for layer in side.layers)}
    nodes = [
        node
        for node in side.flow.nodes
        if node in recorded
        and node in side.flow.dynamic
        and is_tensor(node)
        and node.op != "placeholder"
    ]
    with Builder(framework=graph.framework) as builder:
        inputs = [builder.input(node.name, node.spec) for node in graph.inputs]
        values = replay(graph, inputs, lambda node, args, kwargs: None)
        exposed = builder.finish([values[node] for node in nodes])
    executable = load_part("tvm").build(
        exposed, target=recipe.target, converters=recipe.converters, threads=recipe.threads
    )
    return dict(zip(nodes, executable.run(list(side.inputs().values())), strict=True))


def held_by(flow: Flow, written: Node, result: Any) -> Iterator[tuple[Node, Any]]:
    """The canonical nodes of a written node, each with its part of that node's `result`."""
    parts = dict(nest.paths(result))
    for path, node in nest.paths(flow.graph.results.get(written.name)):
        if isinstance(node, Node) and path in parts:
            yield node, parts[path]


class Watcher(Interpreter):
    """Runs a side's written graph in its framework, and shows each node's result to `watch`."""

    def __init__(self, side: Side, watch: Any) -> None:
        self._capture = side.subject.capture
        super().__init__(self._capture.fetch)
        self._watch = watch

    def call(self, arguments: Any) -> Any:
        bound = self._capture.inputs.contract.bind(*arguments)
        return self.run(self._capture.graph, list(bound.values()))

    def run_node(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().run_node(node, args, kwargs)
        self._watch(node, result)
        return result
