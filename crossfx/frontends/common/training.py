"""What `compare` asks of a frontend beyond inference: checkpoints, gradients and updates."""

from __future__ import annotations

import abc
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import attrs

from crossfx.frontends.common.optimizers import Stepper
from crossfx.frontends.common.train_mode import TrainMode


@attrs.frozen
class Stored:
    """A tensor of a layer. A `transposed` one is a matrix that is kept as [in, out]."""

    tensor: Any
    is_parameter: bool
    transposed: bool = False


class Training(abc.ABC):
    mode: TrainMode
    stepper_type: type[Stepper]

    def state(self, model: object) -> dict[str, Stored]:
        """What a checkpoint of a layer holds, each tensor once. Empty for a function."""
        is_layer, names = isinstance(model, self.mode.index_type.layer_type), dict[int, str]()
        entries = self._checkpoint(model).items() if is_layer else ()
        return {name: x for name, x in entries if names.setdefault(id(x.tensor), name) == name}

    @abc.abstractmethod
    def _checkpoint(self, layer: object) -> dict[str, Stored]: ...

    @abc.abstractmethod
    def save(self, model: object, path: os.PathLike[str]) -> None:
        """Write a layer's checkpoint in the framework's own format."""

    @abc.abstractmethod
    def load(self, file: BinaryIO) -> object:
        """What a file in that format holds. Raises UnpicklingError rather than run code from it."""

    @abc.abstractmethod
    def recording(self, model: object) -> contextlib.AbstractContextManager[Any]:
        """A block in which what `model` computes can be differentiated."""

    @abc.abstractmethod
    def track(self, tensor: object) -> None:
        """Ask for the gradient of an input."""

    @abc.abstractmethod
    def is_tracked(self, tensor: object) -> bool: ...

    def watch(self, tensor: Any, receive: Callable[[Any], None]) -> None:
        """Have `receive` called with the gradient of a tracked tensor, as it now stands."""
        tensor.register_hook(receive)

    @abc.abstractmethod
    def gradients(
        self, outputs: Sequence[Any], seeds: Sequence[Any], tensors: Sequence[Any]
    ) -> Sequence[Any]:
        """One for each of `tensors`, or None if none reaches it. Their ``.grad`` is left alone."""
