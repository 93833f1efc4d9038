"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from crossfx.frontends.torch.rules.operands import along_axis, on_scalars_too
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim
from crossfx.ir.nest import Function

Axes = Sequence[int] | int | None


def _axes(x: Value, dim: Axes) -> list[int]:
    """An empty list means every axis, as None does."""
    listed = [dim] if isinstance(dim, int) else dim
    return list(listed) if listed and x.ndim else list(range(x.ndim))


def _reduction(names: list[str], function: Function, on_booleans: Function | None = None) -> None:
    @rule(*names, ignores=("dtype",))
    def apply(self: Value, result_dtype: str, dim: Axes = None, keepdim: bool = False) -> Value:
        reduce = on_booleans if on_booleans and result_dtype == "bool" else function
        return reduce(ops.cast(self, dtype=result_dtype), axes=_axes(self, dim), keepdims=keepdim)


def _quantifier(name: str, function: Function) -> None:
    @rule(name)
    def apply(self: Value, result_dtype: str, dim: Axes = None, keepdim: bool = False) -> Value:
        axes = [] if dim == [] else _axes(self, dim)
        return ops.cast(function(self, axes=axes, keepdims=keepdim), dtype=result_dtype)


def _extreme(name: str, value: Function, position: Function) -> None:
    @rule(f"{name}.dim")
    @on_scalars_too
    def with_index(self: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return value(self, axes=[dim], keepdims=keepdim), position(self, axis=dim, keepdims=keepdim)

    @rule(f"arg{name}")
    @on_scalars_too
    def index(self: Value, dim: int | None, keepdim: bool) -> Value:
        if dim is not None:
            return position(self, axis=dim, keepdims=keepdim)
        return ops.reshape(position(ops.flatten(self), axis=0), shape=[1] * self.ndim * keepdim)


def _running_extreme(name: str, largest: bool) -> None:
    @rule(name)
    @on_scalars_too
    def apply(self: Value, dim: int) -> tuple[Value, Value]:
        return ops.running_extreme(self, dim, largest)


_reduction(["sum"], ops.sum, ops.any)
_reduction(["prod"], ops.prod, ops.all)
_reduction(["mean"], ops.mean)
_reduction(["amax", "max.default"], ops.max)
_reduction(["amin", "min.default"], ops.min)
_reduction(["logsumexp"], ops.logsumexp)
_quantifier("any", ops.any)
_quantifier("all", ops.all)
_extreme("max", ops.max, ops.argmax)
_extreme("min", ops.min, ops.argmin)
for _name in ("cumsum", "cumprod", "logcumsumexp"):
    along_axis([_name], getattr(ops, _name), "reduction")
_running_extreme("cummax", largest=True)
_running_extreme("cummin", largest=False)


@rule("var.correction")
def var(self: Value, dim: Axes, correction: float | None, keepdim: bool) -> Value:
    correction = 1 if correction is None else correction
    return ops.variance(self, axes=_axes(self, dim), keepdims=keepdim, correction=correction)


@rule("linalg_vector_norm", ignores=("dtype",))
def vector_norm(self: Value, ord_: float, dim: Axes, keepdim: bool, result_dtype: str) -> Value:
    x = ops.cast(self, dtype=result_dtype)
    return ops.vector_norm(x, order=ord_, axes=_axes(x, dim), keepdims=keepdim)


@rule("sort", ignores=("stable",))
@on_scalars_too
def sort(self: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    return ops.sort(self, axis=dim, descending=descending)


@rule("topk", ignores=("sorted",))
@on_scalars_too
def topk(self: Value, k: Dim, dim: int, largest: bool) -> tuple[Value, Value]:
    return ops.topk(self, k=k, axis=dim, largest=largest)


@rule("kthvalue")
@on_scalars_too
def kthvalue(self: Value, k: Dim, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return ops.order_statistic(self, k - 1, dim, keepdim)


def _median(name: str, skips_nan: bool) -> None:
    @rule(f"{name}.dim")
    @on_scalars_too
    def with_index(self: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return ops.order_statistic(self, ops.median_ranks(self, dim, skips_nan)[0], dim, keepdim)

    @rule(f"{name}.default")
    def apply(self: Value) -> Value:
        if self.size == 0:
            return ops.scalar(math.nan, self.dtype)
        return with_index(ops.flatten(self), dim=0, keepdim=False)[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@decomposition("histc")
def histc(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    """Equal bounds stand for the extremes of the data."""
    values = x.flatten()
    if low == high and x.numel():
        low, high = values.min(), values.max()
        low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    inside = (values >= low) & (values <= high)
    position = torch.where(inside, (values - low) * bins / (high - low), 0).long()
    return x.new_zeros(bins).index_add(0, position.clamp(max=bins - 1), inside.to(x.dtype))


@rule("mode")
@on_scalars_too
def mode(self: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    return ops.mode(self, dim, keepdim)
