"""Which layers and functions stay one opaque node. One policy serves both frameworks."""

from __future__ import annotations

import fnmatch
import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

import attrs

from crossfx.errors import CrossfxWarning, InputError
from crossfx.ir.nest import Function
from crossfx.ir.tables import describe_target


class UnusedRuleWarning(CrossfxWarning):
    """An interception rule matched nothing."""


@attrs.frozen
class Where:
    predicate: Callable[[Any, str], bool]

    def __str__(self) -> str:
        return f"where({describe_target(self.predicate)})"


def where(predicate: Callable[[Any, str], bool]) -> Where:
    """An interception rule that matches each layer for which ``predicate(layer, path)`` holds."""
    if not callable(predicate):
        raise InputError(f"where() got {predicate!r}. Pass a function of (layer, path).")
    return Where(predicate)


@attrs.frozen(repr=False)
class ObjectCall:
    """The target of a node that calls an intercepted object which is no layer."""

    subject: Any = attrs.field(eq=id)

    @property
    def __name__(self) -> str:
        return type(self.subject).__name__

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.subject(*args, **kwargs)

    def __repr__(self) -> str:
        return self.__name__


class Interception:
    """The rules of one trace, and which of them have matched.

    A rule is a class, a class or function name, a module-path glob, a function, a layer itself,
    or `where(predicate)`. What matches a layer also matches any other object with a `__call__`.
    """

    def __init__(self, rules: Any = ()) -> None:
        is_one_rule = isinstance(rules, str) or callable(rules) or not isinstance(rules, Iterable)
        self.rules: list[Any] = [] if rules is None else [rules] if is_one_rule else list(rules)
        for rule in self.rules:
            if not callable(rule) and not isinstance(rule, str | Where):
                raise InputError(
                    f"{rule!r} is not an interception rule. Give a layer class, a class name, a "
                    "module-path glob, a function or crossfx.where(...)."
                )
        self._matched: set[int] = set()
        self._objects: dict[int, tuple[object, str]] = {}

    def include_objects(self, objects: Iterable[tuple[str, object]]) -> None:
        """Look among what the model holds, each with its path, for callable objects that match."""
        for path, member in objects:
            is_match = any(
                _matches_layer(rule, member, path)
                for rule in self.rules
                if _call_method(type(member))
            )
            if is_match:
                self._objects.setdefault(id(member), (member, path))

    @property
    def functions(self) -> list[Function]:
        """The rules that are functions, which a tracer must wrap to see their calls."""
        kinds = [type(member) for member, _ in self._objects.values()]
        kinds += [kind for rule in self.rules for kind in _classes_matched_by(rule)]
        methods = dict.fromkeys(filter(None, map(_call_method, kinds)))
        plain = (rule for rule in self.rules if callable(rule) and not isinstance(rule, type))
        return [
            *(r for r in plain if not hasattr(r, "forward") and not _call_method(type(r))),
            *methods,
        ]

    def rule_for_call(self, plain: object, args: Sequence[object]) -> tuple[Function | None, int]:
        """The target for an intercepted call of a Python function, and how many `args` it binds."""
        if args and plain is _call_method(type(args[0])):
            _, path = self._objects.get(id(args[0]), (None, ""))
            if self.matches_layer(args[0], path):
                return ObjectCall(args[0]), 1
        for rule in filter(self.rules.__contains__, self.functions):
            is_bound = getattr(rule, "__func__", None) is plain
            if rule is plain or (is_bound and args and args[0] is getattr(rule, "__self__", None)):
                self.matches_function(rule)
                return rule, int(is_bound)
        return None, 0

    def matches_layer(self, layer: object, path: str) -> bool:
        """Ask when the layer is called, so that a rule counts as used only if it had an effect."""
        return self._note(lambda rule: _matches_layer(rule, layer, path))

    def matches_function(self, function: Function) -> bool:
        """Also takes a class that is called like a function, such as a PyLayer."""
        is_class = isinstance(function, type)
        return isinstance(function, ObjectCall) or self._note(
            lambda rule: (
                rule is function
                or (is_class and isinstance(rule, str) and rule == function.__name__)
            )
        )

    def warn_about_unused_rules(self) -> None:
        for index, rule in enumerate(self.rules):
            if index not in self._matched:
                warnings.warn(
                    f"the interception rule {describe_target(rule)!r} matched nothing that the "
                    "trace called. Check it against the table's target and module_path columns; "
                    "layers inside a built-in or intercepted layer are not reached.",
                    UnusedRuleWarning,
                    stacklevel=3,
                )

    def _note(self, matches: Callable[[Any], bool]) -> bool:
        found = {index for index, rule in enumerate(self.rules) if matches(rule)}
        self._matched |= found
        return bool(found)


def _call_method(kind: type) -> FunctionType | None:
    """The `__call__` of a class of callable objects that are no layers, if it is in Python."""
    method = inspect.getattr_static(kind, "__call__", None)
    is_object = isinstance(method, FunctionType) and not hasattr(kind, "register_forward_pre_hook")
    return method if is_object else None


def _classes_matched_by(rule: object) -> list[type]:
    if not isinstance(rule, type):
        return [type(rule)]
    children: list[type] = type.__subclasses__(rule)
    return [rule, *(kind for child in children for kind in _classes_matched_by(child))]


def _matches_layer(rule: object, layer: object, path: str) -> bool:
    if isinstance(rule, Where):
        return bool(rule.predicate(layer, path))
    if isinstance(rule, type):
        return isinstance(layer, rule)
    if isinstance(rule, str):
        return rule in class_names(type(layer)) or fnmatch.fnmatchcase(path, rule)
    return rule is layer


def class_names(cls: type) -> list[str]:
    """The names, short and qualified, by which a class and its bases can be called."""
    # Classes that are made in C, such as the base of Paddle's PyLayer, may have no module.
    return [
        name
        for base in cls.__mro__[:-1]
        for name in (base.__name__, f"{getattr(base, '__module__', '')}.{base.__qualname__}")
    ]
