"""Ops that move elements, and which of them eager mode returns as views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import paddle

from crossfx.errors import Unsupported
from crossfx.frontends.common.rules import Aliasing
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.const_eval import as_number
from crossfx.frontends.paddle.rules.operands import (
    DType,
    Integer,
    Integers,
    Number,
    as_dim,
    as_dims,
    as_int,
    as_ints,
    axis_of,
    channels_first,
    scalar_for,
)
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dims, dtypes, nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import normalise_axis, require
from crossfx.ir.dims import Dim, SymDim


@KERNELS.rule(memory=Aliasing.VIEW_IF_STRIDES_ALLOW)
def reshape(x: Value, shape: Integers) -> Value:
    """A 0 copies the operand's size, unless that would not fit an empty tensor."""
    sizes = as_dims(shape)
    if x.size != 0:
        require(0 not in sizes[x.ndim :], f"there is no size for the 0 in {sizes} to copy")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    elif -1 in sizes and 0 in sizes:
        rest = dims.product(size for size in sizes if size not in (0, -1))
        nonzero = dims.product(size for size in x.shape if size != 0)
        sizes = [nonzero // rest if size == -1 else size for size in sizes]
    require(sizes.count(-1) <= 1, f"{sizes} has more than one -1")
    return ops.reshape(x, shape=ops.resolve_shape(x, sizes))


# Paddle's code compares the shape with the operand's, which would put a guard on symbolic sizes.
FUNCTIONS.rule(paddle.reshape, memory=Aliasing.VIEW_IF_STRIDES_ALLOW)(reshape)


@KERNELS.rule(memory=Aliasing.VIEW)
def view_shape(input: Value, dims: Integers) -> Value:
    return ops.reshape(input, shape=ops.resolve_shape(input, as_dims(dims)))


@KERNELS.rule(memory=Aliasing.VIEW)
def view_dtype(input: Value, dtype: DType) -> Value:
    name = dtype_name(dtype)
    widths = {dtypes.to_numpy(d).itemsize for d in (name, input.dtype) if d in dtypes.NUMBERS}
    if len(widths) != 1 or not {name, input.dtype} <= set(dtypes.NUMBERS):
        raise Unsupported(f"{input.dtype} cannot be viewed as {name}")
    return ops.bitcast(input, dtype=name)


@KERNELS.rule(memory=Aliasing.VIEW_IF_STRIDES_ALLOW)
def flatten(x: Value, start_axis: int = 1, stop_axis: int = 1) -> Value:
    return ops.flatten(x, start_axis, stop_axis)


@KERNELS.rule(memory=Aliasing.VIEW)
def squeeze(x: Value, axis: Integers = ()) -> Value:
    return ops.squeeze(x, [axis_of(x, each) for each in as_ints(axis)] or None)


@KERNELS.rule(memory=Aliasing.VIEW)
def unsqueeze(x: Value, axis: Integers = ()) -> Value:
    shape = list(x.shape)
    for each in as_ints(axis):
        shape.insert(normalise_axis(each, len(shape) + 1), 1)
    return ops.reshape(x, shape=shape)


@KERNELS.rule(memory=Aliasing.VIEW)
def transpose(x: Value, perm: Integers) -> Value:
    """Axes past the end of a short permutation stay where they are."""
    order = [axis_of(x, axis) for axis in as_ints(perm)]
    return ops.transpose(x, permutation=[*order, *range(len(order), x.ndim)])


@KERNELS.rule(memory=Aliasing.VIEW)
def slice_(
    input: Value,
    axes: Sequence[int],
    starts: Integers,
    ends: Integers,
    _infer_flags: object,
    decrease_axis: Sequence[int],
) -> Value:
    sliced = strided_slice(input, axes, starts, ends, [1] * len(axes))
    return ops.squeeze(sliced, decrease_axis)


@FUNCTIONS.rule(paddle.slice, memory=Aliasing.VIEW)
def _slice(input: Value, axes: Sequence[int], starts: Integers, ends: Integers) -> Value:
    axes = [min(max(axis, -input.ndim), input.ndim - 1) for axis in axes]
    return slice_(input, axes, starts, ends, None, [])


@KERNELS.rule(memory=Aliasing.VIEW)
def strided_slice(
    x: Value, axes: Sequence[int], starts: Integers, ends: Integers, strides: Integers
) -> Value:
    ranges = zip(axes, as_dims(starts), as_dims(ends), as_ints(strides), strict=True)
    for axis, start, end, step in ranges:
        x = ops.slice_range(x, axis_of(x, axis), start, end, step)
    return x


@FUNCTIONS.rule(paddle.narrow, memory=Aliasing.VIEW)
def _narrow(input: Value, dim: int, start: object, length: Integer) -> Value:
    """Paddle's code works on strides."""
    first = as_dim(start)
    first = first + input.shape[dim] if first < 0 else first
    return ops.slice(input, axis=dim, start=first, size=as_dim(length))


@KERNELS.rule()
def crop(x: Value, shape: Integers, offsets: Integers) -> Value:
    for axis, (size, start) in enumerate(zip(as_dims(shape), as_dims(offsets), strict=True)):
        x = ops.slice(x, axis=axis, start=start, size=x.shape[axis] - start if size == -1 else size)
    return x


@KERNELS.rule(memory=Aliasing.VIEW)
def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return ops.diagonal(x, offset, axis1, axis2)


@KERNELS.rule(memory=Aliasing.VIEW)
def tensor_unfold(input: Value, axis: int, size: int, step: int) -> Value:
    return ops.windows(input, axis=axis, size=size, step=step)


@KERNELS.rule(memory=Aliasing.VIEW)
def unbind(input: Value, axis: int = 0) -> list[Value]:
    return [ops.select(input, axis, index) for index in range(as_int(input.shape[axis]))]


@KERNELS.rule()
def unstack(x: Value, axis: int = 0, num: Integer = 0) -> list[Value]:
    require(as_int(num) in (0, as_int(x.shape[axis])), f"there are not {num} pieces")
    return unbind(x, axis)


@KERNELS.rule()
def split(x: Value, sections: Integers, axis: Integers) -> list[Value]:
    sizes, axis = as_dims(sections), axis_of(x, axis)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return ops.split(x, [rest if size == -1 else size for size in sizes], axis)


@KERNELS.rule()
def split_with_num(x: Value, num: Integer, axis: Integers) -> list[Value]:
    count, axis = as_int(num), axis_of(x, axis)
    require(count > 0, f"a tensor cannot be split into {count} pieces")
    return ops.split(x, [x.shape[axis] // count] * count, axis)


@KERNELS.rule()
def concat(x: Sequence[Value], axis: Integers = 0) -> Value:
    """An empty piece may have any shape."""
    pieces = [piece for piece in x if piece.size != 0] or x
    return ops.concat(pieces, axis=as_int(axis))


@KERNELS.rule()
def stack(x: Sequence[Value], axis: int = 0) -> Value:
    return ops.stack(x, axis)


@KERNELS.rule()
def expand(x: Value, shape: Integers) -> Value:
    sizes = as_dims(shape)
    own = [*[1] * (len(sizes) - x.ndim), *x.shape]
    require(len(own) == len(sizes), f"{x.spec} cannot be expanded to fewer dimensions")
    return ops.broadcast_to(x, shape=[o if s == -1 else s for o, s in zip(own, sizes, strict=True)])


@KERNELS.rule()
def expand_as(x: Value, y: Value) -> Value:
    return ops.broadcast_to(x, shape=y.shape)


@KERNELS.rule()
def broadcast_tensors(input: Sequence[Value]) -> list[Value]:
    shape = ops.broadcast_shapes(*(x.shape for x in input))
    return [ops.broadcast_to(x, shape=shape) for x in input]


@FUNCTIONS.rule(paddle.broadcast_shape)
def _broadcast_shape(x_shape: Integers, y_shape: Integers) -> list[Dim]:
    """Paddle's is in C++, and takes only plain numbers."""
    if not nest.leaves((x_shape, y_shape), SymDim):
        return NotImplemented
    return list(ops.broadcast_shapes(tuple(as_dims(x_shape)), tuple(as_dims(y_shape))))


@KERNELS.rule()
def meshgrid(inputs: Sequence[Value]) -> list[Value]:
    return broadcast_tensors([ops.along(x, axis, len(inputs)) for axis, x in enumerate(inputs)])


@KERNELS.rule()
def tile(x: Value, repeat_times: Integers) -> Value:
    return ops.tile(x, as_dims(repeat_times))


@KERNELS.rule()
def repeat_interleave(x: Value, repeats: Integer, axis: int, _output_size: int = -1) -> Value:
    return ops.repeat_each(x, as_dim(repeats), axis)


@KERNELS.rule("flip", "reverse")
def flip(x: Value, axis: Integers) -> Value:
    return ops.flip(x, axes=as_ints(axis) if x.ndim else [])


@KERNELS.rule()
def roll(x: Value, shifts: Integers, axis: Integers | None = None) -> Value:
    axes = [] if axis is None else as_ints(axis)
    rolled = x if axes else ops.flatten(x)
    for shift, each in zip(as_dims(shifts), axes or [0], strict=True):
        rolled = ops.roll(rolled, shift, axis_of(rolled, each))
    return ops.reshape(rolled, shape=x.shape)


@KERNELS.rule()
def pad(x: Value, paddings: Integers, pad_value: Number) -> Value:
    widths = _pairs(as_dims(paddings))
    return ops.pad_or_crop(x, widths, scalar_for(as_number(pad_value), x.dtype))


@KERNELS.rule()
def pad3d(
    x: Value,
    paddings: Integers,
    mode: Literal["constant", "reflect", "replicate", "circular"],
    pad_value: Number,
    data_format: str,
) -> Value:
    """`paddings` starts at the last spatial axis."""
    spatial = _pairs(as_dims(paddings))[::-1]
    widths = [(0, 0), (0, 0), *spatial] if data_format == "NCDHW" else [(0, 0), *spatial, (0, 0)]
    if mode == "constant":
        return ops.pad_or_crop(x, widths, scalar_for(as_number(pad_value), x.dtype))
    return ops.pad_edges(x, widths=widths, mode=mode)


def _pairs(flat: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def _regrouped(x: Value, split: Sequence[Dim], order: Sequence[int], shape: Sequence[Dim]) -> Value:
    return ops.reshape(ops.transpose(ops.reshape(x, shape=split), permutation=order), shape=shape)


@KERNELS.rule()
def pixel_shuffle(x: Value, upscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    def shuffle(x: Value) -> Value:
        (n, channels, h, w), r = x.shape, upscale_factor
        c = channels // (r * r)
        return _regrouped(x, (n, c, r, r, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * r, w * r))

    return channels_first(x, data_format, shuffle)


@KERNELS.rule()
def pixel_unshuffle(x: Value, downscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    def unshuffle(x: Value) -> Value:
        (n, c, height, width), r = x.shape, downscale_factor
        h, w = height // r, width // r
        return _regrouped(x, (n, c, h, r, w, r), (0, 1, 3, 5, 2, 4), (n, c * r * r, h, w))

    return channels_first(x, data_format, unshuffle)


@KERNELS.rule()
def channel_shuffle(x: Value, groups: int, data_format: str = "NCHW") -> Value:
    def shuffle(x: Value) -> Value:
        n, c, h, w = x.shape
        return _regrouped(x, (n, groups, c // groups, h, w), (0, 2, 1, 3, 4), x.shape)

    return channels_first(x, data_format, shuffle)


@KERNELS.rule()
def diag_embed(input: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    matrices = _on_diagonal(input, offset, 0)
    first, second = axis_of(matrices, dim1), axis_of(matrices, dim2)
    places = [axis for axis in range(matrices.ndim) if axis not in (first, second)]
    return ops.transpose(matrices, permutation=ops.inverse_permutation([*places, first, second]))


@KERNELS.rule()
def diag(x: Value, offset: int = 0, padding_value: float = 0.0) -> Value:
    if x.ndim == 2:
        return ops.diagonal(x, offset)
    return _on_diagonal(ops.flatten(x), offset, scalar_for(padding_value, x.dtype))


def _on_diagonal(x: Value, offset: int, elsewhere: Any) -> Value:
    by_column = ops.pad(x, widths=[*[(0, 0)] * (x.ndim - 1), (max(offset, 0), max(-offset, 0))])
    plane = (by_column.shape[-1],) * 2
    is_diagonal = ops.positions(plane, 1) - ops.positions(plane, 0) == offset
    return ops.where(is_diagonal, ops.unsqueeze(by_column, -2), elsewhere)


@KERNELS.rule()
def temporal_shift(x: Value, seg_num: int, shift_ratio: float, data_format: str) -> Value:
    """One share of the channels comes from the frame before, and one from the frame after."""

    def shift(x: Value) -> Value:
        frames, channels = x.shape[0], as_int(x.shape[1])
        first, second = (int(np.float32(channels * n) * np.float32(shift_ratio)) for n in (1, 2))
        clips = ops.reshape(x, shape=(frames // seg_num, seg_num, *x.shape[1:]))
        shares = ops.split(clips, [first, second - first, channels - second], 2)
        moved = [
            ops.pad_or_crop(share, [(0, 0), (delay, -delay), *[(0, 0)] * 3])
            for share, delay in zip(shares, (1, -1, 0), strict=True)
        ]
        return ops.reshape(ops.concat(moved, axis=2), shape=x.shape)

    return channels_first(x, data_format, shift)
