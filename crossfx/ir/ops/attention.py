"""Scaled dot-product attention."""

from __future__ import annotations

import math

from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32
from crossfx.ir.ops import elementwise as el
from crossfx.ir.ops.activation import softmax
from crossfx.ir.ops.creation import positions, scalar
from crossfx.ir.ops.linalg import matmul
from crossfx.ir.ops.reduction import max_
from crossfx.ir.ops.shape import repeat_each, swap_axes


@composite
@in_float32
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: float,
    causal: bool = False,
) -> Value:
    """Operands are [..., heads, length, depth]; keys and values may have fewer heads.

    A boolean `mask` says which keys may be seen, and any other is added to the scores. With
    `causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    """
    scores = matmul(query, swap_axes(_for_each_head(key, query), -1, -2)) * scale
    if causal:
        plane = scores.shape[-2:]
        scores = el.where(positions(plane, 1) <= positions(plane, 0), scores, -math.inf)
    if mask is not None:
        scores = scores + additive_mask(mask, scores.dtype)
    weights = softmax(scores, axis=-1)
    if mask is not None and scores.size != 0:
        weights = el.where(max_(scores, axes=[-1], keepdims=True) == -math.inf, 0, weights)
    return matmul(weights, _for_each_head(value, query))


def additive_mask(mask: Value, dtype: str) -> Value:
    """What to add to the scores. Adding, unlike selecting, keeps a NaN behind the mask."""
    return el.where(mask, scalar(0, dtype), -math.inf) if mask.dtype == "bool" else mask


def _for_each_head(x: Value, query: Value) -> Value:
    if min(x.ndim, query.ndim) < 3 or x.shape[-3] == 1 or query.shape[-3] == 1:
        return x
    heads, shared = query.shape[-3], x.shape[-3]
    return x if heads == shared else repeat_each(x, heads // shared, -3)
