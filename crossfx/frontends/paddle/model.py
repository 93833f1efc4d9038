"""The layers and tensors that a model holds or reaches, each under one path."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import paddle
from paddle.base.framework import EagerParamBase

from crossfx.frontends.paddle import bridge
from crossfx.ir.canonical.graph import Role, Weight

# Paddle keeps these as frozen parameters, though they are what Torch calls buffers.
_STATISTICS = ("_mean", "_variance")


class Members:
    """Whatever is shared goes by the first path that leads to it.

    `outsiders` are the layers and tensors that the model reaches but does not hold, such as those
    in a closure. They get names of their own.
    """

    def __init__(self, root: Any, outsiders: dict[str, Any] | None = None) -> None:
        self.root = root
        self.outsiders = {} if outsiders is None else outsiders
        self.layers: list[Any] = []
        self.tensors: list[Any] = []
        self._paths: dict[int, tuple[str, Any]] = {}
        self._buffers: set[int] = set()
        if root is not None:
            self._note_layer(root, "")
        for name, outsider in self.outsiders.items():
            self._note(outsider, name)

    def knows(self, member: Any) -> bool:
        return id(member) in self._paths

    def path_of(self, member: Any) -> str:
        if not self.knows(member):
            is_layer = isinstance(member, paddle.nn.Layer)
            stem = type(member).__name__.lower() if is_layer else self.role_of(member)
            name = f"_{stem}{len(self.outsiders)}"
            while hasattr(self.root, name):
                name += "_"
            self.outsiders[name] = member
            self._note(member, name)
        return self._paths[id(member)][0]

    def role_of(self, tensor: Any) -> Role:
        if id(tensor) in self._buffers:
            return "buffer"
        return "parameter" if isinstance(tensor, EagerParamBase) else "constant"

    def weight(self, tensor: Any) -> Weight:
        load = functools.partial(bridge.to_numpy, tensor) if bridge.has_data(tensor) else None
        spec, role = bridge.spec_of(tensor), self.role_of(tensor)
        return Weight(self.path_of(tensor), spec, role, load, not tensor.stop_gradient)

    def parameter_count(self, member: Any) -> int:
        held = [member]
        if isinstance(member, paddle.nn.Layer):
            held = [p for layer in layers_under(member) for p in layer._parameters.values()]
        unique = {id(p): p for p in held if bridge.is_real(p) and self.role_of(p) == "parameter"}
        return sum(int(tensor.size) for tensor in unique.values())

    def fetch(self, path: str) -> Any:
        """Looks in the live model, so that an edit can name a layer that was added since."""
        head, _, rest = path.partition(".")
        if head in self.outsiders:
            return follow(self.outsiders[head], rest)
        return follow(self.root, path)

    def _note(self, member: Any, path: str) -> None:
        if isinstance(member, paddle.nn.Layer):
            self._note_layer(member, path)
        elif not self.knows(member):
            self._paths[id(member)] = path, member
            self.tensors.append(member)

    def _note_layer(self, top: Any, top_path: str) -> None:
        pending = [(top, top_path)]
        while pending:
            layer, path = pending.pop()
            if layer is None or self.knows(layer):
                continue
            self._paths[id(layer)] = path, layer
            self.layers.append(layer)
            prefix = f"{path}." if path else ""
            for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
                if bridge.is_real(tensor):
                    self._note(tensor, prefix + name)
                    if name in layer._buffers or (name in _STATISTICS and tensor.stop_gradient):
                        self._buffers.add(id(tensor))
            pending += [(sub, prefix + name) for name, sub in reversed(layer._sub_layers.items())]


def follow(start: Any, path: str) -> Any:
    """Raises AttributeError. A sublayer's own name may have dots in it."""
    while path:
        name, rest = _first_step(start, path)
        tables = (vars(start).get(table, {}) for table in _TABLES if hasattr(start, "__dict__"))
        holder = next((table for table in tables if name in table), None)
        start, path = getattr(start, name) if holder is None else holder[name], rest
    return start


_TABLES = ("_sub_layers", "_parameters", "_buffers")


def _first_step(layer: Any, path: str) -> tuple[str, str]:
    parts = path.split(".")
    for count in range(1, len(parts) + 1):
        name = ".".join(parts[:count])
        if any(name in getattr(layer, table, ()) for table in _TABLES):
            return name, ".".join(parts[count:])
    return parts[0], ".".join(parts[1:])


def layers_under(top: Any) -> Iterator[Any]:
    """`top` and all its sublayers, once each."""
    seen, pending = set(), [top]
    while pending:
        layer = pending.pop()
        if layer is not None and id(layer) not in seen:
            seen.add(id(layer))
            yield layer
            pending += layer._sub_layers.values()


def layer_behind(model: Any) -> Any:
    """The layer that `model` is or is a method of, if any."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, paddle.nn.Layer) else None
