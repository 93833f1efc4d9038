"""Subscripts, and reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from crossfx.ir.dims import Dim
from crossfx.porting.syntax.terms import Defaulted, Statement, Term, Var, call, expr, term
from crossfx.porting.targets.base import InPlace, Target
from crossfx.porting.targets.rules.operands import Operand, as_index, operand, rounded
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH

Subscripts = Mapping[int, Dim | slice]
_TORCH_REDUCTIONS = {"multiply": "prod", "max": "amax", "min": "amin"}
_PADDLE_REDUCTIONS = _TORCH_REDUCTIONS | {"replace": "assign", "add": "add", "multiply": "mul"}


def subscripted(
    x: Term, rank: int, subscripts: Mapping[int, Dim | slice | Term]
) -> tuple[str, list[object]]:
    """The template of ``x[...]``, and what fills its holes."""
    first = min(subscripts)
    is_at_the_end = first > 1 and max(subscripts) == rank - 1
    parts, holes = ["..."] if is_at_the_end else [], list[object]([x])
    for axis in range(first if is_at_the_end else 0, max(subscripts) + 1):
        entry = subscripts.get(axis, slice(None))
        bounds = [entry.start, entry.stop, entry.step] if isinstance(entry, slice) else [entry]
        text = ":".join("" if bound is None else "{}" for bound in bounds)
        parts.append(text.removesuffix(":"))
        hints = ("start", "stop", "step") if isinstance(entry, slice) else ("index",)
        holes += [term(*pair) for pair in zip(bounds, hints, strict=True) if pair[0] is not None]
    return f"{{}}[{', '.join(parts)}]", holes


@SHARED.function()
def subscript(target: Target, x: Var, *, subscripts: Mapping[int, Dim | slice | Term]) -> Term:
    template, holes = subscripted(x, x.ndim, subscripts)
    return expr(template, *holes)


@SHARED.function()
def assign(
    target: Target, x: Var, value: Operand, *, subscripts: Subscripts, in_place: bool
) -> InPlace:
    copy = x if in_place else Var(x.hint, x.spec)
    template, holes = subscripted(copy, x.ndim, subscripts)
    write = Statement(expr(f"{template} = {{}}", *holes, operand(target, value, x.dtype)))
    return InPlace([write] if in_place else [Statement(call("{}.clone", x), (copy,)), write], copy)


@SHARED.function()
def index(target: Target, x: Var, indices: Sequence[Var | None]) -> Term:
    given = {axis: at for axis, at in enumerate(indices) if at is not None}
    chosen = {
        axis: at if at.dtype == "bool" else as_index(target, at) for axis, at in given.items()
    }
    return _picked(target, x, chosen)


@SHARED.function()
def nonzero(target: Target, mask: Var) -> Term:
    return call("{}.nonzero", mask)


@SHARED.function()
def nms_mask(target: Target, boxes: Var, groups: Var, *, threshold: float, overlap: str) -> Term:
    kind = Defaulted(overlap, "plain")
    return call("nms_mask", boxes, groups, term(rounded(threshold), "threshold"), kind=kind)


@SHARED.function()
def true_positions(target: Target, mask: Var) -> Term:
    return call("{}.flatten", nonzero(target, mask))


@SHARED.function()
def index_select(target: Target, x: Var, at: Var, *, axis: int, wrap: bool) -> Term:
    if axis and at.ndim == 1 and not wrap and x.dtype != "bool":
        return call("{}.index_select", x, index=as_index(target, at), **target.along(axis))
    return _picked(target, x, {axis: as_index(target, at)})


@SHARED.function()
def take(target: Target, x: Var, at: Var, *, axis: int) -> Term:
    return _picked(target, x, {axis: target.expression("clip", at, low=0, high=x.shape[axis] - 1)})


def _picked(target: Target, x: Var, indices: Mapping[int, Term]) -> Term:
    # Paddle loses track of a view's offset when it moves the indexed axes to the front.
    is_moved = target.name == "paddle" and list(indices) != list(range(len(indices)))
    template, holes = subscripted(call("{}.contiguous", x) if is_moved else x, x.ndim, indices)
    return expr(template, *holes)


@SHARED.function()
def one_hot(target: Target, at: Var, *, classes: Dim, dtype: str) -> Term:
    return target.cast(call("F.one_hot", as_index(target, at), term(classes, "classes")), dtype)


def wrapped(target: Target, x: Var, index: Var, axis: int, wrap: bool) -> Term:
    """An index for kernels that take no negative one."""
    at = as_index(target, index)
    return expr("{} % {}", at, term(x.shape[axis], "size")) if wrap else at


@TORCH.function()
def torch_gather(target: Target, x: Var, index: Var, *, axis: int, wrap: bool) -> Term:
    return call("{}.gather", x, target.axis(x, axis), wrapped(target, x, index, axis, wrap))


@PADDLE.function()
def paddle_gather(target: Target, x: Var, index: Var, *, axis: int, wrap: bool) -> Term | None:
    if x.dtype == "bool":
        return None
    fits = all(a == axis or size == x.shape[a] for a, size in enumerate(index.shape))
    at, broadcast = as_index(target, index), Defaulted(fits, True)
    return call("{}.take_along_axis", x, at, target.axis(x, axis), broadcast=broadcast)


@TORCH.function()
def torch_scatter(target: Target, x: Var, index: Var, updates: Var, *, combine: str) -> Term:
    rows = call("{}.clamp", index, 0, term(x.shape[0] - 1, "size"))
    if combine in _TORCH_REDUCTIONS:
        return call("{}.index_reduce", x, 0, rows, updates, _TORCH_REDUCTIONS[combine])
    return call("{}.index_add" if combine == "add" else "{}.index_copy", x, 0, rows, updates)


@PADDLE.function()
def paddle_scatter(target: Target, x: Var, index: Var, updates: Var, *, combine: str) -> Term:
    return call(
        "scatter_rows", x, index, updates, reduce=Defaulted(_PADDLE_REDUCTIONS[combine], "assign")
    )


@TORCH.function()
def torch_scatter_elements(
    target: Target, x: Var, index: Var, updates: Var, *, axis: int, combine: str, wrap: bool
) -> Term:
    at = wrapped(target, x, index, axis, wrap)
    values = updates if updates.shape == index.shape else call("{}.expand_as", updates, index)
    if combine in _TORCH_REDUCTIONS:
        return call("{}.scatter_reduce", x, axis, at, values, _TORCH_REDUCTIONS[combine])
    return call("{}.scatter_add" if combine == "add" else "{}.scatter", x, axis, at, values)


@PADDLE.function()
def paddle_scatter_elements(
    target: Target, x: Var, index: Var, updates: Var, *, axis: int, combine: str, wrap: bool
) -> Term | None:
    if x.dtype == "bool":
        return None
    values = (
        updates if updates.shape == index.shape else expr("{}.expand({}.shape)", updates, index)
    )
    reduce, at = Defaulted(_PADDLE_REDUCTIONS[combine], "assign"), as_index(target, index)
    return call("{}.put_along_axis", x, at, values, axis, reduce=reduce, broadcast=False)
