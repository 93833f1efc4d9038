"""Torch's checkpoints, gradients, dropouts and running statistics."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _NormBase

from crossfx.frontends.common.optimizers import Steppable, Stepper
from crossfx.frontends.common.patching import Patch
from crossfx.frontends.common.train_mode import (
    DROPOUTS,
    DropNothing,
    Dropout,
    DropoutHandler,
    RunningStatistics,
    TrainMode,
)
from crossfx.frontends.common.training import Stored, Training
from crossfx.frontends.torch.optimizers import TorchStepper

# Plain data that training scripts save beside the weights: their options and their scores.
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_PLAIN_DATA = [
    *(argparse.Namespace, np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType),
    *(np.dtypes.Int64DType, _NUMPY_SCALAR, (_NUMPY_SCALAR, "numpy.core.multiarray.scalar")),
]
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


class TorchTraining(Training):
    mode = TorchTrainMode()

    def stepper(
        self, optimizer: Steppable, scheduler: Steppable | None, parameters: Sequence[object]
    ) -> Stepper | None:
        is_own = isinstance(optimizer, torch.optim.Optimizer)
        return TorchStepper(optimizer, scheduler, parameters) if is_own else None

    def has_data(self, tensor: Any) -> bool:
        return (
            not tensor.is_meta and not torch.nn.parameter.is_lazy(tensor) and not tensor.is_sparse
        )

    def state(self, model: Any) -> dict[str, Stored]:
        if not isinstance(model, torch.nn.Module):
            return {}
        names: dict[int, str] = {}
        tensors = model.state_dict(keep_vars=True)
        return {
            name: Stored(tensor, isinstance(tensor, torch.nn.Parameter))
            for name, tensor in tensors.items()
            if isinstance(tensor, torch.Tensor) and names.setdefault(id(tensor), name) == name
        }

    def save(self, model: Any, path: os.PathLike[str]) -> None:
        with open(path, "wb") as file:
            torch.save(model.state_dict(), file)

    def load(self, file: BinaryIO) -> object:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(file, map_location="cpu", weights_only=True)

    @contextlib.contextmanager
    def recording(self, model: Any) -> Iterator[None]:
        with torch.inference_mode(False), torch.enable_grad():
            yield

    def track(self, tensor: Any) -> None:
        tensor.requires_grad_()

    def is_tracked(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def watch(self, tensor: Any, receive: Callable[[Any], None]) -> None:
        tensor.register_hook(receive)

    def gradients(
        self, outputs: Sequence[Any], seeds: Sequence[Any], tensors: Sequence[Any]
    ) -> Sequence[Any]:
        return torch.autograd.grad(outputs, tensors, seeds, allow_unused=True)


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
