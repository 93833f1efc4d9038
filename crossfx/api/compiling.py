"""`to_relax`, `compile`, and what the latter returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs

from crossfx.api.tracing import Traced, canonicalize
from crossfx.errors import InputError
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.runtime import frameworks
from crossfx.runtime.extras import load_part
from crossfx.runtime.interface import Interface
from crossfx.storage.library_file import save_library

Converters = Mapping[Any, Callable[[Any], Any]]


@attrs.frozen
class Recipe:
    """What a `Compiled` was built from, so that it can be built again with more outputs.

    The graph's weights are live, and `checksums` tell which have changed since.
    """

    traced: Traced
    graph: CanonicalGraph
    target: Any
    converters: Converters | None
    threads: int | None
    checksums: Mapping[str, int]


class Compiled:
    """A model in machine code. Made by `compile`, or by `load` from an exported library."""

    def __init__(self, executable: Any, interface: Interface, recipe: Recipe | None = None) -> None:
        self._executable = executable
        self._interface = interface
        self._recipe = recipe

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call it as the model was traced, with NumPy arrays or either framework's tensors.

        The result is nested as the model nests it, and holds the kind of tensor that was given.
        """
        return self._interface.call(self._executable.run, args, kwargs)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a shared library that `load` can run with only the ``tvm`` extra."""
        save_library(self._executable.export, self._interface, path)

    def __repr__(self) -> str:
        return f"<Compiled: ({', '.join(self._interface.contract.specs)})>"


def recipe_of(compiled: Compiled) -> Recipe | None:
    """None for a loaded library."""
    return compiled._recipe


def interface_of(compiled: Compiled) -> Interface:
    return compiled._interface


def profile(compiled: Compiled, /, *args: Any, **kwargs: Any) -> list[Any]:
    """The time that each kernel takes on these inputs, with the layers that it came from."""
    tensors, _ = compiled._interface.match(args, kwargs)
    return compiled._executable.profile([frameworks.to_numpy(tensor) for tensor in tensors])


def to_relax(
    traced: Traced,
    *,
    converters: Converters | None = None,
    params: Literal["constants", "inputs"] = "constants",
) -> Any:
    """Lower a trace to a plain Relax ``IRModule``, for a pipeline of your own.

    Args:
        converters: ``{class, class name or function: fn}`` for what was intercepted. ``fn(call)``
            returns a Relax expression.
        params: Whether weights are embedded, or follow the inputs as named parameters of ``main``.
    """
    if params not in ("constants", "inputs"):
        raise InputError(f'params is {params!r}. Choose "constants" or "inputs".')
    graph = _canonical_of(traced, "to_relax")
    return load_part("tvm").to_relax(graph, converters=converters, params=params)


def compile(
    traced: Traced,
    *,
    target: Any = None,
    converters: Converters | None = None,
    threads: int | None = None,
) -> Compiled:
    """Compile a trace with TVM. The result holds a copy of the weights as they are now.

    Args:
        target: Any TVM target. None is this CPU, with crossfx's own schedules.
        converters: As for `to_relax`.
        threads: How many CPU threads to run on. None is one for each core that may be used.
    """
    graph = _canonical_of(traced, "compile")
    executable = load_part("tvm").build(
        graph, target=target, converters=converters, threads=threads
    )
    checksums = {name: weight.checksum() for name, weight in graph.weights.items()}
    recipe = Recipe(traced, graph, target, converters, threads, checksums)
    return Compiled(executable, Interface.of(graph), recipe)


def _canonical_of(traced: Traced, caller: str) -> CanonicalGraph:
    if not isinstance(traced, Traced):
        raise InputError(
            f"{caller}() got a {type(traced).__name__}. Pass it crossfx.trace(model, inputs)."
        )
    return canonicalize(traced)
