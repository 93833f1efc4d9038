"""Matrix products and distances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from crossfx.errors import Unsupported
from crossfx.frontends.torch.rules.operands import as_operand
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import in_float32


@rule("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")
def matmul(self: Value, other: Value) -> Value:
    return self @ other


@rule("linear")
def linear(input_: Value, weight: Value, bias: Value | None) -> Value:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return ops.linear(input_, weight, bias)
    product = input_ @ ops.swap_axes(weight, 0, -1)
    return product if bias is None else product + bias


@rule("addmm.default", "baddbmm.default")
def addmm(self: Value, mat1: Value, mat2: Value, beta: float, alpha: float) -> Value:
    return _add_product(self, mat1, mat2, beta=beta, alpha=alpha)


@in_float32
def _add_product(bias: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Value:
    """A factor of 0 drops its term, with any NaN in it."""

    def scaled(term: Value, factor: float) -> Value:
        return term if factor == 1 else term * as_operand(factor, term.dtype)

    product = x @ y
    product = ops.full_like(product, 0) if alpha == 0 else scaled(product, alpha)
    return product if beta == 0 else product + scaled(bias, beta)


@rule("einsum", ignores=("path",))
def einsum(equation: str, tensors: Sequence[Value], result_dtype: str) -> Value:
    return ops.einsum(equation, [ops.cast(x, dtype=result_dtype) for x in tensors])


@decomposition("addbmm")
def addbmm(bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), beta=beta, alpha=alpha)


@decomposition("_grouped_mm")
def grouped_mm(
    x: Tensor, weights: Tensor, offs: Any = None, bias: object = None, out_dtype: object = None
) -> Tensor:
    """Consecutive rows share a matrix. Where they end is data, so each matrix takes every row."""
    if (x.ndim, weights.ndim) != (2, 3) or bias is not None or out_dtype not in (None, x.dtype):
        raise Unsupported("only a matrix by a batch of matrices, without a bias, is supported")
    rows = torch.arange(x.shape[0])[:, None]
    result = x.new_zeros(x.shape[0], weights.shape[2])
    for group in reversed(range(weights.shape[0])):
        result = torch.where(rows < offs[group], x @ weights[group], result)
    return result


@decomposition("bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (torch.einsum("...i,oij->...oj", x, weight) * y.unsqueeze(-2)).sum(-1, dtype=x.dtype)
    return product if bias is None else product + bias


@decomposition("cdist", "_cdist_forward")
def cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    differences = x.unsqueeze(-2) - y.unsqueeze(-3)
    return torch.linalg.vector_norm(differences, p if differences.numel() else 1, dim=-1)


@decomposition("_pdist_forward")
def pdist(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.ones(len(x), len(x)).triu(1).nonzero().unbind(1)
    return torch.linalg.vector_norm(x[first] - x[second], p if x.shape[-1] else 1, dim=-1)
