"""Ops that move elements without changing them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from crossfx.ir import dims, dtypes
from crossfx.ir.dims import Dim, Shape
from crossfx.porting.syntax.terms import Constant, Defaulted, Term, Var, call, expr, term
from crossfx.porting.targets.base import Layer, Target
from crossfx.porting.targets.rules.operands import Widths
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH, FunctionOrLayer

_TORCH_PADS = {
    "constant": "Zero", "reflect": "Reflection", "replicate": "Replication", "circular": "Circular"
}  # fmt: skip


def free_sizes(shape: Sequence[Dim]) -> list[Dim]:
    """`shape`, with -1 for its most intricate size."""
    intricate = [size for size in shape if not isinstance(size, int) and not dims.symbol_name(size)]
    longest = max(intricate, key=lambda size: len(str(size)), default=None)
    if longest is None or 0 in shape or dims.bounds(dims.product(shape))[0] < 0:
        return list(shape)
    at = list(shape).index(longest)
    return [*shape[:at], -1, *shape[at + 1 :]]


def kept_sizes(x: Var, shape: Shape) -> list[Dim]:
    """The sizes for ``expand``, with -1 for each axis that stays as it is."""
    before = (None,) * (len(shape) - x.ndim) + x.shape
    return [-1 if old == new else new for old, new in zip(before, shape, strict=True)]


@SHARED.function()
def flatten(target: Target, x: Var, *, first: int, last: int) -> Term:
    bounds = (first, last) if last < x.ndim - 1 else (first,) if first else ()
    return call("{}.flatten", x, *bounds)


@SHARED.layer()
def flatten_layer(target: Target, x: Var, *, first: int, last: int) -> Layer | None:
    return Layer(call("nn.Flatten"), (x,)) if (first, last) == (1, x.ndim - 1) else None


@SHARED.both
def unflatten(target: Target, x: Var, *, axis: int, sizes: Shape) -> FunctionOrLayer:
    arguments = target.axis(x, axis), target.integers(free_sizes(sizes), "size")
    return FunctionOrLayer("{}.unflatten", "nn.Unflatten", x, arguments)


@SHARED.both
def pixel_shuffle(target: Target, x: Var, *, factor: Dim) -> FunctionOrLayer:
    return FunctionOrLayer("F.pixel_shuffle", "nn.PixelShuffle", x, [term(factor, "factor")])


@SHARED.both
def pixel_unshuffle(target: Target, x: Var, *, factor: Dim) -> FunctionOrLayer:
    return FunctionOrLayer("F.pixel_unshuffle", "nn.PixelUnshuffle", x, [term(factor, "factor")])


@SHARED.function()
def squeeze(target: Target, x: Var, *, axes: Sequence[int]) -> Term:
    return call("{}.squeeze", x, target.axes(x, axes))


@SHARED.function()
def unsqueeze(target: Target, x: Var, *, axes: Sequence[int]) -> Term:
    if len(axes) == 1:
        return call("{}.unsqueeze", x, -1 if axes[0] == x.ndim else axes[0])
    entries = ["None" if axis in axes else ":" for axis in range(max(axes) + 1)]
    return expr(f"{{}}[{', '.join(entries)}]", x)


@SHARED.function()
def repeat_each(target: Target, x: Var, *, count: Dim, axis: int) -> Term | None:
    source = target.cast(x, "int32") if x.dtype == "bool" else x
    where = target.along(target.axis(x, axis))
    value = call("{}.repeat_interleave", source, term(count, "repeats"), **where)
    return target.cast(value, "bool") if x.dtype == "bool" else value


@SHARED.function()
def stack(target: Target, pieces: Sequence[Var], *, axis: int) -> Term:
    where = target.along(Defaulted(-1 if axis == pieces[0].ndim > 0 else axis, 0))
    return call(f"{target.name}.stack", list(pieces), **where)


@SHARED.function()
def split(target: Target, x: Var, *, sizes: Sequence[Dim], axis: int) -> Term:
    where = target.along(Defaulted(target.axis(x, axis), 0))
    if len(set(sizes)) == 1 and sizes[0] != 0:
        return call("{}.chunk", x, len(sizes), **where)
    return call("{}.split", x, term(list(sizes), "size"), **where)


@SHARED.function()
def unbind(target: Target, x: Var, *, axis: int) -> Term:
    return call("{}.unbind", x, target.axis(x, axis))


@SHARED.function()
def roll(target: Target, x: Var, *, shifts: Mapping[int, Dim]) -> Term:
    amounts = target.integers(shifts.values(), "shift")
    return call(f"{target.name}.roll", x, amounts, target.integers(shifts))


@SHARED.function()
def flip(target: Target, x: Var, *, axes: Sequence[int]) -> Term:
    return call("{}.flip", x, target.integers(axes))


@SHARED.function()
def reshape(target: Target, x: Var, *, shape: Shape) -> Term:
    return call("{}.reshape", x, *target.sizes(free_sizes(shape)))


@SHARED.function()
def broadcast_to(target: Target, x: Var, *, shape: Shape) -> Term:
    return call("{}.expand", x, *target.sizes(kept_sizes(x, shape)))


@SHARED.function()
def tile(target: Target, x: Var, *, repeats: Shape) -> Term:
    return call(f"{{}}.{target.word('repeat')}", x, *target.sizes(repeats))


@TORCH.function()
def torch_transpose(target: Target, x: Var, *, permutation: Sequence[int]) -> Term:
    moved = [axis for axis, source in enumerate(permutation) if axis != source]
    if len(moved) > 2:
        return call("{}.permute", x, expr("*{}", Constant(list(permutation), "order")))
    if x.ndim == 2:
        return expr("{}.T", x)
    is_matrix = moved == [x.ndim - 2, x.ndim - 1] and x.ndim > 3
    return call("{}.transpose", x, *((-2, -1) if is_matrix else moved))


@PADDLE.function()
def paddle_transpose(target: Target, x: Var, *, permutation: Sequence[int]) -> Term:
    return (
        expr("{}.T", x)
        if x.ndim == 2
        else call("{}.transpose", x, Constant(list(permutation), "order"))
    )


@SHARED.function()
def concat(target: Target, pieces: Sequence[Var], *, axis: int) -> Term:
    where = target.along(Defaulted(target.axis(pieces[0], axis), 0))
    return call(f"{target.name}.{target.word('cat')}", list(pieces), **where)


def _last_axis_first(target: Target, widths: Widths) -> Term:
    return target.integers((width for pair in widths[::-1] for width in pair), "pad")


@TORCH.function()
def torch_pad(target: Target, x: Var, *, widths: Widths, value: float) -> Term:
    first = next((axis for axis, pair in enumerate(widths) if tuple(pair) != (0, 0)), -1)
    fill = Defaulted(target.number(value, x.dtype), 0)
    return call("F.pad", x, _last_axis_first(target, widths[first:]), value=fill)


@PADDLE.function()
def paddle_pad(target: Target, x: Var, *, widths: Widths, value: float) -> Term:
    """Widths for all the axes go first axis first."""
    flat = [width for pair in widths for width in pair]
    is_spatial = x.ndim == 4 and flat[:4] == [0] * 4
    amounts = _last_axis_first(target, widths[2:]) if is_spatial else term(flat, "pad")
    source = target.cast(x, "int32") if x.dtype == "bool" else x
    fill = Defaulted(target.number(float(value), "float32"), 0)
    result = call("F.pad", source, amounts, value=fill)
    return target.cast(result, "bool") if x.dtype == "bool" else result


@SHARED.function()
def pad_edges(target: Target, x: Var, *, widths: Widths, mode: str) -> Term | None:
    if not 3 <= x.ndim <= 5 or any(pair != (0, 0) for pair in widths[:2]):
        return None
    if target.name == "paddle" and any(dims.bounds(n)[0] < 0 for pair in widths for n in pair):
        return None
    return call("F.pad", x, _last_axis_first(target, widths[2:]), mode=mode)


@SHARED.layer("pad")
@SHARED.layer("pad_edges")
def pad_layer(
    target: Target, x: Var, *, widths: Widths, value: float = 0, mode: str = "constant"
) -> Layer | None:
    is_plain = value == 0 and x.dtype in dtypes.FLOATS
    if not is_plain or pad_edges(target, x, widths=widths, mode=mode) is None:
        return None
    rank, amounts = x.ndim - 2, _last_axis_first(target, widths[2:])
    if target.name == "torch":
        return Layer(call(f"nn.{_TORCH_PADS[mode]}Pad{rank}d", amounts), (x,))
    return Layer(call(f"nn.Pad{rank}D", amounts, mode=Defaulted(mode, "constant")), (x,))


@TORCH.function()
def torch_windows(
    target: Target, x: Var, *, axis: int, size: Dim, step: Dim, dilation: int
) -> Term:
    reach = term((size - 1) * dilation + 1, "size")
    value = call("{}.unfold", x, axis, reach, term(step, "stride"))
    return value if dilation == 1 else expr("{}[..., ::{}]", value, dilation)


@PADDLE.function()
def paddle_windows(
    target: Target, x: Var, *, axis: int, size: Dim, step: Dim, dilation: int
) -> Term:
    settings = term(size, "size"), term(step, "stride")
    return call("sliding_windows", x, axis, *settings, dilation=Defaulted(dilation, 1))
