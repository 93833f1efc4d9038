"""Torch's checkpoints and gradients."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch

from crossfx.frontends.common.optimizers import Steppable, Stepper
from crossfx.frontends.common.training import Stored, Training
from crossfx.frontends.torch.optimizers import TorchStepper
from crossfx.frontends.torch.train_mode import TorchTrainMode

# Plain data that training scripts save beside the weights: their options and their scores.
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_PLAIN_DATA = [
    *(argparse.Namespace, np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType),
    *(np.dtypes.Int64DType, _NUMPY_SCALAR, (_NUMPY_SCALAR, "numpy.core.multiarray.scalar")),
]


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
