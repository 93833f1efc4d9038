"""Inverses, determinants and linear systems."""

from __future__ import annotations

import math

from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


def _transposed(x: Value) -> Value:
    return ops.swap_axes(x, -1, -2)


@rule("linalg_solve")
def solve(A: Value, B: Value, left: bool) -> Value:
    return ops.solve(A, B) if left else _transposed(ops.solve(_transposed(A), _transposed(B)))


rule("linalg_inv")(lambda self: ops.inverse(self))
rule("linalg_det")(lambda self: ops.determinant(self))
rule("linalg_slogdet")(lambda self: ops.signed_log_determinant(self))


@rule("logdet")
def log_determinant(self: Value) -> Value:
    sign, size = ops.signed_log_determinant(self)
    return ops.where(sign < 0, math.nan, size)


@rule("linalg_solve_triangular")
def solve_triangular(self: Value, B: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    if left:
        return ops.solve_triangular(self, B, upper=upper, unit_diagonal=unitriangular)
    a, b = _transposed(self), _transposed(B)
    return _transposed(ops.solve_triangular(a, b, upper=not upper, unit_diagonal=unitriangular))


@rule("linalg_cholesky")
def cholesky(self: Value, upper: bool) -> Value:
    return ops.cholesky(self, upper=upper)
