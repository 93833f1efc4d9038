"""Samples for `paddle.vision.ops`."""

import numpy as np

from tests.sweeps.paddle_ops.samples import call, positive, real, register, steady, unit

add = register("vision.ops.")


def boxes(*shape):
    corner = positive(*shape, 2)
    return np.concatenate([corner, corner + positive(*shape, 2)], -1)


IMAGE, SIZES = real(2, 4, 5, 6), np.array([[40, 64], [90, 50]], "int32")
ANCHORS, COUNTS = [3, 5, 12, 9], np.array([1, 2], "int32")
add(
    "yolo_box",
    call(real(2, 14, 3, 4), SIZES, ANCHORS, 2, 0.3, 8),
    call(real(2, 16, 3, 3), SIZES, ANCHORS, 2, 0.1, 16, False, None, 1.2, True, 0.4),
)
add(
    "box_coder",
    call(boxes(3), unit(3, 4), boxes(2)),
    call(boxes(3), [0.1, 0.1, 0.2, 0.2], boxes(2), box_normalized=False),
    call(boxes(3), unit(3, 4), real(2, 3, 4), "decode_center_size"),
    call(boxes(2), unit(2, 4), real(2, 3, 4), "decode_center_size", False, 1),
)
add(
    "prior_box",
    call(IMAGE, real(2, 3, 20, 30), [4.0]),
    call(IMAGE, real(2, 3, 20, 30), [4.0, 6.0], [8.0, 9.0], [2.0, 1.0], flip=True, clip=True),
    call(IMAGE, IMAGE, [4.0], [8.0], [3.0], steps=[2.0, 3.0], min_max_aspect_ratios_order=True),
)
OFFSETS = steady(real(2, 16, 3, 3))
GEOMETRY = {"stride": 2, "padding": 1, "dilation": 2, "deformable_groups": 2, "groups": 2}
add(
    "deform_conv2d",
    call(IMAGE, steady(real(2, 12, 3, 5)), steady(real(3, 4, 3, 2))),
    call(IMAGE, OFFSETS, steady(real(6, 2, 2, 2)), real(6), mask=unit(2, 8, 3, 3), **GEOMETRY),
)
add("DeformConv2D", call(4, 6, 2, **GEOMETRY).on(IMAGE, OFFSETS))
add("roi_align roi_pool psroi_pool", call(IMAGE, boxes(3), COUNTS, 2))
add("RoIAlign RoIPool PSRoIPool", call(2).on(IMAGE, boxes(3), COUNTS))
add("nms", call(boxes(5)))
