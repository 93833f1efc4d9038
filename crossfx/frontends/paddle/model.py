"""How Paddle keeps a model's layers and tensors."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator

import numpy as np
import paddle
from paddle.base.framework import EagerParamBase
from paddle.nn import Layer

from crossfx.frontends.common.model_index import ModelIndex, join
from crossfx.frontends.common.state import Snapshot
from crossfx.frontends.paddle import bridge
from crossfx.ir.canonical.graph import Role, Weight

_HOME = os.path.dirname(paddle.__file__) + os.sep
_MODEL_ZOO = os.path.join(_HOME, "vision", "models")
# Paddle keeps these as frozen parameters, though they are what Torch calls buffers.
_STATISTICS = ("_mean", "_variance")


_TABLES = ("_sub_layers", "_parameters", "_buffers")


class PaddleModel(ModelIndex):
    layer_type, tensor_type, sublayer_table = paddle.nn.Layer, paddle.Tensor, "_sub_layers"
    unsaved_buffers, running_mean = "_non_persistable_buffer_names_set", "_mean"

    @staticmethod
    def is_framework_file(file: str) -> bool:
        """Paddle's own vision models count as the user's code."""
        return file.startswith(_HOME) and not file.startswith(_MODEL_ZOO)

    def role_of(self, tensor: paddle.Tensor, table: str = "", name: str = "") -> Role:
        if table == "_buffers" or (name in _STATISTICS and tensor.stop_gradient):
            return "buffer"
        return "parameter" if isinstance(tensor, EagerParamBase) else "constant"

    def size_of(self, tensor: paddle.Tensor) -> int:
        return math.prod(tensor.shape)

    def array_of(self, tensor: paddle.Tensor) -> np.ndarray | None:
        return bridge.to_numpy(tensor) if tensor.is_dense() and bridge.has_data(tensor) else None

    assign = staticmethod(bridge.assign)

    @staticmethod
    @contextlib.contextmanager
    def preserving_random_state() -> Iterator[None]:
        state = paddle.get_rng_state()
        try:
            yield
        finally:
            paddle.set_rng_state(state)

    def weight(self, tensor: paddle.Tensor) -> Weight:
        load = functools.partial(bridge.to_numpy, tensor) if bridge.has_data(tensor) else None
        spec, named = bridge.spec_of(tensor), self.named(tensor)
        return Weight(named.path, spec, named.role, load, not tensor.stop_gradient)

    @contextlib.contextmanager
    def preserved(self) -> Iterator[Snapshot]:
        """Also restores the tensors' `stop_gradient`."""
        flags = [(named.tensor, named.tensor.stop_gradient) for named in self.tensors]
        try:
            with super().preserved() as snapshot:
                yield snapshot
        finally:
            for tensor, stop_gradient in flags:
                if tensor.stop_gradient != stop_gradient:
                    tensor.stop_gradient = stop_gradient

    @staticmethod
    def follow(start: Layer, path: str) -> Layer:
        """A sublayer's own name may have dots in it."""
        name = ""
        for part in path.split(".") if path else ():
            name = join(name, part)
            own = getattr(start, "__dict__", {})
            for table in _TABLES:
                if name in own.get(table, ()):
                    start, name = own[table][name], ""
                    break
        if not name:
            return start
        first, _, rest = name.partition(".")
        return PaddleModel.follow(getattr(start, first), rest)
