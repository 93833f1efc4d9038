"""Clocks, memory gauges and fresh processes."""

from __future__ import annotations

import contextlib
import gc
import logging
import multiprocessing
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import attrs
import psutil

Result = TypeVar("Result")

_ROUNDS = 10
# Idle thread pools spin for a while, and would take a core from the next runner.
_SETTLING_SECONDS = 0.05
_SAMPLING_SECONDS = 0.005


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """The frameworks are already imported there, but have done nothing."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "paddle", "tvm", "torchvision", "onnxruntime"])
    with ProcessPoolExecutor(1, context, _quieten) as pool:
        return pool.submit(function, *arguments).result()


def _quieten() -> None:
    """The exporters warn and log by the page."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def in_bare_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[[], Result]) -> tuple[Result, float]:
    gc.collect()
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def median_seconds(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """The median time of each call. They take turns, so that a slow spell falls on all alike.

    Each runs for about `seconds` in all, and at least once a round.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            time.sleep(_SETTLING_SECONDS)
            now = time.perf_counter()
            deadline = now + seconds / _ROUNDS
            while now < deadline:
                start = now
                call()
                now = time.perf_counter()
                samples[name].append(now - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 2**20


@attrs.define
class Growth:
    megabytes: float = 0.0


@contextlib.contextmanager
def peak_memory() -> Iterator[Growth]:
    """The most resident memory during the block, above that at its start."""
    gc.collect()
    growth, finished, floor = Growth(), threading.Event(), resident_megabytes()

    def sample() -> None:
        growth.megabytes = max(growth.megabytes, resident_megabytes() - floor)

    def watch() -> None:
        while not finished.wait(_SAMPLING_SECONDS):
            sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield growth
    finally:
        finished.set()
        watcher.join()
        sample()
