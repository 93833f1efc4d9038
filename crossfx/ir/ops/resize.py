"""Resampling: `resize` and `grid_sample`."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Literal

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32, require
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import iota, positions, scalar
from crossfx.ir.ops.indexing import take
from crossfx.ir.ops.reduction import sum_

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal["half_pixel", "align_corners", "asymmetric"]
Border = Literal["zeros", "border", "reflection"]
# A position to read, still as a float, and the weight of what is found there.
Tap = tuple[Value, Value | None]


@composite
@in_float32
def resize(
    x: Value,
    *,
    size: Sequence[Dim],
    mode: Mode,
    coordinates: Coordinates,
    ratios: Sequence[float | None] | None = None,
    antialias: bool = False,
) -> Value:
    """Resize the last axes of `x`.

    Output i reads at ``(i + 0.5) * ratio - 0.5`` (half_pixel), at ``i * ratio`` (asymmetric), or
    so that the end points meet (align_corners). A ratio is the input size over the output size,
    unless given. Nearest rounds down when asymmetric, and otherwise rounds half up.
    """
    require(mode == "nearest" or x.dtype in dtypes.FLOATS, f"{mode} resizing needs floats")
    # Positions are rounded as the frameworks round them, or nearest would pick other elements.
    dtype = "float32" if mode == "nearest" else x.dtype
    for axis in range(-1, -len(size) - 1, -1):
        length, count, given = x.shape[axis], size[axis], ratios[axis] if ratios else None
        if mode == "linear" and length == count and given is None:
            continue  # Weighting a neighbour by 0 would let its NaN in.
        if coordinates == "align_corners":
            ratio = (
                scalar(length - 1, dtype) / dims.maximum(count - 1, 1) * dims.minimum(count - 1, 1)
            )
        else:
            ratio = scalar(length, dtype) / count if given is None else scalar(given, dtype)
        steps = el.cast(iota(size=count), dtype=dtype)
        if antialias:
            widest = max(int(length) / max(int(count) - 1, 1), given or 1, 1)
            x = _filter(x, axis % x.ndim, (steps + 0.5) * ratio, ratio, widest, mode)
        else:
            x = _interpolate(x, axis % x.ndim, _resize_taps(steps, ratio, mode, coordinates))
    return x


def _resize_taps(steps: Value, ratio: Value, mode: Mode, coordinates: Coordinates) -> list[Tap]:
    source = (steps + 0.5 if coordinates == "half_pixel" else steps) * ratio
    if mode == "nearest":
        return [(el.floor(source + 0.5 if coordinates == "align_corners" else source), None)]
    source = source - 0.5 if coordinates == "half_pixel" else source
    return _taps(el.maximum(source, 0) if mode == "linear" else source, mode)


def _taps(source: Value, mode: Mode) -> list[Tap]:
    if mode == "nearest":
        return [(el.round_(source), None)]
    left = el.floor(source)
    fraction = source - left
    if mode == "linear":
        return [(left, 1 - fraction), (left + 1, fraction)]
    return [(left + offset, _cubic(abs(fraction - offset), -0.75)) for offset in (-1, 0, 1, 2)]


def _cubic(distance: Value, a: float) -> Value:
    """Keys' cubic convolution kernel."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return el.where(distance <= 1, near, el.where(distance < 2, far, 0))


def _interpolate(x: Value, axis: int, taps: Sequence[Tap]) -> Value:
    terms = []
    for position, weight in taps:
        picked = take(x, el.cast(position, dtype="int64"), axis=axis)
        terms.append(picked if weight is None else picked * sh.along(weight, axis, x.ndim))
    return functools.reduce(operator.add, terms)


def _filter(x: Value, axis: int, centres: Value, ratio: Value, widest: float, mode: Mode) -> Value:
    """Antialiasing: when shrinking, the kernel stretches over all the inputs that it replaces."""
    reach = 1 if mode == "linear" else 2
    stretch = el.maximum(ratio, 1)
    centres = sh.unsqueeze(centres, 1)
    first = el.maximum(el.trunc(centres - stretch * reach + 0.5), 0)
    end = el.minimum(el.trunc(centres + stretch * reach + 0.5), x.shape[axis])
    source = first + el.cast(iota(size=2 * math.ceil(widest * reach) + 1), dtype=x.dtype)
    distance = abs((source - centres + 0.5) / stretch)
    weights = el.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, -0.5)
    weights = el.where(source < end, weights, 0)
    total = sum_(weights, axes=[1], keepdims=True)
    weights = el.where(total == 0, 0, weights / total)
    spread = (*source.shape, *[1] * (x.ndim - axis - 1))
    terms = take(x, el.cast(source, dtype="int64"), axis=axis) * sh.reshape(weights, shape=spread)
    return sum_(el.where(sh.reshape(source < end, shape=spread), terms, 0), axes=[axis + 1])


@composite
@in_float32
def grid_sample(x: Value, grid: Value, *, mode: Mode, border: Border, align_corners: bool) -> Value:
    """Read `x` [batch, channels, ...] at `grid` [batch, ..., axes]: last axis first, -1 to 1."""
    plane = x.shape[2:]
    require(grid.ndim == x.ndim and grid.shape[-1] == len(plane), "the grid has another rank")
    require(1 <= len(plane) <= 3, "there must be one to three spatial axes")
    axes = []
    for axis, length in enumerate(plane):
        unit = sh.select(grid, -1, len(plane) - 1 - axis) + 1
        source = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        bring_in = functools.partial(_bring_in, length=length, border=border, corners=align_corners)
        if mode == "cubic":
            axes.append([(bring_in(position), weight) for position, weight in _taps(source, mode)])
        else:
            axes.append(_taps(bring_in(source), mode))
    pixels = sh.flatten(sh.move_axis(x, 1, -1), 0, -2)
    terms = [_sample(pixels, plane, corner) for corner in itertools.product(*axes)]
    return sh.move_axis(functools.reduce(operator.add, terms), -1, 1)


def _bring_in(source: Value, length: Dim, border: Border, corners: bool) -> Value:
    if border == "zeros":
        return source
    if border == "reflection":
        low, span = (0.0, dims.maximum(length - 1, 1)) if corners else (-0.5, length)
        source = span - abs(el.fmod(abs(source - low), 2 * span) - span) + low
    return el.minimum(el.where(source > 0, source, 0), length - 1)


def _sample(pixels: Value, plane: Shape, corner: Sequence[Tap]) -> Value:
    """One tap on each axis. A position outside the image reads zero."""
    offset = positions(corner[0][0].shape, 0)
    insides = []
    for (position, _), length in zip(corner, plane, strict=True):
        insides.append((position >= 0) & (position <= length - 1))
        offset = offset * length + el.cast(el.where(insides[-1], position, 0), dtype="int64")
    inside = sh.unsqueeze(functools.reduce(operator.and_, insides), -1)
    found = el.where(inside, take(pixels, offset, axis=0), 0)
    weights = [weight for _, weight in corner if weight is not None]
    return found * sh.unsqueeze(functools.reduce(operator.mul, weights), -1) if weights else found
