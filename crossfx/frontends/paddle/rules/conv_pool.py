"""Convolution, pooling, and the other ops over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import paddle.nn.functional as F
from paddle.nn.functional import conv as paddle_conv

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.rules.operands import Integers, as_dims, as_ints, channels_first
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.ops.conv_pool import Steps

Widths = list[tuple[Dim, Dim]]
_LOWEST = float(np.finfo(np.float32).min)


class _Window(TypedDict):
    """The attributes that all pools have."""

    kernel: list[Dim]
    strides: list[Dim]
    padding: Widths
    ceil_mode: bool


def _widths(
    sizes: Shape, kernel: Shape, strides: Sequence[dims.Dim], paddings: Integers, algorithm: str
) -> Widths:
    """`paddings` has one width for each spatial axis, or two."""
    if algorithm == "SAME":
        totals = [
            dims.maximum((dims.ceil_divide(size, step) - 1) * step + window - size, 0)
            for size, window, step in zip(sizes, kernel, strides, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    flat = [0] * len(sizes) if algorithm == "VALID" else as_dims(paddings)
    pairs = (flat, flat) if len(flat) == len(sizes) else (flat[::2], flat[1::2])
    return list(zip(*pairs, strict=True))


def _steps(steps: Integers, rank: int) -> list[int]:
    found = as_ints(steps)
    return found * rank if len(found) == 1 else found


# Paddle's code adds the bias apart, and runs one dimension as two.
@FUNCTIONS.rule(paddle_conv._conv_nd, ignores=("channel_dim", "op_type", "use_cudnn"))
def _conv(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Integers,
    padding: Integers,
    padding_algorithm: str,
    dilation: Integers,
    groups: int,
    data_format: str,
) -> Value:
    """With SAME padding Paddle drops the dilation."""
    kernel = weight.shape[2:]
    strides = _steps(stride, len(kernel))
    dilations = _steps(1 if padding_algorithm == "SAME" else dilation, len(kernel))

    def convolve(x: Value) -> Value:
        widths = _widths(x.shape[2:], kernel, strides, padding, padding_algorithm)
        return ops.conv(
            x, weight, bias, strides=strides, padding=widths, dilations=dilations, groups=groups
        )

    return channels_first(x, data_format, convolve)


def _parsed_padding(padding: object, data_format: str, rank: int) -> tuple[list[int], str]:
    formats = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}.get(rank, ())
    require(data_format in formats, f"{data_format!r} is no format for {rank} spatial axes")
    return paddle_conv._update_padding_nd(padding, data_format.endswith("C"), rank)


@FUNCTIONS.rule(F.conv1d, F.conv2d)
def _functional_conv(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Integers,
    padding: object,
    dilation: Integers,
    groups: int,
    data_format: str,
) -> Value:
    if bias is not None and (bias.shape, bias.dtype) != (weight.shape[:1], x.dtype):
        return NotImplemented
    padding, algorithm = _parsed_padding(padding, data_format, weight.ndim - 2)
    return _conv(x, weight, bias, stride, padding, algorithm, dilation, groups, data_format)


@KERNELS.rule()
def conv2d(
    input: Value,
    filter: Value,
    strides: Integers,
    paddings: Integers,
    padding_algorithm: str,
    dilations: Integers,
    groups: int,
    data_format: str,
) -> Value:
    return _conv(
        input, filter, None, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


@KERNELS.rule("conv3d", "depthwise_conv2d")
def _conv_with_groups_first(
    input: Value,
    filter: Value,
    strides: Integers,
    paddings: Integers,
    padding_algorithm: str,
    groups: int,
    dilations: Integers,
    data_format: str,
) -> Value:
    return conv2d(
        input, filter, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


@KERNELS.rule("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose")
def conv_transpose(
    x: Value,
    filter: Value,
    strides: Integers,
    paddings: Integers,
    output_padding: Integers,
    output_size: Integers,
    padding_algorithm: str,
    groups: int,
    dilations: Integers,
    data_format: str,
    bias: Value | None = None,
) -> Value:
    kernel, rank = filter.shape[2:], filter.ndim - 2
    strides = _steps(strides, rank)
    dilations = _steps(1 if padding_algorithm == "SAME" else dilations, rank)
    wanted = [] if output_size is None else as_dims(output_size)

    def convolve(x: Value) -> Value:
        widths = _widths(x.shape[2:], kernel, strides, paddings, padding_algorithm)
        extra: Sequence[Dim] = _steps(output_padding or 0, rank)
        if wanted:
            axes = zip(x.shape[2:], strides, widths, dilations, kernel, strict=True)
            least = [(n - 1) * step - sum(w) + gap * (k - 1) + 1 for n, step, w, gap, k in axes]
            sizes = wanted * rank if len(wanted) == 1 else wanted
            extra = [size - low for size, low in zip(sizes, least, strict=True)]
        require(all(width >= 0 for width in extra), "the output size is too small")
        return ops.conv_transpose(
            x,
            filter,
            bias,
            strides=strides,
            padding=widths,
            output_padding=extra,
            dilations=dilations,
            groups=groups,
        )

    return channels_first(x, data_format, convolve)


@FUNCTIONS.rule(F.conv1d_transpose, F.conv2d_transpose, F.conv3d_transpose)
def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Integers,
    padding: object,
    output_padding: Integers,
    groups: int,
    dilation: Integers,
    output_size: Integers,
    data_format: str,
) -> Value:
    paddings, algorithm = _parsed_padding(padding, data_format, weight.ndim - 2)
    geometry = stride, paddings, output_padding, output_size, algorithm, groups, dilation
    return conv_transpose(x, weight, *geometry, data_format, bias)


@KERNELS.rule("pool2d", "pool3d", "lp_pool2d")
def pool(
    x: Value,
    kernel_size: Integers,
    strides: Integers,
    paddings: Integers,
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    norm_type: float | None = None,
) -> Value:
    def apply(x: Value) -> Value:
        if adaptive or global_pooling:
            if norm_type is not None:
                raise Unsupported("only fixed windows are supported")
            size = [1] * (x.ndim - 2) if global_pooling else as_dims(kernel_size)
            op = ops.adaptive_max_pool if pooling_type == "max" else ops.adaptive_avg_pool
            return op(x, size=size)
        geometry = _geometry(x, kernel_size, strides, paddings, padding_algorithm, ceil_mode)
        if pooling_type == "max" or math.isinf(norm_type or 0):
            peaks = ops.max_pool(x, **geometry, dilations=[1] * len(geometry["kernel"]))
            return _with_idle_windows(x, peaks, geometry, _LOWEST)
        if norm_type is not None:
            sums = ops.avg_pool(x**norm_type, **geometry, divisor=1)
            return _with_idle_windows(x, sums, geometry, 0.0) ** (1 / norm_type)
        means = _avg_pool(x, geometry, exclusive)
        return _with_idle_windows(x, means, geometry, math.nan if exclusive else 0.0)

    return channels_first(x, data_format, apply)


def _avg_pool(x: Value, geometry: _Window, exclusive: bool) -> Value:
    """Unless `exclusive`, Paddle counts as much padding at the end as there is at the start."""
    widths = geometry["padding"]
    if exclusive or all(before == after for before, after in widths):
        return ops.avg_pool(x, **geometry, count_include_pad=not exclusive)
    if geometry["ceil_mode"]:
        raise Unsupported("ceil_mode with uneven padding that counts", "Pass exclusive=True.")
    counted = [(before, dims.minimum(before, after)) for before, after in widths]
    x = ops.pad(x, widths=[*[(0, 0)] * (x.ndim - len(widths)), *counted])
    rest: Widths = [(0, pair[1] - done[1]) for pair, done in zip(widths, counted, strict=True)]
    uncounted: _Window = {**geometry, "padding": rest}
    return ops.avg_pool(x, **uncounted, count_include_pad=False)


def _geometry(
    x: Value,
    kernel_size: Integers,
    strides: Integers,
    paddings: Integers,
    algorithm: str,
    ceil_mode: bool,
) -> _Window:
    kernel, steps = as_dims(kernel_size), as_dims(strides)
    widths = _widths(x.shape[2:], tuple(kernel), steps, paddings, algorithm)
    for axis, (size, pair, step) in enumerate(zip(x.shape[2:], widths, steps, strict=True)):
        # Paddle rounds the count toward 0, which leaves one window that is cut to the input.
        # In ceil_mode the pool itself keeps one that overhangs by less than a step.
        overhang = kernel[axis] - size - sum(pair)
        least, limit = (step, 2 * step - 1) if ceil_mode else (1, step)
        if least <= overhang < limit:
            kernel[axis] -= overhang
    # Paddle runs a pool over one axis as one over two.
    first = int(x.ndim == 4 and (x.shape[2], kernel[0], widths[0]) == (1, 1, (0, 0)))
    return _Window(
        kernel=kernel[first:], strides=steps[first:], padding=widths[first:], ceil_mode=ceil_mode
    )


def _with_idle_windows(x: Value, pooled: Value, geometry: _Window, fill: float) -> Value:
    """In ceil_mode Paddle also keeps a last window that lies wholly in the padding."""
    if not geometry["ceil_mode"]:
        return pooled
    rank = len(geometry["kernel"])
    axes = zip(
        x.shape[-rank:], geometry["kernel"], geometry["strides"], geometry["padding"], strict=True
    )
    counts = [
        dims.ceil_divide(size + sum(pair) - window, step) + 1 for size, window, step, pair in axes
    ]
    widths = [(0, count - size) for count, size in zip(counts, pooled.shape[-rank:], strict=True)]
    return ops.pad(pooled, widths=[*[(0, 0)] * (x.ndim - rank), *widths], value=fill)


@KERNELS.rule("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    x: Value,
    kernel_size: Integers,
    strides: Integers,
    paddings: Integers,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    if adaptive or global_pooling:
        size = [1] * (x.ndim - 2) if global_pooling else as_dims(kernel_size)
        indices = ops.adaptive_max_pool_indices(x, size=size)
        return ops.adaptive_max_pool(x, size=size), ops.cast(indices, dtype="int32")
    geometry = _geometry(x, kernel_size, strides, paddings, "EXPLICIT", ceil_mode)
    ones = [1] * len(geometry["kernel"])
    pooled = ops.max_pool(x, **geometry, dilations=ones)
    if _with_idle_windows(x, pooled, geometry, _LOWEST) is not pooled:
        raise Unsupported("a window lies wholly in the padding", "Use less padding.")
    return pooled, ops.cast(ops.max_pool_indices(x, **geometry, dilations=ones), dtype="int32")


@KERNELS.rule()
def unfold(
    x: Value, kernel_sizes: Steps, strides: Steps, paddings: Steps, dilations: Steps
) -> Value:
    top, left, bottom, right = paddings
    windows = ops.pool_windows(
        x, kernel_sizes, strides, ((top, bottom), (left, right)), dilations, 0
    )
    columns = ops.transpose(windows, permutation=(0, 1, 4, 5, 2, 3))
    return ops.flatten(ops.flatten(columns, 1, 3), 2)


@KERNELS.rule()
def fold(
    x: Value,
    output_sizes: Integers,
    kernel_sizes: Steps,
    strides: Steps,
    paddings: Steps,
    dilations: Steps,
) -> Value:
    """Each element is added to the place from which `unfold` would have read it."""
    plane = as_dims(output_sizes)
    area = dims.product(plane)
    # Place 0 takes in what belongs to the padding.
    places = ops.reshape(ops.iota(size=area) + 1, shape=(1, 1, *plane))
    places = unfold(places, kernel_sizes, strides, paddings, dilations)
    batch, channels = x.shape[0], x.shape[1] // places.shape[1]
    require(dims.equal(x.shape[2], places.shape[2]), "there is another number of blocks")
    updates = ops.swap_axes(ops.reshape(x, shape=(batch * channels, places.size)), 0, 1)
    zeros = ops.full(shape=(area + 1, batch * channels), value=0, dtype=x.dtype)
    sums = ops.scatter(zeros, ops.flatten(places), updates, combine="add")
    sums = ops.swap_axes(ops.slice(sums, axis=0, start=1, size=area), 0, 1)
    return ops.reshape(sums, shape=(batch, channels, *plane))


@KERNELS.rule("unpool", "unpool3d")
def unpool(
    x: Value,
    indices: Value,
    _ksize: object,
    _strides: object,
    _padding: object,
    output_size: Integers,
    data_format: str,
) -> Value:
    """Paddle's code has worked out the size of the result."""
    require(data_format.startswith("NC"), "unpooling takes the channels first")
    shape = (*x.shape[:2], *as_dims(output_size))
    zeros = ops.flatten(ops.full(shape=shape, value=0, dtype=x.dtype), 2)
    filled = ops.scatter_elements(zeros, ops.flatten(indices, 2), ops.flatten(x, 2), axis=2)
    return ops.reshape(filled, shape=shape)
