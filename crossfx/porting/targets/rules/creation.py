"""Tensors that are made from nothing, and assertions on sizes."""

from __future__ import annotations

from crossfx.ir.dims import Condition, Dim, Shape
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, expr, term
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import Operand
from crossfx.porting.targets.rules.table import SHARED


@SHARED.function()
def full(target: Target, *, shape: Shape, value: Operand, dtype: str) -> Term:
    return target.full(shape, value, dtype)


@SHARED.function()
def arange(target: Target, *, start: Dim, stop: Dim, step: Dim, dtype: str) -> Term:
    bounds = (start, stop, step) if step != 1 else (start, stop) if start != 0 else (stop,)
    sizes = (term(bound, "size") for bound in bounds)
    if dtype not in ("int32", "int64", "float32", "float64"):
        return target.cast(target.create("arange", *sizes, dtype="int64", default="int64"), dtype)
    return target.create("arange", *sizes, dtype=dtype, default="int64")


@SHARED.function()
def dynamic_iota(target: Target, count: Var, *, size: Dim) -> Term:
    return target.create("arange", call("{}.item", count), dtype="int64", default="int64")


@SHARED.function()
def assert_size(target: Target, *, condition: Condition) -> Term:
    return assertion(condition, "the data must give sizes like those that were traced")


def assertion(condition: Condition, message: str) -> Term:
    """`message` may have a ``{}`` for the condition."""
    left, right = condition.left, condition.right
    relation: str = condition.relation
    if isinstance(left, int):
        left, relation, right = right, relation.replace("<", ">"), left
    message = message.format(f"{left} {relation} {right}")
    return expr(f"assert {{}} {relation} {{}}, {{}}", left, right, message)


def _define_triangle(op: str) -> None:
    @SHARED.function(op)
    def spell(target: Target, x: Var, *, offset: Dim) -> Term:
        return call(f"{target.name}.{op}", x, diagonal=Defaulted(offset, 0))


_define_triangle("tril")
_define_triangle("triu")
