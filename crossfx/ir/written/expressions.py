"""The values and calls of a written graph as Python expressions."""

from __future__ import annotations

import dataclasses
import enum
import keyword
import math
import operator
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeGuard

import attrs
import numpy as np

from crossfx.ir import nest
from crossfx.ir.names import import_path, numbered
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.written import operators

LITERALS = (type(None), bool, int, float, str)


@attrs.frozen
class Dialect:
    """What differs between the frameworks' code.

    `cond` is the path of the function that branches on data, or None to write ``if``. `layers` is
    the attribute that holds a layer's sublayers. `spell` gives the source of a constant or function
    of the framework's own, and None for any other. `callee` gives what a target stands for.
    """

    package: str
    cond: str | None
    layers: str
    spell: Callable[[object], str | None] = lambda value: None
    callee: Callable[[object], object] = lambda target: target


class ExpressionWriter:
    """Spells expressions, and collects in `globals` what they name.

    `variable` spells a node. No global takes the name of one of the function's `parameters`.
    """

    def __init__(
        self,
        dialect: Dialect,
        lookup: Callable[[str], object],
        variable: Callable[[Node], str],
        parameters: Collection[str],
    ) -> None:
        self._dialect, self._lookup = dialect, lookup
        self._variable, self._parameters = variable, parameters
        self.globals: dict[str, object] = {}

    def assignment_target(self, function: object, args: Sequence[Nest]) -> str | None:
        if function is operator.setitem:
            return self.operation(operator.getitem, args[:2])
        return self.operation(getattr, args[:2]) if function is setattr else None

    def operation(self, function: object, args: Sequence[Nest]) -> str | None:
        """A call in the syntax that Python has for it, if there is one."""
        if function is operator.getitem:
            return f"{self._operand(args[0])}[{self._index(args[1])}]"
        if function is getattr and len(args) == 2 and _is_name(args[1]):
            return f"{self._operand(args[0])}.{args[1]}"
        if function is operator.call:
            return self.call(self._operand(args[0]), args[1:], {})
        if symbol := operators.symbol_of(operators.INFIX, function):
            return f" {symbol} ".join(map(self._operand, args))
        symbol = operators.symbol_of(operators.PREFIX, function)
        return symbol and symbol + self._operand(args[0])

    def expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        if not isinstance(target, str):
            return self.call(self.value(self._dialect.callee(target)), args, kwargs)
        if node.op == "call_method":
            return self.call(self._attribute(self._operand(args[0]), target), args[1:], kwargs)
        member = self._member(target)
        return member if node.op == "get_attr" else self.call(member, args, kwargs)

    def call(self, callee: str, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> str:
        named = [
            f"{key}={self.value(x)}" if _is_name(key) else f"**{self.value({key: x})}"
            for key, x in kwargs.items()
        ]
        return f"{callee}({', '.join([*map(self.value, args), *named])})"

    def _member(self, path: str) -> str:
        """For example ``self.blocks[0].conv``."""
        text, parts = "self", path.split(".")
        for index, name in enumerate(parts):
            owner, member = (self._lookup(".".join(parts[:n])) for n in (index, index + 1))
            if name.isdecimal() and _is_item(owner, name, member):
                text += f"[{name}]"
            elif hasattr(type(owner), name) and name in getattr(owner, self._dialect.layers, ()):
                text += f".{self._dialect.layers}[{name!r}]"
            else:
                text = self._attribute(text, name)
        return text

    def _attribute(self, owner: str, name: str) -> str:
        return f"{owner}.{name}" if _is_name(name) else f"{self.value(getattr)}({owner}, {name!r})"

    def _index(self, index: Nest) -> str:
        if type(index) is tuple and index:
            items = [self.value(x) if type(x) is tuple else self._index(x) for x in index]
            return ", ".join(items) + "," * (len(items) == 1)
        if type(index) is not slice:
            return self.value(index)
        bounds = (index.start, index.stop, index.step)
        return ":".join("" if x is None else self.value(x) for x in bounds).removesuffix(
            ":" * (index.step is None)
        )

    def _operand(self, value: Nest) -> str:
        text = self.value(value)
        return f"({text})" if text.startswith("-") else text

    def value(self, value: Nest) -> str:
        kind = type(value)
        if kind is Node:
            return self._variable(value)
        if kind is tuple:
            return f"({', '.join(map(self.value, value))}{',' * (len(value) == 1)})"
        if kind is list:
            return f"[{', '.join(map(self.value, value))}]"
        if kind is dict:
            items = (f"{self.value(key)}: {self.value(x)}" for key, x in value.items())
            return f"{{{', '.join(items)}}}"
        if kind is slice:
            return self.call(self.value(slice), (value.start, value.stop, value.step), {})
        return self._record(value) if kind is nest.Record else self._constant(value)

    def _record(self, record: nest.Record) -> str:
        if takes_its_fields(record):
            return self.call(self.value(record.kind), (), record.fields)
        parts = (record.kind, record.form, record.fields)
        return f"{self.call(self.value(nest.Record), parts, {})}.build()"

    def _constant(self, value: object) -> str:
        if value is ...:
            return "..."
        if type(value) is float and not math.isfinite(value):
            return self.call(self.value(float), (str(value),), {})
        if type(value) in LITERALS:
            return repr(value)
        if text := self._dialect.spell(value):
            return self.dotted(text)
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return self.call(self.value(type(value)), (value.item(),), {})
        if isinstance(value, enum.Enum) and _is_name(value.name):
            return f"{self.value(type(value))}.{value.name}"
        name, owner = getattr(value, "__name__", None), getattr(value, "__self__", None)
        path = import_path(value) or ""
        if path.partition(".")[0] in (self._dialect.package, "operator", "math", "numpy"):
            return self.dotted(path)
        if (
            isinstance(owner, type)
            and isinstance(name, str)
            and getattr(owner, name, None) == value
        ):
            return self._attribute(self.value(owner), name)
        return self._global(name if _is_name(name) else type(value).__name__.lower(), value)

    def dotted(self, text: str) -> str:
        package, _, rest = text.partition(".")
        return f"{self._global(package, sys.modules[package])}.{rest}"

    def _global(self, name: str, value: object) -> str:
        for candidate in numbered(name):
            is_free = candidate not in ("self", "forward", *self._parameters)
            if is_free and self.globals.setdefault(candidate, value) is value:
                break
        return candidate


def _is_name(text: object) -> TypeGuard[str]:
    return (
        isinstance(text, str)
        and text.isascii()
        and text.isidentifier()
        and not keyword.iskeyword(text)
    )


def takes_its_fields(record: nest.Record) -> bool:
    """Whether calling the class with the fields by name builds the same object."""
    kind = record.kind
    if not dataclasses.is_dataclass(kind):
        return record.form == "tuple" and hasattr(kind, "_make")
    names = [field.name for field in dataclasses.fields(kind) if field.init]
    is_plain = names == list(record.fields) and not hasattr(kind, "__post_init__")
    return record.form == "mapping" or is_plain


def _is_item(owner: object, name: str, member: object) -> bool:
    get_item = getattr(owner, "__getitem__", None)
    try:
        return get_item is not None and str(int(name)) == name and get_item(int(name)) is member
    except (TypeError, LookupError, AssertionError):
        return False
