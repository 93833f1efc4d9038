"""Paddle's dropouts and running statistics."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor, nn

from crossfx.frontends.common.patching import Patch
from crossfx.frontends.common.train_mode import (
    DROPOUTS,
    Dropout,
    DropoutHandler,
    RunningStatistics,
    TrainMode,
)

_NORMS = (nn.layer.norm._BatchNormBase, nn.BatchNorm)


class PaddleTrainMode(TrainMode):
    def layers(self, model: object) -> dict[str, object]:
        is_layer = isinstance(model, nn.Layer)
        return dict(nn.Layer.named_sublayers(model, include_self=True)) if is_layer else {}

    def statistics(self, layer: object) -> RunningStatistics | None:
        if not isinstance(layer, _NORMS):
            return None
        return RunningStatistics(layer._mean, layer._variance, round(1 - layer._momentum, 7))

    def recurrent_dropout(self, layer: object) -> float:
        is_active = (
            isinstance(layer, nn.layer.rnn.RNNBase) and layer.training and layer.num_layers > 1
        )
        return getattr(layer, "dropout", 0.0) if is_active else 0.0

    def _dropout_patches(self) -> list[Patch]:
        """The dropouts of channels and of attention go through this function too."""
        return [DROPOUTS.patch_code(inspect.unwrap(nn.functional.dropout), _dropout)]

    def _untracked(self, layer: object) -> dict[str, object]:
        if not isinstance(layer, _NORMS) or not layer.training or layer._use_global_stats:
            return {}
        legacy = {"_trainable_statistics": True} if isinstance(layer, nn.BatchNorm) else {}
        return {"training": False, "_use_global_stats": False, **legacy}


def _dropout(
    handler: DropoutHandler,
    original: Callable[..., Tensor],
    x: Tensor,
    p: float = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    if not (training and p):
        return original(x, p, axis, training, inplace, mode, name)
    x = original(x, p, axis, False, inplace)
    varying = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    shared = tuple(each - x.ndim for each in range(x.ndim) if each not in varying)
    factors = handler(Dropout(float(p), shared, mode == "upscale_in_train"), x)
    return x if factors is None else x * paddle.to_tensor(factors, place=x.place).astype(x.dtype)
