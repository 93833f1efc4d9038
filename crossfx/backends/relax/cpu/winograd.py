"""When a convolution is worth the Winograd transform F(2, 3), and its schedule then."""

from __future__ import annotations

import functools

import numpy as np

from crossfx.backends.relax.cpu import products
from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.geometry import Geometry
from crossfx.backends.relax.cpu.kernels.template import Axis, Bound
from crossfx.backends.relax.cpu.kernels.winograd import FILTER_TRANSFORM, TransformedAxis, Winograd
from crossfx.backends.relax.cpu.launch import (
    DimAxis,
    KernelCall,
    loops_over,
)
from crossfx.backends.relax.cpu.memory import LayoutCache, array_of, dtype_of, is_constant
from crossfx.backends.relax.cpu.processor import Processor
from crossfx.backends.relax.cpu.views import View, channels_last, typical
from crossfx.ir import dims
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.passes.constants import weight_of

# With fewer channels the transforms cost what they save, by the number of axes that they are along.
_FEWEST_CHANNELS = {1: 64, 2: 16}
# With fewer patches, fetching the filters, which grow by 4/3 along each axis, is most of a layer's
# time. That comes sooner where wide vectors make the arithmetic quick.
_FEWEST_PATCHES, _FEWEST_PATCHES_PER_LANE = 16, 1.5
# Patches that overhang the image leave more than this share of the multiplications.
_LARGEST_SHARE = 0.75


def axes_to_transform(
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
    lanes = processor.lanes(dtype_of(weight))
    pays = (
        min(weight.shape[:2]) >= max(_FEWEST_CHANNELS[len(axes)], lanes)
        and patches >= max(_FEWEST_PATCHES, _FEWEST_PATCHES_PER_LANE * lanes)
        and patches * 4 ** len(axes) <= _LARGEST_SHARE * outputs * 3 ** len(axes)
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


def convolve(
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
    image, counters = geometry.overhanging(image, memory)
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
