"""Non-maximum suppression. Boxes are rows of x1, y1, x2, y2.

The boxes of several images or classes are one flat list, beside a vector with the group of each.
Functions that choose boxes return their positions, whose number depends on the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Literal, TypeVar

import numpy as np

from crossfx.ir import dims
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import primitive, require
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import full_like, iota
from crossfx.ir.ops.indexing import scatter, take
from crossfx.ir.ops.reduction import argsort, cummax, cumsum
from crossfx.ir.ops.selection import repeated_positions, true_positions
from crossfx.ir.specs import Shaped, TensorSpec

# How intersection over union is measured. Paddle's detection kernels use the last two, in which an
# inverted box has no area and an overlap of 0 / 0 suppresses. In "pixels" a side counts both ends.
Overlap = Literal["plain", "checked", "pixels"]
Tensor = TypeVar("Tensor", Value, np.ndarray)


def _overlap(a: Sequence[Tensor], b: Sequence[Tensor], kind: Overlap, lib: ModuleType) -> Tensor:
    """Of boxes that are given as four coordinates. `lib` is NumPy or the elementwise ops."""
    width, height = (lib.minimum(a[i + 2], b[i + 2]) - lib.maximum(a[i], b[i]) for i in (0, 1))
    if kind == "plain":
        shared = lib.where(width > 0, width, 0) * lib.where(height > 0, height, 0)
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    pixel = int(kind == "pixels")
    shared = (width + pixel) * (height + pixel)
    are_apart = (b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])
    return lib.where(are_apart, 0, shared / (_area(a, pixel, lib) + _area(b, pixel, lib) - shared))


def _area(box: Sequence[Tensor], pixel: int, lib: ModuleType) -> Tensor:
    width, height = box[2] - box[0], box[3] - box[1]
    return lib.where((width < 0) | (height < 0), 0, (width + pixel) * (height + pixel))


def box_area(boxes: Value, pixel: int) -> Value:
    """0 for an inverted box. `pixel` is added to each side."""
    return _area(_coordinates(boxes), pixel, el)


def _nms_mask(
    boxes: np.ndarray, groups: np.ndarray, *, threshold: float, overlap: Overlap
) -> np.ndarray:
    kept = np.ones(len(boxes), bool)
    ends = np.append(np.flatnonzero(np.diff(groups)) + 1, len(boxes))
    for index, box in enumerate(boxes):
        if kept[index]:
            rest = slice(index + 1, ends[np.searchsorted(ends, index, "right")])
            found = _overlap([*box[:, None]], [*boxes[rest].T], overlap, np).astype("float64")
            kept[rest] &= ~(found > threshold) if overlap == "plain" else found <= threshold
    return kept


@primitive(_nms_mask)
def nms_mask(
    boxes: Shaped, groups: Shaped, *, threshold: float, overlap: Overlap = "plain"
) -> TensorSpec:
    """Which boxes are left when each that is left removes the later ones that it overlaps by more.

    A box reaches only to the end of its run of equal `groups`.
    """
    el.common_dtype([boxes], ["float32", "float64"])
    el.common_dtype([groups], ["int64"])
    require(sh.same_shape(boxes.shape, (groups.size, 4)), "each group needs four coordinates")
    require(groups.ndim == 1 and overlap in ("plain", "checked", "pixels"), "it is not well formed")
    return TensorSpec(boxes.shape[:1], "bool")


def nms(
    boxes: Value, scores: Value, groups: Value | None, threshold: float, overlap: Overlap = "plain"
) -> Value:
    """The boxes that survive within their groups, best first. Ties go to the earlier."""
    require(dims.equal(boxes.shape[0], scores.size), "each box needs one score")
    order = argsort(scores, axis=0, descending=True)
    groups = full_like(order, 0) if groups is None else rows(el.cast(groups, dtype="int64"), order)
    by_group = argsort(groups, axis=0)
    sorted_boxes = rows(boxes, rows(order, by_group))
    kept = nms_mask(sorted_boxes, rows(groups, by_group), threshold=threshold, overlap=overlap)
    return rows(order, true_positions(scatter(kept, by_group, kept)))


def best_of_each(scores: Value, groups: Value, count: int) -> Value:
    """At most `count` of each group, or all if that is negative: by group, and then best first."""
    order = argsort(scores, axis=0, descending=True)
    order = rows(order, argsort(rows(groups, order), axis=0))
    return order if count < 0 else rows(order, true_positions(_ranks(rows(groups, order)) < count))


def matrix_decay(boxes: Value, groups: Value, overlap: Overlap, sigma: float | None) -> Value:
    """The factors by which Matrix NMS lowers scores, for boxes in the order of `best_of_each`.

    The decay is Gaussian if `sigma` is given, and otherwise linear.
    """
    ranks = _ranks(groups)
    later = repeated_positions(ranks)
    earlier = later + iota(size=later.size) - rows(cumsum(ranks, axis=0), later)
    first, second = (_coordinates(rows(boxes, side)) for side in (later, earlier))
    found = _overlap(first, second, overlap, el)
    zeros = full_like(sh.select(boxes, 1, 0), 0)
    own = rows(scatter(zeros, later, el.where(found > 0, found, 0), combine="max"), earlier)
    decay = (
        (1 - found) / (1 - own) if sigma is None else el.exp((own * own - found * found) * sigma)
    )
    return scatter(zeros + 1, later, el.where(decay < 1, decay, 1), combine="min")


def rows(x: Value, positions: Value) -> Value:
    return take(x, positions, axis=0)


def _ranks(groups: Value) -> Value:
    """The position of each element in its run of equal ones."""
    steps = iota(size=groups.size)
    return steps - cummax(el.where(groups != rows(groups, steps - 1), steps, 0), axis=0)


def _coordinates(boxes: Value) -> list[Value]:
    return [sh.select(boxes, -1, index) for index in range(4)]
