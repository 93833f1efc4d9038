"""Gives a module that is rebuilt from a graph the layers and tensors that the graph uses.

Weights, and layers that hold no others, are the model's own. Whatever holds layers is new, so
that replacing a layer at any depth leaves the model as it was.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from crossfx.frontends.common.model_index import ModelIndex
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


def install_members(
    module: Any, graph: Graph, model: ModelIndex, new_holder: Callable[[], object]
) -> None:
    """`module` gets them at the same paths as in the model, and in the same order."""

    def fetch(parts: list[str]) -> Any:
        # A path that an edit added may lead through layers that do not exist.
        return graph.namespace.find(".".join(parts)) if parts else model.root

    def position(parts: list[str]) -> list[int]:
        owners = (fetch(parts[:length]) for length in range(len(parts)))
        names = [_member_names(owner, model) for owner in owners]
        return [[*known, name].index(name) for known, name in zip(names, parts, strict=True)]

    uses = (node for node in graph.walk() if node.op in ("get_attr", "call_module"))
    paths = dict.fromkeys(target_of(node, str) for node in uses)
    for parts in sorted(map(path_parts, paths), key=position):
        if any(".".join(parts[:length]) in paths for length in range(1, len(parts))):
            continue
        holder = module
        for length, name in enumerate(parts[:-1], 1):
            layers = getattr(holder, model.sublayer_table)
            if name not in layers:
                layers[name] = new_holder()
                layers[name].training = getattr(fetch(parts[:length]), "training", holder.training)
            holder = layers[name]
        _install(holder, parts[-1], fetch(parts), fetch(parts[:-1]), model)


def _install(holder: Any, name: str, member: object, owner: object, model: ModelIndex) -> None:
    if isinstance(member, model.layer_type):
        getattr(holder, model.sublayer_table)[name] = _with_own_holders(member, model)
    elif model.is_tensor(member) and model.role_of(member) == "parameter":
        holder._parameters[name] = member
    elif isinstance(member, model.tensor_type):
        holder._buffers[name] = member
        unsaved = getattr(owner, model.unsaved_buffers, ())
        if name not in getattr(owner, "_buffers", ()) or name in unsaved:
            getattr(holder, model.unsaved_buffers).add(name)
    else:
        setattr(holder, name, member)


def _with_own_holders(layer: object, model: ModelIndex) -> object:
    sublayers = getattr(layer, model.sublayer_table, None)
    if not isinstance(sublayers, dict) or not sublayers:
        return layer
    twin = object.__new__(type(layer))
    for name, value in vars(layer).items():
        vars(twin)[name] = copy.copy(value) if isinstance(value, dict | set) else value
    getattr(twin, model.sublayer_table).update(
        {name: _with_own_holders(inner, model) for name, inner in sublayers.items()}
    )
    return twin


def _member_names(layer: object, model: ModelIndex) -> list[str]:
    stores = (
        getattr(layer, store, {}) for store in ("_parameters", "_buffers", model.sublayer_table)
    )
    return [name for store in stores for name, _ in store.items()]
