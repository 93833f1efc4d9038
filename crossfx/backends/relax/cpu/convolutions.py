"""Schedules for convolutions. Results are channels-last, and later nodes follow suit."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from crossfx.backends.relax.cpu import nests, products
from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.kernels.depthwise import Depthwise, FilterRow
from crossfx.backends.relax.cpu.kernels.template import Axis, Bound
from crossfx.backends.relax.cpu.kernels.winograd import FILTER_TRANSFORM, TransformedAxis, Winograd
from crossfx.backends.relax.cpu.launch import (
    DimAxis,
    KernelCall,
    is_worth_threads,
    loop_over,
    loops_over,
)
from crossfx.backends.relax.cpu.memory import LayoutCache, array_of, dtype_of, is_constant
from crossfx.backends.relax.cpu.processor import Processor
from crossfx.backends.relax.cpu.views import View, channels_last, typical
from crossfx.ir import dims, ops
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.passes.constants import weight_of

# A longer row of taps is not unrolled.
_MOST_ROW_TAPS = 32
# With fewer channels the transforms cost what they save, by the number of axes that they are along.
_WINOGRAD_CHANNELS = {1: 64, 2: 16}
# With fewer patches the filters, which grow by 4/3 along each, are most of a layer's time.
_WINOGRAD_PATCHES = 16
# Patches that overhang the image leave more than this share of the multiplications.
_WINOGRAD_SHARE = 0.75
_SHORT_RUN = 4
_RUNS = (7, 8, _SHORT_RUN)


@attrs.frozen
class Geometry:
    strides: tuple[int, ...]
    padding: tuple[Shape, ...]
    dilations: tuple[int, ...]
    groups: int

    def windows(self, image: View, plane: Shape, kernel: Shape) -> View:
        """[batch, channels, ...] as [batch, channels, *plane, *kernel]."""
        for axis, (count, size) in enumerate(zip(plane, kernel, strict=True)):
            image = image.windows(axis + 2, count, size, self.strides[axis], self.dilations[axis])
        return image


def convolve(
    image: View, weight: View, geometry: Geometry, epilogue: Expression, memory: LayoutCache
) -> View:
    channels, taps = image.shape[1], weight.shape[-1]
    lanes = nests.fitting_lanes(channels, memory.processor.lanes(dtype_of(image)))
    is_depthwise = geometry.groups == channels == weight.shape[0] and lanes > 1
    is_short = isinstance(taps, int) and taps <= _MOST_ROW_TAPS
    if is_depthwise and is_short:
        return _depthwise(image, weight, geometry, epilogue, memory, lanes)
    if axes := _winograd_axes(weight, geometry, epilogue.shape, memory.processor):
        return _winograd(image, weight, geometry, epilogue, memory, axes)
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


def _winograd_axes(
    weight: View, geometry: Geometry, shape: Shape, processor: Processor
) -> dict[int, int]:
    """The axes that are worth transforming, if any, each with its dilation."""
    if geometry.groups != 1 or not is_constant(weight):
        return {}
    steps = zip(weight.shape[2:], geometry.strides, geometry.dilations, strict=True)
    fit = [(axis, gap) for axis, (*step, gap) in enumerate(steps, 2) if step == [3, 1]]
    axes = dict([(axis, gap) for axis, gap in fit if shape[axis] != 1][-2:])
    if not axes:
        return {}
    patches, outputs = typical(_patch_count(shape, axes)), typical(dims.product(shape) // shape[1])
    fewest = max(_WINOGRAD_CHANNELS[len(axes)], processor.lanes(dtype_of(weight)))
    pays = (
        min(weight.shape[:2]) >= fewest
        and patches >= _WINOGRAD_PATCHES
        and patches * 4 ** len(axes) <= _WINOGRAD_SHARE * outputs * 3 ** len(axes)
    )
    return axes if pays and _survives_transform(weight, tuple(axes)) else {}


def _survives_transform(weight: View, axes: tuple[int, ...]) -> bool:
    """The transform mixes a filter's taps, so an input would leak past a tap that masks it."""
    filters = array_of(weight)
    taps_in_use = np.count_nonzero(filters, axis=axes)
    return bool(np.isfinite(filters).all() and np.isin(taps_in_use, (0, 3 ** len(axes))).all())


def _patch_count(shape: Shape, axes: dict[int, int]) -> Dim:
    return dims.product(
        dims.ceil_divide(size, 2 * axes[axis]) * axes[axis] if axis in axes else size
        for axis, size in enumerate(shape)
        if axis != 1
    )


def _winograd(
    image: View,
    weight: View,
    geometry: Geometry,
    epilogue: Expression,
    memory: LayoutCache,
    axes: dict[int, int],
) -> View:
    ndim, (_, width, *plane), channels = len(image.shape), epilogue.shape, weight.shape[1]
    others = [axis for axis in range(2, ndim) if axis not in axes]
    filters = array_of(weight).transpose(*axes, *others, 1, 0).reshape(3 ** len(axes), -1)
    transform = functools.reduce(np.kron, [np.array(FILTER_TRANSFORM)] * len(axes))
    spectra = (transform.astype(filters.dtype) @ filters).reshape(len(transform), -1, int(width))
    sizes = _patch_count(epilogue.shape, axes), width, spectra.size // width
    tile = products.choose_tile(*sizes, dtype_of(image), memory.processor)
    image, counters = _with_overhang(image, geometry, memory)
    windows, *positions = (
        geometry.windows(view, tuple(plane), weight.shape[2:])
        for view in (image.sliced(1, 0, width, step=0), *(counter for counter, _ in counters))
    )
    result = View.dense(None, epilogue.shape, channels_last(ndim))
    views = [
        result,
        windows,
        View(memory.packed(memory.view_of(weight_of(spectra)), 0, tile.columns).storage, (), ()),
        View(weight_of(np.sign(filters).astype("int8").ravel()), result.shape[:2], (0, 1)),
        *positions,
        *epilogue.views,
    ]
    call, shape = KernelCall(), windows.shape
    bounds = {a: Bound(a + 2, call.size(length)) for a, (_, length) in enumerate(counters, 2)}

    def along(axis: int) -> Axis:
        return call.axis(DimAxis(shape[axis], tuple(view.stride_along(axis) for view in views)))

    template = Winograd(
        accesses=call.accesses(views),
        images=call.axes(loops_over(views, shape, [0, *others])),
        plane=tuple(
            TransformedAxis(along(axis), call.size(gap, fixed=[1]), bounds[axis])
            for axis, gap in axes.items()
        ),
        taps=call.axes(loops_over(views, shape, [ndim - 2 + axis for axis in others])),
        bounds=tuple(bounds[axis] for axis in others),
        filters=along(1),
        channels=call.extent(channels),
        epilogue=epilogue.formula(call, 4 + len(counters)),
        tile=tile,
    )
    return call.launch(template, result, epilogue.dtype)


def _with_overhang(
    image: View, geometry: Geometry, memory: LayoutCache
) -> tuple[View, list[tuple[View, Dim]]]:
    """The image with contiguous channels and padding that is not stored, and its bounds."""
    ndim = len(image.shape)
    if not image.is_contiguous_along(1):
        image = memory.copied(image, channels_last(ndim))
    return image.overhanging(((0, 0), (0, 0), *geometry.padding), range(2, ndim))


def _depthwise(
    image: View,
    weight: View,
    geometry: Geometry,
    epilogue: Expression,
    memory: LayoutCache,
    lanes: int,
) -> View:
    ndim, plane, kernel = len(image.shape), epilogue.shape[2:], weight.shape[2:]
    image, bounds = _with_overhang(image, geometry, memory)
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
