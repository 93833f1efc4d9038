"""Losses over class indices."""

from __future__ import annotations

from crossfx.porting.syntax.terms import Defaulted, Term, Var, call
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import as_index
from crossfx.porting.targets.rules.table import SHARED


@SHARED.function()
def cross_entropy(
    target: Target,
    logits: Var,
    labels: Var,
    weight: Var | None,
    *,
    axis: int,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    floor: float | None,
) -> Term | None:
    """Torch has the classes on the second axis, and Paddle on the last."""
    ids, ignored = as_index(target, labels), Defaulted(ignore_index, -100)
    if target.name == "torch":
        return call(
            "F.cross_entropy",
            logits if axis == min(logits.ndim - 1, 1) else call("{}.movedim", logits, axis, 1),
            ids,
            weight=Defaulted(weight, None),
            ignore_index=ignored,
            reduction=Defaulted(reduction, "mean"),
            label_smoothing=Defaulted(float(label_smoothing), 0.0),
        )
    if weight is not None or label_smoothing or logits.ndim < 2:
        return None
    scores = logits if axis == logits.ndim - 1 else call("{}.moveaxis", logits, axis, -1)
    if reduction == "mean":
        return call("mean_cross_entropy", scores, ids, ignore_index=ignored)
    return call("F.cross_entropy", scores, ids, ignore_index=ignored, reduction=reduction)


@SHARED.function()
def nll_loss(
    target: Target,
    logs: Var,
    labels: Var,
    weight: Var | None,
    *,
    axis: int,
    ignore_index: int,
    reduction: str,
) -> Term | None:
    if axis != 1:
        return None
    return call(
        "F.nll_loss",
        logs,
        as_index(target, labels),
        weight=Defaulted(weight, None),
        ignore_index=Defaulted(ignore_index, -100),
        reduction=Defaulted(reduction, "mean"),
    )


@SHARED.function()
def ctc_loss(
    target: Target, logs: Var, labels: Var, *lengths: Var, blank: int, zero_infinity: bool
) -> Term:
    """Paddle's always gives zero for labels that do not fit, and takes them only as int32."""
    settings = {"blank": Defaulted(blank, 0), "reduction": "none"}
    if target.name == "torch":
        settings["zero_infinity"] = Defaulted(zero_infinity, False)
    is_taken = target.name == "torch" or labels.dtype == "int32"
    ids = labels if is_taken else target.cast(labels, "int32")
    return call("F.ctc_loss", logs, ids, *(as_index(target, x) for x in lengths), **settings)
