"""Inverses, determinants and linear systems of small matrices, by unrolled elimination."""

from __future__ import annotations

from crossfx.errors import Unsupported
from crossfx.ir import dims
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import eye, full, positions, tril
from crossfx.ir.ops.indexing import check, take_along
from crossfx.ir.ops.reduction import argmax, prod, sum_

_LARGEST = 64


def solve(a: Value, b: Value) -> Value:
    """The x of ``a @ x = b``. `b` is a vector if it has one axis, or the shape of a's columns."""
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and sh.same_shape(b.shape, a.shape[:-1])):
        return sh.select(solve(a, sh.unsqueeze(b, -1)), -1, 0)
    solution, pivots = _eliminate(a, b)
    message = "a matrix is singular. Check the values of the inputs."
    return check(solution, pivots != 0, message=message)


def inverse(a: Value) -> Value:
    return solve(a, sh.broadcast_to(eye(a.shape[-1], a.shape[-1], a.dtype), shape=a.shape))


def determinant(a: Value) -> Value:
    return el.cast(prod(_pivots(a), axes=[-1]), dtype=a.dtype)


def signed_log_determinant(a: Value) -> tuple[Value, Value]:
    pivots = _pivots(a)
    sign, size = prod(el.sign(pivots), axes=[-1]), sum_(el.log(abs(pivots)), axes=[-1])
    return el.cast(sign, dtype=a.dtype), el.cast(size, dtype=a.dtype)


def solve_triangular(a: Value, b: Value, *, upper: bool, unit_diagonal: bool = False) -> Value:
    """Reads only that triangle of `a`."""
    order, rows = _order(a), positions(a.shape[-2:], 0)
    x = sh.broadcast_to(b, shape=(*el.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))
    for k in reversed(range(order)) if upper else range(order):
        column, known = _line(a, -1, k), _line(x, -2, k)
        known = known if unit_diagonal else known / _line(column, -2, k)
        x = el.where(rows < k if upper else rows > k, x - column * known, x)
        x = el.where(rows == k, known, x)
    return x


def cholesky(a: Value, *, upper: bool = False) -> Value:
    """Reads only the triangle that it returns."""
    if upper:
        return sh.swap_axes(cholesky(sh.swap_axes(a, -1, -2)), -1, -2)
    rest = el.cast(a, dtype="float64")
    columns = [sh.slice_(rest, axis=-1, start=0, size=0)]
    message = "a matrix is not positive definite. Check the values of the inputs."
    for k in range(_order(a)):
        column = _line(rest, -1, k)
        pivot = _line(column, -2, k)
        columns.append(column / el.sqrt(check(pivot, pivot > 0, message=message)))
        rest = rest - columns[-1] * sh.swap_axes(columns[-1], -1, -2)
    return el.cast(tril(sh.concat(columns, axis=-1)), dtype=a.dtype)


def _order(a: Value) -> int:
    """The number of rows, which a guard fixes if it is symbolic."""
    require(a.ndim >= 2 and dims.equal(a.shape[-1], a.shape[-2]), "the matrices must be square")
    order = dims.ShapeEnv.current().example(a.shape[-1])
    if order > _LARGEST or not dims.equal(a.shape[-1], order):
        raise Unsupported(f"only matrices of up to {_LARGEST} rows are supported")
    return order


def _line(x: Value, axis: int, index: int) -> Value:
    return sh.slice_(x, axis=axis, start=index, size=1)


def _pivots(a: Value) -> Value:
    return _eliminate(a, sh.slice_(a, axis=-1, start=0, size=0))[1]


def _eliminate(a: Value, b: Value) -> tuple[Value, Value]:
    """Gauss-Jordan in float64. Gives the solution of ``a @ x = b``, and the pivots.

    A pivot is negated where rows were swapped for it, so their product is the determinant.
    """
    order, rows = _order(a), positions(a.shape[-2:], 0)
    batch = el.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    sides = [sh.broadcast_to(side, shape=(*batch, *side.shape[-2:])) for side in (a, b)]
    work = el.cast(sh.concat(sides, axis=-1), dtype="float64")
    pivots = [full(shape=(*batch, 0), value=1, dtype="float64")]
    for k in range(order):
        candidates = sh.slice_range(_line(work, -1, k), len(batch), k, None)
        best = argmax(abs(candidates), axis=-2, keepdims=True) + k
        chosen = take_along(work, sh.broadcast_to(best, shape=(*batch, 1, work.shape[-1])), -2)
        work = el.where(rows == best, _line(work, -2, k), work)
        pivot = _line(chosen, -1, k)
        pivots.append(sh.flatten(el.where(best == k, pivot, -pivot), -2))
        chosen = chosen / el.where(pivot == 0, 1, pivot)
        work = el.where(rows == k, chosen, work - _line(work, -1, k) * chosen)
    solution = sh.slice_(work, axis=-1, start=order, size=b.shape[-1])
    return el.cast(solution, dtype=a.dtype), sh.concat(pivots, axis=-1)
