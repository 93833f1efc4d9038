"""Replaces attributes while a trace runs. No other code in crossfx does.

Patches are global and counted, so traces may overlap in any order. What a patch installs asks a
`Router` for the calling thread's handler, and without one behaves as the original does.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any, Generic, Self, TypeVar

import attrs

from crossfx.ir.nest import Function

H = TypeVar("H")


MISSING = object()


@attrs.define(eq=False)
class Patch:
    """``wrap(original)`` in place of an attribute of `owner`, or of an entry if that is a dict.

    Equal `wrap`s of one attribute are applied once. The original of an inherited one is `MISSING`.
    """

    owner: object
    name: str
    wrap: Function
    _last: tuple[object, object] | None = attrs.field(default=None, init=False)

    def wrapped(self, original: object) -> object:
        """Remembered, since a trace of Paddle takes the same few thousand patches each time."""
        if self._last is None or self._last[0] is not original:
            self._last = original, self.wrap(original)
        return self._last[1]


class Patches:
    """The patches that one ``with`` block holds. Each is undone when its last holder lets go."""

    def __init__(self, patches: Iterable[Patch] = ()) -> None:
        self._initial = patches
        self._held: list[Patch] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.add(self._initial)
            undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            while self._held:
                _update(self._held.pop(), list.remove)

    def add(self, patches: Iterable[Patch]) -> None:
        with _lock:
            for patch in patches:
                _update(patch, list.append)
                self._held.append(patch)


def unpatched(owner: object, name: str) -> Any:
    """An attribute of `owner`'s own, or an entry, as it is without patches. May be `MISSING`."""
    value = _read(owner, name)
    original, installed, _ = _slots.get((id(owner), name), (value, value, []))
    return original if value is installed else value


@contextlib.contextmanager
def assigned(settings: Iterable[tuple[object, Mapping[str, object]]]) -> Iterator[None]:
    """Give objects other attributes for a block. Unlike patches, these are not counted."""
    with contextlib.ExitStack() as undo:
        for owner, attributes in settings:
            for name, value in attributes.items():
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield


class Router(Generic[H]):
    """Sends calls to the calling thread's handler, as ``route(handler, original, *args, ...)``."""

    def __init__(self, name: str) -> None:
        self._active: ContextVar[H | None] = ContextVar(name, default=None)
        self.current: Callable[[], H | None] = self._active.get

    @contextlib.contextmanager
    def handled_by(self, handler: H | None) -> Iterator[None]:
        """With None, this thread's calls reach the originals."""
        token = self._active.set(handler)
        try:
            yield
        finally:
            self._active.reset(token)

    def routed(self, original: Function, route: Function, *leading: object) -> Function:
        """`original`, but `route` when there is a handler. `leading` go ahead of the arguments."""

        def wrapper(*args: object, **kwargs: object) -> object:
            handler = self.current()
            if handler is None:
                return original(*args, **kwargs)
            return route(handler, original, *leading, *args, **kwargs)

        wrapper.__name__ = original.__name__
        return wrapper

    def patch(self, owner: object, name: str, route: Function, *leading: Hashable) -> Patch:
        return Patch(owner, name, _Routing(self, route, leading))

    def patch_code(self, function: Function, route: Function, *leading: Hashable) -> Patch:
        """Patch the function itself, which also reaches from-imports, closures and partials."""
        return Patch(function, "__code__", _Routing(self, route, leading, function))


def plain_functions(callables: Iterable[object]) -> list[FunctionType]:
    """Those written in Python, and the functions behind methods: what `patch_code` takes."""
    plain = (getattr(function, "__func__", function) for function in callables)
    return [function for function in plain if isinstance(function, FunctionType)]


@attrs.frozen(cache_hash=True)
class _Routing:
    """A `Patch.wrap` that routes an attribute, or else the code of `function`."""

    router: Router[Any]
    route: Function
    leading: tuple[Hashable, ...]
    function: Any = None

    def __call__(self, original: Any) -> object:
        function = self.function
        if function is None:
            return self.router.routed(original, self.route, *self.leading)
        copy = FunctionType(
            original, function.__globals__, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        callee = self.router.routed(copy, self.route, *self.leading)
        stub = _stub(len(original.co_freevars), bool(original.co_flags & inspect.CO_GENERATOR))
        # A function keeps its globals, so the callee goes into its new code as a constant.
        return stub.replace(co_consts=tuple(callee if c == "callee" else c for c in stub.co_consts))


@functools.cache
def _stub(cell_count: int, is_generator: bool) -> CodeType:
    """Code that forwards a call. Python wants it of the function's kind, with as many cells."""
    cells = ", ".join(f"cell{index}" for index in range(cell_count))
    source = (
        f"def enclose({cells}):\n"
        "    def stub(*args, **kwargs):\n"
        f"        callee, _ = 'callee', [{cells}]\n"
        f"        return ({'yield from' * is_generator} callee(*args, **kwargs))\n"
        "    return stub\n"
    )
    namespace: dict[str, Function] = {}
    exec(compile(source, "<frozen crossfx stub>", "exec"), namespace)
    return namespace["enclose"](*range(cell_count)).__code__


def _update(patch: Patch, change: Callable[[list[Patch], Patch], None]) -> None:
    owner, name = patch.owner, patch.name
    key, found = (id(owner), name), _read(owner, name)
    original, installed, held = _slots.pop(key, (found, found, []))
    change(held, patch)
    # What other code has assigned in the meantime is the new original.
    value = original = original if found is installed else found
    for one in {other.wrap: other for other in held}.values() if len(held) > 1 else held:
        value = one.wrapped(value)
    if value is not found:
        write(owner, name, value)
    if held:
        _slots[key] = original, value, held


def _read(owner: object, name: str) -> object:
    if isinstance(owner, dict):
        return owner.get(name, MISSING)
    try:
        return vars(owner)[name] if isinstance(owner, type) else getattr(owner, name)
    except (KeyError, AttributeError, ValueError):  # An empty cell raises ValueError.
        return MISSING


def write(owner: object, name: str, value: object) -> None:
    """Set an attribute, or an entry of a dict. `MISSING` deletes it."""
    if not isinstance(owner, dict):
        delattr(owner, name) if value is MISSING else setattr(owner, name, value)
    elif value is MISSING:
        del owner[name]
    else:
        owner[name] = value


# For each patched attribute: the original, what is installed, and a patch for each of its holders.
_slots: dict[tuple[int, str], tuple[object, object, list[Patch]]] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
