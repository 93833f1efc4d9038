"""Losses. Paddle's Python code spells most of them out in other ops.

Most of these kernels pass no gradient back to the labels.
"""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
import paddle.nn.functional as F

from crossfx.frontends.paddle.rules.activation import SOFTMAX_FLOOR
from crossfx.frontends.paddle.rules.operands import axis_of, promote
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require


@KERNELS.rule()
def cross_entropy_with_softmax(
    input: Value,
    label: Value,
    soft_label: bool,
    use_softmax: bool,
    _numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Value, Value]:
    """The labels and the losses keep the class axis."""
    axis = axis_of(input, axis)
    if use_softmax:
        logs = ops.log_softmax(input, axis=axis, floor=SOFTMAX_FLOOR)
    else:
        logs = ops.clip(ops.log(input), low=-1e20)
    probabilities = ops.softmax(input, axis=axis) if use_softmax else input
    if soft_label:
        return probabilities, -ops.sum(ops.stop_gradient(label) * logs, axes=[axis], keepdims=True)
    target = ops.reshape(label, shape=ops.replaced(input.shape, axis))
    if use_softmax:
        losses = ops.cross_entropy(
            input,
            target,
            axis=axis,
            ignore_index=ignore_index,
            reduction="none",
            floor=SOFTMAX_FLOOR,
        )
    else:
        losses = ops.nll_loss(logs, target, axis=axis, ignore_index=ignore_index, reduction="none")
    return probabilities, ops.unsqueeze(losses, axis)


@KERNELS.rule()
def nll_loss(
    input: Value, label: Value, weight: Value | None, ignore_index: int, reduction: ops.Reduction
) -> tuple[Value, None]:
    """The mean over no targets is 0."""
    loss = ops.nll_loss(
        input, label, weight, axis=1, ignore_index=ignore_index, reduction=reduction
    )
    return ops.where(ops.any(label != ignore_index), loss, 0) if reduction == "mean" else loss, None


@KERNELS.rule()
def label_smooth(label: Value, prior_dist: Value | None, epsilon: float = 0.0) -> Value:
    prior = 1 / ops.scalar(label.shape[-1], label.dtype) if prior_dist is None else prior_dist
    return label * (1 - epsilon) + prior * epsilon


@KERNELS.rule()
def bce_loss(input: Value, label: Value) -> Value:
    message = "a probability is outside [0, 1]. Apply a sigmoid first."
    input = ops.check(input, (input >= 0) & (input <= 1), message=message)
    log_p, log_q = (ops.maximum(ops.log(p), -100) for p in (input, 1 - input))
    label = ops.stop_gradient(label)
    return (label - 1) * log_q - label * log_p


@KERNELS.rule()
def sigmoid_cross_entropy_with_logits(
    x: Value, label: Value, pos_weight: Value | None, normalize: bool, ignore_index: int
) -> Value:
    weight, label = 1 if pos_weight is None else pos_weight, ops.stop_gradient(label)
    losses = (1 - label) * x + weight * -ops.log_sigmoid(x)
    is_counted = ops.trunc(label) != ignore_index
    losses = ops.where(is_counted, losses, 0)
    if not normalize:
        return losses
    return losses / ops.maximum(ops.sum(ops.cast(is_counted, dtype=x.dtype)), 1e-5)


@KERNELS.rule()
def huber_loss(input: Value, label: Value, delta: float) -> Value:
    error = abs(ops.subtract(*promote(label, input)))
    return ops.where(error <= delta, error * error * 0.5, (error - 0.5 * delta) * delta)


@KERNELS.rule()
def kldiv_loss(
    x: Value,
    label: Value,
    reduction: ops.Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Value:
    label = ops.stop_gradient(label)
    if log_target:
        losses = ops.exp(label) * (label - x)
    else:
        losses = ops.where(label <= 0, 0, label * (ops.log(label) - x))
    if reduction == "batchmean":
        return ops.sum(losses) / (x.shape[0] if x.ndim else 1)
    return ops.reduce_loss(losses, reduction)


@KERNELS.rule()
def log_loss(input: Value, label: Value, epsilon: float) -> Value:
    label = ops.stop_gradient(label)
    return -label * ops.log(input + epsilon) - (1 - label) * ops.log(1 - input + epsilon)


@FUNCTIONS.rule(F.gaussian_nll_loss)
def _gaussian_nll_loss(
    input: Value,
    label: Value,
    variance: Value,
    full: bool,
    epsilon: float,
    reduction: ops.Reduction,
) -> Value:
    """Paddle's code branches on whether the variances are positive."""
    require(reduction in ("none", "mean", "sum"), f"{reduction!r} is no reduction")
    variance = ops.unsqueeze(variance, -1) if variance.ndim == input.ndim - 1 else variance
    variance = ops.check(variance, ~(variance < 0), message="a variance is negative. Clip them.")
    variance = ops.clip(variance, low=epsilon, high=float(np.finfo(np.float32).max))
    losses = (ops.log(variance) + (input - label) * (input - label) / variance) * 0.5
    return ops.reduce_loss(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


@KERNELS.rule()
def warpctc(
    logits: Value,
    label: Value,
    logits_length: Value,
    labels_length: Value,
    blank: int,
    _norm_by_times: bool,
) -> Value:
    logs = ops.log_softmax(logits, axis=2)
    loss = ops.unsqueeze(ops.ctc_loss(logs, label, logits_length, labels_length, blank=blank), 1)
    # Labels that do not fit in the steps cost nothing.
    return ops.where(loss == math.inf, 0, loss)
