"""`to_relax`, `compile`, and what the latter returns."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal

from crossfx.api.check.checker import Checker, CheckResult
from crossfx.api.recipe import Converters, Recipe
from crossfx.api.tracing import Traced, canonicalize, check_traced
from crossfx.errors import InputError
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import as_arrays
from crossfx.runtime.collector import without_full_collections
from crossfx.runtime.extras import load_part
from crossfx.runtime.interface import Interface
from crossfx.storage import files
from crossfx.storage.library_file import open_library, save_library

if TYPE_CHECKING:
    from crossfx.backends.relax import Executable, KernelTime


class Compiled:
    """A model in machine code. Made by `compile`, or by `load` from an exported library."""

    def __init__(
        self, executable: Executable, interface: Interface, recipe: Recipe | None = None
    ) -> None:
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

    def __copy__(self) -> Compiled:
        return Compiled(self._executable, self._interface, self._recipe)

    def __deepcopy__(self, memo: dict[int, object]) -> Compiled:
        """Nothing in it can change, so copies share the code and the weights."""
        return self.__copy__()

    def __reduce__(self) -> tuple[object, ...]:
        """It is pickled as its exported library."""
        with files.scratch_folder() as folder:
            self.export(folder / "model.so")
            return _unpickle, ((folder / "model.so").read_bytes(), self._executable.threads)


def load_compiled(path: files.PathLike, threads: int | None) -> Compiled:
    with open_library(path) as (library, description, interface):
        executable = load_part("tvm").load_library(library, description, threads=threads)
    return Compiled(executable, interface)


def _unpickle(library: bytes, threads: int) -> Compiled:
    with files.scratch_folder() as folder:
        (folder / "model.so").write_bytes(library)
        return load_compiled(folder / "model.so", threads)


def recipe_of(compiled: Compiled) -> Recipe | None:
    """None for a loaded library."""
    return compiled._recipe


def interface_of(compiled: Compiled) -> Interface:
    return compiled._interface


def check_call(compiled: Compiled, /, *args: object, **kwargs: object) -> CheckResult:
    """The check that `compile` makes, on copies of these arguments. May raise an EagerError."""
    assert compiled._recipe is not None
    call = as_arrays(compiled._interface.contract.bind(args, kwargs))
    return Checker(compiled._recipe, compiled._interface, compiled._executable.run).check(call)


def profile(compiled: Compiled, /, *args: object, **kwargs: object) -> list[KernelTime]:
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
    check_traced(traced, "to_relax()")
    graph = canonicalize(traced)
    backend = load_part("tvm")
    with without_full_collections():
        return backend.to_relax(graph, converters=converters, params=params)


def compile(
    traced: Traced,
    *,
    target: Any = None,
    converters: Converters | None = None,
    threads: int | None = None,
    check: bool = True,
) -> Compiled:
    """Compile a trace with TVM. The result holds a copy of the weights as they are now.

    Args:
        target: Any TVM target. None is this CPU, with crossfx's own schedules.
        converters: As for `to_relax`.
        threads: How many CPU threads to run on. None is one for each core that may be used.
        check: Whether to run the result and the model on the example, if it had real values, and
            on one of other sizes if any vary. A difference beyond rounding is a CrossfxWarning.
    """
    check_traced(traced, "compile()")
    graph = canonicalize(traced)
    checksums = {name: weight.checksum() for name, weight in graph.weights.items()}
    recipe = Recipe(traced, graph, target, converters, threads, checksums)
    executable, interface = recipe.build(graph), Interface.of(graph)
    if check and executable.runs_here:
        Checker(recipe, interface, executable.run).warn_if_wrong()
    return Compiled(executable, interface, recipe)
