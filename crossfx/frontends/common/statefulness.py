"""Refuses a model whose calls affect one another, since a graph keeps nothing between calls."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from crossfx.errors import CrossfxWarning, TraceError
from crossfx.frontends.common.state import Change
from crossfx.ir import nest

_REMEDY = "Pass the state as an input and return its new value."


def check_stateless(
    changes: Sequence[Change], tensor: type, fingerprints: Callable[[int], list[Any]]
) -> None:
    """`fingerprints(n)` traces n calls in a row, with None for any that needs earlier inputs.

    A cache may make the first call differ from the later ones, as long as those agree.
    """
    for change in changes:
        if change.is_random_draw:
            raise TraceError(
                f"the model draws from the generator {change.path}, which a trace would freeze. "
                "Draw the numbers before the call and pass them in as a tensor."
            )
    caches = [change for change in changes if _holds(change.after, tensor)]
    counters = [change for change in changes if _is_count(change)]
    flags = [change for change in changes if isinstance(change.before, bool | str)]
    if not (caches or counters or flags):
        return
    first, second, third = fingerprints(3)
    if second is None or second != third or (first != second and not caches):
        names = ", ".join(dict.fromkeys(change.path for change in [*caches, *counters, *flags]))
        raise TraceError(f"one call of the model affects the next, through {names}. {_REMEDY}")
    for change in counters if not caches else ():
        warnings.warn(
            f"the model changes {change.path} as it runs, and the graph does not. "
            f"If later calls depend on it: {_REMEDY}",
            CrossfxWarning,
            stacklevel=2,
        )


def _holds(value: Any, kind: type) -> bool:
    return bool(nest.leaves(nest.pack(value, lambda leaf: isinstance(leaf, kind)), kind))


def _is_count(change: Change) -> bool:
    if isinstance(change.after, list):
        return isinstance(change.before, list) and len(change.before) != len(change.after)
    is_number = isinstance(change.after, int | float) and not isinstance(change.after, bool)
    return isinstance(change.after, np.ndarray) or (is_number and change.before != change.after)
