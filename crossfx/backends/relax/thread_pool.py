"""Sizing TVM's thread pool without touching the caller's CPU affinity.

TVM keeps one pool per calling thread. A pool's capacity is fixed when it is made, and making or
resizing one pins the caller to a core unless ``TVM_BIND_THREADS`` says otherwise.
"""

import os
import threading
from pathlib import Path

import tvm

from crossfx.errors import InputError

_SHARE_ALL_CORES = -3  # TVM's ThreadGroup::kSpecifyThreadShareAllCore
_BINDING_VARIABLE = "TVM_BIND_THREADS"


class _Pool(threading.local):
    """What is known of the calling thread's pool."""

    workers: int | None = None
    lost_in_fork = False


_pool = _Pool()
_environment_lock = threading.Lock()


def resolve(threads: int | None) -> int:
    """The thread count to run with: as asked, as the environment says, or one per core."""
    if threads is None:
        return _from_environment() or _physical_cores()
    if isinstance(threads, bool) or not isinstance(threads, int) or threads < 1:
        raise InputError(f"threads must be a positive integer or None, not {threads!r}.")
    return min(threads, len(_usable_cpus()))


def use(threads: int) -> None:
    """Make kernels launched from the calling thread run on `threads` threads."""
    if _pool.lost_in_fork:
        threads = 1  # The workers stayed in the parent; waiting for them would never end.
    if _pool.workers == threads:
        return
    if _pool.workers is None:
        _configure(len(_usable_cpus()))  # Leaves room for a later, larger request.
    _configure(threads)
    _pool.workers = threads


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


def _after_fork() -> None:
    _pool.lost_in_fork = _pool.workers is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
