"""Progress on a terminal, for runs that turn out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_QUIET_SECONDS = 2.0


class Progress:
    """With `shown` None, it shows only on a terminal."""

    def __init__(self, shown: bool | None) -> None:
        self._is_terminal = bool(sys.stderr and sys.stderr.isatty())
        self._shown = self._is_terminal if shown is None else shown
        self._start = time.monotonic() + (_QUIET_SECONDS if shown is None else 0)

    def over(self, items: Iterable[T], stage: str, total: int | None = None) -> Iterable[T]:
        if not self._shown:
            return items
        delay = max(self._start - time.monotonic(), 0)
        interval = 0.1 if self._is_terminal else 10
        return tqdm(items, stage, total, leave=False, delay=delay, mininterval=interval, unit="")
