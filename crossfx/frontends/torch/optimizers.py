"""Torch's optimizers."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from crossfx.errors import InputError
from crossfx.frontends.common.optimizers import Group, Hyperparameters, Stepper
from crossfx.frontends.torch import bridge

_NAMES = {
    "lr": "learning rate",
    "eps": "epsilon",
    "alpha": "rho",
    "weight_decay": "weight decay",
    "decoupled_weight_decay": "decoupled weight decay",
    "initial_accumulator_value": "initial accumulator",
    "lr_decay": "learning rate decay",
    **{name: name for name in ("momentum", "nesterov", "dampening", "rho")},
    **{name: name for name in ("amsgrad", "centered", "maximize")},
}


class TorchStepper(Stepper):
    optimizer: torch.optim.Optimizer
    optimizer_type = torch.optim.Optimizer

    def gradient(self, parameter: Tensor) -> np.ndarray | None:
        if parameter.grad is not None and parameter.grad.is_sparse:
            raise InputError("a gradient is sparse. Build the embedding with sparse=False.")
        return None if parameter.grad is None else np.array(bridge.to_numpy(parameter.grad))

    def set_gradient(self, parameter: Tensor, gradient: np.ndarray | None) -> None:
        parameter.grad = (
            None if gradient is None else bridge.from_numpy(gradient.copy()).to(parameter)
        )

    @property
    def _groups(self) -> list[Group]:
        return self.optimizer.param_groups

    def _settings(self, parameter: Tensor, group: Group) -> Hyperparameters:
        settings = {name: group[key] for key, name in _NAMES.items() if key in group}
        settings |= zip(("beta1", "beta2"), group.get("betas", ()), strict=False)
        return {name: x.item() if isinstance(x, Tensor) else x for name, x in settings.items()}

    def update(self) -> float:
        """Torch clips in place, in a hook or a subclass, so the gradients show it afterwards."""
        self.optimizer.step()
        return self.gradient_norm()

    def _clone(self, value: object) -> object:
        is_state = isinstance(value, Tensor) and not value.requires_grad
        return Tensor.clone(value) if is_state else value
