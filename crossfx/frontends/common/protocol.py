"""What the rest of crossfx asks of a frontend. Each frontend exports one `FRAMEWORK`."""

from __future__ import annotations

import abc
import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from crossfx.frontends.common.training import Training
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.contract import CallContract
from crossfx.ir.convention import Convention
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.graph import Graph
from crossfx.ir.interception import Interception
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.code import Dialect


@attrs.frozen
class Inputs:
    """The example call, bound to the model's parameters.

    `specs` has one entry for each placeholder, in the order of the signature: a nest of
    TensorSpecs and Python constants. The first `positional` entries are passed by position, and
    the others by keyword. `examples` holds the same nests with the tensors or arrays that the user
    gave, for running an intercepted layer that cannot be traced; a leaf may still be a TensorSpec.
    Every symbol in `specs` has an example size in `shapes`, where the trace records its guards.
    """

    specs: Mapping[str, Any]
    positional: int
    shapes: ShapeEnv
    examples: Mapping[str, Any]
    convention: Convention = attrs.Factory(Convention)

    @property
    def contract(self) -> CallContract:
        return CallContract(self.specs, self.shapes.guards, self.convention)

    def as_call(self, values: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """One value for each placeholder, as ``(args, kwargs)`` for the model."""
        names = list(self.specs)
        return (
            tuple(values[name] for name in names[: self.positional]),
            {name: values[name] for name in names[self.positional :]},
        )


class Capture(abc.ABC):
    """One traced model, as its frontend holds it. `inputs` is None after a trace without them."""

    framework: Framework
    model: object
    graph: Graph
    inputs: Inputs | None

    @abc.abstractmethod
    def fetch(self, path: str) -> Any:
        """The live layer or tensor that a call_module or get_attr node, or a Weight, names."""

    @abc.abstractmethod
    def add(self, path: str, layer: object) -> None:
        """Have `path` name `layer`, in place of any layer there. The model itself is unchanged."""

    @abc.abstractmethod
    def module(self) -> Any:
        """A module of the framework that shares the weights and runs the graph as it now stands."""

    @abc.abstractmethod
    def eager(self) -> object:
        """What the trace is checked against: `model`, or `module` once the graph is edited."""

    @abc.abstractmethod
    def named_layers(self) -> list[tuple[str, Any]]:
        """With their paths, those that the model reaches but does not hold included."""

    @abc.abstractmethod
    def preserved(self) -> contextlib.AbstractContextManager[None]:
        """For a real run, in the traced mode. Attributes, buffers and generators are put back."""

    @abc.abstractmethod
    def canonicalize(self) -> CanonicalGraph:
        """Replay the graph as it now stands. Raises CrossfxError if the inputs are not known."""

    @abc.abstractmethod
    def annotate(self) -> CanonicalGraph:
        """Replay the graph to give its nodes their specs. The result keeps refused and dead ops."""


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
