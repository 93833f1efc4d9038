"""Finds the user's functions that a model may call, by the names in their code."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from crossfx.frontends.common.patching import unpatched

PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes))
_ENTRIES = ("forward", "__call__", "_forward_pre_hooks", "_forward_hooks", "_forward_post_hooks")
_MOST_ITEMS = 256


def reachable_functions(
    models: Iterable[object], is_users: Callable[[str], bool]
) -> list[FunctionType]:
    """From layers or functions. `is_users` tells by its file whether to look into code."""
    found: dict[FunctionType, None] = {}
    seen: dict[tuple[int, int], object] = {}
    # Each value comes with the names in the code that refers to it, which may be its attributes.
    pending: list[tuple[Any, tuple[str, ...]]] = [(model, _ENTRIES) for model in models]
    while pending:
        value, names = pending.pop()
        kind = type(value)
        key = id(value), 0 if kind is FunctionType else id(names)
        if kind in PLAIN or key in seen:
            continue
        seen[key] = value
        if kind is FunctionType:
            pending.append((getattr(value, "__wrapped__", None), names))
            if is_users(_code_of(value).co_filename):
                found[value] = None
                pending += [(item, names_in(_code_of(value))) for _, item in variables(value)]
        elif kind is MethodType:
            pending += [(value.__func__, names), *_receiver(value.__func__, value.__self__)]
        elif issubclass(kind, functools.partial):
            pending += [(item, _ENTRIES) for item in (value.func, *value.args)]
        elif issubclass(kind, dict | list | tuple):
            items = dict.values(value) if isinstance(value, dict) else value
            pending += [(item, names) for item in itertools.islice(items, _MOST_ITEMS)]
        elif names is _ENTRIES or is_users(file_of(value)):
            pending += _members(value, names)
    return list(found)


def file_of(value: object) -> str:
    """That of a module, of a class, or of any other value's class. Empty if there is none."""
    if issubclass(type(value), ModuleType):
        name = vars(value).get("__name__")
    else:
        name = getattr(value if issubclass(type(value), type) else type(value), "__module__", None)
    if str(name or "builtins").partition(".")[0] in sys.stdlib_module_names:
        return "<frozen>"
    return getattr(sys.modules.get(str(name)), "__dict__", {}).get("__file__") or ""


def _members(owner: object, names: tuple[str, ...]) -> Iterator[tuple[object, tuple[str, ...]]]:
    """Looks only in dicts, so that no property runs and no lazy module loads."""
    cls = owner if issubclass(type(owner), type) and isinstance(owner, type) else type(owner)
    own = getattr(owner, "__dict__", {})
    wanted = {*names, "__call__", "__wrapped__", "forward"}
    if names is _ENTRIES:
        wanted.update(name for name, value in own.items() if type(value) is FunctionType)
    for table in (own, *map(vars, cls.__mro__[:-1])):
        for name in filter(table.__contains__, wanted):
            member = table[name]
            if isinstance(member, staticmethod | classmethod | property):
                member = member.fget if isinstance(member, property) else member.__func__
            yield member, names
            yield from () if table is own and cls is not owner else _receiver(member, owner)


def _receiver(method: object, owner: object) -> Iterator[tuple[object, tuple[str, ...]]]:
    while type(method) is FunctionType:
        yield owner, names_in(_code_of(method))
        method = getattr(method, "__wrapped__", None)


def _code_of(function: FunctionType) -> CodeType:
    return unpatched(function, "__code__")


def variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    """What a function closes over, and the globals that it names."""
    code = _code_of(function)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield name, unpatched(cell, "cell_contents")
    yield from ((name, function.__globals__.get(name)) for name in names_in(code))


@functools.lru_cache(maxsize=2**14)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that `code`, or a function defined in it, refers to."""
    nested = (names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *nested)))
