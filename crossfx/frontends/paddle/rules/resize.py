"""Interpolation and grid sampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from paddle.nn.functional import common as paddle_common

from crossfx.errors import Unsupported
from crossfx.frontends.paddle import const_eval, numbers
from crossfx.frontends.paddle.const_eval import as_number
from crossfx.frontends.paddle.rules.operands import (
    Integer,
    Integers,
    Number,
    as_dim,
    as_dims,
    channels_first,
)
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require
from crossfx.ir.dims import Dim, SymDim
from crossfx.ir.ops.resize import Border, Coordinates, Mode

_MODES: dict[str, Mode] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_LARGEST_STRIDE = 1024
_RANKS = {"nearest": (4, 5), "linear": (3,), "bilinear": (4,), "trilinear": (5,), "bicubic": (4,)}


def _resize(
    x: Value,
    size: Sequence[Dim] | None,
    scales: Sequence[float] | None,
    method: str,
    align_corners: bool,
    align_mode: int,
) -> Value:
    """To `size` if it is given, and otherwise by `scales`."""
    mode = _MODES[method]
    ratios: list[float | None] | None = None
    if size is None:
        size = [_scaled(length, s) for length, s in zip(x.shape[2:], scales or (), strict=True)]
        pairs = zip(x.shape[2:], size, scales or (), strict=True)
        if not align_corners and not all(_is_exact(*each) for each in pairs):
            ratios = [float(np.float32(1 / np.float32(scale))) for scale in scales or ()]
    if x.shape[2:] == tuple(size):
        return x
    if method in ("bilinear", "bicubic") and not align_corners:
        ratios = ratios or [None] * len(size)
        for axis, count in enumerate(size):
            if _may_shrink_to_one(x.shape[axis + 2], count):
                x, ratios[axis] = _with_single_output(x, axis + 2, count, mode, ratios[axis])
        ratios = ratios if any(ratio is not None for ratio in ratios) else None
    is_asymmetric = mode == "nearest" or (mode == "linear" and align_mode == 1)
    coordinates: Coordinates = "asymmetric" if is_asymmetric else "half_pixel"
    coordinates = "align_corners" if align_corners else coordinates
    return ops.resize(x, size=size, mode=mode, coordinates=coordinates, ratios=ratios)


def _may_shrink_to_one(length: Dim, count: Dim) -> bool:
    """Sizes that are computed from one symbol grow with it, so only small values need trying."""
    if length == 1 or dims.bounds(count)[0] > 1:
        return False
    names = dims.symbols_of(length) | dims.symbols_of(count)
    if len(names) != 1:
        return True
    for value in range(1, _LARGEST_STRIDE):
        sizes = dict.fromkeys(names, value)
        if dims.evaluate(count, sizes) > 1:
            return False
        if dims.evaluate(length, sizes) > 1:
            break
    return True


def _with_single_output(
    x: Value, axis: int, count: Dim, mode: str, ratio: float | None
) -> tuple[Value, float | None]:
    """In two dimensions, Paddle reads an axis with one output at its start and not its middle."""
    if mode == "linear" and isinstance(count, SymDim):
        rows = ops.iota(size=x.shape[axis]) * dims.minimum(count - 1, 1)
        return ops.take(x, rows, axis=axis), ratio
    return x, 0.0 if dims.equal(count, 1) else ratio


def _scaled(length: Dim, scale: float) -> Dim:
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale))
    return as_dim(math.floor(numbers.wrap(length) * scale))


def _is_exact(length: Dim, size: Dim, scale: float) -> bool:
    numerator, denominator = float(scale).as_integer_ratio()
    return length * numerator == size * denominator


@FUNCTIONS.rule(paddle_common._interpolate_wrapper)
def _interpolate(
    x: Value,
    size: object,
    scale_factor: Any,
    mode: str,
    align_corners: bool,
    align_mode: int,
    data_format: str | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Value:
    """Paddle's code makes plain numbers of the sizes. It is left to reject what is not valid."""
    is_valid = x.ndim in _RANKS.get(mode.lower(), ()) and (size is None) != (scale_factor is None)
    # For these Paddle takes the sizes from the wrong axes, as its own code then does here.
    is_misread = recompute_scale_factor and (data_format or "").upper().endswith("C")
    if not is_valid or is_misread or antialias or (align_corners and mode.lower() == "nearest"):
        return NotImplemented

    def resize(x: Value) -> Value:
        if size is not None:
            return _resize(x, as_dims(size), None, mode.lower(), align_corners, align_mode)
        scales = _scales(scale_factor, x.ndim - 2)
        sizes = None
        if recompute_scale_factor:
            lengths = map(numbers.wrap, x.shape[2:])
            sizes = as_dims([math.floor(n * s) for n, s in zip(lengths, scales, strict=True)])
        return _resize(x, sizes, scales, mode.lower(), align_corners, align_mode)

    return channels_first(x, data_format or "NC", resize)


def _scales(scale: Number | Sequence[Number], rank: int) -> list[float]:
    if isinstance(scale, Value):
        scale = const_eval.fixed_elements(scale, "the scale of an interpolation").tolist()
    scales = [float(as_number(s)) for s in (scale if isinstance(scale, list | tuple) else [scale])]
    require(min(scales) > 0, "a scale must be positive")
    return scales * rank if len(scales) == 1 else scales


@KERNELS.rule(*(f"{method}_interp" for method in _MODES))
def interp(
    x: Value,
    out_size: Value | None,
    size_tensor: Sequence[Value] | None,
    scale_tensor: Value | None,
    data_format: str,
    out_d: Integer,
    out_h: Integer,
    out_w: Integer,
    scale: Sequence[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Value:
    rank = x.ndim - 2
    size = size_tensor if size_tensor else out_size
    factors = scale if scale_tensor is None else scale_tensor
    is_scaled = size is None and (isinstance(factors, Value) or (factors and factors[0] > 0))
    sizes = None if is_scaled else as_dims([out_d, out_h, out_w][-rank:] if size is None else size)
    scales = _scales(factors, rank) if is_scaled else None
    return channels_first(
        x,
        data_format,
        lambda x: _resize(x, sizes, scales, interp_method, align_corners, align_mode),
    )


@KERNELS.rule()
def grid_sample(
    x: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: Border = "zeros",
    align_corners: bool = True,
) -> Value:
    require(mode in ("bilinear", "nearest"), f"{mode!r} is no mode of grid_sample")
    require(padding_mode in ("zeros", "border", "reflection"), f"{padding_mode!r} is no padding")
    return ops.grid_sample(
        x, grid, mode=_MODES[mode], border=padding_mode, align_corners=bool(align_corners)
    )


@KERNELS.rule()
def affine_grid(input: Value, output_shape: Integers, align_corners: bool = True) -> Value:
    plane = as_dims(output_shape)[2:]
    coordinates = [ops.full(shape=plane, value=1, dtype=input.dtype)]
    for axis, size in enumerate(plane):
        twice = ops.cast(ops.positions(tuple(plane), axis) * 2, dtype=input.dtype)
        unit = twice / dims.maximum(size - 1, 1) if align_corners else (twice + 1) / size
        coordinates.insert(0, ops.broadcast_to(unit - 1, shape=plane))
    points = ops.flatten(ops.stack(coordinates, -1), 0, -2)
    grid = points @ ops.swap_axes(input, 1, 2)
    return ops.reshape(grid, shape=(input.shape[0], *plane, len(plane)))


@KERNELS.rule()
def interp_antialias(
    x: Value,
    out_size: Value | None,
    size_tensor: Sequence[Value] | None,
    scale_tensor: Value | None,
    data_format: str,
    _out_d: object,
    out_h: Integer,
    out_w: Integer,
    scale: Sequence[float],
    interp_method: str,
    align_corners: bool,
    _align_mode: int,
) -> Value:
    if align_corners or scale_tensor is not None or (scale and scale[0] > 0):
        raise Unsupported("antialiasing needs a size, and align_corners=False")
    size = size_tensor if size_tensor else [out_h, out_w] if out_size is None else out_size
    resize = functools.partial(
        ops.resize,
        size=as_dims(size),
        mode=_MODES[interp_method],
        coordinates="half_pixel",
        antialias=True,
    )
    return channels_first(x, data_format, resize)
