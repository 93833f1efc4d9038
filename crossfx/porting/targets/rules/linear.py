"""Linear layers, einsums and embeddings."""

from __future__ import annotations

import functools

from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, expr, term
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import as_index, stored
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH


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


@SHARED.layer()
def linear_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, *, input_first: bool
) -> Layer:
    """Paddle stores the matrix with its inputs first, and Torch with its outputs."""
    inputs, outputs = weight.shape if input_first else reversed(weight.shape)
    sizes = term(inputs, "in_features"), term(outputs, "out_features")
    matrix = LayerWeight(weight, transposed=input_first != (target.name == "paddle"))
    constructor = call("nn.Linear", *sizes, **target.has_bias(bias))
    return Layer(constructor, (x,), stored(weight=matrix, bias=bias))


def _ids(target: Target, index: Var) -> Term:
    return index if index.dtype == "int32" else as_index(target, index)


def _zeroed(target: Target, index: Var, row: int | None, zeroes: bool | None, rows: Term) -> Term:
    """Paddle's embedding gives zeros for padding, and Torch's has to be made to."""
    if zeroes and target.name == "torch":
        return expr("{} * ({} != {}).unsqueeze(-1)", rows, index, term(row, "padding_idx"))
    return rows


def _needs_its_row_kept(target: Target, row: int | None, zeroes: bool | None) -> bool:
    return target.name == "paddle" and row is not None and zeroes is False


@SHARED.function()
def embedding_function(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Term:
    operands = _ids(target, index), table
    if _needs_its_row_kept(target, padding_idx, zeroes_padding):
        return call("with_fixed_padding", call("F.embedding", *operands), index, padding_idx)
    rows = call("F.embedding", *operands, padding_idx=Defaulted(padding_idx, None))
    return _zeroed(target, index, padding_idx, zeroes_padding, rows)


@SHARED.layer()
def embedding_layer(
    target: Target, table: Var, index: Var, *, padding_idx: int | None, zeroes_padding: bool | None
) -> Layer:
    sizes = term(table.shape[0], "num_embeddings"), term(table.shape[1], "embedding_dim")
    is_kept = _needs_its_row_kept(target, padding_idx, zeroes_padding)
    kind = "PaddedEmbedding" if is_kept else "nn.Embedding"
    return Layer(
        call(kind, *sizes, padding_idx=Defaulted(padding_idx, None)),
        (_ids(target, index),),
        stored(weight=table),
        functools.partial(_zeroed, target, index, padding_idx, zeroes_padding),
    )


@SHARED.function()
def einsum(target: Target, *operands: Var, equation: str) -> Term:
    return call(f"{target.name}.einsum", term(equation, "equation"), *operands)
