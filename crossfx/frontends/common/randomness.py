"""Refuses a model that draws from Python's or NumPy's generators, since a trace would freeze it."""

from __future__ import annotations

import contextlib
import random
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from crossfx.errors import TraceError
from crossfx.ir.source import Source, is_internal, source_at

T = TypeVar("T")


def without_host_randomness(capture: Callable[[], T], is_framework: Callable[[str], bool]) -> T:
    """The result of `capture`, with the generators as they were."""
    with _Watch() as watch:
        result = capture()
        if not watch.has_drawn():
            return result
    # Following each line is slow, so it is done only now. A draw that came from a lazy import or
    # from another thread is unlikely to recur.
    with _Watch() as watch, watch.following_lines(is_framework):
        result = capture()
    if watch.culprit is None:
        return result
    raise TraceError.at(
        "the model draws a random number outside its framework, which a trace would freeze",
        "Draw it before the call and pass it in as a tensor, or only draw it while training.",
        "",
        watch.culprit,
    )


class _Watch:
    def __enter__(self) -> _Watch:
        self.culprit: Source | None = None
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._seeded_afresh = False
        # An unseeded Generator leaves the global state alone, but asks this function for entropy.
        self._entropy_source = vars(sys.modules["numpy.random.bit_generator"])
        self._randbits = self._entropy_source["randbits"]
        thread = threading.get_ident()

        def randbits(count: int) -> int:
            self._seeded_afresh |= threading.get_ident() == thread
            return self._randbits(count)

        self._entropy_source["randbits"] = randbits
        return self

    def __exit__(self, *exception: object) -> None:
        self._entropy_source["randbits"] = self._randbits
        if self.has_drawn():
            random.setstate(self._python)
            np.random.set_state(self._numpy)

    def has_drawn(self) -> bool:
        now: Any = np.random.get_state()
        before: Any = self._numpy
        same_numpy = now[2:] == before[2:] and np.array_equal(now[1], before[1])
        return self._seeded_afresh or not same_numpy or random.getstate() != self._python

    @contextlib.contextmanager
    def following_lines(self, is_framework: Callable[[str], bool]) -> Iterator[None]:
        last: tuple[str, int] | None = None

        def follow(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last
            file = frame.f_code.co_filename
            if self.culprit or is_internal(file) or is_framework(file):
                return None
            if last and self.has_drawn():
                self.culprit = source_at(*last)
            last = (file, frame.f_lineno)
            return follow

        previous = sys.gettrace()
        sys.settrace(follow)
        try:
            yield
        finally:
            sys.settrace(previous)
