"""Keeps Python's garbage collector from scanning a graph again and again while it grows."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_NEVER = 2**31 - 1
# Most of what a trace allocates is freed, without a scan, before this many objects are alive.
_YOUNG = 50_000


@contextlib.contextmanager
def without_full_collections() -> Iterator[None]:
    """Young garbage is still collected. Of overlapping blocks, the first restores the setting."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        yield
        return
    gc.set_threshold(young and max(young, _YOUNG), middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
