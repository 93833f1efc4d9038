"""Losses over class indices. The elementwise losses are plain arithmetic and `reduce_loss`."""

from __future__ import annotations

from typing import Literal

from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32
from crossfx.ir.ops import elementwise as el
from crossfx.ir.ops.activation import log_softmax
from crossfx.ir.ops.indexing import checked_index, take, take_along
from crossfx.ir.ops.reduction import mean, sum_
from crossfx.ir.ops.shape import along, reshape, unsqueeze

Reduction = Literal["none", "mean", "sum"]


def reduce_loss(losses: Value, reduction: Reduction) -> Value:
    return losses if reduction == "none" else (mean if reduction == "mean" else sum_)(losses)


@composite
@in_float32
def nll_loss(
    log_probabilities: Value,
    target: Value,
    weight: Value | None = None,
    *,
    axis: int,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Value:
    """`target` lacks the class axis. The mean is over the weights of the targets not ignored."""
    classes = log_probabilities.shape[axis]
    target = el.cast(target, dtype="int64")
    counted = target != ignore_index
    target = checked_index(el.where(counted, target, 0), size=classes, wrap=False)
    weighted = -log_probabilities
    if weight is not None:
        weighted = weighted * along(weight, axis, weighted.ndim)
    losses = reshape(take_along(weighted, unsqueeze(target, axis), axis), shape=target.shape)
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + mean(weighted, axes=[axis]) * label_smoothing
    losses = el.where(counted, losses, 0)
    if reduction != "mean":
        return reduce_loss(losses, reduction)
    shares = el.cast(counted, dtype=losses.dtype)
    return sum_(losses) / sum_(shares if weight is None else shares * take(weight, target, axis=0))


@composite
@in_float32
def cross_entropy(
    logits: Value,
    target: Value,
    weight: Value | None = None,
    *,
    axis: int,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    floor: float | None = None,
) -> Value:
    return nll_loss(
        log_softmax(logits, axis=axis, floor=floor),
        target,
        weight,
        axis=axis,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
