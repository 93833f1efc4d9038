"""Paddle's checkpoints, gradients, dropouts and running statistics."""

from __future__ import annotations

import contextlib
import inspect
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import paddle
from paddle import Tensor, nn

from crossfx.frontends.common.patching import Patch, assigned
from crossfx.frontends.common.train_mode import (
    DROPOUTS,
    Dropout,
    DropoutHandler,
    RunningStatistics,
    TrainMode,
)
from crossfx.frontends.common.training import Stored, Training
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.optimizers import PaddleStepper

_NORMS = (nn.layer.norm._BatchNormBase, nn.BatchNorm)


class PaddleTrainMode(TrainMode):
    index_type, recurrent_type = PaddleModel, nn.layer.rnn.RNNBase

    def statistics(self, layer: object) -> RunningStatistics | None:
        if not isinstance(layer, _NORMS):
            return None
        return RunningStatistics(layer._mean, layer._variance, round(1 - layer._momentum, 7))

    def _dropout_patches(self) -> list[Patch]:
        """The dropouts of channels and of attention go through this function too."""
        return [DROPOUTS.patch_code(inspect.unwrap(nn.functional.dropout), _dropout)]

    def _untracked(self, layer: object) -> dict[str, object]:
        if not isinstance(layer, _NORMS) or not layer.training or layer._use_global_stats:
            return {}
        legacy = {"_trainable_statistics": True} if isinstance(layer, nn.BatchNorm) else {}
        return {"training": False, "_use_global_stats": False, **legacy}


class PaddleTraining(Training):
    mode, stepper_type = PaddleTrainMode(), PaddleStepper

    def _checkpoint(self, layer: nn.Layer) -> dict[str, Stored]:
        layers = layer.sublayers(include_self=True)
        # Paddle keeps running statistics as parameters that are never trained.
        norms = filter(None, map(self.mode.statistics, layers))
        statistics = {id(tensor) for norm in norms for tensor in (norm.mean, norm.variance)}
        parameters = set(map(id, layer.parameters())) - statistics
        matrices = {id(inner.weight) for inner in layers if isinstance(inner, nn.Linear)}
        return {
            name: Stored(tensor, id(tensor) in parameters, id(tensor) in matrices)
            for name, tensor in layer.state_dict().items()
        }

    def save(self, model: nn.Layer, path: os.PathLike[str]) -> None:
        paddle.save(model.state_dict(), os.fspath(path))

    def load(self, file: BinaryIO) -> object:
        return _ArrayUnpickler(file, encoding="latin1").load()

    @contextlib.contextmanager
    def recording(self, model: nn.Layer) -> Iterator[None]:
        """The recurrent kernel keeps what its backward pass needs only in training mode."""
        layers = self.mode.layers(model).values()
        idle = [x for x in layers if isinstance(x, nn.layer.rnn.RNNBase) and not x.training]
        with assigned((x, {"training": True, "dropout": 0.0}) for x in idle), paddle.enable_grad():
            yield

    def track(self, tensor: Tensor) -> None:
        tensor.stop_gradient = False

    def is_tracked(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def gradients(
        self, outputs: Sequence[Tensor], seeds: Sequence[Tensor], tensors: Sequence[Tensor]
    ) -> Sequence[Tensor]:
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
