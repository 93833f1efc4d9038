"""Losses over classes. Torch's decompositions serve for the elementwise ones."""

from __future__ import annotations

import math
from typing import Any

from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import in_float32
from crossfx.ir.dims import Shape

_REDUCTIONS: tuple[ops.Reduction, ...] = ("none", "mean", "sum")


@rule("nll_loss_nd", "nll_loss", "nll_loss2d")
def nll_loss(
    self: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> Value:
    return _by_class_index(ops.nll_loss, self, target, weight, reduction, ignore_index=ignore_index)


@rule("cross_entropy_loss")
def cross_entropy(
    self: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Value:
    if target.dtype in dtypes.FLOATS:
        return _by_probability(self, target, weight, reduction=reduction, smoothing=label_smoothing)
    settings = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    return _by_class_index(ops.cross_entropy, self, target, weight, reduction, **settings)


def _by_class_index(
    loss: Any, x: Value, target: Value, weight: Value | None, reduction: int, **settings: Any
) -> Value:
    target = target if x.ndim > 1 else ops.reshape(target, shape=())
    axis = min(x.ndim - 1, 1)
    return loss(x, target, weight, axis=axis, reduction=_REDUCTIONS[reduction], **settings)


@in_float32
def _by_probability(
    logits: Value, target: Value, weight: Value | None, *, reduction: int, smoothing: float
) -> Value:
    axis = min(logits.ndim - 1, 1)
    if smoothing:
        target = target * (1 - smoothing) + ops.scalar(smoothing, target.dtype) / logits.shape[axis]
    terms = ops.log_softmax(logits, axis=axis) * target
    if weight is not None:
        terms = terms * ops.along(weight, axis, logits.ndim)
    return ops.reduce_loss(-ops.sum(terms, axes=[axis]), _REDUCTIONS[reduction])


@rule("ctc_loss")
def ctc_loss(
    log_probs: Value,
    targets: Value,
    input_lengths: Value | Shape,
    target_lengths: Value | Shape,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Value:
    """`targets` has a padded row for each sequence, or all their labels end to end."""
    steps, counts = (_as_vector(lengths) for lengths in (input_lengths, target_lengths))
    logs = log_probs if log_probs.ndim == 3 else ops.unsqueeze(log_probs, 1)
    if targets.ndim == 1:
        starts = ops.unsqueeze(ops.cumsum(counts, axis=0) - counts, 1)
        targets = ops.take(targets, starts + ops.iota(size=targets.size), axis=0)
    losses = ops.ctc_loss(logs, targets, steps, counts, blank=blank)
    losses = ops.where(losses == math.inf, 0, losses) if zero_infinity else losses
    if _REDUCTIONS[reduction] == "mean":
        losses = losses / ops.cast(ops.maximum(counts, 1), dtype=losses.dtype)
    return ops.reduce_loss(ops.reshape(losses, shape=log_probs.shape[1:-1]), _REDUCTIONS[reduction])


def _as_vector(lengths: Value | Shape) -> Value:
    if isinstance(lengths, Value):
        return ops.cast(ops.flatten(lengths), dtype="int64")
    return ops.stack([ops.scalar(length, "int64") for length in lengths])
