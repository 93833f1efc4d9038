"""Inverses, determinants and linear systems of small matrices, by unrolled elimination."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from crossfx.errors import Unsupported
from crossfx.frontends.torch.rules.table import decomposition

_LARGEST = 64


def _order(a: Tensor) -> int:
    if a.is_complex() or a.shape[-1] > _LARGEST:
        raise Unsupported(f"only real matrices of up to {_LARGEST} rows are supported")
    torch._check(a.shape[-1] == a.shape[-2], lambda: "the matrices must be square")
    return int(a.shape[-1])


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan in float64. Gives the solution of ``a @ x = b``, and the pivots.

    A pivot is negated where rows were swapped for it, so their product is the determinant.
    """
    size = _order(a)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    work = torch.cat([m.double().expand(*batch, *m.shape[-2:]) for m in (a, b)], -1)
    rows = torch.arange(size)[:, None]
    pivots = [work.new_ones(*batch, 0)]
    for k in range(size):
        best = work[..., k:, k : k + 1].abs().argmax(-2, keepdim=True) + k
        chosen = work.gather(-2, best.expand(*batch, 1, work.shape[-1]))
        work = torch.where(rows == best, work[..., k : k + 1, :], work)
        pivot = chosen[..., k : k + 1]
        pivots.append(torch.where(best == k, pivot, -pivot)[..., 0])
        chosen = chosen / torch.where(pivot == 0, 1, pivot)
        work = torch.where(rows == k, chosen, work - work[..., k : k + 1] * chosen)
    return work[..., size:].to(a.dtype), torch.cat(pivots, -1)


@decomposition("linalg_solve")
def solve(a: Tensor, b: Tensor, *, left: bool = True) -> Tensor:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return solve(a, b[..., None], left=left)[..., 0]
    if not left:
        return solve(a.mT, b.mT).mT
    solution, pivots = _eliminate(a, b)
    torch._assert_async(
        (pivots != 0).all(), "a matrix is singular. Check the values of the inputs."
    )
    return solution


@decomposition("linalg_inv")
def inverse(a: Tensor) -> Tensor:
    return solve(a, torch.eye(_order(a), dtype=a.dtype).expand_as(a))


@decomposition("linalg_det")
def determinant(a: Tensor) -> Tensor:
    return _eliminate(a, a[..., :0])[1].prod(-1).to(a.dtype)


@decomposition("linalg_slogdet")
def signed_log_determinant(a: Tensor) -> tuple[Tensor, Tensor]:
    pivots = _eliminate(a, a[..., :0])[1]
    return pivots.sign().prod(-1).to(a.dtype), pivots.abs().log().sum(-1).to(a.dtype)


@decomposition("logdet")
def log_determinant(a: Tensor) -> Tensor:
    sign, size = signed_log_determinant(a)
    return torch.where(sign < 0, torch.nan, size)


@decomposition("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    size = _order(a)
    rows = torch.arange(size)[:, None]
    x = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]).clone()
    for k in reversed(range(size)) if upper else range(size):
        column, known = a[..., k : k + 1], x[..., k : k + 1, :]
        known = known if unitriangular else known / column[..., k : k + 1, :]
        x = torch.where(rows < k if upper else rows > k, x - column * known, x)
        x = torch.where(rows == k, known, x)
    return x


@decomposition("linalg_cholesky")
def cholesky(a: Tensor, *, upper: bool = False) -> Any:
    if upper:
        return cholesky(a.mT).mT
    rest, columns = a.double(), [a[..., :0].double()]
    for k in range(_order(a)):
        pivot = rest[..., k : k + 1, k : k + 1]
        message = "a matrix is not positive definite. Check the values of the inputs."
        torch._assert_async((pivot > 0).all(), message)
        columns.append(rest[..., k : k + 1] / pivot.sqrt())
        rest = rest - columns[-1] * columns[-1].mT
    return torch.cat(columns, -1).tril().to(a.dtype)
