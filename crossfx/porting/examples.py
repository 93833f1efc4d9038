"""The inputs that a port is checked on, and what the original makes of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from crossfx.api.inputs import random_arrays
from crossfx.api.tracing import Traced, capture_of
from crossfx.errors import InputError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import as_arrays

_LARGEST_STEP = 64


@attrs.frozen
class Sample:
    """An array for each of the graph's inputs, with these `sizes` for its symbols."""

    graph: CanonicalGraph
    arrays: list[np.ndarray]
    sizes: Mapping[str, int]

    def call(self, convert: Callable[[np.ndarray], object]) -> tuple[Arguments, Keywords]:
        """``(args, kwargs)``, as they were traced."""
        signature = self.graph.signature
        values = nest.fill(dict(signature.arguments), map(convert, self.arrays), Node)
        items = list(nest.unpack(values).items())
        positional = tuple(value for _, value in items[: signature.positional])
        return positional, dict(items[signature.positional :])

    @property
    def inputs(self) -> Nest:
        """As `compare` takes them."""
        args, kwargs = self.call(np.array)
        return (
            dict(zip(self.graph.signature.arguments, args, strict=False)) | kwargs
            if kwargs
            else args
        )


def traced_sample(traced: Traced, graph: CanonicalGraph) -> Sample:
    """The traced example where it has one. Floats that are all alike would hide most faults."""
    capture = capture_of(traced)
    examples = capture.inputs.examples if capture and capture.inputs else {}
    given = dict(nest.paths(dict(examples)))
    places = [
        path for path, leaf in nest.paths(dict(graph.signature.arguments)) if isinstance(leaf, Node)
    ]
    has_data = any(map(frameworks.is_tensor, given.values()))
    sizes = graph.shapes.examples if has_data else _with_a_small_batch(graph)
    drawn = random_arrays([node.spec for node in graph.inputs], sizes)

    def chosen(example: object, random: np.ndarray) -> np.ndarray:
        if not frameworks.is_tensor(example):
            return random
        array = np.array(frameworks.to_numpy(example), order="C")
        is_flat = array.dtype.name in dtypes.FLOATS and array.size > 1 and np.ptp(array) == 0
        return array + (0.25 * np.abs(random)).astype(array.dtype) if is_flat else array

    return Sample(graph, [*map(chosen, map(given.get, places), drawn)], sizes)


def _with_a_small_batch(graph: CanonicalGraph) -> dict[str, int]:
    """A trace without an example gives each symbol a large size, which would be slow to run."""
    sizes = dict(graph.shapes.examples)
    leading = (size for node in graph.inputs for size in node.tensor_spec.shape[:1])
    for name in filter(None, map(dims.symbol_name, leading)):
        trials = (sizes | {name: size} for size in range(2, sizes[name]))
        sizes = next((trial for trial in trials if _holds(graph.shapes, trial)), sizes)
    return sizes


def resized(sample: Sample, direction: int) -> Sample | None:
    """The sample at larger (1) or smaller (-1) sizes, as many of them as the guards allow.

    Its values are repeated, so that ids and masks stay valid. None if no size can change.
    """
    shapes, specs = sample.graph.shapes, [node.tensor_spec for node in sample.graph.inputs]
    names = sorted(
        {name for spec in specs for size in spec.shape for name in dims.symbols_of(size)}
    )
    sizes = dict(sample.sizes)
    for groups in ([[name] for name in names], [names]):
        for group in groups if sizes == sample.sizes else ():
            steps = range(direction, direction * _LARGEST_STEP + direction, direction)
            trials = (sizes | {name: sizes[name] + step for name in group} for step in steps)
            sizes = next((trial for trial in trials if _holds(shapes, trial)), sizes)
    if sizes == sample.sizes or any(array.size == 0 for array in sample.arrays):
        return None
    arrays = []
    for spec, array in zip(specs, sample.arrays, strict=True):
        shape = [dims.evaluate(size, sizes) for size in spec.shape]
        picks = np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))
        arrays.append(np.array(array[picks], order="C"))
    return Sample(sample.graph, arrays, sizes)


def at_another_size(traced: Traced, sample: Sample) -> tuple[Sample, list[np.ndarray]] | None:
    """With the original's outputs. It may take no larger inputs, as at the end of its positions."""
    for other in filter(None, (resized(sample, direction) for direction in (1, -1))):
        with contextlib.suppress(InputError):
            return other, original_outputs(traced, other)
    return None


def _holds(shapes: dims.ShapeEnv, sizes: Mapping[str, int]) -> bool:
    try:
        return min(sizes.values(), default=1) > 0 and all(it.holds(sizes) for it in shapes.guards)
    except ZeroDivisionError:
        return False


def original_outputs(traced: Traced, sample: Sample) -> list[np.ndarray]:
    """The tensors of the result: from the framework, or for a saved graph from the reference."""
    capture = capture_of(traced)
    if capture is None:
        count = len(nest.leaves(sample.graph.result, Node))
        return [np.array(output) for output in reference.run(sample.graph, sample.arrays)[:count]]
    try:
        with capture.preserved():
            return outputs_of(capture.eager(), capture.framework.name, sample)
    except Exception as error:
        raise InputError(
            f"the original fails on the example: {type(error).__name__}: {error}\n"
            "Trace it with real tensors that it accepts."
        ) from error


def outputs_of(model: object, framework_name: str, sample: Sample) -> list[np.ndarray]:
    framework = frameworks.named(framework_name)
    args, kwargs = sample.call(lambda array: framework.from_numpy(np.array(array)))
    result = as_arrays(framework.runnable(model)(*args, **kwargs))
    return [np.array(output, order="C") for output in nest.leaves(result, np.ndarray)]
