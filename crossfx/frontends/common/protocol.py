"""What the rest of crossfx asks of a frontend. Each frontend exports one `FRAMEWORK`."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from crossfx.errors import InputError
from crossfx.frontends.common.guards import admit_small_sizes
from crossfx.frontends.common.inputs import NEEDS_INPUTS, Inputs, with_placeholders
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.patching import assigned
from crossfx.frontends.common.replay import Canonicalizer
from crossfx.frontends.common.tracing import Trace, Tracing, retrace
from crossfx.frontends.common.training import Training
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Function, Keywords
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.expressions import Dialect


class Framework(abc.ABC):
    """A framework's tracer, and the bridge between its tensors and NumPy."""

    name: str
    index_type: type[ModelIndex]
    training: Training
    dialect: Dialect

    @abc.abstractmethod
    def capture(self, model: object, inputs: Inputs | None, interception: Interception) -> Capture:
        """Trace a module or a plain function."""

    @abc.abstractmethod
    def signature(self, model: object) -> inspect.Signature:
        """The parameters by which `model` is called."""

    def example_call(self, model: object) -> tuple[Arguments, Keywords] | None:
        """The ``(args, kwargs)`` that a model such as an exported program carries with it."""
        return None

    @abc.abstractmethod
    def is_tensor(self, value: object) -> bool: ...

    @abc.abstractmethod
    def spec_of(self, tensor: object) -> TensorSpec: ...

    @abc.abstractmethod
    def to_numpy(self, tensor: object) -> np.ndarray:
        """The tensor's data, shared where possible, whatever its strides, device or dtype."""

    @abc.abstractmethod
    def from_numpy(self, array: np.ndarray) -> Any:
        """A tensor with the array's data, shared where possible."""

    @abc.abstractmethod
    def assign(self, tensor: object, array: np.ndarray) -> None:
        """Overwrite the tensor's data in place, unseen by autograd."""

    @abc.abstractmethod
    def runnable(self, model: object) -> Function:
        """A callable that runs `model` eagerly without recording gradients."""

    def preserving_random_state(self) -> contextlib.AbstractContextManager[None]:
        """A block after which the framework's generator is as before."""
        return self.index_type.preserving_random_state()

    @abc.abstractmethod
    def supported_ops(self) -> Mapping[str, str]:
        """Each kernel-level op that lowers, with its family or "decomposed"."""


class Capture(abc.ABC):
    """A trace of `model`, which is what the user passed. `inputs` is None after one without them.

    `tracing` traces the same model for other inputs. It is None if there is no code to trace.
    """

    def __init__(self, framework: Framework, trace: Trace, tracing: Tracing | None) -> None:
        self.framework, self.graph, self.inputs = framework, trace.graph, trace.inputs
        self.index, self._trace, self._tracing = trace.model, trace, tracing
        self.model, self._version = self.index.subject, self.graph.version
        self.graph.resolve = self.index.fetch
        self.graph.mutates = functools.partial(_mutates, self.index, self.mutates)

    @classmethod
    def of_code(
        cls, framework: Framework, model: object, inputs: Inputs | None, tracing: Tracing
    ) -> Self:
        if inputs is None:
            return cls(framework, with_placeholders(framework.signature(model), tracing), None)
        return cls(framework, admit_small_sizes(tracing(inputs), tracing), tracing)

    @staticmethod
    @abc.abstractmethod
    def mutates(node: Node) -> bool:
        """Whether a call writes or switches a mode, though its name does not say so."""

    @abc.abstractmethod
    def module(self) -> Any:
        """A module of the framework that shares the weights and runs the graph as it now stands."""

    def fetch(self, path: str) -> Any:
        """The live layer or tensor that a call_module or get_attr node, or a Weight, names."""
        return self.index.fetch(path)

    def add(self, path: str, layer: object) -> None:
        """Have `path` name `layer`, in place of any layer there. The model itself is unchanged."""
        self.index.external[path] = layer
        self.index.reindex()
        self.graph.touch()

    def named_layers(self) -> list[tuple[str, Any]]:
        """With their paths, those that the model reaches but does not hold included."""
        return self.index.layers

    def eager(self) -> object:
        """What the trace is checked against: `model`, or `module` once the graph is edited."""
        return self.model if self.graph.version == self._version else self.module()

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """For a real run, in the traced mode. Attributes, buffers and generators are put back."""
        self.index.reindex()
        with self.index.preserved(), self.index.preserving_data(), self._in_traced_mode():
            yield

    def canonicalize(self) -> CanonicalGraph:
        """Replay the graph as it now stands."""
        with self._in_traced_mode():
            return self._canonicalizer().canonicalize(self.graph)

    def annotate(self) -> CanonicalGraph:
        """Replay the graph to give its nodes their specs. The result keeps refused and dead ops."""
        with self._in_traced_mode():
            return self._canonicalizer().annotate(self.graph)

    def traces_alike(self, inputs: Inputs) -> bool:
        """Whether the model as it is now gives the traced program for `inputs`."""
        again = self._tracing and retrace(self._tracing, inputs)
        if again is None or again.inputs is None:
            return False
        is_as_general = again.inputs.shapes.guards.keys() <= inputs.shapes.guards.keys()
        return is_as_general and again.fingerprint == self._trace.fingerprint

    def _canonicalizer(self) -> Canonicalizer:
        if self.inputs is None:
            cause = "the model was traced without inputs, so its shapes and dtypes are not known"
            raise InputError(f"{cause}. {NEEDS_INPUTS}")
        return self._trace.canonicalizer(self.inputs)

    def _in_traced_mode(self) -> contextlib.AbstractContextManager[None]:
        """The model's own code took its branches in the traced mode, so its layers must too.

        A model that has since been put in eval mode stays so, if that changes none of its branches.
        """
        switched = [layer for layer, was in self._trace.modes if layer.training != was]
        now_in_eval = switched and not any(layer.training for layer in switched)
        if now_in_eval and self.inputs and (not self._tracing or self.traces_alike(self.inputs)):
            switched = []
        return assigned((layer, {"training": not layer.training}) for layer in switched)


def _mutates(index: ModelIndex, call_mutates: Callable[[Node], bool], node: Node) -> bool:
    if node.op != "call_module":
        return call_mutates(node)
    top = node.graph.namespace.find(target_of(node, str))
    return bool(getattr(top, "inplace", False)) or any(
        layer.training and hasattr(layer, index.running_mean) for layer in index.layers_in(top)
    )
