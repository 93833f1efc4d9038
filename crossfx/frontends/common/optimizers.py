"""A user's optimizer and scheduler, as `compare_training` steps and reads them."""

from __future__ import annotations

import abc
import contextlib
import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

import attrs
import numpy as np

Tensor = object
# An optimizer's settings for one parameter, under names that are the same for both frameworks.
Hyperparameters = dict[str, object]
# An optimizer's "params", with the settings that they share under the framework's own names.
Group = dict[str, Any]
_ALGORITHMS = {"Momentum": "SGD", "AdamW": "Adam", "RMSProp": "RMSprop"}


class Steppable(Protocol):
    def step(self, *metrics: float) -> object: ...


@attrs.frozen
class Stepper(abc.ABC):
    """An optimizer, perhaps with a scheduler, and the parameters of its model."""

    optimizer_type: ClassVar[type]

    optimizer: Steppable
    scheduler: Steppable | None
    parameters: Sequence[Tensor]

    @abc.abstractmethod
    def gradient(self, parameter: Tensor) -> np.ndarray | None:
        """A copy."""

    @abc.abstractmethod
    def set_gradient(self, parameter: Tensor, gradient: np.ndarray | None) -> None: ...

    @abc.abstractmethod
    def _settings(self, parameter: Tensor, group: Group) -> Hyperparameters:
        """Those of a parameter in that group, but for the algorithm."""

    @property
    @abc.abstractmethod
    def _groups(self) -> list[Group]: ...

    @abc.abstractmethod
    def update(self) -> float:
        """Step the optimizer. Returns the norm of the gradients that it used, after clipping."""

    @abc.abstractmethod
    def _clone(self, value: object) -> object:
        """A copy of a tensor, and anything else as it is."""

    def hyperparameters(self, parameter: Tensor) -> Hyperparameters | None:
        """None for a parameter that the optimizer does not hold."""
        group = next((x for x in self._groups if any(p is parameter for p in x["params"])), None)
        if group is None:
            return None
        package = self.optimizer_type.__module__.partition(".")[0]
        kinds = type(self.optimizer).__mro__
        kind = next((x for x in kinds[:-2] if x.__module__.startswith(f"{package}.")), kinds[0])
        settings = {"algorithm": _ALGORITHMS.get(kind.__name__, kind.__name__)}
        return _without_idle_settings(settings | self._settings(parameter, group))

    def advance_schedule(self, loss: float) -> None:
        if self.scheduler is not None:
            watches_loss = "metrics" in inspect.signature(self.scheduler.step).parameters
            self.scheduler.step(*[loss] * watches_loss)

    def gradient_norm(self) -> float:
        return norm_of([self.gradient(x) for x in self.parameters if self.hyperparameters(x)])

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """The block works on copies of the optimizer's and the scheduler's state."""
        copies: dict[int, object] = {id(parameter): parameter for parameter in self.parameters}
        with contextlib.ExitStack() as undo:
            for parameter in self.parameters:
                undo.callback(self.set_gradient, parameter, self.gradient(parameter))
            self._detach([self.optimizer, self.scheduler], copies, undo)
            yield

    def _detach(
        self, value: object, copies: dict[int, object], undo: contextlib.ExitStack
    ) -> object:
        """A copy of containers and tensors. What has a `step` stays itself, with copied state."""
        if id(value) in copies:
            return copies[id(value)]
        if callable(getattr(value, "step", None)) and hasattr(value, "__dict__"):
            copies[id(value)], state = value, vars(value)
            undo.callback(setattr, value, "__dict__", state)
            setattr(value, "__dict__", self._detach(state, copies, undo))  # noqa: B010
        elif isinstance(value, dict):
            twin = copies[id(value)] = copy.copy(value)
            twin.update({key: self._detach(item, copies, undo) for key, item in value.items()})
        elif type(value) is list or type(value) is set:
            copies[id(value)] = type(value)([self._detach(item, copies, undo) for item in value])
        else:
            return self._clone(value)
        return copies[id(value)]


def norm_of(arrays: Sequence[np.ndarray | None]) -> float:
    return float(np.linalg.norm([np.linalg.norm(x.astype(float)) for x in arrays if x is not None]))


def _without_idle_settings(settings: Hyperparameters) -> Hyperparameters:
    """Drops the settings that others make meaningless, and those that are switched off."""
    if not settings.get("momentum"):
        settings = settings | {"nesterov": False, "dampening": 0}
    is_plain_descent = settings["algorithm"] == "SGD" and not settings.get("momentum")
    if not settings.get("weight decay") or is_plain_descent:
        settings = settings | {"decoupled weight decay": False}
    return {name: value for name, value in settings.items() if value or name == "learning rate"}
