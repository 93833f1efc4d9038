"""Keeps torchvision's `batched_nms` whole, since its code branches on how many boxes there are."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import torch

from crossfx.frontends.common.patching import Function, Patch
from crossfx.frontends.torch.trace.patches import ROUTER

if TYPE_CHECKING:
    from crossfx.frontends.torch.trace.session import Session

# It has no kernel. Only fake tensors reach it, and for those it has a rule.
torch.library.define(
    "crossfx::batched_nms",
    "(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
)


def patches() -> list[Patch]:
    """None, unless the user has imported torchvision."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", None)
    return [ROUTER.patch_code(function, _batched_nms, function)] if function else []


def _batched_nms(
    session: Session, original: Function, function: Function, /, *args: object, **kwargs: object
) -> object:
    if getattr(session, "is_recording", False):
        return session.call(function, args, kwargs)  # That adds a node, and comes here again.
    if session.factory.constant_value((args, kwargs)) is not None:
        return original(*args, **kwargs)
    return torch.ops.crossfx.batched_nms(*args, **kwargs)
