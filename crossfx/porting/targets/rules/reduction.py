"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence

from crossfx.ir import dtypes
from crossfx.ir.dims import Dim
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, expr, term
from crossfx.porting.targets.base import Spelling, Target
from crossfx.porting.targets.rules.operands import narrowed
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH


def _define_reduction(op: str, method: str, widens: bool = False) -> None:
    @SHARED.function(op)
    def spell(target: Target, x: Var, *, axes: Sequence[int], keepdims: bool) -> Term | None:
        name = {"amax": "any", "amin": "all"}.get(method, method) if x.dtype == "bool" else method
        if not axes or (name in ("any", "all") and x.dtype != "bool"):
            return None
        is_total = len(axes) == x.ndim and not keepdims and op != "logsumexp"
        where = {} if is_total else target.along(target.axes(x, axes))
        value = call(f"{{}}.{name}", x, **where, keepdim=Defaulted(keepdims, False))
        return narrowed(target, value, x) if widens else value


def _define_arg_reduction(op: str) -> None:
    @SHARED.function(op)
    def spell(target: Target, x: Var, *, axis: int, keepdims: bool) -> Term:
        source = target.cast(x, "int32") if x.dtype == "bool" else x
        where = target.along(target.axis(x, axis))
        return call(f"{{}}.{op}", source, **where, keepdim=Defaulted(keepdims, False))


for _op in ("mean", "logsumexp", "any", "all"):
    _define_reduction(_op, _op)
_define_reduction("sum", "sum", widens=True)
_define_reduction("max", "amax")
_define_reduction("min", "amin")
_define_arg_reduction("argmax")
_define_arg_reduction("argmin")


@SHARED.function()
def cumsum(target: Target, x: Var, *, axis: int) -> Term:
    return narrowed(target, call("{}.cumsum", x, target.axis(x, axis)), x)


@SHARED.function()
def cumprod(target: Target, x: Var, *, axis: int) -> Term:
    return narrowed(target, call("{}.cumprod", x, target.axis(x, axis)), x)


@SHARED.function()
def cummax(target: Target, x: Var, *, axis: int) -> Term:
    return expr("{}[0]", call(f"{target.name}.cummax", x, target.axis(x, axis)))


@SHARED.function()
def prod(target: Target, x: Var, *, axes: Sequence[int], keepdims: bool) -> Term:
    value: Term = x
    for axis in reversed(axes):
        value = call("{}.prod", value, axis, keepdim=Defaulted(keepdims, False))
    return narrowed(target, value, x)


@SHARED.function()
def argsort(target: Target, x: Var, *, axis: int, descending: bool) -> Term:
    source = target.cast(x, "int32") if x.dtype == "bool" else x
    where = target.along(Defaulted(target.axis(x, axis), -1))
    return call("{}.argsort", source, **where, descending=Defaulted(descending, False), stable=True)


@TORCH.function()
def torch_sort(target: Target, x: Var, *, axis: int, descending: bool) -> Term:
    where = Defaulted(target.axis(x, axis), -1)
    return call("{}.sort", x, dim=where, descending=Defaulted(descending, False), stable=True)


@SHARED.function()
def topk(target: Target, x: Var, *, k: Dim, axis: int, largest: bool) -> Term:
    where = target.along(Defaulted(target.axis(x, axis), -1))
    return call("{}.topk", x, term(k, "k"), **where, largest=Defaulted(largest, True))


@SHARED.function()
def variance(
    target: Target, x: Var, *, axes: Sequence[int], keepdims: bool, correction: float
) -> Term | None:
    if correction not in (0, 1) or not axes:
        return None
    settings = {
        "unbiased": Defaulted(bool(correction), True),
        "keepdim": Defaulted(keepdims, False),
    }
    return call("{}.var", x, **target.along(target.axes(x, axes)), **settings)


@SHARED.function()
def vector_norm(
    target: Target, x: Var, *, order: float, axes: Sequence[int], keepdims: bool
) -> Term | None:
    if not axes or order not in (1, 2, math.inf):
        return None
    orders = [] if order == 2 else [target.number(order, x.dtype)]
    where = {**target.along(target.axes(x, axes)), "keepdim": Defaulted(keepdims, False)}
    return call(f"{target.name}.linalg.vector_norm", x, *orders, **where)


def _define_paddle_extreme(op: str) -> None:
    shared = SHARED.functions[op]

    @PADDLE.function(op)
    def spell(target: Target, x: Var, *, axes: Sequence[int], keepdims: bool) -> Spelling | None:
        if x.ndim <= 4 or len(axes) == 1 or x.dtype not in dtypes.FLOATS:
            return shared(target, x, axes=axes, keepdims=keepdims)
        # Over several axes of more than four, Paddle's gradient is wrong.
        value: Term = x
        for axis in reversed(axes):
            value = call(f"{{}}.a{op}", value, axis=axis, keepdim=Defaulted(keepdims, False))
        return value


_define_paddle_extreme("max")
_define_paddle_extreme("min")
