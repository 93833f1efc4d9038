"""Linear layers, embeddings and the loss over their logits."""

from __future__ import annotations

from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
    expr,
    term,
)
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import (
    as_index,
    stored,
)
from crossfx.porting.targets.rules.table import PADDLE, TORCH


def features(weight: Var, input_first: bool) -> tuple[Term, Term]:
    inputs, outputs = weight.shape if input_first else reversed(weight.shape)
    return term(inputs, "in_features"), term(outputs, "out_features")


@TORCH.function()
def torch_linear_function(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Term:
    if not input_first:
        return call("F.linear", x, weight, *([bias] if bias else []))
    return expr("{} @ {} + {}", x, weight, bias) if bias else expr("{} @ {}", x, weight)


@PADDLE.function()
def paddle_linear_function(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Term:
    if input_first:
        return call("F.linear", x, weight, bias) if bias else expr("{} @ {}", x, weight)
    product = call("paddle.matmul", x, weight, transpose_y=True)
    return expr("{} + {}", product, bias) if bias else product


@TORCH.layer()
def torch_linear_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Layer:
    sizes = features(weight, input_first)
    weights = stored(weight=LayerWeight(weight, transposed=input_first), bias=bias)
    return Layer(call("nn.Linear", *sizes, **target.has_bias(bias)), (x,), weights)


@PADDLE.layer()
def paddle_linear_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Layer:
    sizes = features(weight, input_first)
    weights = stored(weight=LayerWeight(weight, transposed=not input_first), bias=bias)
    return Layer(call("nn.Linear", *sizes, **target.has_bias(bias)), (x,), weights)


def _zeroed(rows: Term, index: Var, padding_idx: int | None) -> Term:
    return expr("{} * ({} != {}).unsqueeze(-1)", rows, index, term(padding_idx, "padding_idx"))


def _embedding_index(target: Target, index: Var) -> Term:
    return index if index.dtype == "int32" else as_index(target, index)


@TORCH.function()
def torch_embedding_function(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool
) -> Term:
    at = as_index(target, index)
    rows = call("F.embedding", at, table, padding_idx=Defaulted(padding_idx, None))
    return rows if not zeroes_padding else _zeroed(rows, index, padding_idx)


@PADDLE.function()
def paddle_embedding_function(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Term:
    at = _embedding_index(target, index)
    if padding_idx is not None and zeroes_padding is False:
        return call("with_fixed_padding", call("F.embedding", at, table), index, padding_idx)
    return call("F.embedding", at, table, padding_idx=Defaulted(padding_idx, None))


@TORCH.layer()
def torch_embedding_layer(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Layer:
    sizes = term(table.shape[0], "num_embeddings"), term(table.shape[1], "embedding_dim")
    return Layer(
        call("nn.Embedding", *sizes, padding_idx=Defaulted(padding_idx, None)),
        (index if index.dtype == "int32" else as_index(target, index),),
        stored(weight=table),
        lambda rows: _zeroed(rows, index, padding_idx) if zeroes_padding else rows,
    )


@PADDLE.layer()
def paddle_embedding_layer(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Layer:
    sizes = term(table.shape[0], "num_embeddings"), term(table.shape[1], "embedding_dim")
    keeps_row = padding_idx is not None and zeroes_padding is False
    kind = "PaddedEmbedding" if keeps_row else "nn.Embedding"
    constructor = call(kind, *sizes, padding_idx=Defaulted(padding_idx, None))
    return Layer(constructor, (_embedding_index(target, index),), stored(weight=table))


@TORCH.function()
def torch_cross_entropy(
    target: Target,
    logits: Var,
    labels: Var,
    weight: Var | None,
    *,
    axis: int,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    floor: float | None,
) -> Term:
    return call(
        "F.cross_entropy",
        logits if axis == min(logits.ndim - 1, 1) else call("{}.movedim", logits, axis, 1),
        as_index(target, labels),
        weight=Defaulted(weight, None),
        ignore_index=Defaulted(ignore_index, -100),
        reduction=Defaulted(reduction, "mean"),
        label_smoothing=Defaulted(float(label_smoothing), 0.0),
    )
