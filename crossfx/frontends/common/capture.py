"""One traced model, as the rest of crossfx sees it. Each frontend adds its rebuilt module."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from crossfx.errors import CrossfxError, InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.no_inputs import NEEDS_INPUTS
from crossfx.frontends.common.replay import Canonicalizer
from crossfx.frontends.common.tracing import Trace, quietly
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.node import Node, target_of

if TYPE_CHECKING:
    from crossfx.frontends.common.protocol import Framework

Tracing = Callable[[Inputs], Trace]


def retrace(tracing: Tracing, inputs: Inputs) -> Trace | None:
    """A trace for comparison only: it does not warn, and is None if it is refused."""
    with quietly(), contextlib.suppress(CrossfxError):
        return tracing(inputs)
    return None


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
            raise InputError(f"the model was traced without inputs. {NEEDS_INPUTS}")
        return self._trace.canonicalizer(self.inputs)

    @contextlib.contextmanager
    def _in_traced_mode(self) -> Iterator[None]:
        """The model's own code took its branches in the traced mode, so its layers must too.

        A model that has since been put in eval mode stays so, if that changes none of its branches.
        """
        switched = [layer for layer, was in self._trace.modes if layer.training != was]
        now_in_eval = switched and not any(layer.training for layer in switched)
        if now_in_eval and self.inputs and (not self._tracing or self.traces_alike(self.inputs)):
            switched = []
        with contextlib.ExitStack() as undo:
            for layer in switched:
                undo.callback(setattr, layer, "training", layer.training)
                layer.training = not layer.training
            yield


def _mutates(index: ModelIndex, call_mutates: Callable[[Node], bool], node: Node) -> bool:
    if node.op != "call_module":
        return call_mutates(node)
    try:
        top = index.fetch(target_of(node, str))
    except AttributeError:
        return False
    return bool(getattr(top, "inplace", False)) or any(
        layer.training and hasattr(layer, index.running_mean) for layer in index.layers_in(top)
    )
