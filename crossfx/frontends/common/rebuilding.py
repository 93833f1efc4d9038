"""Gives a module that is rebuilt from a graph the layers and tensors that the graph uses.

Weights, and layers that hold no others, are the model's own. Whatever holds layers is new, so
that replacing a layer at any depth leaves the model as it was.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from crossfx.ir.graph import Graph
from crossfx.ir.node import target_of
from crossfx.ir.source import path_parts


class Numbered:
    """Indexes a layer as a list of layers. Those that are left keep their numbers after a cut."""

    named_children: Callable[[], Iterable[tuple[str, object]]]

    def __getitem__(self, index: int) -> object:
        return getattr(self, self._name_of(index))

    def __setitem__(self, index: int, layer: object) -> None:
        setattr(self, self._name_of(index), layer)

    def __iter__(self) -> Iterator[object]:
        return (layer for _, layer in self.named_children())

    def _name_of(self, index: int) -> str:
        name = str(index)
        if isinstance(index, int) and index < 0:
            name = [name for name, _ in self.named_children()][index]
        if not hasattr(self, name):
            raise IndexError(f"there is no layer {index!r}: the graph does not use it")
        return name


@attrs.frozen
class LayerTables:
    """How a framework's layer class stores its members: the names of two of its attributes."""

    layer_type: type
    tensor_type: type
    sublayers: str
    unsaved_buffers: str
    is_parameter: Callable[[object], bool]


def install_members(
    module: Any, graph: Graph, root: object, tables: LayerTables, new_holder: Callable[[], object]
) -> None:
    """`module` gets them at the same paths as in `root`, and in the same order."""

    def fetch(parts: list[str]) -> Any:
        try:
            return graph.resolve(".".join(parts)) if parts and graph.resolve else root
        except AttributeError:  # A path that was added leads through layers that do not exist.
            return None

    def position(parts: list[str]) -> list[int]:
        owners = (fetch(parts[:length]) for length in range(len(parts)))
        names = [_member_names(owner, tables) for owner in owners]
        return [[*known, name].index(name) for known, name in zip(names, parts, strict=True)]

    uses = (node for node in graph.walk() if node.op in ("get_attr", "call_module"))
    paths = dict.fromkeys(target_of(node, str) for node in uses)
    for parts in sorted(map(path_parts, paths), key=position):
        if any(".".join(parts[:length]) in paths for length in range(1, len(parts))):
            continue
        holder = module
        for length, name in enumerate(parts[:-1], 1):
            layers = getattr(holder, tables.sublayers)
            if name not in layers:
                layers[name] = new_holder()
                layers[name].training = getattr(fetch(parts[:length]), "training", holder.training)
            holder = layers[name]
        _install(holder, parts[-1], fetch(parts), fetch(parts[:-1]), tables)


def _install(holder: Any, name: str, member: object, owner: object, tables: LayerTables) -> None:
    if isinstance(member, tables.layer_type):
        getattr(holder, tables.sublayers)[name] = _with_own_holders(member, tables)
    elif tables.is_parameter(member):
        holder._parameters[name] = member
    elif isinstance(member, tables.tensor_type):
        holder._buffers[name] = member
        unsaved = getattr(owner, tables.unsaved_buffers, ())
        if name not in getattr(owner, "_buffers", ()) or name in unsaved:
            getattr(holder, tables.unsaved_buffers).add(name)
    else:
        setattr(holder, name, member)


def _with_own_holders(layer: object, tables: LayerTables) -> object:
    sublayers = getattr(layer, tables.sublayers, None)
    if not isinstance(sublayers, dict) or not sublayers:
        return layer
    twin = object.__new__(type(layer))
    for name, value in vars(layer).items():
        vars(twin)[name] = copy.copy(value) if isinstance(value, dict | set) else value
    getattr(twin, tables.sublayers).update(
        {name: _with_own_holders(inner, tables) for name, inner in sublayers.items()}
    )
    return twin


def _member_names(layer: object, tables: LayerTables) -> list[str]:
    stores = (getattr(layer, store, {}) for store in ("_parameters", "_buffers", tables.sublayers))
    return [name for store in stores for name, _ in store.items()]
