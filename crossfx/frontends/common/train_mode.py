"""Control over what a model does only in training: dropping values, and tracking statistics."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.patching import Patch, Patches, Router, assigned

Tensor = object


@attrs.frozen
class Dropout:
    """One call. Its mask repeats along `shared_axes`, and `rescales` divides by the share kept."""

    rate: float
    shared_axes: tuple[int, ...] = ()
    rescales: bool = True


# Given a dropout and its operand: what to multiply that by, or None to drop nothing.
DropoutHandler = Callable[[Dropout, Tensor], np.ndarray | None]
DROPOUTS: Router[DropoutHandler] = Router("crossfx_dropouts")


@attrs.define
class DropNothing:
    """The handler under which a model in training mode is deterministic."""

    was_called: bool = False

    def __call__(self, dropout: Dropout, tensor: Tensor) -> None:
        self.was_called = True


@attrs.frozen
class RunningStatistics:
    """Those of a norm. `momentum` is the share of each batch, and None for a plain average."""

    mean: Tensor
    variance: Tensor
    momentum: float | None


class TrainMode(abc.ABC):
    """One framework's layers and functions that depend on the mode."""

    index_type: type[ModelIndex]
    recurrent_type: type

    def layers(self, model: object) -> dict[str, object]:
        """By path, the model itself included. Empty for a function."""
        is_layer = isinstance(model, self.index_type.layer_type)
        return dict(self.index_type(model).layers) if is_layer else {}

    @abc.abstractmethod
    def statistics(self, layer: object) -> RunningStatistics | None: ...

    def recurrent_dropout(self, layer: Any) -> float:
        """The rate between a recurrent layer's levels, which its kernel applies out of reach."""
        is_recurrent = issubclass(type(layer), self.recurrent_type)
        return layer.dropout if is_recurrent and layer.training and layer.num_layers > 1 else 0.0

    @abc.abstractmethod
    def _dropout_patches(self) -> list[Patch]: ...

    @abc.abstractmethod
    def _untracked(self, layer: object) -> dict[str, object]:
        """Attributes under which a norm takes the batch's statistics, and is seen to keep none."""

    @contextlib.contextmanager
    def routing_dropouts(self, model: object) -> Iterator[None]:
        """In this block each dropout goes to the handler of `DROPOUTS`, if there is one."""
        with (
            Patches(self._dropout_patches()),
            self._with(model, lambda x: {"dropout": 0.0} if self.recurrent_dropout(x) else {}),
        ):
            yield

    def tracing(self, model: object) -> contextlib.AbstractContextManager[None]:
        """A graph cannot write to running statistics, which no result in training depends on."""
        return self._with(model, self._untracked)

    def evaluating(self, model: object) -> contextlib.AbstractContextManager[None]:
        return self._with(model, lambda layer: {"training": False})

    def _with(
        self, model: object, attributes_of: Callable[[object], dict[str, object]]
    ) -> contextlib.AbstractContextManager[None]:
        return assigned((layer, attributes_of(layer)) for layer in self.layers(model).values())
