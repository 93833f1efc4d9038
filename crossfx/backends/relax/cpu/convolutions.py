"""Schedules for convolutions. Results are channels-last, and later nodes follow suit."""

from __future__ import annotations

from crossfx.backends.relax.cpu import nests, products, winograd
from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.geometry import Geometry
from crossfx.backends.relax.cpu.kernels.depthwise import Depthwise, FilterRow
from crossfx.backends.relax.cpu.kernels.template import Bound
from crossfx.backends.relax.cpu.launch import (
    KernelCall,
    is_worth_threads,
    loop_over,
    loops_over,
)
from crossfx.backends.relax.cpu.memory import LayoutCache, dtype_of
from crossfx.backends.relax.cpu.processor import Processor
from crossfx.backends.relax.cpu.views import View, channels_last, typical
from crossfx.ir import dims, ops
from crossfx.ir.dims import Dim

# A longer row of taps is not unrolled.
_MOST_ROW_TAPS = 32
_SHORT_RUN = 4
_RUNS = (7, 8, _SHORT_RUN)


def convolve(
    image: View, weight: View, geometry: Geometry, epilogue: Expression, memory: LayoutCache
) -> View:
    channels, taps = image.shape[1], weight.shape[-1]
    lanes = nests.fitting_lanes(channels, memory.processor.lanes(dtype_of(image)))
    is_depthwise = geometry.groups == channels == weight.shape[0] and lanes > 1
    is_short = isinstance(taps, int) and taps <= _MOST_ROW_TAPS
    if is_depthwise and is_short:
        return _depthwise(image, weight, geometry, epilogue, memory, lanes)
    if axes := winograd.axes_to_transform(weight, geometry, epilogue.shape, memory.processor):
        return winograd.convolve(image, weight, geometry, epilogue, memory, axes)
    return _as_product(image, weight, geometry, epilogue, memory)


def overlap_add(patches: View, epilogue: Expression, memory: LayoutCache) -> View:
    """Position q and phase r take element ``j * stride + r`` of the patch at ``q - j``."""
    rank = (len(patches.shape) - 3) // 2
    plane, kernel = patches.shape[3 : 3 + rank], patches.shape[3 + rank :]
    steps = epilogue.shape[4::2]
    shape = (*epilogue.shape, *map(dims.ceil_divide, kernel, steps))
    strides = [*patches.strides[:3], *[0] * (3 * rank)]
    bounds = []
    for axis, step in enumerate(steps):
        position, phase, lag = 3 + 2 * axis, 4 + 2 * axis, 3 + 2 * rank + axis
        along_plane, along_kernel = patches.strides[3 + axis], patches.strides[3 + rank + axis]
        strides[position], strides[phase] = along_plane, along_kernel
        strides[lag] = along_kernel * step - along_plane
        bounds.append((View.counter(shape, {position: 1, lag: -1}), plane[axis]))
        if kernel[axis] % step != 0:
            bounds.append((View.counter(shape, {phase: 1, lag: step}), kernel[axis]))
    terms = View(patches.storage, shape, tuple(strides), patches.offset)
    reduction = nests.Reduction(ops.sum, Expression.copy_of(terms, dtype_of(patches)), bounds)
    order = (0, *range(3, 3 + 2 * rank), 1, 2)
    return nests.compute(epilogue, order, memory.processor, reduction)


def _as_product(
    image: View, weight: View, geometry: Geometry, epilogue: Expression, memory: LayoutCache
) -> View:
    batch, filters, *plane = epilogue.shape
    _, depth, *kernel = weight.shape
    ndim, groups = len(image.shape), geometry.groups
    transposes = typical(depth) >= products.WORTH_TRANSPOSING and not image.is_contiguous_along(1)
    order = channels_last(ndim) if transposes else image.order
    if any(pair != (0, 0) for pair in geometry.padding):
        inside = Expression.copy_of(image, dtype_of(image))
        image = memory.padded(inside, ((0, 0), (0, 0), *geometry.padding), 0, order)
    elif transposes:
        image = memory.copied(image, order)

    def by_group(view: View, size: Dim) -> View:
        """[batch, groups * size, *plane, ...] as [batch, groups, *plane, ..., size]."""
        view = view.split(1, (groups, size), (size, 1))
        return view.transposed([0, 1, *range(3, len(view.shape)), 2])

    left = by_group(geometry.windows(image, tuple(plane), tuple(kernel)), depth)
    width = filters // groups
    right = weight.split(0, (batch, groups, *plane, width), (0, width, *[0] * len(plane), 1))
    right = right.transposed([*range(ndim), *range(ndim + 2, len(right.shape)), ndim + 1, ndim])
    result = View.dense(None, epilogue.shape, channels_last(ndim))
    views = [by_group(view, width) for view in (result, *epilogue.views)]
    return products.multiply(products.Contraction(left, right, views), epilogue, result, memory)


def _depthwise(
    image: View,
    weight: View,
    geometry: Geometry,
    epilogue: Expression,
    memory: LayoutCache,
    lanes: int,
) -> View:
    ndim, plane, kernel = len(image.shape), epilogue.shape[2:], weight.shape[2:]
    image, bounds = geometry.overhanging(image, memory)
    windows = geometry.windows(image, plane, kernel)
    counters = [geometry.windows(counter, plane, kernel) for counter, _ in bounds]
    weight = memory.copied(weight, (*range(1, ndim), 0))
    strides = (0, weight.strides[0], *[0] * len(plane), *weight.strides[2:])
    filters = View(weight.storage, windows.shape, strides)
    result = View.dense(None, epilogue.shape, channels_last(ndim))
    views = [result, windows, filters, *counters, *epilogue.views]
    call, shape = KernelCall(), windows.shape
    *others, last = (Bound(i, call.size(length)) for i, (_, length) in enumerate(bounds, 3))
    run, lanes = _register_block(shape[1], plane[-1], int(kernel[-1]), lanes, memory.processor)
    pitch = call.size(image.strides[-1])
    template = Depthwise(
        accesses=call.accesses(views),
        lines=call.axes(loops_over(views, shape, [0, *range(2, ndim - 1)])),
        pixels=call.axis(loop_over(views, shape, ndim - 1)),
        channels=call.axis(loop_over(views, shape, 1)),
        taps=call.axes(loops_over(views, shape, range(ndim, len(shape) - 1))),
        bounds=tuple(others),
        row=FilterRow(int(kernel[-1]), geometry.strides[-1], geometry.dilations[-1], pitch, last),
        epilogue=epilogue.formula(call, 3 + len(counters)),
        dtype=dtype_of(image),
        run=run,
        lanes=lanes,
        parallel=is_worth_threads(*shape),
    )
    return call.launch(template, result, epilogue.dtype)


def _register_block(
    channels: Dim, width: Dim, taps: int, lanes: int, processor: Processor
) -> tuple[int, int]:
    """The pixels and channels whose sums are held in registers, beside a row of the filter."""
    # Two vectors use whole cache lines, and halve the tests for the image's edge.
    if typical(channels) >= 2 * lanes and 2 * (_SHORT_RUN + taps + 1) <= processor.registers:
        return _SHORT_RUN, 2 * lanes
    if not isinstance(width, int):
        return _RUNS[0], lanes
    return min(_RUNS, key=lambda run: dims.ceil_divide(width, run) * (run + 1)), lanes
