"""What the rest of crossfx asks of a frontend. Each frontend exports one `FRAMEWORK`."""

from __future__ import annotations

import abc
import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from crossfx.frontends.common.capture import Capture
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.training import Training
from crossfx.ir.interception import Interception
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.expressions import Dialect


class Framework(abc.ABC):
    """A framework's tracer, and the bridge between its tensors and NumPy."""

    name: str
    training: Training
    dialect: Dialect

    @abc.abstractmethod
    def capture(self, model: Any, inputs: Inputs | None, interception: Interception) -> Capture:
        """Trace a module or a plain function."""

    @abc.abstractmethod
    def signature(self, model: Any) -> inspect.Signature:
        """The parameters by which `model` is called."""

    def example_call(self, model: Any) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The ``(args, kwargs)`` that a model such as an exported program carries with it."""
        return None

    @abc.abstractmethod
    def is_tensor(self, value: Any) -> bool: ...

    @abc.abstractmethod
    def spec_of(self, tensor: Any) -> TensorSpec: ...

    @abc.abstractmethod
    def to_numpy(self, tensor: Any) -> np.ndarray:
        """The tensor's data, shared where possible, whatever its strides, device or dtype."""

    @abc.abstractmethod
    def from_numpy(self, array: np.ndarray) -> Any:
        """A tensor with the array's data, shared where possible."""

    @abc.abstractmethod
    def assign(self, tensor: Any, array: np.ndarray) -> None:
        """Overwrite the tensor's data in place, unseen by autograd."""

    @abc.abstractmethod
    def runnable(self, model: Any) -> Callable[..., Any]:
        """A callable that runs `model` eagerly without recording gradients."""

    @abc.abstractmethod
    def preserving_random_state(self) -> contextlib.AbstractContextManager[None]:
        """A block after which the framework's generator is as before."""

    @abc.abstractmethod
    def supported_ops(self) -> Mapping[str, str]:
        """Each kernel-level op that lowers, with its family or "decomposed"."""
