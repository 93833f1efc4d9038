"""Puts a model's attributes back after its code has run on stand-ins."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from crossfx.frontends.paddle import tensors
from crossfx.frontends.paddle.members import Members

_CONTAINERS = (dict, list, set, collections.deque)
_DEPTH = 4


class SavedState:
    """The contents of each layer's attributes, and of the containers among them. No tensor data."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._saved_layers = 0
        self._contents: dict[int, tuple[Any, Any, Any]] = {}
        self._flags: list[tuple[Any, bool]] = []
        self.extend()

    def extend(self) -> None:
        """Also save the layers that have become known since."""
        for layer in self._members.layers[self._saved_layers :]:
            self._save(vars(layer), layer, _DEPTH)
        self._saved_layers = len(self._members.layers)

    def replaced(self) -> Iterator[tuple[str, Any, Any]]:
        """Each entry that now holds something else: its name, its old value and its new one."""
        for container, before, layer in self._contents.values():
            if isinstance(container, dict):
                changes = [(key, old, container.get(key)) for key, old in before.items()]
            elif isinstance(container, set):
                continue
            else:
                kept = {id(item) for item in container}
                changes = [("list", old, None) for old in before if id(old) not in kept]
            for key, old, new in changes:
                if new is not old:
                    yield f"{self._members.path_of(layer)}.{key}".lstrip("."), old, new

    def restore(self) -> None:
        for container, before, _ in self._contents.values():
            if not _is_unchanged(container, before):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(
                    before
                )
        for tensor, stop_gradient in self._flags:
            if tensor.stop_gradient != stop_gradient:
                tensor.stop_gradient = stop_gradient

    def _save(self, value: Any, layer: Any, depth: int) -> None:
        if id(value) in self._contents:
            return
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, tuple):
            copy = dict(value) if isinstance(value, dict) else list(value)
            self._contents[id(value)] = value, copy, layer
        for item in items:
            if isinstance(item, (*_CONTAINERS, tuple)):
                if depth:
                    self._save(item, layer, depth - 1)
            elif tensors.is_real(item):
                self._flags.append((item, item.stop_gradient))


def _is_unchanged(container: Any, before: Any) -> bool:
    if len(container) != len(before):
        return False
    if isinstance(container, dict):
        return all(key in container and container[key] is old for key, old in before.items())
    return all(new is old for new, old in zip(container, before, strict=True))
