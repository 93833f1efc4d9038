"""Imports the object that an argument names, keeping the modules of different folders apart.

An original and its port often both have a model.py and a layers.py, and Python knows only one
module of each name. So each folder is a `_Project` with its own part of ``sys.modules`` and
``sys.path``, and one project at a time is active.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import difflib
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import site
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

import attrs

from crossfx.errors import CrossfxError, InputError
from crossfx.frontends.common.patching import assigned
from crossfx.ir.source import is_internal
from crossfx.runtime.extras import missing_extra
from crossfx.runtime.frameworks import NAMES


@attrs.define
class _Project:
    """A folder of the user's code. `modules` holds what it imported while it is not active."""

    root: str
    path: list[str]
    modules: dict[str, ModuleType] = attrs.Factory(dict)


class _Projects:
    """The projects of one command."""

    def __init__(self) -> None:
        self._path, self._preloaded = list(sys.path), set(sys.modules)
        self._by_root: dict[str, _Project] = {}
        self._active: _Project | None = None

    def enter(self, root: Path) -> None:
        path = [str(root), *self._path, os.getcwd()]
        self._switch_to(self._by_root.setdefault(str(root), _Project(str(root), path)))

    def follow(self, importer: Mapping[str, object] | None) -> None:
        """Activate the project of the module with these globals, which is about to import."""
        for project in self._by_root.values() if importer else ():
            module = project.modules.get(str(importer and importer.get("__name__")))
            if module is not None and vars(module) is importer:
                self._switch_to(project)

    def leave(self) -> None:
        project, self._active = self._active, None
        if project is None:
            return
        project.path, sys.path[:] = list(sys.path), self._path
        added = {project.root, *project.path} - {*self._path, *site.getsitepackages()}
        folders = {os.path.realpath(folder) for folder in added}
        if project.root not in site.getsitepackages():
            folders.add(project.root)
        own = {
            name
            for name in sys.modules.keys() - self._preloaded
            if "." not in name and _found_in(sys.modules[name]) & folders
        }
        names = [name for name in sys.modules if name.partition(".")[0] in own]
        project.modules = {name: sys.modules.pop(name) for name in names}

    def _switch_to(self, project: _Project) -> None:
        if project is not self._active:
            self.leave()
            self._active, sys.path[:] = project, project.path
            sys.modules.update(project.modules)
            project.modules = {}


_commands: list[_Projects] = []


@contextlib.contextmanager
def separate_projects() -> Iterator[None]:
    """The span of a command. An import inside a `forward` still finds its own project's module."""
    projects, plain_import = _Projects(), builtins.__import__

    def import_in_project(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        projects.follow(globals)
        return plain_import(name, globals, locals, fromlist, level)

    _commands.append(projects)
    try:
        with assigned([(builtins, {"__import__": import_in_project})]):
            yield
    finally:
        _commands.pop().leave()


def import_object(text: str) -> object:
    """The object at ``package.module:name`` or ``file.py:name``."""
    location, _, name = text.rpartition(":")
    location, name = location.rstrip(":"), name.removesuffix("()")
    if not location or not name:
        raise InputError(f"cannot import {text}. Write package.module:name or file.py:name.")
    remedy = "Check that Python can import it."
    # A training script may parse its command line as it is imported.
    with (
        running_user_code(f"importing {location}", remedy),
        assigned([(sys, {"argv": [location]})]),
    ):
        if location.lower().endswith(".py"):
            module = _import_file(Path(location).expanduser())
        elif os.sep in location:
            module = _import_file(Path(f"{location}.py").expanduser())
        else:
            _commands[-1].enter(Path.cwd())
            module = importlib.import_module(location)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        defined = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        close = difflib.get_close_matches(name, defined, 20, cutoff=0)
        has = ", ".join(close) or "no class or function"
        raise InputError(f"{location} has no {name!r}. It has {has}.") from None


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
        # The user's own line, if there is one, rather than the framework's beneath it.
        frames = [
            x for x in traceback.extract_tb(error.__traceback__) if _is_model_code(x.filename)
        ]
        frames = [x for x in frames if "-packages" not in x.filename] or frames
        place = "".join(f"\n  {x.filename}:{x.lineno}   {x.line}" for x in frames[-1:])
        cause = f"{type(error).__name__}: {str(error).strip()}"
        raise InputError(f"{action} raised {cause}{place}\n{remedy}") from error


def _is_model_code(file: str) -> bool:
    return not file.startswith("<") and not is_internal(file)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"there is no file {path}. Check the path.")
    path = path.resolve()
    root, is_member = _root_of(path)
    _commands[-1].enter(root if is_member else path.parent)
    # Code in a package may import its neighbours by either name.
    sys.path += [str(folder) for folder in (root, path.parent) if str(folder) not in sys.path]
    if not is_member:
        return _import_script(path)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    module = importlib.import_module(name)
    if os.path.realpath(module.__file__ or "") != str(path):
        raise InputError(f"{path} is hidden by {module.__file__}. Rename its package.")
    return module


def _root_of(path: Path) -> tuple[Path, bool]:
    """The folder above the file's packages, and whether the file needs importing as their member.

    A file that does not is imported alone, which spares it the packages' ``__init__``.
    """
    levels, imported = 0, set()
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            levels = max(levels, node.level)
            imported.add(node.module or "")
    depth = min(levels, len(path.parents) - 1)
    while depth < len(path.parents) - 1 and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    root = path.parents[depth]
    package = path.relative_to(root).parts[0]
    return root, levels > 0 or package in {name.partition(".")[0] for name in imported}


def _import_script(path: Path) -> ModuleType:
    # A file may be named like a module that is in use, such as random.py.
    name = path.stem.replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _found_in(module: ModuleType) -> set[str]:
    """The entries of ``sys.path`` from which a top-level module or package came."""
    members = getattr(module, "__dict__", {})
    places = members.get("__path__") or [members.get("__file__")]
    return {os.path.realpath(os.path.dirname(place)) for place in places if place}
