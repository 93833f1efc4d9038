"""Paddle's optimizers."""

from __future__ import annotations

import numpy as np
import paddle
from paddle import Tensor, optimizer as optimizers

from crossfx.frontends.common.optimizers import Group, Hyperparameters, Stepper, norm_of
from crossfx.frontends.paddle import bridge

# Each setting, by its key in a parameter group. The optimizer keeps it under an underscore.
_NAMES = {
    "use_nesterov": "nesterov",
    **{name: name for name in ("momentum", "beta1", "beta2", "epsilon", "rho")},
    **{name: name for name in ("amsgrad", "centered")},
}


class PaddleStepper(Stepper):
    optimizer: optimizers.Optimizer
    optimizer_type = optimizers.Optimizer

    def gradient(self, parameter: Tensor) -> np.ndarray | None:
        return None if parameter.grad is None else np.array(bridge.to_numpy(parameter.grad))

    def set_gradient(self, parameter: Tensor, gradient: np.ndarray | None) -> None:
        if gradient is not None:
            parameter.grad = bridge.from_numpy(gradient).astype(parameter.dtype)
        elif parameter.grad is not None:
            parameter.clear_gradient(False)

    def _settings(self, parameter: Tensor, group: Group) -> Hyperparameters:
        own = vars(self.optimizer)
        given = {key: own[f"_{key}"] for key in _NAMES if f"_{key}" in own}
        given |= (own.get("_default_dict") or {}) | group
        settings = {name: given[key] for key, name in _NAMES.items() if key in given}
        share = (getattr(parameter, "optimize_attr", None) or {}).get("learning_rate", 1.0)
        share *= own["_lr_ratio"](parameter) if own.get("_lr_ratio") else 1.0
        return {
            "learning rate": self.optimizer.get_lr() * share,
            "initial accumulator": own.get("initial_accumulator_value"),
            **{name: x.item() if isinstance(x, Tensor) else x for name, x in settings.items()},
            **self._decay(parameter, given),
        }

    def update(self) -> float:
        used = []
        for group in self._groups:
            pairs = [(x, x.grad.clone()) for x in group["params"] if x.grad is not None]
            clip = group.get("grad_clip", self.optimizer._grad_clip)
            used += [bridge.to_numpy(x) for _, x in (clip(pairs) if clip and pairs else pairs)]
        self.optimizer.step()
        return norm_of(used)

    @property
    def _groups(self) -> list[Group]:
        held = self.optimizer._param_groups
        return held if isinstance(held[0], dict) else [{"params": held}]

    def _decay(self, parameter: Tensor, given: Hyperparameters) -> Hyperparameters:
        own = vars(self.optimizer)
        if isinstance(self.optimizer, optimizers.AdamW):
            decays = own["_apply_decay_param_fun"] or (lambda name: True)
            rate = given.get("weight_decay", own["_weight_decay"])
            return {"weight decay": decays(parameter.name) and rate, "decoupled weight decay": True}
        decay = getattr(parameter, "regularizer", None) or given.get("weight_decay")
        decay = decay or own.get("regularization") or own.get("_regularization_coeff")
        name = "L1 decay" if isinstance(decay, paddle.regularizer.L1Decay) else "weight decay"
        return {name: getattr(decay, "_coeff", decay)}

    def _clone(self, value: object) -> object:
        is_state = isinstance(value, Tensor) and not isinstance(value, paddle.nn.Parameter)
        return Tensor.clone(Tensor.detach(value)) if is_state else value
