"""The ops of object detectors whose results have a fixed shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.rules.operands import as_ints
from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


@KERNELS.rule()
def yolo_box(
    x: Value,
    img_size: Value,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Value, Value]:
    """An anchor's channels are x, y, width, height, confidence and classes. Overlaps come first."""
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    overlaps, x = ops.split(ops.stop_gradient(x), [count * iou_aware, count * (5 + class_num)], 1)
    x = ops.move_axis(ops.reshape(x, shape=(batch, count, 5 + class_num, height, width)), 2, -1)
    shift, growth, confidence, classes = ops.split(x, [2, 2, 1, class_num], -1)
    confidence = ops.sigmoid(confidence)
    if iou_aware:
        overlap = ops.unsqueeze(ops.sigmoid(overlaps), -1)
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor

    plane = (height, width)
    cells = [ops.broadcast_to(ops.positions(plane, axis), shape=plane) for axis in (1, 0)]
    cell = ops.cast(ops.stack(cells, -1), dtype=x.dtype)
    grid = ops.stack([ops.scalar(size, x.dtype) for size in (width, height)])
    image = ops.cast(ops.flip(img_size, axes=[1]), dtype=x.dtype)
    image = ops.reshape(image, shape=(batch, 1, 1, 1, 2))
    prior = ops.constant(np.reshape(anchors, (count, 1, 1, 2)), x.dtype)
    centre = (cell + ops.sigmoid(shift) * scale_x_y - 0.5 * (scale_x_y - 1)) * image / grid
    half = ops.exp(growth) * prior * image / (grid * downsample_ratio) / 2
    low, high = centre - half, centre + half
    if clip_bbox:
        low, high = ops.where(low > 0, low, 0), ops.where(high < image - 1, high, image - 1)
    results = ops.concat([low, high], axis=-1), confidence * ops.sigmoid(classes)
    boxes, scores = (ops.flatten(ops.where(confidence < conf_thresh, 0, y), 1, 3) for y in results)
    return boxes, scores


@KERNELS.rule("legacy.box_coder", paired=True)
@KERNELS.rule()
def box_coder(
    prior_box: Value,
    prior_box_var: Value | None,
    target_box: Value,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Sequence[float] = (),
) -> Value:
    """Boxes are corners, and codes are a shift of the centre and the log of a growth."""
    is_encoding = code_type.lower().replace("_", "") == "encodecentersize"
    pixel = 0 if box_normalized else 1
    spread = prior_box_var
    if spread is None:
        spread = ops.constant(np.array(variance or [1] * 4, np.float32), prior_box.dtype)
    if not is_encoding:
        if axis == 1:
            prior_box, spread = ops.unsqueeze(prior_box, -2), ops.unsqueeze(spread, -2)
        return ops.stop_gradient(decoded(prior_box, target_box * spread, pixel))
    low, high = ops.split(prior_box, [2, 2], -1)
    size = high - low + pixel
    centre = low + size / 2
    low, high = ops.split(ops.unsqueeze(target_box, 1), [2, 2], -1)
    codes = ((low + high) / 2 - centre) / size, ops.log(abs((high - low + pixel) / size))
    return ops.stop_gradient(ops.concat(codes, axis=-1) / spread)


@KERNELS.rule("legacy.prior_box", paired=True)
@KERNELS.rule()
def prior_box(
    input: Value,
    image: Value,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] | None,
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Value, Value]:
    """The result depends only on the sizes."""
    ratios = [1.0]
    for ratio in aspect_ratios:
        if not any(math.isclose(ratio, seen, abs_tol=1e-6) for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, least in enumerate(min_sizes):
        own = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(least * max_sizes[index])
            own.insert(1 if min_max_aspect_ratios_order else len(own), (side, side))
        sizes += own
    cells, extent = (np.array(as_ints(x.shape[:1:-1])) for x in (input, image))
    step = np.array([step_w, step_h]) if step_w and step_h else extent / cells
    centres = (np.stack(np.meshgrid(*map(np.arange, cells)), -1)[:, :, None] + offset) * step
    half = np.array(sizes) / 2
    boxes = np.concatenate([(centres - half) / extent, (centres + half) / extent], -1)
    boxes = boxes.clip(0, 1) if clip else boxes
    spread = np.broadcast_to(variances, boxes.shape)
    return ops.constant(boxes, input.dtype), ops.constant(spread, input.dtype)


@KERNELS.rule()
def deformable_conv(
    x: Value,
    offset: Value,
    filter: Value,
    mask: Value | None,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
    _im2col_step: int,
) -> Value:
    return ops.deform_conv(
        x,
        offset,
        filter,
        mask,
        strides=strides,
        padding=paddings,
        dilations=dilations,
        groups=groups,
        offset_groups=deformable_groups,
    )


@KERNELS.rule()
def roi_align(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    size, samples = (pooled_height, pooled_width), max(sampling_ratio, 0)
    images = images_of(boxes, boxes_num)
    pooled = ops.roi_align(
        x, boxes, images, size=size, scale=spatial_scale, samples=samples, aligned=aligned
    )
    if samples or not aligned:
        return pooled
    # A region with no area has no samples, and Paddle divides by their number.
    low, high = ops.split(boxes * spatial_scale - 0.5, [2, 2], 1)
    return ops.where(ops.along(ops.any(high <= low, axes=[1]), 0, 4), math.nan, pooled)


@KERNELS.rule()
def roi_pool(
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    size = pooled_height, pooled_width
    return ops.roi_pool(x, boxes, images_of(boxes, boxes_num), size=size, scale=spatial_scale)


def images_of(boxes: Value, counts: Value | None) -> Value:
    """The image of each box, from how many boxes each image has."""
    if counts is None:
        raise Unsupported("a tensor's LoD is not supported", "Pass each image's number of boxes.")
    return ops.repeated_positions(ops.flatten(counts), boxes.shape[0])


def decoded(priors: Value, codes: Value, pixel: int, most_growth: float = math.inf) -> Value:
    """Boxes from their codes: a shift of the prior's centre, and the log of a growth."""
    low, high = ops.split(priors, [2, 2], -1)
    shift, growth = ops.split(codes, [2, 2], -1)
    size = high - low + pixel
    centre, half = (
        shift * size + (low + size / 2),
        ops.exp(ops.minimum(growth, most_growth)) * size / 2,
    )
    return ops.concat([centre - half, centre + half - pixel], axis=-1)
