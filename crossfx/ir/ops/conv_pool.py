"""Convolution and pooling, channels first, over any number of spatial axes.

Attributes have one entry for each spatial axis, and `padding` has (before, after) pairs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32, primitive, require
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.dtypes import Scalar
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import full, iota
from crossfx.ir.ops.indexing import take
from crossfx.ir.ops.reduction import max_, mean, min_, sum_
from crossfx.ir.specs import Shaped, TensorSpec

Steps = Sequence[int]


def _conv(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    *,
    strides: Steps,
    padding: Any,
    dilations: Steps,
    groups: int,
) -> np.ndarray:
    dtype, rank = dtypes.widened(x.dtype.name), len(strides)
    patches = np.pad(x.astype(dtype), ((0, 0), (0, 0), *padding))
    for axis, (size, step, gap) in enumerate(
        zip(weight.shape[2:], strides, dilations, strict=True)
    ):
        patches = sh.sliding_windows(patches, axis=axis + 2, size=size, step=step, dilation=gap)
    sizes = patches.shape[2 : 2 + rank]
    patches = np.moveaxis(patches, range(2, 2 + rank), range(-rank, 0))
    depth = int(np.prod(weight.shape[1:]))
    patches = patches.reshape(len(x), groups, depth, int(np.prod(sizes)))
    filters = weight.astype(dtype).reshape(groups, len(weight) // groups, depth)
    result = (filters @ patches).reshape(len(x), len(weight), *sizes)
    return result if bias is None else result + bias.astype(dtype).reshape(-1, *[1] * rank)


@primitive(_conv)
def conv(
    x: Shaped,
    weight: Shaped,
    bias: Shaped | None = None,
    *,
    strides: Steps,
    padding: sh.Widths,
    dilations: Steps,
    groups: int = 1,
) -> TensorSpec:
    """`x` is [batch, in, ...] and `weight` is [out, in / groups, ...]. Padding is with zeros."""
    dtype = el.common_dtype([x, weight, bias], dtypes.NUMBERS)
    ranks = {x.ndim - 2, weight.ndim - 2, len(strides), len(padding), len(dilations)}
    require(len(ranks) == 1 and x.ndim > 2, "the ranks of the operands and attributes differ")
    require(groups >= 1 and weight.shape[0] % groups == 0, "the groups do not divide the filters")
    require(dims.equal(x.shape[1], weight.shape[1] * groups), "the numbers of channels differ")
    require(bias is None or bias.shape == weight.shape[:1], "each filter needs one bias")
    require(all(width >= 0 for pair in padding for width in pair), "the padding is negative")
    padded = [size + sum(pair) for size, pair in zip(x.shape[2:], padding, strict=True)]
    sizes = map(sh.window_count, padded, weight.shape[2:], strides, dilations)
    return TensorSpec((x.shape[0], weight.shape[0], *sizes), dtype)


@composite
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Steps,
    padding: sh.Widths,
    output_padding: Sequence[Dim],
    dilations: Steps,
    groups: int = 1,
) -> Value:
    """`weight` is [in, out / groups, ...]."""
    channels, filters, *kernel = weight.shape
    spread = sh.reshape(x, shape=[*x.shape[:2], *(s for size in x.shape[2:] for s in (size, 1))])
    gaps = [pair for step in strides for pair in ((0, 0), (0, step - 1))]
    spread = sh.pad(spread, widths=[(0, 0), (0, 0), *gaps])
    sizes = [size * step for size, step in zip(x.shape[2:], strides, strict=True)]
    widths: list[tuple[Dim, Dim]] = [(0, 0), (0, 0)]
    for axis, (before, after) in enumerate(padding):
        reach = (kernel[axis] - 1) * dilations[axis]
        widths.append((reach - before, reach - after + output_padding[axis] - strides[axis] + 1))
    spread = sh.pad_or_crop(sh.reshape(spread, shape=[*x.shape[:2], *sizes]), widths)
    weight = sh.reshape(weight, shape=(groups, channels // groups, filters, *kernel))
    weight = sh.flip(sh.flatten(sh.swap_axes(weight, 1, 2), 0, 1), axes=range(2, x.ndim))
    ones, zeros = [1] * len(kernel), [(0, 0)] * len(kernel)
    return conv(
        spread, weight, bias, strides=ones, padding=zeros, dilations=dilations, groups=groups
    )


def pool_padding(
    sizes: Shape,
    kernel: Sequence[Dim],
    strides: Sequence[Dim],
    padding: sh.Widths,
    dilations: Steps,
    ceil: bool,
) -> sh.Widths:
    """`padding`, with as much more at the end as lets a pool without ceil_mode do the same.

    In ceil_mode a last, partial window counts if it starts ahead of the padding at the end.
    """
    if not ceil:
        return padding
    widths = []
    for size, window, step, (before, after), gap in zip(
        sizes, kernel, strides, padding, dilations, strict=True
    ):
        reach = (window - 1) * gap + 1
        last = dims.ceil_divide(size + before + after - reach, step)
        last = dims.minimum(last, (size + before - 1) // step)
        widths.append((before, dims.maximum(after, last * step + reach - size - before)))
    return tuple(widths)


def pool_windows(
    x: Value,
    kernel: Sequence[Dim],
    strides: Sequence[Dim],
    padding: sh.Widths,
    dilations: Steps,
    fill: Scalar,
) -> Value:
    """Windows over the last axes of `x`, with the kernel's axes behind all the others."""
    first = x.ndim - len(kernel)
    x = sh.pad(x, widths=[*[(0, 0)] * first, *padding], value=fill)
    for axis, (size, step, gap) in enumerate(zip(kernel, strides, dilations, strict=True), first):
        x = sh.windows(x, axis=axis, size=size, step=step, dilation=gap)
    return x


@composite
def max_pool(
    x: Value,
    *,
    kernel: Sequence[Dim],
    strides: Sequence[Dim],
    padding: sh.Widths,
    dilations: Steps,
    ceil_mode: bool = False,
) -> Value:
    """Over the last axes of `x`, as are all the pools."""
    padding = pool_padding(x.shape[-len(kernel) :], kernel, strides, padding, dilations, ceil_mode)
    windows = pool_windows(x, kernel, strides, padding, dilations, dtypes.lowest(x.dtype))
    return max_(windows, axes=range(-len(kernel), 0))


@composite
def max_pool_indices(
    x: Value,
    *,
    kernel: Sequence[Dim],
    strides: Sequence[Dim],
    padding: sh.Widths,
    dilations: Steps,
    ceil_mode: bool = False,
) -> Value:
    """Where in its flattened plane each maximum lies: the first of them, or the last NaN."""
    plane = x.shape[-len(kernel) :]
    padding = pool_padding(plane, kernel, strides, padding, dilations, ceil_mode)
    geometry = (kernel, strides, padding, dilations)
    offsets = pool_windows(sh.reshape(iota(size=dims.product(plane)), shape=plane), *geometry, -1)
    values = pool_windows(x, *geometry, dtypes.lowest(x.dtype))
    return _offset_of_maximum(values, offsets, range(-len(kernel), 0))


@composite
@in_float32
def avg_pool(
    x: Value,
    *,
    kernel: Sequence[Dim],
    strides: Sequence[Dim],
    padding: sh.Widths,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Value:
    """What ceil_mode adds beyond the padding is never counted."""
    plane, ones = x.shape[-len(kernel) :], (1,) * len(kernel)
    widened = pool_padding(plane, kernel, strides, padding, ones, ceil_mode)

    def window_sums(tensor: Value, widths: Any) -> Value:
        return sum_(
            pool_windows(tensor, kernel, strides, widths, ones, 0), axes=range(-len(ones), 0)
        )

    total = window_sums(x, widened)
    if divisor is not None:
        return total / divisor
    if count_include_pad:
        plane = tuple(size + sum(pair) for size, pair in zip(plane, padding, strict=True))
        widened = tuple((0, new[1] - old[1]) for new, old in zip(widened, padding, strict=True))
    if all(pair == (0, 0) for pair in widened):
        return total / dims.product(kernel)
    return total / window_sums(full(shape=plane, value=1, dtype=x.dtype), widened)


@composite
@in_float32
def adaptive_avg_pool(x: Value, *, size: Sequence[Dim]) -> Value:
    if all(bins == 1 for bins in size):
        return mean(x, axes=range(-len(size), 0), keepdims=True)
    for axis, bins in enumerate(size, x.ndim - len(size)):
        values, inside = _bins(x, axis, bins, 0)
        if inside is None:
            x = mean(values, axes=[axis + 1])
        else:
            x = sum_(values, axes=[axis + 1]) / sum_(el.cast(inside, dtype=x.dtype), axes=[1])
    return x


@composite
def adaptive_max_pool(x: Value, *, size: Sequence[Dim]) -> Value:
    for axis, bins in enumerate(size, x.ndim - len(size)):
        x = max_(_bins(x, axis, bins, dtypes.lowest(x.dtype))[0], axes=[axis + 1])
    return x


@composite
def adaptive_max_pool_indices(x: Value, *, size: Sequence[Dim]) -> Value:
    """As `max_pool_indices`."""
    plane, first = x.shape[-len(size) :], x.ndim - len(size)
    offsets = sh.reshape(iota(size=dims.product(plane)), shape=plane)
    for axis, bins in reversed(list(enumerate(size))):
        x = _bins(x, first + axis, bins, dtypes.lowest(x.dtype))[0]
        offsets = _bins(offsets, axis, bins, -1)[0]
    return _offset_of_maximum(x, offsets, range(-1, -2 * len(size), -2))


def _bins(x: Value, axis: int, bins: Dim, fill: Scalar) -> tuple[Value, Value | None]:
    """`axis` as [bins, members]. Uneven bins are filled up, and come with a mask of members."""
    length = x.shape[axis]
    members = length // bins
    if members * bins == length:
        return sh.reshape(x, shape=sh.replaced(x.shape, axis, bins, members)), None
    scaled = sh.unsqueeze(iota(size=bins), 1) * length
    source = el.trunc_divide(scaled, bins) + iota(size=members + 2)
    inside = source * bins < scaled + length
    inside = sh.reshape(inside, shape=(*inside.shape, *[1] * (x.ndim - axis - 1)))
    return el.where(inside, take(x, source, axis=axis), fill), inside


def _offset_of_maximum(values: Value, offsets: Value, axes: Sequence[int]) -> Value:
    """`offsets` is negative where a value is only filling."""
    is_peak = (values == max_(values, axes=axes, keepdims=True)) & (offsets >= 0)
    first = min_(el.where(is_peak, offsets, dtypes.highest("int64")), axes=axes)
    last_nan = max_(el.where(el.isnan(values), offsets, -1), axes=axes)
    return el.where(last_nan >= 0, last_nan, first)
