"""Folds per-channel scales and shifts, BatchNorm above all, into the convolution or linear before.

It works on primitives, so it takes a normalisation however the model spells it.
"""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from crossfx.ir import ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.passes.constants import array_of, is_known, lazy_weight, weight_of
from crossfx.ir.source import Origin

# Derived weights of a narrower type would be rounded where the model does not round.
EXACT_ENOUGH = ("float32", "float64")


@attrs.frozen(eq=False)
class _Affine:
    """``op(x, weight * scale) + shift``, where `scale` and `shift` are float64 vectors."""

    node: Node
    x: Value
    weight: Value
    scale: np.ndarray | None
    shift: np.ndarray
    origins: tuple[Origin, ...]

    @property
    def is_conv(self) -> bool:
        return self.node.target is ops.conv

    def per_channel(self, operand: object) -> np.ndarray | None:
        """`operand` as a vector, if it is a finite constant that varies only by channel."""
        if isinstance(operand, Value) and is_known(operand):
            array = array_of(operand)
        elif isinstance(operand, float):
            array = np.asarray(operand, self.x.dtype)
        else:
            return None
        axis = 1 - self.node.tensor_spec.ndim if self.is_conv else -1
        channels = array.shape[axis] if array.ndim >= -axis else 1
        if array.size != channels or not np.isfinite(array).all():
            return None
        return array.reshape(-1).astype("float64")

    def emit(self) -> Value:
        weight, dtype = self.weight, self.x.dtype
        if self.scale is not None:
            array = array_of(weight)
            scale = self.scale.astype(dtype).reshape(-1, *[1] * (array.ndim - 1) * self.is_conv)
            weight = lazy_weight(weight.spec, lambda: array * scale)
        bias = weight_of(self.shift.astype(dtype))
        with Builder.current().at(*self.origins):
            if self.is_conv:
                return ops.conv(self.x, weight, bias, **self.node.kwargs)
            return ops.matmul(self.x, weight) + bias


def fold_scales(graph: CanonicalGraph) -> CanonicalGraph:
    """`graph` must have been simplified, so that its scales and shifts are weights."""
    affines: dict[Node, _Affine] = {}

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Any:
        affine = _begin(node, args) or _extend(node, args, affines)
        if affine is None:
            return None
        if len(node.users) == 1:
            affines[node] = affine
        return None if affine.scale is None else affine.emit()

    return rewrite(graph, visit)


def _begin(node: Node, args: Arguments) -> _Affine | None:
    if node.target not in (ops.conv, ops.matmul) or node.tensor_spec.dtype not in EXACT_ENOUGH:
        return None
    x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
    # A weight that other nodes use too would be held twice.
    if not is_known(weight) or len(node.args[1].users) > 1:
        return None
    if bias is not None and not is_known(bias):
        return None
    channels = weight.shape[0 if node.target is ops.conv else -1]
    shift = np.zeros(channels) if bias is None else array_of(bias).astype("float64")
    return _Affine(node, x, weight, None, shift, node.origins)


def _extend(node: Node, args: Arguments, affines: dict[Node, _Affine]) -> _Affine | None:
    if node.target not in (ops.add, ops.subtract, ops.multiply):
        return None
    for position in (0,) if node.target is ops.subtract else (0, 1):
        source = node.args[position]
        affine = affines.get(source) if isinstance(source, Node) else None
        if affine is None or source.spec != node.spec:
            continue
        vector = affine.per_channel(args[1 - position])
        if vector is None:
            continue
        affine = attrs.evolve(affine, origins=tuple(dict.fromkeys(affine.origins + node.origins)))
        if node.target is not ops.multiply:
            sign = 1 if node.target is ops.add else -1
            return attrs.evolve(affine, shift=affine.shift + sign * vector)
        # One number is applied for less than it costs to copy a large matrix.
        if affine.is_conv or vector.size > 1:
            scale = vector if affine.scale is None else affine.scale * vector
            return attrs.evolve(affine, scale=scale, shift=affine.shift * vector)
    return None
