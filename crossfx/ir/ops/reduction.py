"""Reductions, scans and sorting.

A result has its operand's dtype, but float16 and bfloat16 accumulate in float32. NaN propagates,
counts as the extreme for argmax and argmin, and sorts as the largest value. Ties go to the first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import P, Primitive, composite, in_float32, primitive, require
from crossfx.ir.dims import Dim
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import positions, scalar
from crossfx.ir.ops.indexing import check, index_select, take_along
from crossfx.ir.specs import Shaped, TensorSpec

Axes = Sequence[int]


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(dtypes.widened(x.dtype.name), copy=False)


def scan_dtype(dtype: str) -> str:
    """The type of a running total. Torch keeps that of a float32 in float64."""
    return "float64" if dtype == "float32" else dtypes.widened(dtype)


def _reduced(x: Shaped, axes: Axes | None, keepdims: bool, dtype: str) -> TensorSpec:
    sizes, axes = enumerate(x.shape), axes or ()
    return TensorSpec([1 if a in axes else s for a, s in sizes if keepdims or a not in axes], dtype)


def _reduction(ufunc: np.ufunc) -> Callable[[Callable[P, TensorSpec]], Primitive[P, Value]]:
    def numpy(x: np.ndarray, *, axes: tuple[int, ...], keepdims: bool) -> np.ndarray:
        # NumPy sums pairwise only along the last axis, so the reference adds in float64.
        dtype = "float64" if x.dtype.name in dtypes.FLOATS and ufunc is np.add else None
        return ufunc.reduce(_widened(x), axes, dtype, keepdims=keepdims)

    return primitive(numpy, lambda spec, x, *, axes, keepdims: None if axes else x)


def _extreme(x: Shaped, axes: Axes | None, keepdims: bool, dtype: str) -> TensorSpec:
    require(all(x.shape[axis] > 0 for axis in axes or ()), "an axis is empty")
    return _reduced(x, axes, keepdims, dtype)


@_reduction(np.add)
def sum_(x: Shaped, *, axes: Axes | None = None, keepdims: bool = False) -> TensorSpec:
    return _reduced(x, axes, keepdims, el.common_dtype([x], dtypes.NUMBERS))


@_reduction(np.multiply)
def prod(x: Shaped, *, axes: Axes | None = None, keepdims: bool = False) -> TensorSpec:
    return _reduced(x, axes, keepdims, el.common_dtype([x], dtypes.NUMBERS))


@_reduction(np.maximum)
def max_(x: Shaped, *, axes: Axes | None = None, keepdims: bool = False) -> TensorSpec:
    return _extreme(x, axes, keepdims, el.common_dtype([x]))


@_reduction(np.minimum)
def min_(x: Shaped, *, axes: Axes | None = None, keepdims: bool = False) -> TensorSpec:
    return _extreme(x, axes, keepdims, el.common_dtype([x]))


@primitive(lambda x, **attributes: np.argmax(_widened(x), **attributes))
def argmax(x: Shaped, *, axis: int, keepdims: bool = False) -> TensorSpec:
    return _extreme(x, [axis], keepdims, "int64")


@primitive(lambda x, **attributes: np.argmin(_widened(x), **attributes))
def argmin(x: Shaped, *, axis: int, keepdims: bool = False) -> TensorSpec:
    return _extreme(x, [axis], keepdims, "int64")


@primitive(lambda x, *, axis: np.add.accumulate(x, axis, scan_dtype(x.dtype.name)))
def cumsum(x: Shaped, *, axis: int) -> TensorSpec:
    return TensorSpec(x.shape, el.common_dtype([x], dtypes.NUMBERS))


@primitive(lambda x, *, axis: np.multiply.accumulate(x, axis, scan_dtype(x.dtype.name)))
def cumprod(x: Shaped, *, axis: int) -> TensorSpec:
    return TensorSpec(x.shape, el.common_dtype([x], dtypes.NUMBERS))


@primitive(lambda x, *, axis: np.maximum.accumulate(_widened(x), axis))
def cummax(x: Shaped, *, axis: int) -> TensorSpec:
    return TensorSpec(x.shape, el.common_dtype([x]))


def _argsort(x: np.ndarray, *, axis: int, descending: bool) -> np.ndarray:
    if not descending:
        return np.argsort(_widened(x), axis, kind="stable")
    from_the_end = np.argsort(np.flip(_widened(x), axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(from_the_end, axis)


@primitive(_argsort)
def argsort(x: Shaped, *, axis: int, descending: bool = False) -> TensorSpec:
    """Stable in both directions."""
    return TensorSpec(x.shape, "int64")


@composite
def sort(x: Value, *, axis: int, descending: bool = False) -> tuple[Value, Value]:
    """The values and their indices."""
    indices = argsort(x, axis=axis, descending=descending)
    return take_along(x, indices, axis), indices


@composite
def topk(x: Value, *, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The values, sorted, and their indices."""
    indices = sh.slice_(argsort(x, axis=axis, descending=largest), axis=axis, start=0, size=k)
    return take_along(x, indices, axis), indices


@composite
def any_(x: Value, *, axes: Axes | None = None, keepdims: bool = False) -> Value:
    return sum_(el.cast(x != 0, dtype="int64"), axes=axes, keepdims=keepdims) > 0


@composite
def all_(x: Value, *, axes: Axes | None = None, keepdims: bool = False) -> Value:
    return ~any_(x == 0, axes=axes, keepdims=keepdims)


@composite
@in_float32
def mean(x: Value, *, axes: Axes | None = None, keepdims: bool = False) -> Value:
    return sum_(x, axes=axes, keepdims=keepdims) / _count(x, axes)


@composite
@in_float32
def variance(
    x: Value, *, axes: Axes | None = None, keepdims: bool = False, correction: float = 0
) -> Value:
    """Two passes, so that a large mean costs no precision."""
    centred = deviations(x, axes or ())
    squares = sum_(centred * centred, axes=axes, keepdims=keepdims)
    count = _count(x, axes)
    if isinstance(count, int):
        return squares / max(count - correction, 0)
    return squares / el.maximum(scalar(count, x.dtype) - correction, 0)


@composite
@in_float32
def logsumexp(x: Value, *, axes: Axes | None = None, keepdims: bool = False) -> Value:
    if _count(x, axes) == 0:
        return el.log(sum_(x, axes=axes, keepdims=keepdims))
    peak = max_(x, axes=axes, keepdims=True)
    peak = el.where(el.isinf(peak), 0, peak)
    total = sum_(el.exp(x - peak), axes=axes, keepdims=keepdims)
    return el.log(total) + sh.reshape(peak, shape=total.shape)


@composite
@in_float32
def vector_norm(
    x: Value, *, order: float = 2, axes: Axes | None = None, keepdims: bool = False
) -> Value:
    total = functools.partial(sum_, axes=axes, keepdims=keepdims)
    if order == 0:
        return total(el.cast(x != 0, dtype=x.dtype))
    if order == 1 or _count(x, axes) == 0:
        return total(abs(x))
    if order == 2:
        return el.sqrt(total(x * x))
    if math.isinf(order):
        return (max_ if order > 0 else min_)(abs(x), axes=axes, keepdims=keepdims)
    return total(abs(x) ** order) ** (1 / order)


def deviations(x: Value, axes: Axes) -> Value:
    """`x` less its mean. That is taken about the first element, so a constant gives exactly 0."""
    first = x
    for axis in axes:
        first = sh.slice_(first, axis=axis, start=0, size=dims.minimum(x.shape[axis], 1))
    first = sum_(first, axes=[axis for axis in axes if first.shape[axis] != 1], keepdims=True)
    return x - (first + mean(x - first, axes=axes, keepdims=True))


def running_extreme(x: Value, axis: int, largest: bool) -> tuple[Value, Value]:
    """The extreme so far and its index. Ties go to the last."""
    mirror = (
        (lambda y: y) if largest else el.negative if x.dtype in dtypes.FLOATS else el.bitwise_not
    )
    values = mirror(cummax(mirror(x), axis=axis))
    is_record = (x == values) | el.isnan(x)
    return values, cummax(el.where(is_record, positions(x.shape, axis), 0), axis=axis)


def mode(x: Value, axis: int, keepdims: bool) -> tuple[Value, Value]:
    """The least of the commonest values, and where it last occurs."""
    axis, places = axis % x.ndim, positions(x.shape, axis)
    values, _ = sort(x, axis=axis)
    starts = cummax(el.where(values != sh.roll(values, 1, axis), places, 0), axis=axis)
    return order_statistic(x, argmax(places - starts, axis=axis, keepdims=True), axis, keepdims)


def order_statistic(x: Value, rank: Value | Dim, axis: int, keepdims: bool) -> tuple[Value, Value]:
    """The element that sorts to position `rank` along `axis`, and its index."""
    axis %= x.ndim
    order = argsort(x, axis=axis)
    if isinstance(rank, Value):
        index = take_along(order, rank, axis)
    else:
        index = sh.slice_(order, axis=axis, start=rank, size=1)
    shape = index.shape if keepdims else sh.replaced(x.shape, axis)
    return sh.reshape(take_along(x, index, axis), shape=shape), sh.reshape(index, shape=shape)


def median_ranks(x: Value, axis: int, skips_nan: bool) -> tuple[Value, Value]:
    """Where the two middle values sort to, or the first NaN if there is one that counts."""
    count = sum_(el.cast(~el.isnan(x), dtype="int64"), axes=[axis], keepdims=True)
    lower, upper = el.maximum(count - 1, 0) >> 1, count >> 1
    if skips_nan:
        return lower, upper
    has_nan = count < x.shape[axis]
    return el.where(has_nan, count, lower), el.where(has_nan, count, upper)


def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    """`x` with the elements of `source`, in turn, wherever `mask` holds."""
    mask = sh.broadcast_to(mask, shape=el.broadcast_shapes(x.shape, mask.shape))
    if source.size == 0:
        message = "masked_scatter has nothing to write. Check the mask."
        return check(sh.broadcast_to(x, shape=mask.shape), ~mask, message=message)
    taken = cumsum(el.cast(sh.flatten(mask), dtype="int64"), axis=0)
    picked = index_select(sh.flatten(source), el.maximum(taken - 1, 0), axis=0)
    return el.where(mask, sh.reshape(picked, shape=mask.shape), x)


@in_float32
def logcumsumexp(x: Value, *, axis: int) -> Value:
    """A scan by doubling, since one shift for the whole axis would underflow its first terms."""
    axis, length = axis % x.ndim, dims.ShapeEnv.current().example(x.shape[axis])
    rounds = max(length - 1, 0).bit_length()
    require(x.shape[axis] <= 2**rounds, "the axis is too long")
    for shift in (2**power for power in range(rounds)):
        widths = sh.replaced([(0, 0)] * x.ndim, axis, (shift, -shift))
        x = logsumexp(sh.stack([x, sh.pad_or_crop(x, widths, -math.inf)]), axes=[0])
    return x


def _count(x: Value, axes: Axes | None) -> Dim:
    return dims.product(x.shape[axis] for axis in axes or ())
