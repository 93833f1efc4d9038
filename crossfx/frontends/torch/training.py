"""Torch's checkpoints and gradients."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from crossfx.frontends.common.training import Stored, Training


class TorchTraining(Training):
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
