"""The step between a call as the user makes it and the flat arrays that a graph runs on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.contract import CallContract
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec
from crossfx.runtime import frameworks

Run = Callable[[list[np.ndarray]], Sequence[np.ndarray]]


@attrs.frozen
class Interface:
    """All that a caller needs of a graph.

    `result` is the model's result with a TensorSpec for each tensor. `writes` gives, for each
    further output, the position of the input that it overwrites. `layouts` has the order in memory
    of the axes of each input, by position, where the result depends on it.
    """

    contract: CallContract
    result: Any
    writes: tuple[int, ...]
    layouts: Mapping[int, tuple[int, ...]]

    @classmethod
    def of(cls, graph: CanonicalGraph) -> Interface:
        names = [node.name for node in graph.inputs]
        result = nest.map_leaves(lambda node: node.spec, graph.result, Node)
        layouts = {names.index(name): order for name, order in graph.layouts.items()}
        return cls(graph.contract, result, tuple(map(names.index, graph.writes)), layouts)

    def match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, int]]:
        """The call's tensors in the order of the graph's inputs, and the size of each symbol."""
        return self.contract.match(self.contract.bind(args, kwargs), frameworks.spec_of)

    def call(self, run: Run, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Check the call, `run` it on arrays, and return the kind of tensor that was given."""
        tensors, sizes = self.match(args, kwargs)
        framework = frameworks.of_tensors(tensors)
        arrays = [frameworks.to_numpy(tensor) for tensor in tensors]
        for position in self.writes:
            _check_writable(position, tensors, arrays)
        for position, order in self.layouts.items():
            _check_layout(position, arrays[position], order)
        outputs = list(run(arrays))
        count = len(outputs) - len(self.writes)
        # An output that is an input must not change when that input is written to.
        results = [array.copy() for array in outputs] if self.writes else outputs
        for position, array in zip(self.writes, results[count:], strict=True):
            _assign(tensors[position], array)
        values = map(framework.from_numpy, results) if framework else results
        return nest.unpack(nest.fill(fix_sizes(self.result, sizes), values, TensorSpec))


def _check_writable(position: int, tensors: Sequence[Any], arrays: Sequence[np.ndarray]) -> None:
    written = arrays[position]
    fault = None
    if isinstance(tensors[position], np.ndarray) and not written.flags.writeable:
        fault = "is read-only"
    elif any(
        step == 0 and size > 1 for step, size in zip(written.strides, written.shape, strict=True)
    ):
        fault = "is broadcast" if written.size else None
    elif any(
        np.may_share_memory(written, other) for i, other in enumerate(arrays) if i != position
    ):
        fault = "shares memory with another input"
    if fault:
        raise InputError(
            f"the model writes to input tensor {position}, which {fault}. Pass a copy."
        )


def _check_layout(position: int, array: np.ndarray, order: tuple[int, ...]) -> None:
    if not array.transpose(order).flags.c_contiguous:
        raise InputError(
            f"input tensor {position} has other strides than were traced, and they decide what the "
            f"model's in-place writes reach. Pass it dense, with its axes in the order {order}."
        )


def _assign(tensor: Any, array: np.ndarray) -> None:
    framework = frameworks.of_tensor(tensor)
    if framework:
        framework.assign(tensor, array)
    else:
        tensor[...] = array
