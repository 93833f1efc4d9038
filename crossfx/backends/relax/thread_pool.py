"""The threads that kernels run on, and keeping them safe across a fork.

TVM keeps one pool per calling thread. A pool's capacity is fixed when it is made, and making or
resizing one pins the caller to a core unless ``TVM_BIND_THREADS`` says otherwise. Its workers spin
for a good while before they notice that their caller has gone, so a server with a thread for each
request would pile them up. Only the main thread therefore has workers of its own. Other threads
hand a call that needs workers to one of a few long-lived runners.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import tvm

from crossfx.errors import InputError

T = TypeVar("T")
U = TypeVar("U")

_SHARE_ALL_CORES = -3  # TVM's ThreadGroup::kSpecifyThreadShareAllCore
_BINDING_VARIABLE = "TVM_BIND_THREADS"


class _Pool(threading.local):
    """What is known of the calling thread's pool. Its capacity is 0 until it is made."""

    capacity = 0
    workers = 0


class ForkGuard:
    """A fork waits for the threads that are in this block, whose locks the child could not free."""

    def __init__(self) -> None:
        self._door, self._is_closed = threading.RLock(), False
        self._inside: list[int] = []

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self._inside.append(thread)
        # A thread that is inside already, as when a finalizer runs, must not wait.
        if self._is_closed and self._inside.count(thread) == 1:
            self._inside.remove(thread)
            with self._door:
                self._inside.append(thread)

    def __exit__(self, *exception: object) -> None:
        self._inside.remove(threading.get_ident())

    def close(self) -> None:
        self._door.acquire()
        self._is_closed = True
        while set(self._inside) - {threading.get_ident()}:
            time.sleep(0.0005)

    def open(self) -> None:
        self._is_closed = False
        self._door.release()

    def open_in_child(self) -> None:
        """Another thread may have been turning back at the door, and will never leave now."""
        self._inside[:] = [thread for thread in self._inside if thread == threading.get_ident()]
        self.open()


fork_guard = ForkGuard()
_pool = _Pool()
_environment_lock = threading.Lock()


def resolve(threads: int | None) -> int:
    """The thread count to run with: as asked, as the environment says, or one per core."""
    if threads is None:
        return _from_environment() or _physical_cores()
    if isinstance(threads, bool) or not isinstance(threads, int) or threads < 1:
        raise InputError(f"threads must be a positive integer or None, not {threads!r}.")
    return min(threads, len(_usable_cpus()))


def run(threads: int, task: Callable[[U], T], argument: U) -> T:
    """``task(argument)``, whose kernels run on `threads` threads."""
    with fork_guard:
        if _pool.workers == threads <= _pool.capacity:
            return task(argument)
        if not _pool.capacity:
            is_main = threading.current_thread() is threading.main_thread()
            _make_pool(len(_usable_cpus()) if is_main else 1)
        if threads <= _pool.capacity:
            return _run_here(threads, task, argument)
        try:
            pending = _runners.submit(_run_here, threads, task, argument)
        except RuntimeError:  # No thread may start once the main thread has ended.
            return _run_here(_pool.capacity, task, argument)
        return pending.result()


def _run_here(threads: int, task: Callable[[U], T], argument: U) -> T:
    if _pool.workers != threads:
        _configure(threads)
    return task(argument)


def _make_pool(capacity: int) -> None:
    _configure(capacity)
    _pool.capacity = capacity


def _make_runners() -> ThreadPoolExecutor:
    """They start as they are needed."""
    cpus = len(_usable_cpus())
    return ThreadPoolExecutor(cpus, "crossfx", _make_pool, (cpus,))


def _configure(workers: int) -> None:
    cpus = [str(cpu) for cpu in _usable_cpus()[:workers]]
    with _environment_lock:
        chosen_by_user = _BINDING_VARIABLE in os.environ
        os.environ.setdefault(_BINDING_VARIABLE, "0")
        try:
            tvm.get_global_func("runtime.config_threadpool")(_SHARE_ALL_CORES, workers, cpus)
        finally:
            if not chosen_by_user:
                del os.environ[_BINDING_VARIABLE]
    _pool.workers = workers


def _usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _physical_cores() -> int:
    """Hardware threads of one core share its vector units, so they count once."""
    cpus = _usable_cpus()
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    try:
        return len({Path(siblings.format(cpu)).read_text() for cpu in cpus})
    except OSError:
        return len(cpus)


def _from_environment() -> int | None:
    for variable in ("TVM_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "")
        if value.isdecimal() and int(value) > 0:
            return min(int(value), len(_usable_cpus()))
    return None


def _before_fork() -> None:
    """A child that exits destroys this thread's pool, and would wait for ever on a worker that was
    asleep at the fork. An empty task leaves them all spinning instead.
    """
    fork_guard.close()
    if _pool.capacity > 1:
        symbols = ctypes.CDLL(None)
        _configure(_pool.capacity)
        symbols.TVMBackendParallelLaunch(symbols.sched_yield, None, 0)


def _after_fork() -> None:
    """The workers and the runners stayed in the parent, and waiting for them would never end."""
    global _runners
    _runners = _make_runners()
    _pool.capacity = min(_pool.capacity, 1)
    fork_guard.open_in_child()


_runners = _make_runners()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=fork_guard.open, after_in_child=_after_fork
    )
