"""Puts real tensors in the place of traced ones that a cache has kept beyond their trace."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable
from typing import Any

_LRU_CACHE = type(functools.lru_cache(int))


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
