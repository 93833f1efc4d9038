"""torchvision's operators."""

from __future__ import annotations

import math

from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


@rule("torchvision::nms")
def nms(dets: Value, scores: Value, iou_threshold: float) -> Value:
    return ops.nms(dets, scores, None, iou_threshold)


@rule("crossfx::batched_nms")
def batched_nms(boxes: Value, scores: Value, idxs: Value, iou_threshold: float) -> Value:
    """Up to a thousand boxes torchvision shifts the classes apart, and beyond it takes each alone.

    The two differ where a shift rounds, and where coordinates are negative.
    """
    are_few = ops.scalar(boxes.size, "int64") <= 4000
    peak = ops.max(ops.pad(ops.flatten(boxes), widths=[(0, 1)], value=-math.inf))
    shifts = ops.where(are_few, ops.cast(idxs, dtype=boxes.dtype) * (peak + 1), 0)
    groups = ops.where(are_few, 0, ops.cast(idxs, dtype="int64"))
    return ops.nms(boxes + ops.unsqueeze(shifts, 1), scores, groups, iou_threshold)


@rule("torchvision::roi_align")
def roi_align(
    input_: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    size, samples = (pooled_height, pooled_width), max(sampling_ratio, 0)
    return ops.roi_align(
        input_, *_regions(rois), size=size, scale=spatial_scale, samples=samples, aligned=aligned
    )


@rule("torchvision::roi_pool")
def roi_pool(
    input_: Value, rois: Value, spatial_scale: float, pooled_height: int, pooled_width: int
) -> tuple[Value, None]:
    """The other result serves only the backward pass."""
    size = pooled_height, pooled_width
    return ops.roi_pool(input_, *_regions(rois), size=size, scale=spatial_scale), None


@rule("torchvision::deform_conv2d")
def deform_conv2d(
    input_: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Value:
    return ops.deform_conv(
        input_,
        offset,
        weight,
        mask if use_mask else None,
        bias,
        strides=(stride_h, stride_w),
        padding=(pad_h, pad_w),
        dilations=(dilation_h, dilation_w),
        groups=groups,
        offset_groups=offset_groups,
    )


def _regions(rois: Value) -> tuple[Value, Value]:
    """A row starts with the number of its image."""
    return ops.slice_range(rois, 1, 1, None), ops.cast(ops.select(rois, 1, 0), dtype="int64")
