"""Nested values: node arguments, and a model's inputs and outputs.

A nest is built of tuples, lists, dicts, slices and `Record`s. `pack` brings any other container
into that form, and `unpack` restores it.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import types
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Literal, TypeAlias, TypeVar, overload

import attrs

from crossfx.errors import InputError

MAX_DEPTH = 32
_Lazy = types.GeneratorType | map | zip | filter

T = TypeVar("T")
# A nest has the structure that the user's model gave it, which no static type can describe. Its
# leaves get their types back from `leaves` and `map_leaves`.
Nest: TypeAlias = Any
Arguments: TypeAlias = tuple[Nest, ...]
Keywords: TypeAlias = dict[str, Nest]
Function: TypeAlias = Callable[..., Nest]


Form: TypeAlias = Literal["tuple", "mapping", "object"]


@attrs.frozen
class Record:
    """A named tuple or other sequence, a mapping or an object, taken apart.

    `kind` is the class, or only its name in a loaded file, which never imports anything.
    """

    kind: type | str
    form: Form
    fields: dict[Any, Any]

    @property
    def name(self) -> str:
        return str(self.kind) if isinstance(self.kind, str) else self.kind.__name__

    @property
    def aliases(self) -> Mapping[str, str | None]:
        """Further attributes of the class: each reads the field that it names, or is None.

        They are the properties that only return a field, and the fields that a dataclass leaves
        out of its mapping, such as a loss of None.
        """
        kind = self.kind
        if isinstance(kind, str):
            return getattr(kind, "aliases", {})
        declared = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        unset = {f.name: None for f in declared if f.default is None and f.name not in self.fields}
        members = {name: x for base in kind.__mro__[::-1] for name, x in vars(base).items()}
        read = {name: _field_returned(x) for name, x in members.items() if type(x) is property}
        return unset | {
            name: field for name, field in read.items() if field and field in self.fields
        }

    def build(self) -> Nest:
        kind: Any = self.kind
        if isinstance(kind, str):
            return self._stand_in(kind)
        if self.form == "object":
            instance = kind.__new__(kind)
            for name, value in self.fields.items():
                object.__setattr__(instance, name, value)
            return instance
        try:
            if self.form == "tuple":
                return getattr(kind, "_make", kind)(tuple(self.fields.values()))
            if hasattr(kind, "__dataclass_fields__"):
                return kind(**self.fields)
            leading = (None,) if issubclass(kind, collections.defaultdict) else ()
            return kind(*leading, self.fields)
        except TypeError as error:
            raise InputError(
                f"a {self.name} cannot be made from its items ({error}). "
                "Pass and return a plain dict, list or dataclass in its place."
            ) from error

    def _stand_in(self, kind: str) -> Nest:
        if self.form != "tuple":
            return Fields(Record(kind, self.form, self.fields))
        if 0 in self.fields:
            return list(self.fields.values())
        return _named_tuple(str(kind), tuple(self.fields))._make(self.fields.values())


_CONTAINERS = frozenset((tuple, list, dict, slice, Record))


class ClassName(str):
    """The `kind` of a Record from a file, with what was `Record.aliases` in its class."""

    aliases: Mapping[str, str | None] = types.MappingProxyType({})


@attrs.frozen(repr=False, eq=False)
class Described:
    """A constant that a file could hold only as text, such as a framework's dtype.

    It equals a value that prints as that text, and reads as its plain `attributes` did.
    """

    text: str
    attributes: Mapping[str, Nest] = attrs.Factory(dict)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return self.text == repr(other)

    def __hash__(self) -> int:
        return hash(self.text)

    def __getattr__(self, name: str) -> Nest:
        if name == "attributes" or name not in self.attributes:
            raise AttributeError(name)
        return self.attributes[name]


class Fields(dict[Any, Any]):
    """Stands in for a class that is known only by name. Reads by key, attribute or position."""

    def __init__(self, record: Record) -> None:
        super().__init__(record.fields)
        # An object's attributes hide the dict's methods: a cache has `keys` and `values`.
        vars(self).update(record.fields if record.form == "object" else {})
        vars(self)["<class>"] = record.kind, record.form

    def __getattr__(self, name: str) -> Nest:
        aliases = _record_of(self, {}).aliases
        if name in aliases and name not in self:
            return dict.get(self, aliases[name])
        if name not in self:
            raise AttributeError(f"a loaded model's result has {list(self)}, and no {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Nest) -> None:
        self[name] = value

    def __setitem__(self, key: object, value: Nest) -> None:
        super().__setitem__(key, value)
        if isinstance(key, str) and key in vars(self):
            vars(self)[key] = value

    def __getitem__(self, key: object) -> Nest:
        if isinstance(key, int | slice) and all(isinstance(own, str) for own in self):
            return self.to_tuple()[key]
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[object, ...]:
        return Fields, (_record_of(self, dict(dict.items(self))),)

    def to_tuple(self) -> tuple[Nest, ...]:
        return tuple(dict.values(self))


def _field_returned(member: property) -> str | None:
    """Read from the bytecode, since calling the getter would run the user's code on no data."""
    code = getattr(member.fget, "__code__", None)
    steps = list(dis.get_instructions(code)) if code else []
    ends = [steps[i - 2 : i] for i, step in enumerate(steps) if step.opname.startswith("RETURN")]
    match [[(step.opname, step.argval) for step in end] for end in ends]:
        case [[("LOAD_FAST", "self"), ("LOAD_ATTR", str(field))]]:
            return field
    return None


def _record_of(stand_in: Fields, fields: dict[Any, Any]) -> Record:
    kind, form = vars(stand_in)["<class>"]
    return Record(kind, form, fields)


@functools.lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(self: tuple[Nest, ...]) -> tuple[object, ...]:
        return Record.build, (Record(name, "tuple", dict(zip(fields, self, strict=True))),)

    base = collections.namedtuple("Record", fields, rename=True)  # type: ignore[misc]
    return type(name, (base,), {"__slots__": (), "__reduce__": reduce})


@overload
def map_leaves(function: Callable[[T], object], value: Nest, kind: type[T]) -> Nest: ...
@overload
def map_leaves(
    function: Callable[[Nest], object], value: Nest, kind: types.UnionType = ...
) -> Nest: ...
def map_leaves(function: Callable[[Nest], object], value: Nest, kind: Any = object) -> Nest:
    """A copy of the nest with `function` applied to each leaf that is an instance of `kind`."""
    container = type(value)
    if container not in _CONTAINERS:
        return function(value) if isinstance(value, kind) else value
    # A leaf is dealt with on the spot, since tracing spends much of its time here.
    items = []
    for item in value if container is tuple or container is list else _parts(value):
        if type(item) in _CONTAINERS:
            items.append(map_leaves(function, item, kind))
        else:
            items.append(function(item) if isinstance(item, kind) else item)
    if container is dict:
        return dict(zip(value, items, strict=True)) if items else {}
    if container is Record:
        return Record(value.kind, value.form, *items)
    return slice(*items) if container is slice else container(items)


@overload
def leaves(value: Nest, kind: type[T]) -> list[T]: ...
@overload
def leaves(value: Nest, kind: types.UnionType = ...) -> list[Nest]: ...
def leaves(value: Nest, kind: Any = object) -> list[Nest]:
    """The leaves that are instances of `kind`, in order."""
    found = []
    for item in _parts(value):
        if type(item) in _CONTAINERS:
            found += leaves(item, kind)
        elif isinstance(item, kind):
            found.append(item)
    return found


def _parts(value: Nest) -> Iterable[Nest]:
    """What a container holds. A leaf is its own only part."""
    container = type(value)
    if container is tuple or container is list:
        return value
    if container is dict:
        return value.values()
    if container is slice:
        return value.start, value.stop, value.step
    return (value.fields if container is Record else value,)


def fill(template: Any, values: Iterable[Any], kind: Any = object) -> Nest:
    """The inverse of `leaves`: `template` with `values`, in order, for its instances of `kind`."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), template, kind)


def children(value: Nest) -> Mapping[Any, Any] | None:
    """A container's items by index, key or field name, and None for a leaf."""
    if type(value) in (tuple, list):
        return dict(enumerate(value))
    if type(value) is dict:
        return value
    return value.fields if type(value) is Record else None


def with_children(container: Nest, items: dict[Nest, Nest]) -> Nest:
    """The inverse of `children`: a container like this one, with `items` in place of its own."""
    if type(container) is Record:
        return attrs.evolve(container, fields=items)
    return items if type(container) is dict else type(container)(items.values())


def item(container: Nest, key: object) -> Nest:
    return (children(container) or {})[key]


def paths(value: object, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf with the keys that lead to it."""
    items = children(value)
    if items is None:
        yield prefix, value
    else:
        for key, item in items.items():
            yield from paths(item, (*prefix, key))


def pack(value: object, is_leaf: Callable[[Any], bool]) -> Nest:
    """`value` as a nest. Any other object is taken apart only if it holds a leaf."""
    return _pack(value, is_leaf, (), {})


def unpack(value: Nest, replace: Callable[[Nest], object] = lambda leaf: leaf) -> Nest:
    """`value` with each Record built back into its class, and ``replace(leaf)`` for each leaf."""
    container = type(value)
    if container is tuple or container is list:
        return container([unpack(item, replace) for item in value])
    if container is dict:
        return {key: unpack(item, replace) for key, item in value.items()}
    if container is slice:
        return slice(*unpack((value.start, value.stop, value.step), replace))
    if container is Record:
        return Record(value.kind, value.form, unpack(value.fields, replace)).build()
    return replace(value)


def _pack(
    value: object,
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

    def packed(items: Nest) -> dict[Any, Any]:
        inside = (*enclosing, id(value))
        return {key: _pack(item, is_leaf, inside, constants) for key, item in items}

    if isinstance(value, tuple | list | ValuesView | ItemsView):
        items = list(packed(enumerate(value)).values())
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        if names and len(names) == len(items):
            return Record(type(value), "tuple", dict(zip(names, items, strict=True)))
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, collections.deque | collections.UserList | set | frozenset):
        fields = packed(enumerate(value))
        if not any(map(is_leaf, leaves(fields))):
            return value
        # A set of tensors is ordered by their addresses, and a bounded deque drops items.
        if isinstance(value, set | frozenset) or getattr(value, "maxlen", None):
            raise _not_a_container(value)
        return Record(type(value), "tuple", fields)
    if isinstance(value, _Lazy):
        raise _not_a_container(value)
    if isinstance(value, Fields):
        return _record_of(value, packed(dict.items(value)))
    if isinstance(value, Mapping):
        fields = packed(value.items())
        return fields if type(value) is dict else Record(type(value), "mapping", fields)
    if callable(value) or isinstance(value, Record | Described | enum.Enum | types.ModuleType):
        return value
    # Loggers and the like refer back to themselves, and are constants all the same.
    with contextlib.suppress(_TooDeep):
        attributes = attributes_of(value)
        constants.update({id(x): x for x in attributes.values() if isinstance(x, _Lazy)})
        fields = packed(attributes.items())
        if any(map(is_leaf, leaves(fields))):
            return Record(type(value), "object", fields)
    constants[id(value)] = value
    return value


class _TooDeep(InputError):
    pass


def _not_a_container(value: object) -> InputError:
    return InputError(
        f"tensors cannot be followed through a {type(value).__name__}. "
        "Pass and return a list or a tuple in its place."
    )


def attributes_of(value: object) -> dict[str, object]:
    """What an object holds in its `__dict__` and in its slots."""
    kind: type = type(value)
    slots = {name: getattr(value, name) for name in slots_of(kind) if hasattr(value, name)}
    return dict(getattr(value, "__dict__", {})) | slots


@functools.lru_cache(maxsize=4096)
def slots_of(kind: type) -> tuple[str, ...]:
    tables = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    members = (member for table in tables for member in table.items())
    return tuple(name for name, x in members if isinstance(x, types.MemberDescriptorType))
