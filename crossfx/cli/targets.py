"""Finds the model, or other object, that a command-line argument names."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from crossfx.api.loading import load
from crossfx.errors import CrossfxError, InputError
from crossfx.runtime.extras import missing_extra
from crossfx.runtime.frameworks import NAMES

TARGET_HELP = (
    "package.module:name or file.py:name, a model or a function or class that builds one "
    "(which is then put in eval mode); or a saved graph or exported library"
)


def load_target(text: str) -> Any:
    """A model, a `Traced` or a `Compiled`."""
    if ":" not in text or os.path.exists(text):
        if text.endswith(".py") or not os.path.exists(text):
            raise InputError(f"{text} names no model. Give {TARGET_HELP}.")
        return load(text)
    found = import_object(text)
    if not _is_factory(found):
        return found
    with running_user_code(
        f"calling {text}()", "Name a function that builds it without arguments."
    ):
        model = found()
    if hasattr(model, "training") and hasattr(model, "eval"):
        model.eval()
    return model


def import_object(text: str) -> Any:
    """The object at ``package.module:name`` or ``file.py:name``."""
    location, _, name = text.rpartition(":")
    if not location or not name:
        raise InputError(f"cannot import {text}. Write package.module:name or file.py:name.")
    with running_user_code(f"importing {location}", "Check that Python can import it."):
        module = _import_file(Path(location)) if location.endswith(".py") else _import(location)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        defined = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise InputError(f"{location} has no {name!r}. It has {', '.join(defined[:20])}.") from None


@contextlib.contextmanager
def running_user_code(action: str, remedy: str) -> Iterator[None]:
    """Report an exception of the user's own code by its line, without a traceback."""
    try:
        yield
    except CrossfxError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (*NAMES, "tvm"):
            raise missing_extra(error.name, f"{action} failed: {error}") from error
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"\n  {frame.filename}:{frame.lineno}   {frame.line}"
        is_ours = frame.filename.startswith(("<", os.path.dirname(__file__)))
        raise InputError(
            f"{action} raised {type(error).__name__}: {error}{'' if is_ours else place}\n{remedy}"
        ) from error


def _is_factory(found: Any) -> bool:
    """A function that needs arguments is itself the model."""
    if not inspect.isfunction(found) and not isinstance(found, functools.partial):
        return isinstance(found, type)
    try:
        inspect.signature(found).bind()
    except TypeError:
        return False
    return True


def _import(name: str) -> ModuleType:
    _search_in(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path.")
    path = path.resolve()
    # Two files of one name, such as each side's model.py, must not be taken for each other.
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    _search_in(path.parent)
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
