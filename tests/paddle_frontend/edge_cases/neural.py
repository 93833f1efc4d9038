"""The layers of a network, and its losses."""

from functools import partial

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.paddle_frontend.edge_cases.makers import layer
from tests.paddle_frontend.tensors import flags, ints, of, positive, rand

CONV_POOL = {
    "conv1d": layer(nn.Conv1D(4, 6, 3, 2, [1, 2], 2, 2), rand(2, 4, 9)),
    "a window larger than the input": (
        lambda x: [
            (
                F.max_pool2d(x, *sizes, return_mask=True, ceil_mode=ceil),
                F.avg_pool2d(x, *sizes, ceil_mode=ceil),
                F.avg_pool2d(x, *sizes, ceil_mode=ceil, exclusive=False),
            )
            for *sizes, ceil in [
                (3, 2, 0, False),
                (4, 3, 0, False),
                (5, 2, 1, False),
                (4, 2, 0, True),
                (7, 7, 0, False),
            ]
        ],
        rand(1, 2, 2, 5),
    ),
    "a scale that is recomputed with the channels last": (
        partial(F.interpolate, scale_factor=2, recompute_scale_factor=True, data_format="NHWC"),
        rand(1, 2, 4, 6),
    ),
    "conv1d channels last": layer(
        nn.Conv1D(4, 2, 2, padding="SAME", data_format="NLC"), rand(2, 5, 4)
    ),
    "conv2d uneven padding": layer(
        nn.Conv2D(2, 3, (3, 2), (2, 1), [1, 0, 2, 1], (1, 2)), rand(1, 2, 6, 7)
    ),
    "conv2d SAME drops dilation": layer(nn.Conv2D(2, 3, 3, 2, "SAME", 2), rand(1, 2, 6, 7)),
    "conv2d reflect": layer(
        nn.Conv2D(2, 4, 3, padding=1, groups=2, padding_mode="reflect"), rand(1, 2, 4, 5)
    ),
    "conv2d channels last": layer(
        nn.Conv2D(3, 3, 3, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], groups=3, data_format="NHWC"),
        rand(1, 4, 5, 3),
    ),
    "conv3d": layer(nn.Conv3D(2, 2, 2, padding="VALID", dilation=2), rand(1, 2, 4, 3, 5)),
    "transposed 1d": layer(nn.Conv1DTranspose(2, 4, 3, 2, 1, 1, groups=2), rand(1, 2, 4)),
    "transposed 2d": layer(
        nn.Conv2DTranspose(2, 3, (3, 2), 2, [1, 0, 0, 1], dilation=(1, 2)), rand(1, 2, 3, 4)
    ),
    "transposed SAME": layer(
        nn.Conv2DTranspose(2, 2, 3, 2, "SAME", data_format="NHWC"), rand(1, 3, 4, 2)
    ),
    "transposed to a size": (
        lambda x, w: F.conv2d_transpose(x, w, stride=2, output_size=[8, 9]),
        rand(1, 2, 3, 4),
        rand(2, 1, 3, 3),
    ),
    "transposed 3d": layer(nn.Conv3DTranspose(2, 1, 2, 2), rand(1, 2, 2, 2, 2)),
    "the average excludes padding": (
        lambda x: [F.avg_pool2d(x, 3, 2, 1, exclusive=e) for e in (True, False)],
        rand(1, 2, 5, 6),
    ),
    "ceil_mode keeps an idle window": (
        lambda x: (
            F.max_pool2d(x, 2, 2, 1, ceil_mode=True) > 0,
            F.avg_pool2d(x, 2, 2, 1, True),
            F.avg_pool2d(x, 2, 2, 1, True, False),
        ),
        rand(1, 1, 5, 5),
    ),
    "ceil_mode": (
        lambda x: (
            F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, True),
            F.avg_pool2d(x, 3, 2, 1, True, False),
        ),
        rand(1, 2, 6, 8),
    ),
    "divisor_override": (lambda x: F.avg_pool2d(x, 2, divisor_override=1), rand(1, 1, 4, 4)),
    "pools with SAME": (
        lambda x: (
            F.max_pool2d(x, 3, 2, "SAME"),
            F.avg_pool2d(x, 2, 1, "SAME", exclusive=False, data_format="NHWC"),
        ),
        rand(1, 2, 5, 6),
    ),
    "pools in 1 and 3 dims": (
        lambda x: (
            F.max_pool1d(x[0, 0], 2, return_mask=True),
            F.avg_pool1d(x[0, 0], 3, 2, 1),
            F.max_pool3d(x, 2, 1, return_mask=True),
            F.avg_pool3d(x, 2, padding=1),
        ),
        rand(1, 2, 3, 4, 5),
    ),
    "adaptive pools": (
        lambda x: (
            F.adaptive_avg_pool2d(x, 3),
            F.adaptive_avg_pool2d(x, [None, 11], "NHWC"),
            F.adaptive_max_pool2d(x, [3, 5], True),
            F.adaptive_avg_pool1d(x[0], 3),
            F.adaptive_max_pool3d(x[None], 2),
        ),
        rand(2, 2, 8, 8),
    ),
}

NORM = {
    "batch": layer(
        nn.Sequential(
            nn.BatchNorm2D(3, epsilon=0.1),
            nn.BatchNorm(3, act="relu"),
            nn.BatchNorm2D(2, data_format="NHWC"),
        ),
        rand(2, 3, 4, 2),
    ),
    "batch of vectors": layer(nn.BatchNorm1D(3, weight_attr=False, bias_attr=False), rand(2, 3)),
    "layer": layer(
        nn.Sequential(nn.LayerNorm([3, 4]), nn.LayerNorm(4, weight_attr=False)), rand(2, 3, 4)
    ),
    "group of rank 3": layer(nn.GroupNorm(2, 4), rand(2, 4, 5)),
    "group channels last": layer(nn.GroupNorm(2, 4, data_format="NHWC"), rand(2, 3, 2, 4)),
    "instance is affine": layer(nn.InstanceNorm2D(3), rand(2, 3, 4, 2)),
    "local response": layer(nn.LocalResponseNorm(4, 0.5), rand(1, 5, 3, 3)),
}

_IMAGE = rand(1, 2, 5, 7)
RESIZE = {
    **{
        f"{mode} {name}": (partial(F.interpolate, mode=mode, **options), _IMAGE)
        for mode in ("nearest", "bilinear", "bicubic")
        for name, options in {
            "to 8x9": {"size": [8, 9]},
            "to 3x1": {"size": [3, 1]},
            "by 1.5": {"scale_factor": 1.5},
            "by two scales": {"scale_factor": [0.7, 2]},
            "recomputed": {"scale_factor": 1.5, "recompute_scale_factor": True},
            "align_mode 1": {"size": [8, 9], "align_mode": 1},
            "barely": {"scale_factor": [1.1, 1.2]},
            "not at all": {"scale_factor": 1.1},
            "channels last": {"scale_factor": 2, "data_format": "NHWC"},
        }.items()
    },
    "align_corners": (
        lambda x: [
            F.interpolate(x, mode=mode, align_corners=True, **to)
            for mode in ("bilinear", "bicubic")
            for to in ({"size": [8, 1]}, {"scale_factor": 1.5})
        ],
        _IMAGE,
    ),
    "in 1 and 3 dims": (
        lambda x: (
            F.interpolate(x[0], [9], mode="linear"),
            F.interpolate(x[None], scale_factor=1.5, mode="trilinear"),
            F.interpolate(x[None], [3, 4, 9]),
            F.interpolate(x, [2, 3], mode="area"),
        ),
        _IMAGE,
    ),
    "to the size of a tensor": (
        lambda x, y: F.interpolate(x, paddle.shape(y)[2:], mode="bilinear"),
        _IMAGE,
        rand(1, 1, 4, 9),
    ),
    "grid_sample": (
        lambda x, grid: (
            [
                F.grid_sample(x, grid, mode, border, corners)
                for mode in ("bilinear", "nearest")
                for border in ("zeros", "border", "reflection")
                for corners in (True, False)
            ]
            + [F.grid_sample(x, grid)]
        ),
        _IMAGE,
        rand(1, 3, 4, 2),
    ),
    "affine_grid": (
        lambda theta: [F.affine_grid(theta, [2, 1, 3, 4], corners) for corners in (True, False)],
        rand(2, 2, 3),
    ),
}

_attend = F.scaled_dot_product_attention
ATTENTION = {
    "layout and scale": (
        lambda q, k: (
            _attend(q, k, k),
            _attend(q, k, k, scale=0.3),
            _attend(q, k, k, is_causal=True),
            _attend(q, k[:, :, :2], k[:, :, 2:]),
        ),
        rand(2, 3, 4, 8),
        rand(2, 5, 4, 8),
    ),
    "masks": (
        lambda q, seen, bias: (_attend(q, q, q, seen), _attend(q, q, q, bias)),
        rand(1, 2, 2, 4),
        of([True, False], [False, False]),
        rand(1, 1, 2, 2),
    ),
    "multi-head": layer(
        nn.MultiHeadAttention(8, 2, kdim=4, vdim=4, need_weights=True),
        rand(2, 3, 8),
        rand(2, 5, 4),
        rand(2, 5, 4),
        flags(2, 1, 3, 5),
    ),
}

RECURRENT = {
    "LSTM is batch first": layer(nn.LSTM(3, 4, 2, "bidirect"), rand(2, 5, 3)),
    "LSTM with lengths": layer(
        nn.LSTM(3, 4, direction="bidirect"), rand(2, 5, 3), (rand(2, 2, 4), rand(2, 2, 4)), of(2, 5)
    ),
    "LSTM with a projection": layer(nn.LSTM(3, 4, proj_size=2), rand(2, 3, 3)),
    "GRU": layer(nn.GRU(3, 4, 2, time_major=True), rand(5, 2, 3), rand(2, 2, 4)),
    "RNN": layer(nn.SimpleRNN(3, 4, activation="relu"), rand(2, 4, 3)),
    "cells": layer(nn.BiRNN(nn.GRUCell(3, 2), nn.GRUCell(3, 2)), rand(2, 3, 3)),
}

LOSS = {
    "the mean counts label -100": (
        lambda x, y: (
            F.cross_entropy(x, y),
            F.cross_entropy(x, y, reduction="none"),
            F.cross_entropy(x, y.clip(0), ignore_index=2),
        ),
        rand(4, 3),
        of(0, -100, 2, 1),
    ),
    "the class axis is last": (
        lambda x, y, w: (
            F.cross_entropy(x, y),
            F.cross_entropy(x, y, w),
            F.cross_entropy(x, y, axis=1),
            F.cross_entropy(x, y, label_smoothing=0.1),
        ),
        rand(2, 3, 3),
        ints(2, 3, low=0, high=3),
        positive(3),
    ),
    "soft labels": (
        lambda x, y: (
            F.cross_entropy(x, F.softmax(y), soft_label=True),
            F.kl_div(x, y),
            F.kl_div(x, y, "batchmean", True),
        ),
        rand(2, 3),
        rand(2, 3),
    ),
    "far logits": (F.cross_entropy, of([0.0, -100.0]), of(1)),
    "nll": (
        lambda x, y, w: (
            F.nll_loss(x, y, w),
            F.nll_loss(x, y, ignore_index=1, reduction="sum"),
            F.nll_loss(x, y * 0, ignore_index=0),
        ),
        rand(4, 3),
        of(0, 1, 2, 1),
        positive(3),
    ),
    "elementwise": (
        lambda x, y: (
            F.mse_loss(x, y),
            F.l1_loss(x, y),
            F.smooth_l1_loss(x, y, delta=0.5),
            F.binary_cross_entropy(F.sigmoid(x), F.sigmoid(y)),
            F.binary_cross_entropy_with_logits(x, F.sigmoid(y), pos_weight=y[0].abs()),
        ),
        rand(2, 3),
        rand(2, 3),
    ),
}
