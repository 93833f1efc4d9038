"""Non-maximum suppression and proposals, whose results have as many rows as the data gives."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import paddle

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.rules.detection import decoded, images_of
from crossfx.frontends.paddle.rules.operands import as_int, as_ints
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require
from crossfx.ir.dims import Dim
from crossfx.ir.ops.suppression import Overlap, best_of_each, box_area, matrix_decay, rows

Detections = tuple[Value, Value, Value]


@KERNELS.rule()
def nms(x: Value, threshold: float = 1.0) -> Value:
    """The boxes come best first."""
    one_group = ops.full(shape=x.shape[:1], value=0, dtype="int64")
    return ops.true_positions(ops.nms_mask(x, one_group, threshold=_single(threshold)))


@FUNCTIONS.rule(paddle.vision.ops.nms)
def _nms_by_category(
    boxes: Value,
    iou_threshold: float,
    scores: Value | None,
    category_idxs: Value | None,
    categories: Sequence[int] | None,
    top_k: int | None,
) -> Value:
    """Paddle's code branches on how many boxes each category has."""
    if scores is None or category_idxs is None or categories is None:
        return NotImplemented
    kept = ops.nms(boxes, scores, category_idxs, _single(iou_threshold))
    listed = ops.constant(as_ints(categories), category_idxs.dtype)
    is_listed = ops.any(ops.unsqueeze(rows(category_idxs, kept), 1) == listed, axes=[1])
    kept = rows(kept, ops.true_positions(is_listed))
    return kept if top_k is None else ops.slice_range(kept, 0, 0, as_int(top_k))


@KERNELS.rule("legacy.multiclass_nms3", paired=True)
@KERNELS.rule()
def multiclass_nms3(
    bboxes: Value,
    scores: Value,
    rois_num: Value | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> Detections:
    """Rows come by image and by class. Those of a class that has its own boxes keep their order."""
    _refuse_adaptive(nms_eta)
    found = _Candidates(bboxes, scores, rois_num)
    chosen = found.best(score_threshold, background_label, nms_top_k)
    groups, threshold = found.groups(chosen), _single(nms_threshold)
    kept = ops.nms_mask(found.boxes(chosen), groups, threshold=threshold, overlap=_kind(normalized))
    chosen = rows(chosen, ops.true_positions(kept))
    if scores.ndim == 2:
        chosen = rows(chosen, ops.argsort(found.groups(chosen) * scores.size + chosen, axis=0))
    best = best_of_each(found.scores(chosen), found.images(chosen), keep_top_k)
    chosen = rows(chosen, ops.sort(best, axis=0)[0])
    return found.detections(chosen, found.scores(chosen))


@KERNELS.rule("legacy.matrix_nms", paired=True)
@KERNELS.rule()
def matrix_nms(
    bboxes: Value,
    scores: Value,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> Detections:
    """Rows come by image, best first."""
    found = _Candidates(bboxes, scores, None)
    chosen = found.best(score_threshold, background_label, nms_top_k)
    sigma = _single(gaussian_sigma) if use_gaussian else None
    decay = matrix_decay(found.boxes(chosen), found.groups(chosen), _kind(normalized), sigma)
    decayed = found.scores(chosen) * decay
    kept = ops.true_positions(decayed > _single(post_threshold))
    kept = rows(
        kept, best_of_each(rows(decayed, kept), found.images(rows(chosen, kept)), keep_top_k)
    )
    return found.detections(rows(chosen, kept), rows(decayed, kept))


class _Candidates:
    """Every pair of a box and a class, each known by its position in the flattened scores.

    Either the scores are [batch, classes, boxes] and the classes share [batch, boxes, 4], or they
    are [boxes, classes] for [boxes, classes, 4], and `counts` says how many each image has.
    """

    def __init__(self, boxes: Value, scores: Value, counts: Value | None) -> None:
        if boxes.shape[-1] != 4:
            raise Unsupported("polygons are not supported")
        self._boxes, self._scores = ops.flatten(boxes, 0, 1), ops.flatten(scores)
        self._shape = scores.shape
        if scores.ndim == 3:
            require(ops.same_shape(boxes.shape[:2], scores.shape[::2]), "each box needs its scores")
            self._batch, self._images = scores.shape[0], None
        else:
            require(ops.same_shape(boxes.shape[:2], scores.shape), "each score needs its box")
            self._images = images_of(boxes, counts)
            self._batch = counts.size if counts is not None else 1

    def scores(self, chosen: Value) -> Value:
        return rows(self._scores, chosen)

    def boxes(self, chosen: Value) -> Value:
        return rows(self._boxes, self._box_numbers(chosen))

    def images(self, chosen: Value) -> Value:
        outermost = ops.trunc_divide(chosen, dims.product(self._shape[1:]))
        return outermost if self._images is None else rows(self._images, outermost)

    def groups(self, chosen: Value) -> Value:
        return self.images(chosen) * self._shape[1] + self._classes(chosen)

    def best(self, threshold: float, background: int, count: int) -> Value:
        """The best `count` of each image and class that score above `threshold`."""
        is_wanted = ops.reshape(self._scores, shape=self._shape) > _single(threshold)
        chosen = ops.true_positions(is_wanted & (ops.positions(self._shape, 1) != background))
        return rows(chosen, best_of_each(self.scores(chosen), self.groups(chosen), count))

    def detections(self, chosen: Value, scores: Value) -> Detections:
        """Rows of class, score and box, the number of each box, and how many each image has."""
        labels = ops.cast(self._classes(chosen), dtype=scores.dtype)
        table = ops.concat([ops.stack([labels, scores], 1), self.boxes(chosen)], axis=1)
        numbers = ops.cast(ops.unsqueeze(self._box_numbers(chosen), 1), dtype="int32")
        return table, numbers, _tally(self.images(chosen), self._batch)

    def _classes(self, chosen: Value) -> Value:
        return ops.fmod(ops.trunc_divide(chosen, dims.product(self._shape[2:])), self._shape[1])

    def _box_numbers(self, chosen: Value) -> Value:
        if self._images is not None:
            return chosen
        return self.images(chosen) * self._shape[2] + ops.fmod(chosen, self._shape[2])


@KERNELS.rule()
def generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> Detections:
    """An image with no box that is large enough gets one of zeros."""
    _refuse_adaptive(eta)
    if nms_thresh <= 0:
        raise Unsupported("without NMS the order of the boxes is not defined", "Set nms_thresh.")
    batch, total, pixel = scores.shape[0], dims.product(scores.shape[1:]), int(pixel_offset)
    count = dims.minimum(pre_nms_top_n, total) if pre_nms_top_n > 0 else total
    scores, order = ops.topk(ops.flatten(ops.move_axis(scores, 1, -1), 1), k=count, axis=1)
    deltas = ops.reshape(ops.move_axis(bbox_deltas, 1, -1), shape=(batch * total, 4))
    anchors, variances = (
        rows(ops.reshape(x, shape=(total, 4)), order) for x in (anchors, variances)
    )
    codes = rows(deltas, order + ops.positions(order.shape, 0) * total) * variances
    boxes = decoded(anchors, codes, pixel, math.log(1000 / 16))
    extent = ops.unsqueeze(ops.flip(ops.slice_range(im_shape, 1, 0, 2), axes=[1]), 1)
    boxes = ops.maximum(ops.minimum(boxes, ops.tile(extent, [2]) - pixel), 0)
    low, high = ops.split(boxes, [2, 2], -1)
    sides = high - low + pixel
    fits = sides >= max(_single(min_size), 1)
    is_valid = ops.all(fits & (low + sides / 2 <= extent) if pixel else fits, axes=[-1])
    is_filler = (ops.positions(order.shape, 1) == 0) & ~ops.any(is_valid, axes=[1], keepdims=True)
    boxes = ops.flatten(ops.where(ops.unsqueeze(is_valid, -1), boxes, 0), 0, 1)
    scores = ops.flatten(ops.where(is_valid, scores, 0))

    chosen = ops.true_positions(is_valid | is_filler)
    kind, images = _kind(not pixel_offset), ops.trunc_divide(chosen, count)
    kept = ops.nms_mask(rows(boxes, chosen), images, threshold=_single(nms_thresh), overlap=kind)
    chosen = rows(chosen, ops.true_positions(kept))
    images = ops.trunc_divide(chosen, count)
    best = best_of_each(rows(scores, chosen), images, post_nms_top_n or -1)
    chosen, images = rows(chosen, best), rows(images, best)
    return rows(boxes, chosen), ops.unsqueeze(rows(scores, chosen), 1), _tally(images, batch)


@KERNELS.rule()
def distribute_fpn_proposals(
    fpn_rois: Value,
    rois_num: Value,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Value], list[Value], Value]:
    """Each level's boxes, how many of them each image has, and where each box has gone."""
    images, side = images_of(fpn_rois, rois_num), ops.sqrt(box_area(fpn_rois, int(pixel_offset)))
    level = ops.floor(ops.logarithm(side / refer_scale + 1e-6, 2) + refer_level)
    level = ops.minimum(ops.where(level > min_level, level, min_level), max_level)
    members = [ops.true_positions(level == each) for each in range(min_level, max_level + 1)]
    places = ops.argsort(ops.argsort(level, axis=0), axis=0)
    return (
        [rows(fpn_rois, chosen) for chosen in members],
        [_tally(rows(images, chosen), rois_num.size) for chosen in members],
        ops.cast(ops.unsqueeze(places, 1), dtype="int32"),
    )


def _tally(images: Value, batch: Dim) -> Value:
    zeros = ops.full(shape=(batch,), value=0, dtype="int32")
    return ops.scatter(
        zeros, images, ops.full(shape=images.shape, value=1, dtype="int32"), combine="add"
    )


def _kind(normalized: bool) -> Overlap:
    return "checked" if normalized else "pixels"


def _single(number: float) -> float:
    """As a kernel gets it."""
    return float(np.float32(number))


def _refuse_adaptive(eta: float) -> None:
    if eta < 1:
        raise Unsupported("a threshold that adapts is not supported", "Leave eta at 1.")
