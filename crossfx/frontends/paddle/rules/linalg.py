"""Matrix products."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import paddle

from crossfx.frontends.paddle.rules.operands import axis_of, promote
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require


@KERNELS.rule()
def matmul(x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    return _transposed(x, transpose_x) @ _transposed(y, transpose_y)


def _transposed(x: Value, is_wanted: bool) -> Value:
    return ops.swap_axes(x, -1, -2) if is_wanted and x.ndim > 1 else x


@KERNELS.rule("bmm", "mv")
def _product(x: Value, y: Value) -> Value:
    return x @ y


@KERNELS.rule("linear", "linear_v2")
def linear(
    input: Value, weight: Value, bias: Value | None, transpose_weight: bool = False
) -> Value:
    """Paddle's weight is [in, out]."""
    is_plain = weight.ndim == 2 and (bias is None or (bias.ndim, bias.dtype) == (1, input.dtype))
    if is_plain:
        ops.common_dtype([input, weight])
        return ops.linear(input, _transposed(weight, not transpose_weight), bias)
    product = matmul(input, weight, transpose_y=transpose_weight)
    return product if bias is None else ops.add(*promote(product, bias))


@KERNELS.rule()
def dot(x: Value, y: Value) -> Value:
    return ops.sum(x * y, axes=[-1])


@KERNELS.rule("addmm", "baddbmm")
def addmm(input: Value, x: Value, y: Value, beta: float = 1.0, alpha: float = 1.0) -> Value:
    product = x @ y
    return (input if beta == 1 else input * beta) + (product if alpha == 1 else product * alpha)


@KERNELS.rule()
def multi_dot(x: Sequence[Value]) -> Value:
    return functools.reduce(operator.matmul, x)


@KERNELS.rule()
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    product = ops.einsum("bi,oij,bj->bo", [x, weight, y])
    return product if bias is None else product + bias


@KERNELS.rule()
def einsum(x: Sequence[Value], equation: str) -> tuple[Value, None, None]:
    return ops.einsum(equation, x), None, None


@FUNCTIONS.rule(paddle.einsum)
def _einsum(equation: str, operands: Sequence[Value]) -> Value:
    """Paddle's code plans the contraction at fixed sizes. It knows no capital letters."""
    return ops.einsum(equation.lower(), operands)


@KERNELS.rule()
def kron(x: Value, y: Value) -> Value:
    rank = max(x.ndim, y.ndim)
    left, right = ((*[1] * (rank - z.ndim), *z.shape) for z in (x, y))
    x = ops.reshape(x, shape=[size for each in left for size in (each, 1)])
    y = ops.reshape(y, shape=[size for each in right for size in (1, each)])
    return ops.reshape(x * y, shape=[a * b for a, b in zip(left, right, strict=True)])


@KERNELS.rule()
def cross(x: Value, y: Value, axis: int = 9) -> Value:
    """An axis of 9 means the first of size 3."""
    require(axis != 9 or 3 in x.shape, "no axis has the size 3")
    axis = x.shape.index(3) if axis == 9 else axis_of(x, axis)
    require(x.shape[axis] == 3, "the axis must have the size 3")
    return ops.roll(x * ops.roll(y, -1, axis) - ops.roll(x, -1, axis) * y, -1, axis)


@KERNELS.rule()
def matrix_power(x: Value, n: int) -> Value:
    if n < 0:
        return matrix_power(ops.inverse(x), -n)
    if n == 0:
        return ops.broadcast_to(ops.eye(x.shape[-1], x.shape[-1], x.dtype), shape=x.shape)
    if n == 1:
        return x
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even
