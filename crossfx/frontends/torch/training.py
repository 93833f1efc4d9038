"""Torch's checkpoints, gradients, dropouts and running statistics."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
from crossfx.frontends.torch.internals import NormBase
from crossfx.frontends.torch.model import TorchModel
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
    index_type, recurrent_type = TorchModel, torch.nn.RNNBase

    def statistics(self, layer: object) -> RunningStatistics | None:
        if not isinstance(layer, NormBase) or layer.running_mean is None:
            return None
        return RunningStatistics(layer.running_mean, layer.running_var, layer.momentum)

    def _dropout_patches(self) -> list[Patch]:
        return [
            *(
                DROPOUTS.patch_code(vars(functional)[f], _dropout, n)
                for f, n in _SHARED_AXES.items()
            ),
            DROPOUTS.patch(functional, "scaled_dot_product_attention", _attention),
        ]

    def _untracked(self, layer: object) -> dict[str, object]:
        is_tracking = isinstance(layer, NormBase) and layer.training
        return {"track_running_stats": False} if is_tracking else {}


class TorchTraining(Training):
    mode, stepper_type = TorchTrainMode(), TorchStepper

    def _checkpoint(self, layer: torch.nn.Module) -> dict[str, Stored]:
        return {
            name: Stored(tensor, isinstance(tensor, torch.nn.Parameter))
            for name, tensor in layer.state_dict(keep_vars=True).items()
            if isinstance(tensor, Tensor)
        }

    def save(self, model: torch.nn.Module, path: os.PathLike[str]) -> None:
        with open(path, "wb") as file:
            torch.save(model.state_dict(), file)

    def load(self, file: BinaryIO) -> object:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(file, map_location="cpu", weights_only=True)

    @contextlib.contextmanager
    def recording(self, model: torch.nn.Module) -> Iterator[None]:
        with torch.inference_mode(False), torch.enable_grad():
            yield

    def track(self, tensor: Tensor) -> None:
        tensor.requires_grad_()

    def is_tracked(self, tensor: Tensor) -> bool:
        return bool(tensor.requires_grad)

    def gradients(
        self, outputs: Sequence[Tensor], seeds: Sequence[Tensor], tensors: Sequence[Tensor]
    ) -> Sequence[Tensor]:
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
