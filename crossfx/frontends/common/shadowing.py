"""Lets a tracer answer a model's calls of builtins such as ``int``, ``len`` and ``type``.

Python gives these no hook that may return a stand-in. Rebinding the names would also change
``isinstance(n, int)`` and ``dtype=float``, so the calls alone are redirected, in the bytecode.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType
from typing import Any

from crossfx.ir.source import is_internal

# Each takes the builtin's positional arguments, and returns NotImplemented to leave it the call.
Shadows = Mapping[str, Callable[..., Any]]

_active: ContextVar[Shadows | None] = ContextVar("crossfx_shadows", default=None)


@contextlib.contextmanager
def shadow_builtins(
    models: Iterable[Any], shadows: Shadows, is_framework: Callable[[str], bool]
) -> Iterator[None]:
    """For this thread, in `models` (layers or functions) and in the functions that they name.

    Code that is reached in any other way calls the builtins as they are.
    """
    with contextlib.ExitStack() as undo:
        undo.callback(_active.reset, _active.set(shadows))
        for function in _reachable(models, is_framework):
            names = frozenset(name for name in shadows if name not in function.__globals__)
            rewritten = _rewrite(function.__code__, names, function.__code__.co_filename)
            if rewritten is not None:
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = rewritten
        yield


def _reachable(models: Iterable[Any], is_framework: Callable[[str], bool]) -> set[FunctionType]:
    pending: list[tuple[Any, type | None]] = []
    for model in models:
        owner = type(getattr(model, "__self__", model))
        own = getattr(model, "__dict__", {}).get("forward")
        pending += [(entry, owner) for entry in (model, own, *_methods(owner, ("forward",)))]
    seen: set[tuple[FunctionType, type | None]] = set()
    while pending:
        function, holder = pending.pop()
        if isinstance(function, functools.partial):
            function = function.func
        function = getattr(function, "__func__", None) if _is_wrapper(function) else function
        if not isinstance(function, FunctionType) or (function, holder) in seen:
            continue
        seen.add((function, holder))
        pending.append((getattr(function, "__wrapped__", None), holder))
        if not _is_users(function, is_framework):
            continue
        names = _names(function.__code__)
        pending += [(method, holder) for method in _methods(holder, names)]
        for value in _variables(function, names):
            members = map(vars(value).get, names) if isinstance(value, ModuleType) else [value]
            pending += [(member, None) for member in members]
    return {function for function, _ in seen if _is_users(function, is_framework)}


def _is_wrapper(value: Any) -> bool:
    return type(value).__name__ in ("method", "staticmethod", "classmethod")


def _is_users(function: FunctionType, is_framework: Callable[[str], bool]) -> bool:
    file = function.__code__.co_filename
    return not is_internal(file) and not is_framework(file)


def _methods(cls: type | None, names: Iterable[str]) -> list[Any]:
    bases = [vars(base) for base in cls.__mro__] if cls else []
    return [members[name] for name in names for members in bases if name in members]


def _variables(function: FunctionType, names: Iterable[str]) -> Iterator[Any]:
    yield from map(function.__globals__.get, names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def _names(code: CodeType) -> set[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return set(code.co_names).union(*nested)


@functools.lru_cache(maxsize=4096)
def _rewrite(code: CodeType, names: frozenset[str], file: str) -> CodeType | None:
    """None if `code` calls none of `names`. Code objects from two files can be equal."""
    if names.isdisjoint(_names(code)):
        return None
    constants = [
        _rewrite(value, names, file) or value if isinstance(value, CodeType) else value
        for value in code.co_consts
    ]
    bytecode = bytearray(code.co_code)
    steps = list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        # The lowest bit asks for the marker that goes with a callee.
        is_callee = step.opname == "LOAD_GLOBAL" and (step.arg or 0) & 1
        is_plain = before.opname != "EXTENDED_ARG" and after.opname != "LOAD_ATTR"
        if is_callee and is_plain and step.argval in names:
            room = after.offset - step.offset
            bytecode[step.offset : after.offset] = _load_callee(len(constants), room)
            constants.append(_dispatcher(step.argval))
    return code.replace(co_code=bytes(bytecode), co_consts=tuple(constants))


def _load_callee(constant: int, room: int) -> bytes:
    """A global's lookup is followed by its cache, which leaves room for these instructions."""
    load = [dis.opmap["EXTENDED_ARG"], constant >> 8, dis.opmap["LOAD_CONST"], constant & 255]
    marker = [dis.opmap["PUSH_NULL"], 0]
    steps = load + marker if sys.version_info >= (3, 13) else marker + load
    return bytes(steps + [dis.opmap["NOP"], 0] * ((room - len(steps)) // 2))


@functools.cache
def _dispatcher(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        shadow = (_active.get() or {}).get(name)
        result = NotImplemented if shadow is None or kwargs or not args else shadow(*args)
        return getattr(builtins, name)(*args, **kwargs) if result is NotImplemented else result

    return call
