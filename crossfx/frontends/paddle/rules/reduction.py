"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable

import paddle

from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.rules.operands import (
    DType,
    Integer,
    Integers,
    along_axis,
    as_dim,
    as_float,
    as_ints,
    axis_of,
    optional_dtype,
)
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.builder import Value


def _axes(x: Value, axis: Integers | None, reduce_all: bool = False) -> list[int] | None:
    """No axes means all of them."""
    axes = [] if axis is None or reduce_all else [axis_of(x, each) for each in as_ints(axis)]
    return axes if axes and x.ndim else None


def _reduction(op: Callable[..., Value]) -> Callable[..., Value]:
    def rule(x: Value, axis: Integers | None = None, keepdim: bool = False) -> Value:
        return op(x, axes=_axes(x, axis), keepdims=keepdim)

    return rule


KERNELS.rule("max", "amax")(_reduction(ops.max))
KERNELS.rule("min", "amin")(_reduction(ops.min))
KERNELS.rule("all")(_reduction(ops.all))
KERNELS.rule("any")(_reduction(ops.any))


@KERNELS.rule()
def prod(x: Value, axis: Integers, keepdim: bool, reduce_all: bool) -> Value:
    return ops.prod(x, axes=_axes(x, axis, reduce_all), keepdims=keepdim)


@KERNELS.rule()
def frobenius_norm(x: Value, axis: Integers, keep_dim: bool, reduce_all: bool) -> Value:
    return ops.vector_norm(x, axes=_axes(x, axis, reduce_all), keepdims=keep_dim)


@KERNELS.rule()
def sum_(
    x: Value, axis: Integers | None = None, dtype: DType | None = None, keepdim: bool = False
) -> Value:
    if isinstance(dtype, bool):  # Paddle also takes these two in Torch's order.
        return sum_(x, axis, None if keepdim is False else keepdim, dtype)
    dtype = optional_dtype(dtype, "int64" if x.dtype in ("bool", "int32") else x.dtype)
    reduce = ops.any if dtype == "bool" else ops.sum
    return reduce(ops.cast(x, dtype=dtype), axes=_axes(x, axis), keepdims=keepdim)


@KERNELS.rule()
def logsumexp(
    x: Value, axis: Integers | None = None, keepdim: bool = False, reduce_all: bool = False
) -> Value:
    """Paddle subtracts the maximum even when it is infinite, which gives NaN."""
    result = ops.logsumexp(x, axes=_axes(x, axis, reduce_all), keepdims=keepdim)
    return result if x.size == 0 else ops.where(ops.isinf(result), math.nan, result)


@KERNELS.rule()
def nansum(
    x: Value, axis: Integers | None = None, dtype: DType | None = None, keepdim: bool = False
) -> Value:
    return sum_(ops.where(ops.isnan(x), 0, x), axis, dtype, keepdim)


@KERNELS.rule("mean", "mean_all")
def mean(x: Value, axis: Integers | None = None, keepdim: bool = False) -> Value:
    """The mean of integers is truncated."""
    wide = x if x.dtype in dtypes.FLOATS else ops.cast(x, dtype="float64")
    return ops.cast(ops.mean(wide, axes=_axes(x, axis), keepdims=keepdim), dtype=x.dtype)


@FUNCTIONS.rule(paddle.var)
def _var(
    x: Value, axis: Integers, unbiased: bool | None, keepdim: bool, correction: float
) -> Value:
    if x.size == 0 or not x.ndim or (unbiased is not None and correction != 1):
        return NotImplemented
    correction = correction if unbiased is None else int(unbiased)
    return ops.variance(x, axes=_axes(x, axis), keepdims=keepdim, correction=correction)


@KERNELS.rule()
def p_norm(
    x: Value, porder: float, axis: int, _epsilon: float, keepdim: bool, asvector: bool
) -> Value:
    return ops.vector_norm(x, order=porder, axes=_axes(x, axis, asvector), keepdims=keepdim)


@KERNELS.rule()
def dist(x: Value, y: Value, p: float = 2.0) -> Value:
    return ops.vector_norm(x - y, order=p)


@KERNELS.rule()
def trace(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return ops.sum(ops.diagonal(x, offset, axis1, axis2), axes=[-1])


def _arg_reduction(op: Callable[..., Value], loser: float) -> Callable[..., Value]:
    def rule(
        x: Value, axis: Integers | None = None, keepdim: bool = False, dtype: DType = "int64"
    ) -> Value:
        """Paddle passes over NaN."""
        if x.dtype in dtypes.FLOATS:
            x = ops.where(ops.isnan(x), loser, x)
        if axis is None:
            index = ops.reshape(op(ops.flatten(x), axis=0), shape=[1] * x.ndim * keepdim)
        else:
            index = along_axis(x, axis, lambda x, axis: op(x, axis=axis, keepdims=keepdim))
        return ops.cast(index, dtype=optional_dtype(dtype, "int64"))

    return rule


KERNELS.rule("argmax")(_arg_reduction(ops.argmax, -math.inf))
KERNELS.rule("argmin")(_arg_reduction(ops.argmin, math.inf))


def _scan(
    x: Value,
    axis: Integers,
    exclusive: bool,
    reverse: bool,
    op: Callable[..., Value],
    identity: float,
) -> Value:
    def scan(x: Value, axis: int) -> Value:
        flipped = [axis] if reverse else []
        x = ops.flip(x, axes=flipped)
        if exclusive:
            widths = ops.replaced([(0, 0)] * x.ndim, axis, (1, -1))
            x = ops.pad_or_crop(x, widths, dtypes.coerce(identity, x.dtype))
        return ops.flip(op(x, axis=axis), axes=flipped)

    return along_axis(x, axis, scan)


@KERNELS.rule()
def cumsum(x: Value, axis: Integers, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    return _scan(ops.flatten(x) if flatten else x, axis, exclusive, reverse, ops.cumsum, 0)


@KERNELS.rule()
def cumprod(x: Value, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return _scan(x, dim, exclusive, reverse, ops.cumprod, 1)


def _running_extreme(x: Value, axis: int, dtype: DType, largest: bool) -> tuple[Value, Value]:
    values, indices = along_axis(x, axis, lambda x, axis: ops.running_extreme(x, axis, largest))
    return values, ops.cast(indices, dtype=dtype_name(dtype))


@KERNELS.rule()
def cummax(x: Value, axis: int, dtype: DType) -> tuple[Value, Value]:
    return _running_extreme(x, axis, dtype, largest=True)


@KERNELS.rule()
def cummin(x: Value, axis: int, dtype: DType) -> tuple[Value, Value]:
    return _running_extreme(x, axis, dtype, largest=False)


@KERNELS.rule()
def argsort(
    x: Value, axis: int = -1, descending: bool = False, _stable: bool = False
) -> tuple[Value, Value]:
    return along_axis(x, axis, lambda x, axis: ops.sort(x, axis=axis, descending=descending))


@KERNELS.rule()
def topk(
    x: Value, k: Integer = 1, axis: int = -1, largest: bool = True, _sorted: bool = True
) -> tuple[Value, Value]:
    """Unless sorted, any order will do."""
    return along_axis(x, axis, lambda x, a: ops.topk(x, k=as_dim(k), axis=a, largest=largest))


@KERNELS.rule()
def kthvalue(x: Value, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    return along_axis(x, axis, lambda x, axis: ops.order_statistic(x, k - 1, axis, keepdim))


def _median(name: str, skips_nan: bool) -> None:
    @KERNELS.rule(name)
    def apply(x: Value, axis: Integers, keepdim: bool, mode: str) -> tuple[Value, Value]:
        """The index is of the lower median, or -1 where all is NaN and that is skipped."""
        axes = _axes(x, axis) or range(x.ndim)
        kept = [each for each in range(x.ndim) if each not in axes]
        sizes = [x.shape[each] for each in kept]
        rows = ops.transpose(x, permutation=[*kept, *axes])
        rows = ops.reshape(rows, shape=(*sizes, dims.product(x.shape[each] for each in axes)))
        lower, upper = ops.median_ranks(rows, -1, skips_nan)
        median, index = ops.order_statistic(rows, lower, -1, keepdims=True)
        if skips_nan:
            index = ops.where(ops.isnan(median), -1, index)
        if mode == "avg":
            total = median + ops.order_statistic(rows, upper, -1, keepdims=True)[0]
            mean = total / 2 if x.dtype in dtypes.FLOATS else ops.trunc_divide(total, 2)
            median = ops.where(lower == upper, median, mean)
        shape = [1 if each in axes else n for each, n in enumerate(x.shape)] if keepdim else sizes
        return ops.reshape(median, shape=shape), ops.reshape(index, shape=shape)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@KERNELS.rule()
def reduce_as(x: Value, target: Value) -> Value:
    sizes = (*[1] * (x.ndim - target.ndim), *target.shape)
    axes = [axis for axis, size in enumerate(sizes) if size == 1]
    total = sum_(x, axes) if axes else x
    return ops.reshape(total, shape=target.shape)


@KERNELS.rule()
def logcumsumexp(x: Value, axis: Integers, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    x = as_float(ops.flatten(x) if flatten else x)
    return _scan(x, axis, exclusive, reverse, ops.logcumsumexp, -math.inf)


@KERNELS.rule()
def mode(x: Value, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    return along_axis(x, axis, lambda x, axis: ops.mode(x, axis, keepdim))
