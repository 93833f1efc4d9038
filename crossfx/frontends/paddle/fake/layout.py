"""Where a tensor's elements would lie in memory, which decides whether a reshape copies.

A layout is a NumPy view at the example sizes over memory that does not exist. Never read one.
"""

from __future__ import annotations

import numpy as np

from crossfx.ir import dims, nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import Primitive, Trait, has_trait
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec

_ANCHOR = np.empty(1, np.int8)


def contiguous(spec: TensorSpec) -> np.ndarray:
    shape = [max(dims.ShapeEnv.current().example(size), 0) for size in spec.shape]
    strides = [int(dims.product(shape[axis + 1 :])) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(_ANCHOR, shape, strides, writeable=False)


def after(layout: np.ndarray | None, whole: Value, part: Value) -> np.ndarray | None:
    """The layout of `part`, which was picked from `whole`. None if strides cannot express it."""
    steps = _steps(whole, part)
    if layout is None or steps is None:
        return None
    for step in steps:
        attributes = nest.map_leaves(
            dims.ShapeEnv.current().example, step.arguments[1], dims.SymDim
        )
        try:
            if step.target is ops.reshape:
                layout = np.reshape(layout, attributes["shape"], copy=False)
            else:
                layout = target_of(step, Primitive).numpy(layout, **attributes)
        except ValueError:
            return None
    return layout


def is_reshape(whole: Value, part: Value) -> bool:
    steps = _steps(whole, part)
    return steps is not None and all(step.target is ops.reshape for step in steps)


def may_clash(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Whether writing one view of a buffer, element by element, can change what the other reads."""
    if first is None or second is None:
        return True
    return first.__array_interface__ != second.__array_interface__ and np.shares_memory(
        first, second
    )


def _steps(whole: Value, part: Value) -> list[Node] | None:
    steps = []
    node = part.node
    while node is not whole.node:
        if has_trait(node, Trait.STRIDED_VIEW):
            steps.append(node)
        elif node.target is not ops.stop_gradient:
            return None
        node = node.args[0]
    return steps[::-1]
