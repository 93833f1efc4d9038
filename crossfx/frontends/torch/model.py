"""How Torch keeps a model's layers and tensors."""

from __future__ import annotations

import contextlib
import os

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize

from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.torch import bridge, internals
from crossfx.frontends.torch.fake.tape import real_tensor_mode
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.ir.canonical.graph import Role

_HOME = os.path.dirname(torch.__file__) + os.sep
_BUILT_IN = ("torch.nn.", "torch.ao.nn.", "torch.jit.")
_ROLES: dict[str, Role] = {"_parameters": "parameter", "_buffers": "buffer"}


class TorchModel(ModelIndex):
    layer_type, tensor_type, sublayer_table = nn.Module, torch.Tensor, "_modules"
    unsaved_buffers, running_mean = "_non_persistent_buffers_set", "running_mean"

    @staticmethod
    def is_framework_file(file: str) -> bool:
        return file.startswith((_HOME, "<eval_with_key"))

    def role_of(self, tensor: torch.Tensor, table: str = "", name: str = "") -> Role:
        is_parameter = not table and isinstance(tensor, nn.Parameter)
        return _ROLES.get(table, "parameter" if is_parameter else "constant")

    def size_of(self, tensor: torch.Tensor) -> int:
        with internals.DisableTorchFunction():
            return tensor.numel()

    def array_of(self, tensor: torch.Tensor) -> np.ndarray | None:
        with real_tensor_mode():
            has_data = not (tensor.is_meta or isinstance(tensor, Fake) or is_lazy(tensor))
            return bridge.to_numpy(tensor) if has_data and bridge.is_dense(tensor) else None

    @staticmethod
    def assign(tensor: torch.Tensor, array: np.ndarray) -> None:
        with torch.no_grad(), torch.inference_mode(tensor.is_inference()):
            tensor.detach().copy_(bridge.from_numpy(array))

    @staticmethod
    def preserving_random_state() -> contextlib.AbstractContextManager[None]:
        return torch.random.fork_rng(devices=[])

    def has_weights(self, layer: nn.Module) -> bool:
        """A layer that is made while the model runs has fake tensors, which are no weights."""
        tensors = [*layer.parameters(), *layer.buffers()]
        return bool(tensors) and not any(isinstance(tensor, Fake) for tensor in tensors)


def is_built_in(layer: nn.Module) -> bool:
    return parametrize.type_before_parametrizations(layer).__module__.startswith(_BUILT_IN)
