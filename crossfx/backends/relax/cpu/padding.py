"""Spares a convolution its multiplications by padding, on an image that is small for its reach."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import attrs
import numpy as np

from crossfx.ir import nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.passes.constants import array_of, is_known, weight_of

# A convolution is split into its taps only if that leaves at most this share of the work,
_MOST_LEFT = 0.75
# each has so many channels that adding up their results costs little,
_FEWEST_CHANNELS = 128
# and they are few.
_MOST_TAPS = 9


@attrs.frozen
class _Tap:
    """Along one axis, it lies inside the image for `count` outputs from `first` on."""

    index: int
    first: int
    count: int


def skip_padding(graph: CanonicalGraph) -> CanonicalGraph:
    """`graph` must have been simplified, so that its filters are weights."""
    convolutions = (node for node in graph.walk() if node.target is ops.conv)
    found = {node: taps for node in convolutions if (taps := _live_taps(node))}
    split = {node for node, taps in found.items() if _is_worth_splitting(node, taps)}
    cropped = {node for node, taps in found.items() if _has_idle_taps(node, taps)}

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Value | None:
        if node not in split and node not in cropped:
            return None
        x, weight, bias = args
        if not is_known(weight) or not np.isfinite(array_of(weight)).all():
            return None  # Padding times an infinity is NaN.
        if node in cropped and node not in split:
            return _convolve(node, x, array_of(weight), bias, found[node])
        boxes = itertools.product(*found[node])
        terms = [_one_tap(node, x, array_of(weight), box) for box in boxes]
        terms += [] if bias is None else [ops.along(bias, 1, x.ndim)]
        return functools.reduce(operator.add, terms)

    return rewrite(graph, visit) if split or cropped else graph


def _live_taps(conv: Node) -> list[list[_Tap]] | None:
    """For each axis, the taps that ever read the image. None unless each axis has some."""
    image, kernel, plane = (used.tensor_spec.shape[2:] for used in (*conv.args[:2], conv))
    geometry = [conv.kwargs[key] for key in ("strides", "padding", "dilations")]
    if nest.leaves((image, kernel, geometry), SymDim):
        return None
    axes = []
    for length, size, outputs, step, (before, _), gap in zip(
        image, kernel, plane, *geometry, strict=True
    ):
        taps = []
        for index in range(size):
            offset = index * gap - before
            first, end = max(-(offset // step), 0), min(-((offset - length) // step), outputs)
            taps += [_Tap(index, first, end - first)] * (first < end)
        axes.append(taps)
    return axes if all(axes) else None


def _has_idle_taps(conv: Node, axes: list[list[_Tap]]) -> bool:
    spans = tuple(taps[-1].index - taps[0].index + 1 for taps in axes)
    return spans != conv.args[1].tensor_spec.shape[2:]


def _is_worth_splitting(conv: Node, axes: list[list[_Tap]]) -> bool:
    channels, count = conv.args[1].tensor_spec.shape[1], math.prod(map(len, axes))
    left = math.prod(sum(tap.count for tap in taps) for taps in axes)
    return (
        max(conv.kwargs["dilations"]) > 1
        and isinstance(channels, int)
        and channels >= _FEWEST_CHANNELS
        and count <= _MOST_TAPS
        and left <= _MOST_LEFT * count * math.prod(map(int, conv.tensor_spec.shape[2:]))
    )


def _one_tap(conv: Node, x: Value, filters: np.ndarray, box: tuple[_Tap, ...]) -> Value:
    """Its terms where it lies inside the image, and zeros around them."""
    inside = _convolve(conv, x, filters, None, [[tap] for tap in box], box)
    sizes = zip(box, conv.tensor_spec.shape[2:], strict=True)
    widths = [(tap.first, size - tap.first - tap.count) for tap, size in sizes]
    return ops.pad(inside, widths=[(0, 0), (0, 0), *widths], value=0.0)


def _convolve(
    conv: Node,
    x: Value,
    filters: np.ndarray,
    bias: Value | None,
    axes: list[list[_Tap]],
    outputs: tuple[_Tap, ...] | None = None,
) -> Value:
    """`conv` with only the taps in `axes`, at all its outputs or at those of `outputs`."""
    padding = []
    for axis, taps in enumerate(axes):
        step, gap = conv.kwargs["strides"][axis], conv.kwargs["dilations"][axis]
        first, count = 0, int(conv.tensor_spec.shape[axis + 2])
        if outputs:
            first, count = outputs[axis].first, outputs[axis].count
        origin, length = first * step - conv.kwargs["padding"][axis][0], int(x.shape[axis + 2])
        start = origin + taps[0].index * gap
        end = origin + (count - 1) * step + taps[-1].index * gap + 1
        padding.append((max(-start, 0), max(end - length, 0)))
        x = ops.slice(x, axis=axis + 2, start=max(start, 0), size=min(end, length) - max(start, 0))
    window = [slice(taps[0].index, taps[-1].index + 1) for taps in axes]
    return ops.conv(
        x, weight_of(filters[:, :, *window]), bias, **{**conv.kwargs, "padding": padding}
    )
