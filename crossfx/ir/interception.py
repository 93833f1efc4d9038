"""Which layers and functions stay one opaque node. One policy serves both frameworks."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from crossfx.errors import CrossfxWarning, InputError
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


class Interception:
    """The rules of one trace, and which of them have matched.

    A rule is a class, a class or function name, a module-path glob, a function, a layer itself,
    or `where(predicate)`.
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

    @property
    def functions(self) -> list[Callable[..., Any]]:
        """The rules that are functions, which a tracer must wrap to see their calls."""
        return [
            rule
            for rule in self.rules
            if callable(rule) and not isinstance(rule, type) and not hasattr(rule, "forward")
        ]

    def matches_layer(self, layer: Any, path: str) -> bool:
        """Ask when the layer is called, so that a rule counts as used only if it had an effect."""
        return self._note(lambda rule: _matches_layer(rule, layer, path))

    def matches_function(self, function: Callable[..., Any]) -> bool:
        """Also takes a class that is called like a function, such as a PyLayer."""
        is_class = isinstance(function, type)
        return self._note(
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


def _matches_layer(rule: Any, layer: Any, path: str) -> bool:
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
