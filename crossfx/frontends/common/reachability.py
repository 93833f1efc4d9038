"""Finds the user's functions that a model may call, by the names in their code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

from crossfx.frontends.common.patching import unpatched


def reachable_functions(
    models: Iterable[object], is_users: Callable[[str], bool]
) -> list[FunctionType]:
    """From layers or functions. `is_users` tells by its file whether to look into a function."""
    pending: list[tuple[object, type | None]] = []
    for model in models:
        owner = type(getattr(model, "__self__", model))
        own = getattr(model, "__dict__", {}).get("forward")
        entries = (model, own, *_methods(owner, ("forward", "__call__")))
        pending += [(entry, owner) for entry in entries]
    seen: dict[tuple[FunctionType, type | None], bool] = {}
    while pending:
        function, holder = pending.pop()
        if isinstance(function, functools.partial):
            function = function.func
        if isinstance(function, MethodType | staticmethod | classmethod):
            function = function.__func__
        if not isinstance(function, FunctionType) or (function, holder) in seen:
            continue
        pending.append((getattr(function, "__wrapped__", None), holder))
        code = unpatched(function, "__code__")
        seen[function, holder] = is_users(code.co_filename)
        if seen[function, holder]:
            names = names_in(code)
            pending += [(method, holder) for method in _methods(holder, names)]
            for _, value in variables(function):
                is_module = isinstance(value, ModuleType)
                members = map(vars(value).get, names) if is_module else [value]
                pending += [(member, None) for member in members]
    return list(dict.fromkeys(function for (function, _), is_own in seen.items() if is_own))


def variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    """What a function closes over, and the globals that it names."""
    code = unpatched(function, "__code__")
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield name, unpatched(cell, "cell_contents")
    yield from ((name, function.__globals__.get(name)) for name in names_in(code))


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that `code`, or a function defined in it, refers to."""
    nested = (names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return list(dict.fromkeys(name for names in (code.co_names, *nested) for name in names))


def _methods(cls: type | None, names: Iterable[str]) -> list[object]:
    bases = [vars(base) for base in cls.__mro__] if cls else []
    return [members[name] for name in names for members in bases if name in members]
