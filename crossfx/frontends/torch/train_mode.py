"""Torch's dropouts and running statistics."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _NormBase

from crossfx.frontends.common.patching import Patch
from crossfx.frontends.common.train_mode import (
    DROPOUTS,
    DropNothing,
    Dropout,
    DropoutHandler,
    RunningStatistics,
    TrainMode,
)

# Each function, and how many of the last axes share its mask.
_SHARED_AXES = {"dropout": 0, "dropout1d": 1, "dropout2d": 2, "dropout3d": 3}


class TorchTrainMode(TrainMode):
    def layers(self, model: object) -> dict[str, object]:
        return dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}

    def statistics(self, layer: object) -> RunningStatistics | None:
        if not isinstance(layer, _NormBase) or layer.running_mean is None:
            return None
        return RunningStatistics(layer.running_mean, layer.running_var, layer.momentum)

    def recurrent_dropout(self, layer: object) -> float:
        is_active = isinstance(layer, torch.nn.RNNBase) and layer.training and layer.num_layers > 1
        return getattr(layer, "dropout", 0.0) if is_active else 0.0

    def _dropout_patches(self) -> list[Patch]:
        return [
            *(
                DROPOUTS.patch_code(vars(functional)[f], _dropout, n)
                for f, n in _SHARED_AXES.items()
            ),
            DROPOUTS.patch(functional, "scaled_dot_product_attention", _attention),
        ]

    def _untracked(self, layer: object) -> dict[str, object]:
        is_tracking = isinstance(layer, _NormBase) and layer.training
        return {"track_running_stats": False} if is_tracking else {}


def _dropout(
    handler: DropoutHandler,
    original: Callable[..., Tensor],
    shared: int,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Tensor:
    x = original(input, p, False, inplace)
    axes = tuple(range(-shared, 0))
    factors = handler(Dropout(p, axes), x) if training and p else None
    return x if factors is None else x * torch.from_numpy(factors).to(x)


def _attention(
    handler: DropoutHandler,
    original: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: object,
) -> Tensor:
    def attend(value: Tensor) -> Tensor:
        return original(query, key, value, attn_mask, 0.0, is_causal, **options)

    if not dropout_p:
        return attend(value)
    if isinstance(handler, DropNothing):  # The graph keeps its one attention op.
        handler(Dropout(dropout_p), query)
        return attend(value)
    # With an identity for the values, the kernel returns its weights, which are what is dropped.
    keys = value.shape[-2]
    weights = attend(torch.eye(keys).to(value).expand(*value.shape[:-1], keys))
    if options.get("enable_gqa"):
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    return functional.dropout(weights, dropout_p) @ value
