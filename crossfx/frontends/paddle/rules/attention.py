"""Scaled dot-product attention."""

from __future__ import annotations

import math

import paddle.nn.functional as F

from crossfx.frontends.paddle.const_eval import as_number
from crossfx.frontends.paddle.rules.operands import as_int
from crossfx.frontends.paddle.rules.table import FUNCTIONS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


@FUNCTIONS.rule(F.scaled_dot_product_attention)
def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    training: bool,
    _backend: str | None,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    """Operands are [batch, length, heads, depth]. A causal call ignores the mask."""
    has_other_heads = not enable_gqa and query.shape[-2] != key.shape[-2]
    if (
        (training and dropout_p)
        or has_other_heads
        or query.ndim != 4
        or 0 in (query.size, key.size)
    ):
        return NotImplemented
    mask = None if is_causal else attn_mask
    if mask is not None and mask.dtype not in ("bool", query.dtype):
        return NotImplemented
    scale = as_number(scale) or as_int(query.shape[-1]) ** -0.5
    query, key, value = (ops.swap_axes(x, 1, 2) for x in (query, key, value))
    result = ops.attention(query, key, value, mask, scale=float(scale), causal=bool(is_causal))
    if mask is not None:
        # Paddle gives NaN for a query that sees no key.
        is_seen = mask if mask.dtype == "bool" else mask != -math.inf
        result = ops.where(ops.any(is_seen, axes=[-1], keepdims=True), result, math.nan)
    return ops.swap_axes(result, 1, 2)
