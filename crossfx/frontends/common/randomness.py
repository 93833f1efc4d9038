"""Refuses a model that draws from Python's or NumPy's generators, since a trace would freeze it.

A draw is stopped before it is made, and only in the tracing thread, so the generators need no
rewinding and other threads keep their numbers.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from crossfx.errors import TraceError
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.patching import Patch, Router, unpatched
from crossfx.frontends.common.reachability import variables
from crossfx.frontends.common.state import GLOBAL_GENERATORS, Change, Snapshot, is_global_draw
from crossfx.ir.nest import Function
from crossfx.ir.source import is_internal

_REMEDY = "Draw it before the call and pass it in as a tensor, or only draw it in training."
_SEEDING = ("seed", "setstate", "set_state")


def generator_patches(router: Router[Any], functions: Iterable[FunctionType]) -> Iterator[Patch]:
    """For the global generators' functions, also where `functions` have them by another name."""
    places: list[tuple[object, str]] = []
    for module in (random, np.random):
        yield from (
            router.patch(module, name, ignore) for name in _SEEDING if hasattr(module, name)
        )
        places += [(module, name) for name in vars(module) if name not in _SEEDING]
    for function in functions:
        places += [(cell, "cell_contents") for cell in function.__closure__ or ()]
        places += [(function.__globals__, name) for name, _ in variables(function)]
    for owner, name in places:
        value = unpatched(owner, name)
        if is_global_draw(value) and value.__name__ not in ("getstate", "get_state"):
            yield router.patch(owner, name, ignore if value.__name__ in _SEEDING else _draw)
    # A generator without a seed leaves the global ones alone, and asks these for entropy.
    yield router.patch(np.random.bit_generator, "randbits", _draw)
    yield router.patch(random, "_urandom", _draw)
    yield router.patch(random.Random, "seed", _seed)


def generator_state() -> Snapshot:
    snapshot = Snapshot(())
    snapshot.include("", GLOBAL_GENERATORS)
    return snapshot


@contextlib.contextmanager
def refusing_unseen_draws(earlier: Snapshot) -> Iterator[None]:
    """For draws that get past the patches, as SciPy's do. The generators go back to `earlier`.

    Such a draw shows only in the generator's state, so with other threads it could be theirs.
    """
    state, is_alone = generator_state(), threading.active_count() == 1
    try:
        yield
    finally:
        if is_alone and threading.active_count() == 1 and (changes := state.changes()):
            earlier.restore()
            refuse_draws(changes)


def refuse_draws(changes: Iterable[Change]) -> None:
    for path in (change.path for change in changes if change.is_random_draw):
        raise TraceError(
            f"the model draws from the generator {path}, which a trace would freeze. {_REMEDY}"
        )


def ignore(*args: object, **kwargs: object) -> None:
    """The route of a call that is to have no effect."""


def _seed(
    handler: object, original: Function, own: object, a: object = None, *version: int, **more: int
) -> None:
    if a is None:
        _draw(handler, original, own)
    else:
        original(own, a, *version, **more)


def _draw(handler: object, original: Function, /, *args: object, **kwargs: object) -> object:
    place = TraceLocation.current()
    if place is not None and _is_for_the_model(place):
        cause = "the model draws a random number outside its framework, which a trace would freeze"
        place.refuse(cause, _REMEDY)
    return original(*args, **kwargs)


def _is_for_the_model(place: TraceLocation) -> bool:
    """And not for a lazy import, the name of a temporary file or the framework itself."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    inner = itertools.takewhile(lambda frame: frame.f_code.co_name != "record_call", frames)
    files = [frame.f_code.co_filename for frame in inner]
    caller = next((file for file in files if not is_internal(file)), "")
    is_incidental = any("importlib" in file or "tempfile" in file for file in files)
    return not is_incidental and not place.is_framework(caller)
