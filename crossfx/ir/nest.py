"""Nested values: node arguments, and a model's inputs and outputs.

A nest is built of tuples, lists, dicts, slices and `Record`s. `pack` brings any other container
into that form, and `unpack` restores it.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias, TypeVar, overload

import attrs

from crossfx.errors import InputError

MAX_DEPTH = 32

T = TypeVar("T")
# A nest has the structure that the user's model gave it, which no static type can describe. Its
# leaves get their types back from `leaves` and `map_leaves`.
Nest: TypeAlias = Any
Arguments: TypeAlias = tuple[Nest, ...]
Keywords: TypeAlias = dict[str, Nest]


@attrs.frozen
class Record:
    """A named tuple, mapping or other object, taken apart.

    `kind` is the class, or only its name in a loaded file, which never imports anything.
    """

    kind: type | str
    form: Literal["tuple", "mapping", "object"]
    fields: dict[Any, Any]

    @property
    def name(self) -> str:
        return self.kind if isinstance(self.kind, str) else self.kind.__name__

    def build(self) -> Any:
        kind: Any = self.kind
        if isinstance(kind, str):
            return self._stand_in()
        if self.form == "tuple":
            values = tuple(self.fields.values())
            return kind._make(values) if hasattr(kind, "_make") else kind(values)
        if self.form == "mapping":
            if dataclasses.is_dataclass(kind):
                return kind(**self.fields)  # type: ignore[operator]
            leading = (None,) if issubclass(kind, collections.defaultdict) else ()
            return kind(*leading, self.fields)
        instance = kind.__new__(kind)
        for name, value in self.fields.items():
            object.__setattr__(instance, name, value)
        return instance

    def _stand_in(self) -> Any:
        if self.form == "tuple":
            named = collections.namedtuple("Record", self.fields, rename=True)  # type: ignore[misc]
            return named._make(self.fields.values())
        return Fields(self.fields)


@attrs.frozen(repr=False)
class Described:
    """A constant that a file could hold only as text, such as a framework's dtype."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Fields(dict[Any, Any]):
    """Stands in for a class that is known only by name. Reads by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@overload
def map_leaves(function: Callable[[T], object], value: Nest, kind: type[T]) -> Nest: ...
@overload
def map_leaves(
    function: Callable[[Nest], object], value: Nest, kind: types.UnionType = ...
) -> Nest: ...
def map_leaves(function: Callable[[Nest], object], value: Nest, kind: Any = object) -> Nest:
    """A copy of the nest with `function` applied to each leaf that is an instance of `kind`."""
    container = type(value)
    if container is tuple or container is list:
        return container([map_leaves(function, item, kind) for item in value])
    if container is dict:
        return {key: map_leaves(function, item, kind) for key, item in value.items()}
    if container is slice:
        return slice(*map_leaves(function, (value.start, value.stop, value.step), kind))
    if container is Record:
        return Record(value.kind, value.form, map_leaves(function, value.fields, kind))
    return function(value) if isinstance(value, kind) else value


@overload
def leaves(value: Nest, kind: type[T]) -> list[T]: ...
@overload
def leaves(value: Nest, kind: types.UnionType = ...) -> list[Nest]: ...
def leaves(value: Nest, kind: Any = object) -> list[Nest]:
    """The leaves that are instances of `kind`, in order."""
    found: list[Any] = []
    map_leaves(found.append, value, kind)
    return found


def fill(template: Any, values: Iterable[Any], kind: Any = object) -> Any:
    """The inverse of `leaves`: `template` with `values`, in order, for its instances of `kind`."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), template, kind)


def children(value: Any) -> Mapping[Any, Any] | None:
    """A container's items by index, key or field name, and None for a leaf."""
    if type(value) in (tuple, list):
        return dict(enumerate(value))
    if type(value) is dict:
        return value
    return value.fields if type(value) is Record else None


def item(container: Nest, key: object) -> Nest:
    return (children(container) or {})[key]


def paths(value: Any, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf with the keys that lead to it."""
    items = children(value)
    if items is None:
        yield prefix, value
    else:
        for key, item in items.items():
            yield from paths(item, (*prefix, key))


def pack(value: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """`value` as a nest. Any other object is taken apart only if it holds a leaf."""
    return _pack(value, is_leaf, (), {})


def unpack(value: Any) -> Any:
    """`value` with each Record built back into its class."""
    container = type(value)
    if container is tuple or container is list:
        return container([unpack(item) for item in value])
    if container is dict:
        return {key: unpack(item) for key, item in value.items()}
    if container is Record:
        return Record(value.kind, value.form, unpack(value.fields)).build()
    return value


def _pack(
    value: Any,
    is_leaf: Callable[[Any], bool],
    enclosing: tuple[int, ...],
    constants: dict[int, Any],
) -> Any:
    """`constants` are objects found to hold no leaf. A web of them has too many paths to walk."""
    if value is None or isinstance(value, int | float | str) or is_leaf(value):
        return value
    if id(value) in constants:
        return value
    if id(value) in enclosing or len(enclosing) > MAX_DEPTH:
        raise _TooDeep(
            f"a {type(value).__name__} contains itself or nests deeper than {MAX_DEPTH} levels. "
            "Pass and return plain containers of tensors."
        )

    def packed(items: Any) -> dict[Any, Any]:
        inside = (*enclosing, id(value))
        return {key: _pack(item, is_leaf, inside, constants) for key, item in items}

    if isinstance(value, tuple | list):
        items = list(packed(enumerate(value)).values())
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        if names and len(names) == len(items):
            return Record(type(value), "tuple", dict(zip(names, items, strict=True)))
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        fields = packed(value.items())
        return fields if type(value) is dict else Record(type(value), "mapping", fields)
    if callable(value) or isinstance(value, Record | enum.Enum | types.ModuleType):
        return value
    # Loggers and the like refer back to themselves, and are constants all the same.
    with contextlib.suppress(_TooDeep):
        fields = packed(_attributes(value).items())
        if any(map(is_leaf, leaves(fields))):
            return Record(type(value), "object", fields)
    constants[id(value)] = value
    return value


class _TooDeep(InputError):
    pass


def _attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            is_slot = isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base)
            if is_slot and hasattr(value, name):
                found[name] = getattr(value, name)
    return found
