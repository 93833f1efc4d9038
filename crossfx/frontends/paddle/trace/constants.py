"""The traced tensors whose elements are known. Those that a model caches get real data."""

from __future__ import annotations

import contextlib
import functools
import gc
import types
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np

from crossfx.errors import CrossfxError
from crossfx.frontends.paddle import bridge, const_eval
from crossfx.frontends.paddle.trace.proxies import TensorProxy
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.graph import Role, sizes_bound_by
from crossfx.ir.canonical.reference import NumpyEvaluator
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.graph import subgraphs
from crossfx.ir.node import Node

_LRU_CACHE = type(functools.lru_cache(int))


def realise_constants(survivors: Mapping[int, TensorProxy], builder: Builder) -> None:
    """Paddle takes no stand-in outside a trace, so each holder of one gets a real tensor instead.

    One that depends on the inputs has no value, and stays to say so when it is used.
    """
    graph, recipes = builder.graph, {}

    def can_run(node: Node) -> bool:
        if node.op == "get_attr":
            return graph.weight_of(node).load is not None
        return node.graph is graph and not subgraphs(node) and not sizes_bound_by(node)

    for key in list(survivors):
        # A tensor may be gone by now, or lost to a write through a possible alias.
        with builder, contextlib.suppress(KeyError, CrossfxError):
            nodes = const_eval.known_ancestors(survivors[key].symbolic.read().node, get_args(Role))
            if nodes and all(map(can_run, nodes)):
                recipes[key] = nodes

    def real(proxy: object) -> object:
        evaluator = NumpyEvaluator(sizes=dict(graph.shapes.examples))
        return bridge.from_numpy(np.array(evaluator.value_of(graph, recipes[id(proxy)])))

    replace_leftovers([survivors[key] for key in recipes if key in survivors], real)


def is_literal(tensor: object) -> bool:
    return not isinstance(tensor, TensorProxy) or const_eval.is_literal(tensor.symbolic.read())


def follows_from_sizes(tensor: object) -> bool:
    return _guards_to_read(tensor) is not None


def is_known_at_any_size(tensor: object) -> bool:
    return _guards_to_read(tensor) == 0


def _guards_to_read(tensor: object) -> int | None:
    """How many guards it would take to read the elements, or None if they depend on data."""
    if not isinstance(tensor, TensorProxy):
        return 0
    shapes = ShapeEnv.current()
    try:
        with shapes.copy().activate() as trial:
            const_eval.elements(tensor.symbolic.read(), "a saved program")
    except const_eval.NeedsData:
        return None
    return len(trial.guards) - len(shapes.guards)


def replace_leftovers(leftovers: list[object], real: Callable[[object], object]) -> None:
    """Wherever one of `leftovers` is kept, keep ``real(leftover)``.

    A cache can be anywhere, so its holders are asked of the garbage collector. That looks at every
    object, which is why it is done only when there are leftovers.
    """
    wanted = set(map(id, leftovers))
    made: dict[int, tuple[object, object]] = {}

    def replaced(value: object) -> object:
        if id(value) in wanted and id(value) not in made:
            if issubclass(type(value), tuple) and isinstance(value, tuple):
                made[id(value)] = value, tuple.__new__(type(value), map(replaced, value))
            else:
                made[id(value)] = value, real(value)
        return made[id(value)][1] if id(value) in made else value

    rounds = [leftovers]
    while rounds[-1]:
        ours = {*map(id, rounds), *map(id, made.values())}
        holders = [holder for holder in _referrers(rounds[-1]) if id(holder) not in ours]
        # A tuple cannot be changed, so its own holders get another.
        rounds.append([holder for holder in holders if issubclass(type(holder), tuple)])
        wanted.update(map(id, rounds[-1]))
        for holder in holders:
            _replace_in(holder, replaced)
        holders.clear()


def _referrers(objects: list[object]) -> list[object]:
    """Python 3.13 also reports the tuple of the query's own arguments, which a marker tells."""
    marker = object()
    found = gc.get_referrers(marker, *objects)
    return [x for x in found if not (type(x) is tuple and x and x[0] is marker)]


def _replace_in(holder: Any, replaced: Callable[[object], object]) -> None:
    kind = type(holder)
    if isinstance(holder, _LRU_CACHE):
        holder.cache_clear()
    elif isinstance(holder, types.CellType):
        holder.cell_contents = replaced(holder.cell_contents)
    elif issubclass(kind, list):
        holder[:] = map(replaced, holder)
    else:
        table = holder if issubclass(kind, dict) else getattr(holder, "__dict__", {})
        # A class must be told of a new attribute, since Python caches the old one.
        owners = gc.get_referrers(table) if "__module__" in table else ()
        classes = [owner for owner in owners if isinstance(owner, type)]
        for key, value in list(table.items()):
            if (new := replaced(value)) is not value:
                setattr(classes[0], key, new) if classes else table.__setitem__(key, new)
