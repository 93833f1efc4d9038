"""Ops that the CPU route defines otherwise than the IR does."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from crossfx.backends.relax.cpu.views import typical
from crossfx.backends.relax.table import PrivateOp
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import Composite, Op, in_float32
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec

_FEWEST_TILED_SCORES = 1024


@attrs.frozen(eq=False, repr=False)
class _Definition(Composite):
    @classmethod
    def of(cls, function: Callable[..., Any]) -> _Definition:
        return cls(function.__name__, "cpu", inspect.signature(function), function)


def redefine(node: Node) -> Op | None:
    """The definition to use for `node`, if there is a faster one than its own."""
    if node.target is ops.attention and _attends_in_tiles(node):
        return _tiled_attention
    if node.target in _WIDENED and node.tensor_spec.dtype in dtypes.HALVES:
        return _WIDENED[node.target]
    if node.target in _LOGISTIC and node.tensor_spec.dtype == "float32":
        return _LOGISTIC[node.target]
    if node.target is ops.power and isinstance(node.args[1], float) and node.args[1] in (2, 3):
        return _small_power
    if node.target is ops.conv_transpose:
        has_gaps = set(node.kwargs["strides"]) != {1} and set(node.kwargs["dilations"]) == {1}
        operands = [used.tensor_spec for used in node.args[:2]]
        if has_gaps and operands[1].is_static and all(spec.size != 0 for spec in operands):
            return _scattering_conv_transpose
    return None


def suits_tiles(scores: Shape, value: TensorSpec) -> bool:
    """Few scores are made quicker by plain products, which pack less."""
    columns = value.shape[-1]
    if value.dtype == "float64" or not (isinstance(columns, int) and columns >= 8):
        return False
    return typical(dims.product(scores[-2:])) >= _FEWEST_TILED_SCORES


def _attends_in_tiles(attention: Node) -> bool:
    query, key, value = (used.tensor_spec for used in attention.args[:3])
    heads = {spec.shape[-3] for spec in (query, key, value) if spec.ndim > 2}
    if not all(isinstance(n, int) for n in heads) or len(heads - {1}) > 2:
        return False
    return suits_tiles((query.shape[-2], key.shape[-2]), value) and attention.tensor_spec.size != 0


# ``1 + exp(-x)`` in float32. Unlike exp, it need not care for results near 0.
sigmoid_divisor: ops.Elementwise[[Value]] = ops.Elementwise(
    "sigmoid_divisor", "cpu", ops.exp.signature, ops.exp.rule, lambda x: 1 + np.exp(-x)
)


@PrivateOp.from_signature
def overlap_add(patches: Value, *, spec: TensorSpec) -> None:
    """Sums patches, laid a stride apart, into an image.

    `patches` is [batch, groups, channels, *positions, *kernel]. The result is [batch, groups,
    channels, (position, phase) for each axis], where an axis has as many phases as its stride.
    """


@PrivateOp.from_signature
def attend(
    scores: Value, value: Value, *, floor: float | None, causal: bool, masks: bool, spec: TensorSpec
) -> None:
    """``softmax(scores, floor) @ value``. `causal` is as for `attention`.

    If it `masks`, a row whose scores are all minus infinity gives zeros, and not NaN.
    """


@_Definition.of
@in_float32
def _tiled_attention(
    query: Value, key: Value, value: Value, mask: Value | None, *, scale: float, causal: bool
) -> Value:
    operands = [query, key, value]
    operands += [] if mask is None else [ops.additive_mask(mask, query.dtype)]
    shape = ops.attention(query, key, value, mask, scale=scale, causal=causal).shape
    heads = {x.shape[-3] for x in operands if x.ndim > 2} - {1}
    if len(heads) > 1:  # Grouped queries: heads become [key head, query head within it].
        operands = [_split_heads(x, min(heads)) if x.ndim > 2 else x for x in operands]
    query, key, value, *masks = operands
    scores = sum(masks, ops.matmul(query, ops.swap_axes(key, -1, -2)) * scale)
    spec = ops.matmul(scores, value).spec
    result = attend(scores, value, floor=None, causal=causal, masks=bool(masks), spec=spec)
    return ops.reshape(result, shape=shape)


def _split_heads(x: Value, groups: Dim) -> Value:
    heads = x.shape[-3]
    parts = (1, 1) if heads == 1 else (groups, heads // groups)
    return ops.reshape(x, shape=ops.replaced(x.shape, x.ndim - 3, *parts))


@_Definition.of
@in_float32
def _scattering_conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    strides: tuple[int, ...],
    padding: tuple[Shape, ...],
    output_padding: Shape,
    dilations: tuple[int, ...],
    groups: int,
) -> Value:
    """Each input pixel makes its patch, so nothing is multiplied by the zeros between pixels."""
    batch, _, *plane = x.shape
    channels, filters, *kernel = weight.shape
    rank = len(kernel)
    weight = ops.reshape(weight, shape=(groups, channels // groups, filters, dims.product(kernel)))
    weight = ops.flatten(ops.transpose(weight, permutation=(0, 3, 2, 1)), 0, 2)
    weight = ops.reshape(weight, shape=(*weight.shape, *[1] * rank))
    ones, zeros = [1] * rank, [(0, 0)] * rank
    patches = ops.conv(x, weight, strides=ones, padding=zeros, dilations=ones, groups=groups)
    patches = ops.reshape(patches, shape=(batch, groups, *kernel, filters, *plane))
    order = (0, 1, *range(2 + rank, patches.ndim), *range(2, 2 + rank))
    ends = [
        (size - 1) * step + reach + extra - after
        for size, step, reach, extra, (_, after) in zip(
            plane, strides, kernel, output_padding, padding, strict=True
        )
    ]
    pairs = [(dims.ceil_divide(end, step), step) for end, step in zip(ends, strides, strict=True)]
    phased = (batch, groups, filters, *(size for pair in pairs for size in pair))
    image = overlap_add(ops.transpose(patches, permutation=order), spec=TensorSpec(phased, x.dtype))
    image = ops.reshape(image, shape=(batch, groups * filters, *map(dims.product, pairs)))
    for axis, (end, (before, _)) in enumerate(zip(ends, padding, strict=True), 2):
        image = ops.slice(image, axis=axis, start=before, size=end - before)
    return image if bias is None else image + ops.along(bias, 1, image.ndim)


@_Definition.of
@in_float32
def _small_power(x: Value, exponent: float) -> Value:
    return x * x if exponent == 2 else x * x * x


def _widened(op: Op) -> _Definition:
    return _Definition(op.name, "cpu", op.signature, in_float32(lambda *a, **k: op(*a, **k)))


_WIDENED = {op: _widened(op) for op in (ops.matmul, ops.conv)}
_LOGISTIC: dict[Op, Op] = {
    ops.sigmoid: _Definition.of(lambda x: 1 / sigmoid_divisor(x)),
    ops.silu: _Definition.of(lambda x: x / sigmoid_divisor(x)),
}
