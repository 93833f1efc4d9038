"""Finds the layer in which a difference begins."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from crossfx.frontends.common.protocol import Capture
from crossfx.ir import nest
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import TOLERANCES, relative_error

Values = Mapping[Node, np.ndarray]

_ROUNDING = 1e-5


def miscompiled_node(compiled: Values, reference: Values) -> Node | None:
    """The node whose error is the furthest beyond that of its operands."""
    errors = {node: _error(compiled[node], value) for node, value in reference.items()}

    growth = {
        node: error / (max((errors[x] for x in _sources(node, errors)), default=0) + _ROUNDING)
        for node, error in errors.items()
        if error > TOLERANCES.get(node.tensor_spec.dtype, 0) / 10
    }
    return max(growth, key=growth.__getitem__, default=None)


def _sources(node: Node, known: Mapping[Node, float]) -> Iterator[Node]:
    """Its operands, looking through the calls that have several results."""
    for operand in node.all_input_nodes:
        yield from [operand] if operand in known else _sources(operand, known)


@attrs.frozen
class Crossing:
    """Tensors that enter or leave a layer. If they are wrong, the code of `author` made them so."""

    author: str
    arrays: list[np.ndarray]


@contextlib.contextmanager
def recording_layers(capture: Capture) -> Iterator[list[Crossing]]:
    """What enters and leaves each layer that runs in this block, in order."""
    crossings: list[Crossing] = []
    running = [""]

    def note(value: Nest) -> None:
        leaves = nest.leaves(nest.pack(value, frameworks.is_tensor))
        arrays = [np.array(frameworks.to_numpy(x)) for x in leaves if frameworks.is_tensor(x)]
        crossings.append(Crossing(running[-1], arrays[:1]))

    def on_entry(path: str) -> Callable[..., None]:
        def hook(layer: object, args: Nest) -> None:
            note(args)
            running.append(path)

        return hook

    def on_exit(layer: object, args: Nest, result: Nest) -> None:
        note(result)
        running.pop()

    with contextlib.ExitStack() as hooks:
        for path, layer in capture.named_layers():
            after = (
                getattr(layer, "register_forward_post_hook", None) or layer.register_forward_hook
            )
            hooks.callback(layer.register_forward_pre_hook(on_entry(path)).remove)
            hooks.callback(after(on_exit).remove)
        yield crossings


def mistraced_layer(crossings: list[Crossing], reference: Values) -> str:
    """The path of the first layer to make a tensor that the graph computes nowhere."""
    for crossing in crossings:
        # What the graph has dropped, because no result needs it, proves nothing.
        if not any(_is_within(node, crossing.author) for node in reference):
            continue
        for array in crossing.arrays:
            alike = [
                x for x in reference.values() if (x.shape, x.dtype) == (array.shape, array.dtype)
            ]
            tolerance = TOLERANCES.get(array.dtype.name, 0.0)
            if alike and not any(relative_error(x, array) <= tolerance for x in alike):
                return crossing.author
    return ""


def _is_within(node: Node, path: str) -> bool:
    return not path or f"{node.module_path}.".startswith(f"{path}.")


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    return min(relative_error(actual, expected), 1.0) if actual.shape == expected.shape else 1.0
