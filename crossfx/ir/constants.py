"""Compares the Python constants of a call by value, across time and across processes."""

from __future__ import annotations

import contextlib
import enum
import functools
import hashlib
import os
import types
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

_SCALARS = (type(None), bool, int, str, bytes, complex)
# Makes an object's address mean nothing to another process.
_PROCESS = os.urandom(8).hex()


@runtime_checkable
class _Array(Protocol):
    dtype: object

    def tolist(self) -> object: ...


def digest(value: object) -> str:
    """Equal for values that a model cannot tell apart. So 1, 1.0 and True all differ.

    An object counts as what pickle would store of it. Layers, sentinels and objects that cannot
    be pickled equal only themselves.
    """
    text = "\0".join(_tokens(value))
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=12).hexdigest()


def _tokens(root: object) -> Iterator[str]:
    # Holding each object keeps its id from being reused. The stack spares a long chain recursion.
    seen: dict[int, tuple[int, object]] = {}
    stack = [root]
    while stack:
        value = stack.pop()
        if type(value) in _SCALARS:
            yield repr(value)
        elif isinstance(value, float):
            yield float.hex(value)
        elif id(value) in seen:
            yield f"again {seen[id(value)][0]}"
        else:
            head, parts = _take_apart(value)
            if parts and type(value) not in (tuple, frozenset):
                seen[id(value)] = len(seen), value
            yield f"{head} of {len(parts)}"
            stack.extend(reversed(parts))


def _take_apart(value: object) -> tuple[str, list[object]]:
    kind = type(value)
    name = kind.__qualname__
    match value:
        case tuple() | list() if kind in (tuple, list):
            return name, list(value)
        case dict() if kind is dict:
            return name, [part for pair in value.items() for part in pair]
        case set() | frozenset():
            return "set", [" ".join(sorted(map(digest, value)))]
        case enum.Enum():
            return f"{name}.{value.name}", []
        case type():
            # The module is left out: it is __main__ in one process and has a name in the next.
            return f"class {value.__qualname__}", _class_settings(value)
        case types.ModuleType():
            return f"module {value.__name__}", []
        case types.FunctionType():
            cells = _filled(value.__closure__ or ())
            defaults = [value.__defaults__, value.__kwdefaults__]
            return name, [value.__code__, *defaults, *cells, *_globals_used(value)]
        case types.CodeType():
            return name, [value.co_code, value.co_names, value.co_consts]
        case types.BuiltinFunctionType() if isinstance(value.__self__, types.ModuleType | None):
            return f"{value.__module__}.{value.__qualname__}", []
    # An object that will not be taken apart, for whatever reason, is compared more strictly.
    with contextlib.suppress(Exception):
        if isinstance(value, _Array):
            return f"{name} {value.dtype}", [repr(value.tolist())]
        if kind is not object and not hasattr(kind, "named_parameters"):
            reduced = value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return f"{name} {reduced}", []
            return name, [_settled(part, kind) for part in reduced]
    is_named = kind.__repr__ is not object.__repr__ and not callable(value)
    return f"{name} {value!r}" if is_named else f"{name} {_PROCESS} {id(value)}", []


def _settled(part: object, kind: type) -> object:
    """A part of an object's pickled form, less what only fills in as the object is used."""
    if type(part) is dict:
        cached = functools.cached_property
        return {k: v for k, v in part.items() if not isinstance(getattr(kind, k, None), cached)}
    return list(part) if isinstance(part, Iterator) else part


def _class_settings(kind: type) -> list[object]:
    """Settings are often kept as class attributes."""
    return [
        part
        for name, value in vars(kind).items()
        if not name.startswith("_") and type(value) in (*_SCALARS, float)
        for part in (name, value)
    ]


def _globals_used(function: types.FunctionType) -> Iterator[object]:
    """Numbers and text by value. The rest goes by name, or all of a library would be walked."""
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        yield value if type(value) in (*_SCALARS, float) else str(getattr(value, "__name__", ""))


def _filled(cells: tuple[types.CellType, ...]) -> Iterator[object]:
    for cell in cells:
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
