"""Views, and other ops that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor

from crossfx.errors import Unsupported
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.rules.operands import on_scalars_too
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, Shape

Padding = Literal["constant", "reflect", "replicate", "circular"]


@rule("detach")
def detach(self: Value) -> Value:
    return ops.detach(self)


@rule("alias", "clone", "contiguous", "lift_fresh_copy")
def identity(self: Value) -> Value:
    return self


@rule("view", "reshape", "_unsafe_view", "_reshape_alias", ignores=("stride",))
def view(self: Value, size: Shape) -> Value:
    return ops.reshape(self, shape=ops.resolve_shape(self, size))


@rule("flatten")
def flatten(self: Value, start_dim: int, end_dim: int) -> Value:
    return ops.flatten(self, start_dim, end_dim)


@rule("squeeze")
def squeeze(self: Value, dim: Sequence[int] | int | None = None) -> Value:
    return ops.squeeze(self, [dim] if isinstance(dim, int) else dim)


@rule("unsqueeze")
def unsqueeze(self: Value, dim: int) -> Value:
    return ops.unsqueeze(self, dim)


@rule("permute")
def permute(self: Value, dims: Sequence[int]) -> Value:
    return ops.transpose(self, permutation=[axis % self.ndim for axis in dims])


@rule("transpose", "t")
def transpose(self: Value, dim0: int = 0, dim1: int = -1) -> Value:
    return ops.swap_axes(self, dim0, dim1)


@rule("expand", ignores=("implicit",))
def expand(self: Value, size: Shape) -> Value:
    kept = [self.shape[axis] if new == -1 else new for axis, new in enumerate(size, -len(size))]
    return ops.broadcast_to(self, shape=kept)


@rule("slice")
def slice_(self: Value, dim: int, start: Dim | None, end: Dim | None, step: int) -> Value:
    return ops.slice_range(self, dim % self.ndim, start, end, step)


@rule("diagonal")
def diagonal(self: Value, offset: int, dim1: int, dim2: int) -> Value:
    return ops.diagonal(self, offset, dim1, dim2)


@rule("unfold")
def unfold(self: Value, dimension: int, size: int, step: int) -> Value:
    if self.ndim == 0:
        return ops.slice(ops.flatten(self), axis=0, start=0, size=size)
    if size > 0:
        return ops.windows(self, axis=dimension, size=size, step=step)
    axis = dimension % self.ndim
    shape = (*ops.replaced(self.shape, axis, self.shape[axis] // step + 1), 0)
    return ops.full(shape=shape, value=0, dtype=self.dtype)


@decomposition("as_strided")
def stride_over_storage(x: Any, size: object, stride: Any, offset: Any = None) -> Any:
    """Strides count in the storage, so turn that into a vector for the rule."""
    base = x.storage.base
    in_storage_order = base.permute(sorted(range(base.ndim), key=lambda axis: -base.stride(axis)))
    given = x.storage.data
    is_part = given is not None and (given.storage_offset() or not given.is_contiguous())
    if is_part or not in_storage_order.is_contiguous() or base.storage_offset():
        raise Unsupported("the tensor does not fill its storage", "Clone the tensor first.")
    if x.stride() == (1,) and int(x.numel()) == int(base.numel()):
        return NotImplemented
    start = x.storage_offset() if offset is None else offset
    return in_storage_order.view(int(base.numel())).as_strided(size, stride, start)


@rule("as_strided")
def as_strided(self: Value, size: Shape, stride: Shape, storage_offset: Dim | None) -> Value:
    offsets = ops.scalar(storage_offset or 0, "int64")
    for axis, step in enumerate(stride):
        offsets = offsets + ops.positions(size, axis) * step
    return ops.index_select(self, offsets, axis=0)


@decomposition("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    ends = list(itertools.accumulate(sizes, initial=0))
    internals.check(ends[-1] == x.shape[dim], lambda: f"{sizes} do not add up to {x.shape[dim]}")
    return [x.narrow(dim, start, size) for start, size in zip(ends, sizes, strict=False)]


@decomposition("split.Tensor", "unsafe_split")
def split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    length = x.shape[dim]
    whole = 0 if length == 0 else int((length - 1) // size)
    return split_with_sizes(x, [*[size] * whole, length - size * whole], dim)


@decomposition("unsafe_chunk")
def chunk(x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    """The recurrent cells call it, and its own code would fix every size."""
    return list(x.chunk(chunks, dim))


@decomposition("unbind")
def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@rule("cat")
def cat(tensors: Sequence[Value], dim: int, result_dtype: str) -> Value:
    # Torch lets an empty vector join tensors of any rank.
    pieces = [ops.cast(x, dtype=result_dtype) for x in tensors if x.shape != (0,)]
    return ops.concat(pieces, axis=dim) if pieces else ops.cast(tensors[0], dtype=result_dtype)


@rule("stack")
def stack(tensors: Sequence[Value], dim: int, result_dtype: str) -> Value:
    return ops.stack([ops.cast(x, dtype=result_dtype) for x in tensors], dim)


@rule("flip")
@on_scalars_too
def flip(self: Value, dims: Sequence[int]) -> Value:
    return ops.flip(self, axes=dims)


@rule("roll")
def roll(self: Value, shifts: Shape, dims: Sequence[int]) -> Value:
    x = self if dims else ops.flatten(self)
    for shift, axis in zip(shifts, dims or [0], strict=True):
        x = ops.roll(x, shift, axis % x.ndim)
    return ops.reshape(x, shape=self.shape)


@rule("repeat")
def repeat(self: Value, repeats: Shape) -> Value:
    return ops.tile(self, repeats)


@rule("repeat_interleave.self_int", ignores=("output_size",))
def repeat_interleave(self: Value, repeats: Dim, dim: int | None) -> Value:
    x = self if self.ndim and dim is not None else ops.flatten(self)
    return ops.repeat_each(x, repeats, dim or 0)


def _triangle(name: str, function: Callable[[Value, Dim], Value]) -> None:
    @rule(name)
    def apply(self: Value, diagonal: Dim) -> Value:
        return function(self, diagonal)


_triangle("tril", ops.tril)
_triangle("triu", ops.triu)


@rule("pad", "constant_pad_nd")
def pad(self: Value, pad: Shape, value: float | None, mode: Padding = "constant") -> Value:
    """Torch lists the last axis first."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    widths = [*[(0, 0)] * (self.ndim - len(pairs)), *pairs]
    if mode == "constant":
        return ops.pad_or_crop(self, widths, value or 0)
    if mode == "circular":
        # Only this mode wraps around what is left after cropping.
        self = ops.pad_or_crop(self, [[dims.minimum(w, 0) for w in pair] for pair in widths])
        widths = [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths]
    return ops.pad_edges(self, widths=widths, mode=mode)


def _edge_padding(name: str, mode: Padding) -> None:
    @rule(*(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def apply(self: Value, padding: Shape) -> Value:
        return pad(self, padding, None, mode)


_edge_padding("reflection", "reflect")
_edge_padding("replication", "replicate")
