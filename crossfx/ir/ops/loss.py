"""Losses over class indices. The elementwise losses are plain arithmetic and `reduce_loss`."""

from __future__ import annotations

import math
from typing import Literal

from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.activation import log_softmax
from crossfx.ir.ops.control import Values, scan_over
from crossfx.ir.ops.creation import full_like, iota, positions, scalar
from crossfx.ir.ops.indexing import check, checked_index, gather, take, take_along
from crossfx.ir.ops.reduction import logsumexp, mean, sum_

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
        weighted = weighted * sh.along(weight, axis, weighted.ndim)
    losses = sh.reshape(take_along(weighted, sh.unsqueeze(target, axis), axis), shape=target.shape)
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


@composite
def ctc_loss(logs: Value, labels: Value, steps: Value, counts: Value, *, blank: int) -> Value:
    """The connectionist temporal classification loss of each sequence, by the forward algorithm.

    `logs` is [time, batch, classes] and `labels` is [batch, longest]. `steps` and `counts` are each
    sequence's share of the two. A path runs through the labels, and through blanks around them.
    """
    batch, longest = labels.shape
    message = "a length is beyond its tensor. Check the lengths."
    logs = check(logs, (steps <= logs.shape[0]) & (counts <= longest), message=message)
    counts = sh.unsqueeze(el.cast(counts, dtype="int64"), 1)
    labels = el.where(iota(size=longest) < counts, labels, blank)
    states = sh.flatten(sh.stack([full_like(labels, blank), labels], -1), 1)
    states = sh.pad(states, widths=[(0, 0), (0, 1)], value=blank)

    def earlier(x: Value, by: int, fill: float) -> Value:
        return sh.pad_or_crop(x, [(0, 0), (by, -by)], fill)

    may_skip = states != earlier(states, 2, blank)
    start = el.where(iota(size=2 * longest + 1) == 0, scalar(0, logs.dtype), -math.inf)
    totals = sh.broadcast_to(start, shape=(batch, 2 * longest + 1))

    def advance(carries: Values, row: Values) -> tuple[list[Value], list[Value]]:
        (totals,), (emitted, is_active) = carries, row
        skipping = el.where(may_skip, earlier(totals, 2, -math.inf), -math.inf)
        ways = sh.stack([totals, earlier(totals, 1, -math.inf), skipping])
        return [el.where(is_active, logsumexp(ways, axes=[0]) + emitted, totals)], []

    emissions = gather(logs, sh.broadcast_to(states, shape=(logs.shape[0], *states.shape)), axis=2)
    are_active = positions(logs.shape, 0) < sh.unsqueeze(el.cast(steps, dtype="int64"), 1)
    (totals,), _ = scan_over(advance, [totals], [emissions, are_active])
    behind = counts * 2 - iota(size=2 * longest + 1)
    return -logsumexp(el.where((behind == 0) | (behind == 1), totals, -math.inf), axes=[1])
