"""Scaled dot-product attention."""

from __future__ import annotations

import math

from crossfx.errors import Unsupported
from crossfx.frontends.torch.rules.table import rule, with_more_results
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


@rule("scaled_dot_product_attention", ignores=("enable_gqa",))
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Value:
    if dropout_p > 0:
        remedy = "Call .eval() on the model, and pass dropout_p=0 when it is not training."
        raise Unsupported(f"dropout_p={dropout_p} is random", remedy)
    depth = query.shape[-1]
    if scale is None and isinstance(depth, int):
        scale = 1 / math.sqrt(depth or 1)
    elif scale is None:
        query, scale = query * ops.rsqrt(ops.scalar(depth, query.dtype)), 1.0
    return ops.attention(query, key, value, attn_mask, scale=scale, causal=is_causal)


rule("_scaled_dot_product_flash_attention_for_cpu")(with_more_results(attention, 1))
