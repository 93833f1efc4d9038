"""Calls a part of Paddle that may crash, or that changes the whole process, in a child process."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

CAN_FORK = hasattr(os, "fork")


def in_child(function: Callable[[], T], timeout_seconds: float) -> T:
    """Raises ChildProcessError if `function` raises, crashes or takes too long."""
    if not CAN_FORK:
        raise ChildProcessError("this platform cannot fork")
    reader, writer = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            writer.send(function())
        finally:
            os._exit(0)
    writer.close()
    try:
        if reader.poll(timeout_seconds):
            with contextlib.suppress(EOFError):
                return reader.recv()
        raise ChildProcessError("the child process gave no answer")
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        reader.close()
