"""Holds Ctrl-C back until it can unwind a trace safely.

An exception from a signal handler can land between any two instructions, as between a change to a
framework's state and the ``try`` that undoes it. So one that lands in crossfx or in the framework
is raised at the next node instead. In the user's code, or the second time, it is raised at once.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType

from crossfx.ir.source import is_internal

_pending: ContextVar[list[BaseException] | None] = ContextVar("crossfx_interrupts", default=None)


@contextlib.contextmanager
def deferring_interrupts(is_users: Callable[[str], bool] = lambda file: False) -> Iterator[None]:
    """`is_users` tells the files of the user's own code."""
    if _pending.get() is not None or threading.current_thread() is not threading.main_thread():
        yield
        return
    pending: list[BaseException] = []
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    wrappers = {
        number: functools.partial(_handle, handler, is_users)
        for number, handler in handlers.items()
        if callable(handler)
    }
    try:
        _pending.set(pending)
        for number, wrapper in wrappers.items():
            signal.signal(number, wrapper)
        yield
    finally:
        try:
            for number, wrapper in wrappers.items():
                if signal.getsignal(number) is wrapper:
                    signal.signal(number, handlers[number])
        finally:
            _pending.set(None)
        if pending:
            raise pending[0]


def check_interrupts() -> None:
    """Raise what has been held back. It stays pending, in case the model catches it."""
    if pending := _pending.get():
        raise pending[0]


def _handle(
    handler: Callable[[int, FrameType | None], object],
    is_users: Callable[[str], bool],
    number: int,
    frame: FrameType | None,
) -> None:
    try:
        handler(number, frame)
    except BaseException as error:
        pending = _pending.get()
        if pending is None or pending or is_users(_running_file(frame)):
            raise
        pending.append(error)


def _running_file(innermost: FrameType | None) -> str:
    """A wait in Python's own library counts as its caller's."""
    for frame, _ in traceback.walk_stack(innermost):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if not is_internal(file) or module.startswith("crossfx."):
            return file
    return __file__
