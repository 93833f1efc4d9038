"""Inverses, determinants and linear systems."""

from __future__ import annotations

from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value

KERNELS.rule("inverse")(lambda x: ops.inverse(x))
KERNELS.rule("det")(lambda x: ops.determinant(x))
KERNELS.rule("solve")(lambda x, y: ops.solve(x, y))
KERNELS.rule("slogdet")(lambda x: ops.stack(ops.signed_log_determinant(x)))
KERNELS.rule("slogdet_v2")(lambda x: ops.signed_log_determinant(x))


@KERNELS.rule()
def cholesky(x: Value, upper: bool = False) -> Value:
    return ops.cholesky(x, upper=upper)


@KERNELS.rule()
def triangular_solve(
    x: Value, y: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Value:
    x = ops.swap_axes(x, -1, -2) if transpose else x
    return ops.solve_triangular(x, y, upper=upper != transpose, unit_diagonal=unitriangular)
