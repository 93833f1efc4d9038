"""Puts a model's attributes back as they were before its code ran, and says what had changed."""

from __future__ import annotations

import collections
import logging
import random
import types
from typing import Any

import attrs
import numpy as np

_DEPTH = 4
_LARGEST_ARRAY = 2**16
_NOT_STATE = (type, types.ModuleType, types.FunctionType, logging.Logger)
_GONE = object()
_PLAIN = frozenset((type(None), bool, int, float, str))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


@attrs.frozen
class Change:
    """`path` held `before`, and the model's code left `after` there."""

    path: str
    before: Any
    after: Any

    @property
    def is_random_draw(self) -> bool:
        return isinstance(self.after, _GENERATORS)


class Snapshot:
    """Shallow copies of each layer's attributes, and of the containers and objects among them.

    Instances of `opaque`, a framework's tensors and layers, are not looked into.
    """

    def __init__(self, opaque: tuple[type, ...]) -> None:
        self._opaque = (*opaque, *_NOT_STATE)
        self._saved: dict[int, tuple[str, Any, Any]] = {}

    def include(self, path: str, layer: Any) -> None:
        self._save(path, vars(layer), 0)

    def changed_attributes(self, layer: Any) -> list[str]:
        """Those that are bound to something else now, or are dicts whose entries are."""
        dicts = {name: value for name, value in vars(layer).items() if isinstance(value, dict)}
        changed = [name for name, value in dicts.items() if self._changed_keys(value)]
        return [*self._changed_keys(vars(layer)), *changed]

    def restore(self) -> list[Change]:
        changes = []
        for path, holder, saved in self._saved.values():
            changes += _restore(path, holder, saved)
        return changes

    def _changed_keys(self, holder: dict[Any, Any]) -> list[Any]:
        entry = self._saved.get(id(holder))
        return _changed_keys(holder, entry[2]) if entry else []

    def _save(self, path: str, value: Any, depth: int) -> None:
        if id(value) in self._saved or depth > _DEPTH:
            return
        items: Any = ()
        if isinstance(value, dict):
            self._saved[id(value)] = path, value, dict(value)
            items = value.items()
        elif isinstance(value, list | set | collections.deque):
            self._saved[id(value)] = path, value, list(value)
            items = enumerate(value)
        elif isinstance(value, tuple):
            items = enumerate(value)
        elif isinstance(value, _GENERATORS):
            self._saved[id(value)] = path, value, _generator_state(value)
        elif isinstance(value, np.ndarray):
            if value.size <= _LARGEST_ARRAY:
                self._saved[id(value)] = path, value, value.copy()
        elif not isinstance(value, self._opaque) and hasattr(value, "__dict__"):
            self._save(path, vars(value), depth + 1)
        for key, item in items:
            if type(item) not in _PLAIN:
                is_store = isinstance(key, str) and key in ("_parameters", "_buffers")
                self._save(path if is_store else _join(path, key), item, depth + 1)


def _changed_keys(holder: dict[Any, Any], saved: dict[Any, Any]) -> list[Any]:
    keys = {**saved, **holder} if holder or saved else ()
    return [key for key in keys if holder.get(key, _GONE) is not saved.get(key, _GONE)]


def _restore(path: str, holder: Any, saved: Any) -> list[Change]:
    if isinstance(holder, dict):
        changed = _changed_keys(holder, saved)
        changes = [Change(_join(path, key), saved.get(key), holder.get(key)) for key in changed]
        if changed:
            holder.clear()
            holder.update(saved)
        return changes
    if isinstance(holder, _GENERATORS):
        if repr(_generator_state(holder)) == repr(saved):
            return []
        _set_generator_state(holder, saved)
        return [Change(path, saved, holder)]
    if isinstance(holder, np.ndarray):
        if holder.tobytes() == saved.tobytes():
            return []
        change = Change(path, saved, holder.copy())
        holder[...] = saved
        return [change]
    after = list(holder)
    if list(map(id, after)) == list(map(id, saved)):
        return []
    holder.clear()
    (holder.update if isinstance(holder, set) else holder.extend)(saved)
    return [Change(path, saved, after)]


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random):
        return generator.getstate()
    kind, keys, *rest = generator.get_state()
    return kind, keys.tolist(), *rest


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
