"""Scaled dot-product attention."""

from __future__ import annotations

import math

from crossfx.ir.dims import Shape
from crossfx.ir.specs import TensorSpec
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, expr, substitute, term
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import TRAINING
from crossfx.porting.targets.rules.table import SHARED


@SHARED.function()
def attention(
    target: Target,
    query: Var,
    key: Var,
    value: Var,
    mask: Var | None,
    *,
    scale: float,
    causal: bool,
    dropout: float = 0.0,
) -> Term | None:
    if causal and mask is not None:
        return None
    depth, operands = query.shape[-1], (query, key, value)
    is_usual = isinstance(depth, int) and math.isclose(scale * math.sqrt(depth), 1, rel_tol=1e-7)
    rate = expr("{} if {} else 0.0", term(dropout, "dropout"), TRAINING) if dropout else 0.0
    settings = {
        "dropout_p": Defaulted(rate, 0.0),
        "is_causal": Defaulted(causal, False),
        "scale": Defaulted(None if is_usual else scale, None),
    }
    if target.name == "torch":
        is_grouped = query.ndim > 2 and key.ndim > 2 and key.shape[-3] not in (1, query.shape[-3])
        settings["enable_gqa"] = Defaulted(is_grouped, False)
        masks = Defaulted(mask, None)
        return call("F.scaled_dot_product_attention", *operands, attn_mask=masks, **settings)
    is_plain = {x.ndim for x in operands} == {4} and query.shape[0] == key.shape[0]
    if not is_plain or (causal and query.shape[2] != key.shape[2]):
        return None
    if mask is None:
        return call("attention", *operands, **settings)
    return call("masked_attention", *operands, mask, **settings)


@SHARED.function()
def dropped_softmax(
    target: Target, x: Var, *, axis: int, floor: float | None, dropout: float
) -> Term:
    weights = target.expression("softmax", x, axis=axis, floor=floor)
    return call("F.dropout", weights, term(dropout, "dropout"), training=TRAINING)


@SHARED.function()
def split_heads(target: Target, x: Var, *, sizes: Shape) -> Term:
    """From [length, batch, width] to [batch, heads, length, depth]."""
    heads = Var(spec=TensorSpec((*x.shape[:2], *sizes), x.dtype))
    moved = target.expression("transpose", heads, permutation=(1, 2, 0, 3))
    return substitute(moved, {heads: target.expression("unflatten", x, axis=2, sizes=sizes)})
