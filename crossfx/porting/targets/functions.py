"""The rules that spell an op as a function, an operator or a method alike in both targets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from crossfx.ir import dims, dtypes
from crossfx.ir.dims import Condition, Dim, Shape
from crossfx.porting.syntax.terms import Optional, Statement, Term, Var, call, expr, term
from crossfx.porting.targets.base import Effects, Rules, Spelling, Target

FUNCTIONS: Rules[Spelling] = Rules()
rule = FUNCTIONS.rule

Operand = Var | dtypes.Scalar | dims.SymDim
Subscripts = Mapping[int, Dim | slice]

_OPERATORS = {
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}",
    "power": "{} ** {}", "remainder": "{} % {}", "floor_divide": "{} // {}", "matmul": "{} @ {}",
    "equal": "{} == {}", "not_equal": "{} != {}", "less": "{} < {}", "less_equal": "{} <= {}",
    "greater": "{} > {}", "greater_equal": "{} >= {}", "negative": "-{}", "bitwise_not": "~{}",
}  # fmt: skip
# Paddle takes only tensors on both sides of these.
_BITWISE = {
    "bitwise_and": "{} & {}", "bitwise_or": "{} | {}", "bitwise_xor": "{} ^ {}",
    "shift_left": "{} << {}", "shift_right": "{} >> {}",
}  # fmt: skip
_UNARY = [
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "floor",
    "ceil",
    "trunc",
    "round",
    "abs",
    "sign",
    "isnan",
]


def dtype_among(*operands: Operand) -> str:
    return next(operand.dtype for operand in operands if isinstance(operand, Var))


def operand(target: Target, x: Operand, dtype: str) -> Term:
    return x if isinstance(x, Var) else target.number(x, dtype)


def as_tensor(target: Target, x: Operand, dtype: str) -> Term:
    return x if isinstance(x, Var) else target.full((), x, dtype)


def _define_operator(op: str, template: str, takes_numbers: bool) -> None:
    @rule(op)
    def spell(target: Target, *operands: Operand) -> Term:
        dtype = dtype_among(*operands)
        convert = operand if takes_numbers and dtype != "bool" else as_tensor
        return expr(template, *(convert(target, x, dtype) for x in operands))


def _define_function(op: str) -> None:
    @rule(op)
    def spell(target: Target, *operands: Operand) -> Term:
        dtype = dtype_among(*operands)
        return call(f"{target.name}.{op}", *(as_tensor(target, x, dtype) for x in operands))


def _define_extreme(op: str, bound: str, logical: str) -> None:
    @rule(op)
    def spell(target: Target, x: Operand, y: Operand) -> Spelling | None:
        if dtype_among(x, y) == "bool":
            return expr(logical, as_tensor(target, x, "bool"), as_tensor(target, y, "bool"))
        if isinstance(x, Var) and isinstance(y, Var):
            return call(f"{target.name}.{op}", x, y)
        x, y = (x, y) if isinstance(x, Var) else (y, x)
        return target.expression("clip", x, **{"low": None, "high": None, bound: y})


def _define_reduction(op: str, method: str, widens: bool = False) -> None:
    @rule(op)
    def spell(target: Target, x: Var, *, axes: Sequence[int], keepdims: bool) -> Term | None:
        name = {"amax": "any", "amin": "all"}.get(method, method) if x.dtype == "bool" else method
        if not axes or (name in ("any", "all") and x.dtype != "bool"):
            return None
        is_total = len(axes) == x.ndim and not keepdims and op != "logsumexp"
        where = {} if is_total else target.along(target.axes(x, axes))
        value = call(f"{{}}.{name}", x, **where, keepdim=Optional(keepdims, False))
        return _narrowed(target, value, x) if widens else value


def _define_arg_reduction(op: str) -> None:
    @rule(op)
    def spell(target: Target, x: Var, *, axis: int, keepdims: bool) -> Term:
        source = target.cast(x, "int32") if x.dtype == "bool" else x
        where = target.along(target.axis(x, axis))
        return call(f"{{}}.{op}", source, **where, keepdim=Optional(keepdims, False))


def _narrowed(target: Target, value: Term, x: Var) -> Term:
    """Both frameworks accumulate small integers in int64."""
    return value if x.dtype in (*dtypes.FLOATS, "int64") else target.cast(value, x.dtype)


for _op, _template in (_OPERATORS | _BITWISE).items():
    _define_operator(_op, _template, _op in _OPERATORS)
for _op in (*_UNARY, "atan2", "copysign"):
    _define_function(_op)
_define_extreme("maximum", "low", "{} | {}")
_define_extreme("minimum", "high", "{} & {}")
for _op in ("mean", "logsumexp", "any", "all"):
    _define_reduction(_op, _op)
_define_reduction("sum", "sum", widens=True)
_define_reduction("max", "amax")
_define_reduction("min", "amin")
_define_arg_reduction("argmax")
_define_arg_reduction("argmin")


@rule()
def cast(target: Target, x: Var, *, dtype: str) -> Term:
    return target.cast(x, dtype)


@rule()
def bitcast(target: Target, x: Var, *, dtype: str) -> Term:
    return call("{}.contiguous().view", x, target.dtype(dtype))


@rule()
def where(target: Target, condition: Var, x: Operand, y: Operand) -> Term:
    dtype = dtype_among(x, y)
    # A bare number would widen the result.
    convert = _as_float if dtype == "float32" else operand if dtype == "int64" else as_tensor
    return call(f"{target.name}.where", condition, *(convert(target, z, dtype) for z in (x, y)))


def _as_float(target: Target, x: Operand, dtype: str) -> Term:
    is_whole = isinstance(x, float) and abs(x) < 1e6
    if isinstance(x, dims.SymDim):
        return as_tensor(target, x, dtype)
    return term(x, "value") if is_whole else operand(target, x, dtype)


@rule()
def masked_fill(target: Target, x: Var, mask: Var, *, value: Operand) -> Spelling | None:
    if x.dtype not in ("float32", "float64", "int64", "int32") or not x.ndim:
        return where(target, mask, value, x)
    return call("{}.masked_fill", x, mask, target.number(value, x.dtype))


@rule()
def stop_gradient(target: Target, x: Var) -> Term:
    return call("{}.detach", x)


@rule()
def full(target: Target, *, shape: Shape, value: Operand, dtype: str) -> Term:
    return target.full(shape, value, dtype)


@rule()
def arange(target: Target, *, start: Dim, stop: Dim, step: Dim, dtype: str) -> Term:
    bounds = (start, stop, step) if step != 1 else (start, stop) if start != 0 else (stop,)
    sizes = (term(bound, "size") for bound in bounds)
    return target.create("arange", *sizes, dtype=dtype, default="int64")


@rule()
def dynamic_iota(target: Target, count: Var, *, size: Dim) -> Term:
    return target.create("arange", call("{}.item", count), dtype="int64", default="int64")


@rule()
def assert_size(target: Target, *, condition: Condition) -> Term:
    return assertion(condition, "the data must give sizes like those that were traced")


def assertion(condition: Condition, message: str) -> Term:
    left, right = condition.left, condition.right
    relation: str = condition.relation
    if isinstance(left, int):
        left, relation, right = right, relation.replace("<", ">"), left
    return expr(f"assert {{}} {relation} {{}}, {{}}", left, right, message)


def _define_triangle(op: str) -> None:
    @rule(op)
    def spell(target: Target, x: Var, *, offset: Dim) -> Term:
        return call(f"{target.name}.{op}", x, diagonal=Optional(offset, 0))


_define_triangle("tril")
_define_triangle("triu")


def free_sizes(shape: Sequence[Dim]) -> list[Dim]:
    """`shape`, with -1 for its most intricate size."""
    intricate = [size for size in shape if not isinstance(size, int) and not dims.symbol_name(size)]
    longest = max(intricate, key=lambda size: len(str(size)), default=None)
    if longest is None or 0 in shape or dims.bounds(dims.product(shape))[0] < 0:
        return list(shape)
    at = list(shape).index(longest)
    return [*shape[:at], -1, *shape[at + 1 :]]


@rule()
def flatten(target: Target, x: Var, *, first: int, last: int) -> Term:
    bounds = (first, last) if last < x.ndim - 1 else (first,) if first else ()
    return call("{}.flatten", x, *bounds)


@rule()
def unflatten(target: Target, x: Var, *, axis: int, sizes: Shape) -> Term:
    return call("{}.unflatten", x, target.axis(x, axis), target.integers(free_sizes(sizes), "size"))


@rule()
def squeeze(target: Target, x: Var, *, axes: Sequence[int]) -> Term:
    return call("{}.squeeze", x, target.axes(x, axes))


@rule()
def unsqueeze(target: Target, x: Var, *, axes: Sequence[int]) -> Term:
    if len(axes) == 1:
        return call("{}.unsqueeze", x, -1 if axes[0] == x.ndim else axes[0])
    entries = ["None" if axis in axes else ":" for axis in range(max(axes) + 1)]
    return expr(f"{{}}[{', '.join(entries)}]", x)


@rule()
def repeat_each(target: Target, x: Var, *, count: Dim, axis: int) -> Term | None:
    source = target.cast(x, "int32") if x.dtype == "bool" else x
    where = target.along(target.axis(x, axis))
    value = call("{}.repeat_interleave", source, term(count, "repeats"), **where)
    return target.cast(value, "bool") if x.dtype == "bool" else value


@rule()
def stack(target: Target, pieces: Sequence[Var], *, axis: int) -> Term:
    where = target.along(Optional(-1 if axis == pieces[0].ndim > 0 else axis, 0))
    return call(f"{target.name}.stack", list(pieces), **where)


@rule()
def split(target: Target, x: Var, *, sizes: Sequence[Dim], axis: int) -> Term:
    where = target.along(Optional(target.axis(x, axis), 0))
    if len(set(sizes)) == 1 and sizes[0] != 0:
        return call("{}.chunk", x, len(sizes), **where)
    return call("{}.split", x, term(list(sizes), "size"), **where)


@rule()
def unbind(target: Target, x: Var, *, axis: int) -> Term:
    return call("{}.unbind", x, target.axis(x, axis))


@rule()
def roll(target: Target, x: Var, *, shifts: Mapping[int, Dim]) -> Term:
    amounts = target.integers(shifts.values(), "shift")
    return call(f"{target.name}.roll", x, amounts, target.integers(shifts))


@rule()
def flip(target: Target, x: Var, *, axes: Sequence[int]) -> Term:
    return call("{}.flip", x, target.integers(axes))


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


@rule()
def subscript(target: Target, x: Var, *, subscripts: Mapping[int, Dim | slice | Term]) -> Term:
    template, holes = subscripted(x, x.ndim, subscripts)
    return expr(template, *holes)


@rule()
def assign(
    target: Target, x: Var, value: Operand, *, subscripts: Subscripts, in_place: bool
) -> Effects:
    copy = x if in_place else Var(x.hint, x.spec)
    template, holes = subscripted(copy, x.ndim, subscripts)
    write = Statement(expr(f"{template} = {{}}", *holes, operand(target, value, x.dtype)))
    return Effects([write] if in_place else [Statement(call("{}.clone", x), (copy,)), write], copy)


def as_index(target: Target, index: Var) -> Term:
    return index if index.dtype == "int64" else target.cast(index, "int64")


@rule()
def index(target: Target, x: Var, indices: Sequence[Var | None]) -> Term:
    chosen = {axis: as_index(target, at) for axis, at in enumerate(indices) if at is not None}
    return _picked(target, x, chosen)


@rule()
def index_select(target: Target, x: Var, at: Var, *, axis: int, wrap: bool) -> Term:
    if axis and at.ndim == 1 and not wrap and x.dtype != "bool":
        return call("{}.index_select", x, index=as_index(target, at), **target.along(axis))
    return _picked(target, x, {axis: as_index(target, at)})


@rule()
def take(target: Target, x: Var, at: Var, *, axis: int) -> Term:
    return _picked(target, x, {axis: target.expression("clip", at, low=0, high=x.shape[axis] - 1)})


def _picked(target: Target, x: Var, indices: Mapping[int, Term]) -> Term:
    # Paddle loses track of a view's offset when it moves the indexed axes to the front.
    is_moved = target.name == "paddle" and list(indices) != list(range(len(indices)))
    template, holes = subscripted(call("{}.contiguous", x) if is_moved else x, x.ndim, indices)
    return expr(template, *holes)


@rule()
def one_hot(target: Target, at: Var, *, classes: Dim, dtype: str) -> Term:
    return target.cast(call("F.one_hot", as_index(target, at), term(classes, "classes")), dtype)


@rule()
def cumsum(target: Target, x: Var, *, axis: int) -> Term:
    return _narrowed(target, call("{}.cumsum", x, target.axis(x, axis)), x)


@rule()
def cumprod(target: Target, x: Var, *, axis: int) -> Term:
    return _narrowed(target, call("{}.cumprod", x, target.axis(x, axis)), x)


@rule()
def cummax(target: Target, x: Var, *, axis: int) -> Term:
    return expr("{}[0]", call(f"{target.name}.cummax", x, target.axis(x, axis)))


@rule()
def prod(target: Target, x: Var, *, axes: Sequence[int], keepdims: bool) -> Term:
    value: Term = x
    for axis in reversed(axes):
        value = call("{}.prod", value, axis, keepdim=Optional(keepdims, False))
    return _narrowed(target, value, x)


@rule()
def argsort(target: Target, x: Var, *, axis: int, descending: bool) -> Term:
    source = target.cast(x, "int32") if x.dtype == "bool" else x
    where = target.along(Optional(target.axis(x, axis), -1))
    return call("{}.argsort", source, **where, descending=Optional(descending, False), stable=True)


@rule()
def topk(target: Target, x: Var, *, k: Dim, axis: int, largest: bool) -> Term:
    where = target.along(Optional(target.axis(x, axis), -1))
    return call("{}.topk", x, term(k, "k"), **where, largest=Optional(largest, True))


@rule()
def variance(
    target: Target, x: Var, *, axes: Sequence[int], keepdims: bool, correction: float
) -> Term | None:
    if correction not in (0, 1) or not axes:
        return None
    settings = {"unbiased": Optional(bool(correction), True), "keepdim": Optional(keepdims, False)}
    return call("{}.var", x, **target.along(target.axes(x, axes)), **settings)


@rule()
def vector_norm(
    target: Target, x: Var, *, order: float, axes: Sequence[int], keepdims: bool
) -> Term | None:
    if not axes or order not in (1, 2, math.inf):
        return None
    orders = [] if order == 2 else [target.number(order, x.dtype)]
    where = {**target.along(target.axes(x, axes)), "keepdim": Optional(keepdims, False)}
    return call(f"{target.name}.linalg.vector_norm", x, *orders, **where)


def kept_sizes(x: Var, shape: Shape) -> list[Dim]:
    """The sizes for ``expand``, with -1 for each axis that stays as it is."""
    before = (None,) * (len(shape) - x.ndim) + x.shape
    return [-1 if old == new else new for old, new in zip(before, shape, strict=True)]


def bounds(target: Target, x: Var, low: Operand | None, high: Operand | None) -> dict[str, Term]:
    given = {"min": low, "max": high}
    return {
        name: operand(target, bound, x.dtype) for name, bound in given.items() if bound is not None
    }


def wrapped(target: Target, x: Var, index: Var, axis: int, wrap: bool) -> Term:
    """An index for kernels that take no negative one."""
    at = as_index(target, index)
    return expr("{} % {}", at, term(x.shape[axis], "size")) if wrap else at
