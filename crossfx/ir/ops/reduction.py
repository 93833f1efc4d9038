"""Reductions, scans and sorting.

A result has its operand's dtype, but float16 and bfloat16 accumulate in float32. NaN propagates,
counts as the extreme for argmax and argmin, and sorts as the largest value. Ties go to the first.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import Primitive, composite, in_float32, primitive, require
from crossfx.ir.dims import Dim
from crossfx.ir.ops import elementwise as el
from crossfx.ir.ops.creation import scalar
from crossfx.ir.ops.indexing import take_along
from crossfx.ir.ops.shape import reshape, slice_
from crossfx.ir.specs import TensorSpec

Axes = tuple[int, ...]


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(dtypes.widened(x.dtype.name), copy=False)


def _reduced(x: TensorSpec, axes: Axes, keepdims: bool, dtype: str) -> TensorSpec:
    sizes = enumerate(x.shape)
    return TensorSpec([1 if a in axes else s for a, s in sizes if keepdims or a not in axes], dtype)


def _define(name: str, rule: Callable[..., Any], numpy: Callable[..., Any]) -> Primitive:
    def over_nothing(spec: TensorSpec, x: Value, **attributes: Any) -> Value | None:
        return x if attributes.get("axes") == () else None

    return Primitive(name, "reduction", inspect.signature(rule), rule, numpy, over_nothing)


def _reduction(name: str, ufunc: np.ufunc, allowed: Sequence[str]) -> Primitive:
    def rule(x: TensorSpec, *, axes: Axes | None = None, keepdims: bool = False) -> TensorSpec:
        axes = axes or ()
        if ufunc.identity is None:
            require(all(x.shape[axis] > 0 for axis in axes), "an axis is empty")
        return _reduced(x, axes, keepdims, el.common_dtype([x], allowed))

    def numpy(x: np.ndarray, *, axes: Axes, keepdims: bool) -> Any:
        # NumPy sums pairwise only along the last axis, so the reference adds in float64.
        dtype = "float64" if x.dtype.name in dtypes.FLOATS and ufunc is np.add else None
        return ufunc.reduce(_widened(x), axes, dtype, keepdims=keepdims)

    return _define(name, rule, numpy)


def _arg_reduction(name: str, function: Callable[..., Any]) -> Primitive:
    def rule(x: TensorSpec, *, axis: int, keepdims: bool = False) -> TensorSpec:
        require(x.shape[axis] > 0, "the axis is empty")
        return _reduced(x, (axis,), keepdims, "int64")

    return _define(name, rule, lambda x, **attributes: function(_widened(x), **attributes))


def _scan(name: str, ufunc: np.ufunc, allowed: Sequence[str]) -> Primitive:
    def rule(x: TensorSpec, *, axis: int) -> TensorSpec:
        return TensorSpec(x.shape, el.common_dtype([x], allowed))

    return _define(name, rule, lambda x, *, axis: ufunc.accumulate(_widened(x), axis))


sum_ = _reduction("sum", np.add, dtypes.NUMBERS)
prod = _reduction("prod", np.multiply, dtypes.NUMBERS)
max_ = _reduction("max", np.maximum, dtypes.ALL)
min_ = _reduction("min", np.minimum, dtypes.ALL)
argmax = _arg_reduction("argmax", np.argmax)
argmin = _arg_reduction("argmin", np.argmin)
cumsum = _scan("cumsum", np.add, dtypes.NUMBERS)
cumprod = _scan("cumprod", np.multiply, dtypes.NUMBERS)
cummax = _scan("cummax", np.maximum, dtypes.ALL)


def _argsort(x: np.ndarray, *, axis: int, descending: bool) -> np.ndarray:
    if not descending:
        return np.argsort(_widened(x), axis, kind="stable")
    from_the_end = np.argsort(np.flip(_widened(x), axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(from_the_end, axis)


@primitive(_argsort)
def argsort(x: TensorSpec, *, axis: int, descending: bool = False) -> TensorSpec:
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
    indices = slice_(argsort(x, axis=axis, descending=largest), axis=axis, start=0, size=k)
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
    centred = x - mean(x, axes=axes, keepdims=True)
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
    return el.log(total) + reshape(peak, shape=total.shape)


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


def _count(x: Value, axes: Axes | None) -> Dim:
    return dims.product(x.shape[axis] for axis in axes or ())
