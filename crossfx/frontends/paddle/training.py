"""Paddle's checkpoints, gradients, dropouts and running statistics."""

from __future__ import annotations

import contextlib
import inspect
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import paddle
from paddle import Tensor, nn

from crossfx.frontends.common.optimizers import Steppable, Stepper
from crossfx.frontends.common.patching import Patch
from crossfx.frontends.common.train_mode import (
    DROPOUTS,
    Dropout,
    DropoutHandler,
    RunningStatistics,
    TrainMode,
)
from crossfx.frontends.common.training import Stored, Training
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.optimizers import PaddleStepper

_NORMS = (nn.layer.norm._BatchNormBase, nn.BatchNorm)


class PaddleTrainMode(TrainMode):
    def layers(self, model: object) -> dict[str, object]:
        is_layer = isinstance(model, nn.Layer)
        return dict(nn.Layer.named_sublayers(model, include_self=True)) if is_layer else {}

    def statistics(self, layer: object) -> RunningStatistics | None:
        if not isinstance(layer, _NORMS):
            return None
        return RunningStatistics(layer._mean, layer._variance, round(1 - layer._momentum, 7))

    def recurrent_dropout(self, layer: object) -> float:
        is_active = (
            isinstance(layer, nn.layer.rnn.RNNBase) and layer.training and layer.num_layers > 1
        )
        return getattr(layer, "dropout", 0.0) if is_active else 0.0

    def _dropout_patches(self) -> list[Patch]:
        """The dropouts of channels and of attention go through this function too."""
        return [DROPOUTS.patch_code(inspect.unwrap(nn.functional.dropout), _dropout)]

    def _untracked(self, layer: object) -> dict[str, object]:
        if not isinstance(layer, _NORMS) or not layer.training or layer._use_global_stats:
            return {}
        legacy = {"_trainable_statistics": True} if isinstance(layer, nn.BatchNorm) else {}
        return {"training": False, "_use_global_stats": False, **legacy}


class PaddleTraining(Training):
    mode = PaddleTrainMode()

    def stepper(
        self, optimizer: Steppable, scheduler: Steppable | None, parameters: Sequence[object]
    ) -> Stepper | None:
        is_own = isinstance(optimizer, paddle.optimizer.Optimizer)
        return PaddleStepper(optimizer, scheduler, parameters) if is_own else None

    def has_data(self, tensor: Any) -> bool:
        return bridge.has_data(tensor)

    def state(self, model: Any) -> dict[str, Stored]:
        layers = _layers(model)
        parameters = {id(tensor) for tensor in model.parameters()} if layers else set()
        # Paddle keeps running statistics as parameters that are never trained.
        norms = filter(None, map(self.mode.statistics, layers))
        parameters -= {id(tensor) for norm in norms for tensor in (norm.mean, norm.variance)}
        matrices = {id(layer.weight) for layer in layers if isinstance(layer, paddle.nn.Linear)}
        names: dict[int, str] = {}
        return {
            name: Stored(tensor, id(tensor) in parameters, id(tensor) in matrices)
            for name, tensor in (model.state_dict() if layers else {}).items()
            if names.setdefault(id(tensor), name) == name
        }

    def save(self, model: Any, path: os.PathLike[str]) -> None:
        paddle.save(model.state_dict(), os.fspath(path))

    def load(self, file: BinaryIO) -> object:
        return _ArrayUnpickler(file, encoding="latin1").load()

    @contextlib.contextmanager
    def recording(self, model: Any) -> Iterator[None]:
        """The recurrent kernel keeps what its backward pass needs only in training mode."""
        recurrent = [
            (layer, layer.training, layer.dropout)
            for layer in _layers(model)
            if isinstance(layer, paddle.nn.layer.rnn.RNNBase)
        ]
        try:
            for layer, was_training, _ in recurrent:
                layer.training, layer.dropout = True, layer.dropout if was_training else 0.0
            with paddle.enable_grad():
                yield
        finally:
            for layer, was_training, dropout in recurrent:
                layer.training, layer.dropout = was_training, dropout

    def track(self, tensor: Any) -> None:
        tensor.stop_gradient = False

    def is_tracked(self, tensor: Any) -> bool:
        return not tensor.stop_gradient

    def watch(self, tensor: Any, receive: Callable[[Any], None]) -> None:
        tensor.register_hook(receive)

    def gradients(
        self, outputs: Sequence[Any], seeds: Sequence[Any], tensors: Sequence[Any]
    ) -> Sequence[Any]:
        return paddle.grad(list(outputs), list(tensors), list(seeds), allow_unused=True)


class _ArrayUnpickler(pickle.Unpickler):
    """Reads a pickle of containers and NumPy arrays, which is all that `paddle.save` writes."""

    _ALLOWED = frozenset(
        (
            *("builtins.tuple", "__builtin__.tuple", "collections.OrderedDict", "_codecs.encode"),
            *("numpy.dtype", "numpy.ndarray", "numpy._core.multiarray._reconstruct"),
            *("numpy._core.multiarray.scalar", "numpy._core.numeric._frombuffer"),
        )
    )

    def find_class(self, module: str, name: str) -> object:
        module = module.replace("numpy.core.", "numpy._core.")  # Its name before NumPy 2.
        if f"{module}.{name}" not in self._ALLOWED:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not plain data")
        return super().find_class(module, name)


def _layers(model: Any) -> list[Any]:
    return model.sublayers(include_self=True) if isinstance(model, paddle.nn.Layer) else []


def _dropout(
    handler: DropoutHandler,
    original: Callable[..., Tensor],
    x: Tensor,
    p: float = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    if not (training and p):
        return original(x, p, axis, training, inplace, mode, name)
    x = original(x, p, axis, False, inplace)
    varying = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    shared = tuple(each - x.ndim for each in range(x.ndim) if each not in varying)
    factors = handler(Dropout(float(p), shared, mode == "upscale_in_train"), x)
    return x if factors is None else x * paddle.to_tensor(factors, place=x.place).astype(x.dtype)
