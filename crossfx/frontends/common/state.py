"""Copies the Python state that a model's code can change, says what has changed, and undoes it."""

from __future__ import annotations

import argparse
import array
import collections
import contextlib
import functools
import gc
import itertools
import operator
import random
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from crossfx.frontends.common.patching import MISSING, unpatched, write
from crossfx.frontends.common.reachability import PLAIN, file_of, names_in
from crossfx.ir import nest
from crossfx.ir.source import is_internal

GLOBAL_GENERATORS = {"random": vars(random)["_inst"], "numpy.random": np.random.mtrand._rand}
_DEPTH = 6
_MOST_ITEMS = 1000
_LARGEST_ARRAY = 2**20
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_DICTS = (dict, collections.OrderedDict)
_SEQUENCES = (list, set, collections.deque, bytearray, array.array)
_RECORDS = (
    *(types.SimpleNamespace, argparse.Namespace, threading.local),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
)
# The entries of these go by the path of their layer.
_TABLES = frozenset(("_parameters", "_buffers", "_modules", "_sub_layers"))


@attrs.frozen
class Change:
    """`path` held `before`, and the model's code left `after` there."""

    path: str
    before: object
    after: object
    is_random_draw: bool = False


@attrs.define
class _Saved:
    """The `contents` that `holder` had. `names` limits a namespace to some of its variables."""

    path: str
    holder: Any
    contents: Any
    is_own: bool
    names: tuple[str, ...] | None = None


class Snapshot:
    """Shallow copies of whatever can be reached from some layers, functions or other values.

    Tensors are not looked into, nor are classes and functions of files that are not `is_users`.
    `iterators` are those that were found, by id, with their paths: their state cannot be copied.
    """

    def __init__(
        self, opaque: tuple[type, ...], is_users: Callable[[str], bool] = lambda file: False
    ) -> None:
        self._opaque, self._is_users = opaque, is_users
        self._saved: dict[object, _Saved] = {}
        self._seen: dict[int, object] = {}
        self._is_own = True
        self.iterators: dict[int, str] = {}
        self._positions: dict[str, tuple[object, object]] = {}

    def include(self, path: str, owner: object) -> None:
        """A layer's attributes and those of its class, or anything else that is the model's own."""
        self._is_own = True
        self._look_into(path, owner, 0)

    def include_variables(self, function: types.FunctionType) -> None:
        """What a function keeps or shares between calls."""
        self._is_own = False
        code = unpatched(function, "__code__")
        if self._is_local(code.co_filename):
            kept = function, vars(function), function.__defaults__, function.__kwdefaults__
            self._visit_items("", ((function.__name__, part) for part in kept), 0)
            self._save("", function.__globals__, 0, names_in(code))
            for name in names_in(code):
                module = function.__globals__.get(name)
                if isinstance(module, types.ModuleType) and self._is_local(file_of(module)):
                    self._save(name, vars(module), 0, names_in(code))

    def changed_attributes(self, layer: object) -> list[str]:
        """Those that are bound to something else now, or are dicts whose entries are."""

        def changed(table: dict[str, object]) -> list[str]:
            saved = self._saved.get(id(table))
            return (
                _changed_keys(saved.contents, table) if saved and (saved.contents or table) else []
            )

        tables = (name for name, x in vars(layer).items() if isinstance(x, dict) and changed(x))
        return [*changed(vars(layer)), *tables]

    def changes(self) -> list[Change]:
        return [change for saved in self._in_use() for change in _changes(saved)]

    def advanced_iterators(self) -> list[str]:
        return [path for path, (it, was) in self._positions.items() if _position(it) != was]

    def restore(self) -> list[Change]:
        undone = []
        for saved in self._in_use():
            if changes := _changes(saved):
                _restore(saved)
                undone += changes
        return undone

    def keep_outside(self, only_logs: bool) -> None:
        """Have `restore` leave what is not the model's own, or only the lists there that grew."""

        def is_kept(saved: _Saved) -> bool:
            is_log = isinstance(saved.holder, list) and len(saved.holder) > len(saved.contents)
            return not saved.is_own and (is_log or not only_logs)

        self._saved = {key: saved for key, saved in self._saved.items() if not is_kept(saved)}

    def is_material(self, change: Change) -> bool:
        """Whether a later call could tell the two values apart, other than by a tensor's data."""
        return change.is_random_draw or self._outline(change.before) != self._outline(change.after)

    def _in_use(self) -> list[_Saved]:
        """All but the dicts that were empty and still are."""
        everything = self._saved.values()
        return [x for x in everything if type(x.holder) not in _DICTS or x.holder or x.contents]

    def _outline(self, value: object, depth: int = 0) -> object:
        kind: Any = type(value)
        if kind in PLAIN or issubclass(kind, int | float | np.generic):
            return str(value)
        if isinstance(value, self._opaque) or depth > _DEPTH:
            return "opaque"
        if isinstance(value, np.ndarray):
            return value.tobytes()
        if isinstance(value, (tuple, dict, *_SEQUENCES)) or _is_open(kind):
            return [(key, self._outline(item, depth + 1)) for key, item in _items(value)]
        # Fractions, dates and the like.
        return repr(value).partition(" at 0x")[0] if file_of(kind) == "<frozen>" else kind

    def _visit(self, path: str, value: object, depth: int) -> None:
        kind = type(value)
        if kind not in PLAIN and depth <= _DEPTH and not issubclass(kind, self._opaque):
            self._look_into(path, value, depth)

    def _look_into(self, path: str, value: Any, depth: int) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        kind: Any = type(value)
        if issubclass(kind, type):
            for base in value.__mro__[:-1]:
                if self._is_users(file_of(base)):
                    is_local = self._is_local(file_of(base))
                    self._save(base.__name__, base, depth if is_local else _DEPTH - 1)
        elif issubclass(kind, (dict, *_SEQUENCES, *_GENERATORS)):
            self._save(path, value, depth)
        elif issubclass(kind, np.ndarray):
            if value.size <= _LARGEST_ARRAY:
                self._save(path, value, depth)
        elif issubclass(kind, tuple):
            self._visit_items(path, enumerate(value), depth)
        elif kind is types.FunctionType:
            code = unpatched(value, "__code__")
            if value.__closure__ and self._is_users(code.co_filename):
                is_own, self._is_own = self._is_own, False
                for name, cell in zip(code.co_freevars, value.__closure__, strict=True):
                    self._save(name, cell, depth, ("cell_contents",))
                self._is_own = is_own
        elif issubclass(kind, functools.partial):
            self._visit(path, (value.func, value.args, value.keywords), depth)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            # Any thread may draw from the global generators, so they are no state of the model.
            if not is_global_draw(value):
                self._visit(path, value.__self__, depth)
        elif _is_open(kind):
            if not self._is_own and "-packages" in file_of(kind):
                return
            self._visit(path, getattr(value, "__dict__", None), depth)
            if slots := nest.slots_of(kind):
                self._save(path, value, depth, slots)
            self._visit("", kind, depth)
        elif issubclass(kind, Iterator) and not hasattr(kind, "fileno"):
            self.iterators[id(value)] = path
            self._positions[path] = value, _position(value)

    def _save(
        self, path: str, holder: object, depth: int, names: tuple[str, ...] | None = None
    ) -> None:
        key = id(holder) if names is None else (id(holder), names)
        if type(holder) in _DICTS and names is None and not holder:
            # Each layer has a dozen empty tables of hooks.
            self._saved.setdefault(key, _Saved(path, holder, {}, self._is_own))
        elif key not in self._saved:
            contents = _contents(holder, names)
            self._saved[key] = _Saved(path, holder, contents, self._is_own, names)
            if isinstance(holder, type):
                contents = {name: item for name, item in contents.items() if not callable(item)}
            if isinstance(contents, dict | list) and contents:
                self._visit_items(path, _items(contents), depth)

    def _visit_items(self, path: str, items: Iterable[tuple[object, object]], depth: int) -> None:
        for key, item in itertools.islice(items, _MOST_ITEMS):
            if type(item) not in PLAIN:
                is_table = type(key) is str and key in _TABLES
                self._visit(
                    path if is_table else _join(path, key), item, 0 if is_table else depth + 1
                )

    def _is_local(self, file: str) -> bool:
        """An installed library's own state is its registries and caches, which must stay."""
        return "-packages" not in file and self._is_users(file)


def is_global_draw(value: object) -> bool:
    """Whether it is a method of one of the global generators, as `random.random` is."""
    is_method = type(value) in (types.MethodType, types.BuiltinMethodType)
    owner = getattr(value, "__self__", None) if is_method else None
    return any(owner is generator for generator in GLOBAL_GENERATORS.values())


def _contents(holder: Any, names: tuple[str, ...] | None) -> Any:
    if names is None and type(holder) is dict:
        return holder.copy()
    if names is not None:
        values = ((name, unpatched(holder, name)) for name in names)
        return {name: value for name, value in values if value is not MISSING}
    if isinstance(holder, dict | type):
        return dict(vars(holder) if isinstance(holder, type) else dict.items(holder))
    if isinstance(holder, np.ndarray):
        return holder.copy()
    return _generator_state(holder) if isinstance(holder, _GENERATORS) else list(holder)


def _changes(saved: _Saved) -> list[Change]:
    before, after = saved.contents, _contents(saved.holder, saved.names)
    if isinstance(before, dict):
        return [
            Change(_join(saved.path, key), before.get(key, MISSING), after.get(key, MISSING))
            for key in _changed_keys(before, after)
        ]
    if isinstance(saved.holder, _GENERATORS):
        is_same = _text_of(before) == _text_of(after)
        return [] if is_same else [Change(saved.path, before, after, is_random_draw=True)]
    if isinstance(before, np.ndarray):
        is_same = before.tobytes() == after.tobytes()
    elif isinstance(saved.holder, bytearray | array.array):
        is_same = before == after
    else:
        is_same = list(map(id, before)) == list(map(id, after))
    return [] if is_same else [Change(saved.path, before, after)]


def _restore(saved: _Saved) -> None:
    holder, contents = saved.holder, saved.contents
    if isinstance(holder, _GENERATORS):
        _set_generator_state(holder, contents)
    elif saved.names is not None or isinstance(holder, type):
        for name in _changed_keys(contents, _contents(holder, saved.names)):
            write(holder, name, contents.get(name, MISSING))
    elif isinstance(holder, np.ndarray):
        holder[...] = contents
    elif isinstance(holder, array.array):
        holder[:] = array.array(holder.typecode, contents)
    elif isinstance(holder, dict):
        # A subclass may give these methods another meaning, as Counter does.
        base = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
        base.clear(holder)
        for key, item in contents.items():
            base.__setitem__(holder, key, item)
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(contents)


def _changed_keys(before: Any, after: Any) -> list[Any]:
    has_same_keys = len(before) == len(after) and all(map(operator.is_, before, after))
    if has_same_keys and all(map(operator.is_, before.values(), after.values())):
        return []
    keys = {**before, **after}
    return [key for key in keys if after.get(key, MISSING) is not before.get(key, MISSING)]


def _items(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, (tuple, *_SEQUENCES)):
        return enumerate(value)
    return (value if isinstance(value, dict) else nest.attributes_of(value)).items()


@functools.lru_cache(maxsize=4096)
def _is_open(kind: type) -> bool:
    """Whether instances are plain data. Python's loggers, queues and locks are not to be undone."""
    is_data = not is_internal(file_of(kind)) and not issubclass(kind, types.ModuleType)
    return is_data or issubclass(kind, _RECORDS)


def _join(path: str, key: object) -> str:
    name = key if type(key) is str else repr(key) if type(key) in PLAIN else type(key).__name__
    return path if name == "cell_contents" else f"{path}.{name}" if path else name


def _position(value: object, depth: int = 0) -> object:
    """What an iterator shows of how far it has come, itself or by what it holds."""
    if type(value) in PLAIN or isinstance(value, list):
        return len(value) if isinstance(value, list) else repr(value)
    if not issubclass(type(value), Iterator) or depth > 2:
        return None
    held = [_position(item, depth + 1) for item in gc.get_referents(value)]
    line = getattr(getattr(value, "gi_frame", None), "f_lasti", None)
    return repr(value), operator.length_hint(value), line, held


def _generator_state(generator: Any) -> tuple[object]:
    """In a tuple, which keeps it from being taken for a container of the model's."""
    if isinstance(generator, random.Random):
        with contextlib.suppress(NotImplementedError):  # SystemRandom has no state.
            return (generator.getstate(),)
        return (None,)
    if isinstance(generator, np.random.RandomState):
        return (generator.get_state(legacy=False),)
    return (getattr(generator, "bit_generator", generator).state,)


def _set_generator_state(generator: Any, state: tuple[Any]) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(*state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(*state)
    else:
        (getattr(generator, "bit_generator", generator).state,) = state


def _text_of(state: object) -> str:
    return repr(nest.map_leaves(np.ndarray.tobytes, state, np.ndarray))
