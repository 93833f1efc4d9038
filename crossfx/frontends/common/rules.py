"""A frontend's table of rules, which refuses by construction what a rule does not consume."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from crossfx.errors import Unsupported
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import family_of

Function = TypeVar("Function", bound=Callable[..., Any])


@attrs.frozen
class Rule:
    """A function whose parameters are named as the framework's schema names them.

    A parameter named with a trailing underscore (``min_``) takes the argument without it. `ignores`
    are the arguments that are known not to change the result.
    """

    function: Callable[..., Any]
    family: str
    parameters: Mapping[str, str]
    ignores: frozenset[str]

    def apply(
        self, arguments: Mapping[str, Any], defaults: Mapping[str, Any], **context: Any
    ) -> Any:
        """Call the rule with the `arguments` and the entries of `context` that it names.

        Raises Unsupported if any other argument differs from its default; None is always one.
        """
        for name, value in arguments.items():
            if name in self.parameters or name in self.ignores or value is None:
                continue
            if name not in defaults or not _is_default(value, defaults[name]):
                shown = "a tensor" if nest.leaves(value, Value) else repr(value)
                raise Unsupported(f"{name}={shown} is not supported")
        given = {**defaults, **context, **arguments}
        return self.function(
            **{own: given[name] for name, own in self.parameters.items() if name in given}
        )


class RuleTable(dict[str, Rule]):
    """Rules by the name of the framework's op. `ignores` applies to all of them."""

    def __init__(self, ignores: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.ignores = ignores

    def rule(
        self, *names: str, ignores: tuple[str, ...] = (), family: str | None = None
    ) -> Callable[[Function], Function]:
        """Register the decorated function. Its family is by default the name of its module."""

        def register(function: Function) -> Function:
            parameters = {
                name if name.endswith("__") else name.removesuffix("_"): name
                for name in inspect.signature(function).parameters
            }
            ignored = frozenset((*self.ignores, *ignores))
            for name in names:
                if name in self:
                    raise ValueError(f"{name} has two rules")
                self[name] = Rule(function, family or family_of(function), parameters, ignored)
            return function

        return register


def _is_default(value: Any, default: Any) -> bool:
    if nest.leaves(value, Value):
        return False
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return list(value) == list(default)
    return bool(value == default)
