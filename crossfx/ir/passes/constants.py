"""Constant folding."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.canonical.op import Op, Primitive
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec

# Do not fold a result that has this many more elements than its operands: it would bloat the model.
_MOST_GROWTH = 2**16

_serial_numbers = itertools.count()


def fold(node: Node, args: Arguments, kwargs: Keywords) -> Value | None:
    """The result of a primitive as a weight, if its operands are weights."""
    operands = nest.leaves(args, Value)
    if not isinstance(node.target, Primitive) or not isinstance(node.spec, TensorSpec):
        return None
    if not all(map(is_known, operands)):
        return None
    if not node.spec.is_static or nest.leaves((args, kwargs), SymDim):
        return None
    if node.spec.size > _MOST_GROWTH + sum(operand.size for operand in operands):
        return None
    try:
        array = reference.evaluate(
            target_of(node, Op), nest.map_leaves(array_of, args, Value), kwargs
        )
    except InputError:
        return None  # A failing check is an error of the run, and only if that run reaches it.
    return weight_of(array)


def is_known(value: Value) -> bool:
    node = value.node
    return node.op == "get_attr" and node.graph.weight_of(node).load is not None  # type: ignore[attr-defined]


def array_of(value: Value) -> np.ndarray:
    """The data of a value that `is_known`. It may be the model's own memory."""
    return Builder.current().graph.weight_of(value.node).array()


def weight_of(array: np.ndarray) -> Value:
    """A new weight that holds `array` itself."""
    return lazy_weight(TensorSpec(array.shape, array.dtype), lambda: array)


def lazy_weight(spec: TensorSpec, load: Callable[[], np.ndarray]) -> Value:
    name = f"derived:{next(_serial_numbers)}"
    return Builder.current().weight(Weight(name, spec, "constant", load))
