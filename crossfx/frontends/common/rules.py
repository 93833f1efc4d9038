"""A frontend's table of rules, which refuses by construction what a rule does not consume."""

from __future__ import annotations

import enum
import functools
import inspect
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import attrs

from crossfx.errors import Unsupported
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import family_of
from crossfx.ir.ops import Complex

Function = TypeVar("Function", bound=Callable[..., object])
Key = TypeVar("Key", bound=Hashable)


class Aliasing(enum.Enum):
    """How a result shares memory with the first operand, where the framework cannot be asked."""

    FRESH = enum.auto()
    VIEW = enum.auto()
    VIEW_IF_STRIDES_ALLOW = enum.auto()


@attrs.frozen
class Rule:
    """A function over Values whose parameters are named as the framework names the op's arguments.

    Underscores around a name do not count: ``min_`` takes `min`, and ``_seed`` holds the position
    of an argument that cannot change the result. `ignores` are further arguments of that kind.
    The op of a `paired` rule takes its options by position, as a name and then a value.
    """

    function: Callable[..., Any]
    family: str
    ignores: frozenset[str]
    synonyms: Mapping[str, str]
    memory: Aliasing
    paired: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def parameters(self) -> dict[str, str]:
        """The function's name for each argument, by the framework's, in order."""
        return {name.strip("_"): name for name in self.signature.parameters}

    def admits(self, argument: str, kind: type) -> bool:
        """Whether the type of that argument's parameter allows a `kind`, alone or in a list."""
        return kind in self._types.get(self._parameter_for(argument), ())

    def bind(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        defaults: Mapping[str, object] | None = None,
    ) -> inspect.BoundArguments:
        """The call of `function` for a call of the op, whose schema has `defaults`.

        Raises Unsupported for an argument that the rule neither takes nor ignores, unless it is
        None or has its default.
        """
        defaults, own = defaults or {}, self.parameters
        if self.paired:
            first = next((i for i, arg in enumerate(args) if isinstance(arg, str)), len(args))
            names, values = map(str, args[first::2]), args[first + 1 :: 2]
            args, kwargs = args[:first], {**kwargs, **dict(zip(names, values, strict=False))}
        # Paddle's operators take a name for the result last, by position too.
        if (
            "name" in self.ignores
            and len(args) == len(own) + 1
            and isinstance(args[-1], str | None)
        ):
            args = args[:-1]
        taken = {own[name]: defaults[name] for name in list(own)[len(args) :] if name in defaults}
        for name, value in kwargs.items():
            if parameter := self._parameter_for(name):
                taken[parameter] = value
            elif name not in self.ignores and not _is_default(value, defaults.get(name)):
                shown = "a tensor" if nest.leaves(value, Value) else repr(value)
                raise Unsupported(f"{name}={shown} is not supported")
        try:
            return self.signature.bind(*args, **taken)
        except TypeError as error:
            raise Unsupported(f"these arguments are not supported ({error})") from None

    def apply(self, arguments: Mapping[str, object], defaults: Mapping[str, object]) -> Any:
        """The rule's result for arguments that are all given by name."""
        return self.function(**self.bind((), arguments, defaults).arguments)

    def part_by_part(self) -> Rule:
        """The rule for complex tensors, if this one is linear in its first argument."""
        first = next(iter(self.signature.parameters))

        @functools.wraps(self.function)
        def function(*args: object, **kwargs: object) -> Complex:
            arguments = self.signature.bind(*args, **kwargs).arguments
            operand = nest.map_leaves(Complex.of, arguments[first], Value)
            parts = (nest.map_leaves(attrgetter(p), operand, Complex) for p in ("real", "imag"))
            return Complex(*(self.function(**arguments | {first: part}) for part in parts))

        return attrs.evolve(self, function=function)

    def _parameter_for(self, argument: str) -> str:
        own = self.parameters
        return own.get(argument) or own.get(self.synonyms.get(argument, ""), "")

    @functools.cached_property
    def _types(self) -> dict[str, set[object]]:
        def members(hint: object) -> set[object]:
            return {hint}.union(*map(members, typing.get_args(hint)))

        return {name: members(hint) for name, hint in typing.get_type_hints(self.function).items()}


class RuleTable(dict[Key | str, Rule]):
    """Rules by the name of the framework's op, or by its Python function.

    `ignores` applies to all of them. `synonyms` gives the usual name for another of an argument.
    """

    def __init__(
        self, ignores: tuple[str, ...] = (), synonyms: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self.ignores, self.synonyms = ignores, synonyms or {}

    def rule(
        self,
        *keys: Key,
        ignores: tuple[str, ...] = (),
        family: str | None = None,
        memory: Aliasing = Aliasing.FRESH,
        paired: bool = False,
    ) -> Callable[[Function], Function]:
        """Register the decorated function, by default under its name and its module's family."""

        def register(function: Function) -> Function:
            ignored = frozenset((*self.ignores, *ignores))
            kin = family or family_of(function)
            rule = Rule(function, kin, ignored, self.synonyms, memory, paired)
            if any(
                p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
                for p in rule.signature.parameters.values()
            ):
                raise ValueError(f"{function.__name__} must name each argument that it takes")
            for key in keys or [function.__name__.removesuffix("_")]:
                # A function's decorators run first, and then reach the rule.
                innermost: Any = inspect.unwrap(key) if callable(key) else key
                if self.setdefault(innermost, rule) is not rule:
                    raise ValueError(f"{key} has two rules")
            return function

        return register


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return len(value) == len(default) and all(map(_is_default, value, default))
    is_plain = isinstance(value, int | float | str)
    return value is None or (is_plain and value == default)
