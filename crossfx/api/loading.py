"""`load`, for crossfx's own files and for the frameworks' saved models."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossfx.api.compiling import load_compiled
from crossfx.api.tracing import Traced, trace
from crossfx.errors import InputError
from crossfx.runtime.extras import load_part
from crossfx.storage import files, graph_file, library_file

# By suffix: the framework, and the module whose `open_program` reads such a file.
_READERS = {
    ".json": ("paddle", "crossfx.frontends.paddle.saved.files"),
    ".pdmodel": ("paddle", "crossfx.frontends.paddle.saved.files"),
    ".pt2": ("torch", "crossfx.frontends.torch.fx.exported"),
}
_PADDLE_SUFFIXES = (".json", ".pdmodel")


def load(
    path: str | os.PathLike[str],
    inputs: object = None,
    *,
    dynamic: Mapping[int | str, Mapping[Any, Any]] | None = None,
    intercept: object = (),
    threads: int | None = None,
) -> Any:
    """A `Traced` from a saved graph or model, or a `Compiled` from an exported library.

    A saved model is Paddle's ``.json`` or ``.pdmodel`` program, its folder, or Torch's ``.pt2``.
    A library is machine code, and a ``.pt2`` may hold pickles: load only those that you trust.

    Args:
        inputs: For a saved model, as for `trace`. By default each size that it leaves open varies.
        dynamic: For a saved model, as for `trace`.
        intercept: For a saved model, as for `trace`.
        threads: For a library, as for `compile`.
    """
    model = open_model(path)
    if model is not None:
        return trace(model, inputs, dynamic=dynamic, intercept=intercept)
    if inputs is not None or dynamic or intercept:
        raise InputError(
            f"{path} is not a Paddle or Torch model, so its inputs are settled. Load it without "
            "inputs, dynamic and intercept, or trace the model again."
        )
    if not library_file.is_library(path):
        return Traced(graph_file.load_graph(path))
    return load_compiled(path, threads)


def open_model(path: str | os.PathLike[str]) -> object | None:
    """The model that Paddle or Torch saved at `path`, for `trace`. None for any other path."""
    program = _find_program(Path(path)) if isinstance(path, str | os.PathLike) else None
    if program is None:
        return None
    with files.reading(program) as file:
        if _is_own_format(file.read(9)):
            return None
    framework, reader = _READERS[program.suffix.lower()]
    load_part(framework)
    with files.parsing(program):
        return importlib.import_module(reader).open_program(program)


def _is_own_format(start: bytes) -> bool:
    """A graph or library may have been saved under any name, ``graph.json`` too."""
    return start.startswith(b"\x7fELF") or start[4:] == b"\0\0\0\0{"


def _find_program(path: Path) -> Path | None:
    """Paddle's users also name a model by its folder, its weights, or the stem of its files."""
    if os.path.isdir(path):
        return _only_program_in(path)
    if path.suffix.lower() in _READERS:
        return path
    if path.suffix == ".pdiparams":
        path = path.with_suffix("")
    elif os.path.lexists(path):
        return None
    programs = (Path(f"{path}{suffix}") for suffix in _PADDLE_SUFFIXES)
    return next((program for program in programs if os.path.isfile(program)), None)


def _only_program_in(folder: Path) -> Path:
    """Of a program in both of Paddle's formats, the newer. Other JSON files are passed over."""
    programs = {path.stem: path for path in folder.glob("*.pdmodel")}
    programs |= {path.stem: path for path in folder.glob("*.json") if _is_paddle_program(path)}
    programs |= {path.name: path for path in folder.glob("*.pt2")}
    found = sorted(path for path in programs.values() if not path.name.startswith("."))
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(path.name for path in found)
        raise InputError(f"the folder {folder} has several models: {names}. Give the path of one.")
    raise InputError(
        f"cannot read {folder}: the folder has no saved model (.json from paddle.jit.save, "
        ".pdmodel or .pt2). Give the folder that holds one, or a file's path."
    )


def _is_paddle_program(path: Path) -> bool:
    if not path.is_file():
        return False
    with files.reading(path) as file:
        return b'"base_code"' in file.read(256)
