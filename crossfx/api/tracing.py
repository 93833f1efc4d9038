"""`trace`, and what it returns."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from crossfx.api.inputs import as_call, bind_inputs, is_example
from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Capture
from crossfx.frontends.common.randomness import without_host_randomness
from crossfx.ir import nest
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.graph import Graph
from crossfx.ir.interception import Interception
from crossfx.runtime import frameworks
from crossfx.storage.graph_file import save_graph


class Traced:
    """A traced model. Made by `trace`, or by `load`, which gives only the canonical graph."""

    def __init__(self, source: Capture | CanonicalGraph) -> None:
        self._source = source
        self._canonical: tuple[int, CanonicalGraph] | None = None

    @property
    def graph(self) -> Graph:
        """The graph as written, to read and edit. For a loaded file, the canonical graph."""
        return self._source.graph if isinstance(self._source, Capture) else self._source

    @property
    def canonical(self) -> CanonicalGraph:
        """The framework-neutral form of `graph` as it now stands."""
        if self._canonical is None or self._canonical[0] != self.graph.version:
            return canonicalize(self)
        return self._canonical[1]

    def module(self) -> Any:
        """An ``fx.GraphModule`` or ``paddle.nn.Layer`` that runs `graph` as it now stands.

        It shares the model's weights, and trains.
        """
        if not isinstance(self._source, Capture):
            raise InputError(
                "a loaded graph has no framework code to run. Compile it, or trace the model."
            )
        self.graph.lint()
        return self._source.module()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the canonical graph and its weights to one file, for `load`."""
        save_graph(canonicalize(self), path)

    def __repr__(self) -> str:
        return f"<Traced: {len(self.graph.nodes)} nodes>"


def capture_of(traced: Traced) -> Capture | None:
    """The frontend's side of a trace, and None for a loaded one."""
    return traced._source if isinstance(traced._source, Capture) else None


def canonicalize(traced: Traced) -> CanonicalGraph:
    """Like `Traced.canonical`, but made anew, since the model may since have other parameters."""
    capture = traced._source
    if not isinstance(capture, Capture):
        return capture
    if capture.inputs is None:
        raise InputError(
            "the model was traced without inputs, so its shapes and dtypes are not known. "
            "Pass example tensors or TensorSpecs: trace(model, inputs)."
        )
    capture.graph.lint()
    graph = capture.canonicalize()
    traced._canonical = (capture.graph.version, graph)
    return graph


def trace(
    model: Any,
    inputs: Any = None,
    *,
    intercept: Any = (),
    dynamic: Mapping[int | str, Mapping[Any, Any]] | None = None,
) -> Traced:
    """Record what a Torch or Paddle model does, without running a kernel or changing the model.

    Args:
        model: A ``torch.nn.Module``, ``fx.GraphModule``, ``ExportedProgram``, ``paddle.nn.Layer``,
            or a function of either framework's tensors.
        inputs: One value, a tuple (positional) or a dict (keywords) of tensors, NumPy arrays,
            TensorSpecs, containers and constants. Without it the graph has no specs.
        intercept: Layer classes, class names, module-path globs, functions or `where` rules. A
            match stays one opaque node.
        dynamic: ``{input position or name: {axis: "name"}}``, for the sizes that vary.
    """
    interception = Interception(intercept)
    call = None if inputs is None else as_call(inputs)
    framework = frameworks.of_model(model, nest.leaves(nest.pack(call, is_example)))
    call = call or framework.example_call(model)
    if call is None and dynamic:
        raise InputError("dynamic= names axes of the inputs. Pass inputs as well.")

    def capture() -> Capture:
        bound = call and bind_inputs(framework.signature(model), call, dynamic)
        return framework.capture(model, bound, interception)

    home = os.path.dirname(sys.modules[framework.name].__file__ or "") + os.sep
    traced = Traced(without_host_randomness(capture, lambda file: file.startswith(home)))
    interception.warn_about_unused_rules()
    return traced
