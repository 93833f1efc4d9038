"""Scaled dot-product attention."""

from __future__ import annotations

import math

from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
    expr,
    term,
)
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import (
    TRAINING,
)
from crossfx.porting.targets.rules.table import PADDLE, TORCH


def attention_dropout(rate: float) -> Defaulted:
    return Defaulted(
        expr("{} if {} else 0.0", term(rate, "dropout"), TRAINING) if rate else 0.0, 0.0
    )


def attention_scale(query: Var, scale: float) -> Defaulted:
    depth = query.shape[-1]
    is_usual = isinstance(depth, int) and math.isclose(scale * math.sqrt(depth), 1, rel_tol=1e-7)
    return Defaulted(None if is_usual else scale, None)


@TORCH.function()
def torch_attention(
    target: Target,
    query: Var,
    key: Var,
    value: Var,
    mask: Var | None,
    *,
    scale: float,
    causal: bool,
    dropout: float,
) -> Term | None:
    if causal and mask is not None:
        return None
    is_grouped = query.ndim > 2 and key.ndim > 2 and key.shape[-3] not in (1, query.shape[-3])
    return call(
        "F.scaled_dot_product_attention",
        *(query, key, value),
        attn_mask=Defaulted(mask, None),
        dropout_p=attention_dropout(dropout),
        is_causal=Defaulted(causal, False),
        scale=attention_scale(query, scale),
        enable_gqa=Defaulted(is_grouped, False),
    )


@PADDLE.function()
def paddle_attention(
    target: Target,
    query: Var,
    key: Var,
    value: Var,
    mask: Var | None,
    *,
    scale: float,
    causal: bool,
    dropout: float,
) -> Term | None:
    is_plain = {x.ndim for x in (query, key, value)} == {4} and query.shape[0] == key.shape[0]
    if not is_plain or (causal and (mask is not None or query.shape[2] != key.shape[2])):
        return None
    settings = {
        "scale": attention_scale(query, scale),
        "dropout_p": attention_dropout(dropout),
    }
    if mask is not None:
        return call("masked_attention", query, key, value, mask, **settings)
    return call("attention", query, key, value, **settings, is_causal=Defaulted(causal, False))
