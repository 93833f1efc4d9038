"""The arguments of a class's constructor: one for each way in which its instances differ."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import attrs

from crossfx.porting.syntax.names import Names
from crossfx.porting.syntax.patterns import UNUSED, Column, Hole
from crossfx.porting.syntax.terms import (
    NONE,
    Argument,
    Constant,
    Form,
    Term,
    Tree,
    Var,
    expr,
    is_constant,
    term,
)

# Only settings of one kind are taken to be the same setting when their values happen to agree.
_KINDS = re.compile(r"stride|kernel_size|padding|dilation|dropout|depth|shift|eps|momentum")
_WIDTH = re.compile(r"(in|out)_(channels|features)")
# What a block has or lacks according to whether it keeps the shape of its input.
_SHORTCUT = re.compile(r"residual|down_?sample|short|skip|proj|identity")
_LARGEST_FACTOR = 64
_LARGEST_OFFSET = 8
_MOST_POSITIONAL = 3


@attrs.define(eq=False)
class Parameter:
    """`column` has each instance's value. `hints` say what it is used as, and `member` by whom."""

    column: list[Term | None]
    hints: list[str]
    member: str
    default: Term | None = None
    var: Var = attrs.Factory(Var)

    @property
    def numbers(self) -> list[int | None] | None:
        """The values, if they are whole numbers."""
        values = [part.value if isinstance(part, Constant) else part for part in self.column]
        whole = [value for value in values if value is None or type(value) is int]
        return whole if len(whole) == len(values) and NONE not in self.column else None

    @property
    def kind(self) -> str:
        if setting := _KINDS.search(self.hints[0]):
            return setting[0].replace("dilation", "padding")
        return "size" if self.numbers else self.hints[0]


class Parameters:
    """Collects the holes in the terms of one class, and then reduces them to few parameters.

    `settings` has, for each instance, the numbers and flags among the original's attributes.
    """

    def __init__(self, settings: Sequence[Mapping[str, object]]) -> None:
        self._settings = settings
        self._found: list[Parameter] = []
        self._flags: dict[tuple[bool, ...], Var] = {}
        self._widths: list[tuple[str, Parameter]] = []
        self.free: list[Parameter] = []

    def hole(self, member: str) -> Hole:
        def fill(column: Column, argument: Argument | None) -> Term:
            hints = [
                *map(_hint, filter(None, column)),
                argument.keyword if argument else "",
                member,
            ]
            hint = next(filter(None, hints), "value")
            default = argument.default if argument and argument.default in column else None
            return self._add(Parameter(list(column), [hint], member, default))

        return fill

    def flag(self, presence: tuple[bool, ...], hint: str) -> Var:
        """Says which instances have a member or a statement."""
        if presence not in self._flags:
            column: list[Term | None] = [Constant(has) for has in presence]
            usual = Constant(2 * sum(presence) > len(presence))
            self._flags[presence] = self._add(Parameter(column, [hint], hint, usual))
        return self._flags[presence]

    def _add(self, new: Parameter) -> Var:
        is_plain = all(part is None or is_constant(part) for part in new.column)
        same = (old for old in self._found if is_plain and _agree(old, new))
        found = next(same, new)
        if found is new:
            self._found.append(new)
        found.column = [a or b for a, b in zip(found.column, new.column, strict=True)]
        if _WIDTH.fullmatch(new.hints[0]):
            self._widths.append((new.hints[0], found))
        return found.var

    def solve(self, names: Names, stored: Collection[Var]) -> dict[Var, Term]:
        """Names the free parameters, and returns a formula in those for each of the others.

        Those that are `stored` for the methods take the names of the original's attributes.
        """
        inputs = [(hint, it) for hint, it in self._widths if hint.startswith("in_")]
        # Without its first layer, an instance takes in what its next one does.
        for _, later in inputs[1:]:
            first = inputs[0][1]
            first.column = [a or b for a, b in zip(first.column, later.column, strict=True)]
        del inputs[1:]
        outputs = [(hint, it) for hint, it in self._widths if hint.startswith("out_")][-1:]
        main = {it: hint for hint, it in (*inputs, *outputs)}
        if len(main) == 1 and inputs and outputs:
            main[inputs[0][1]] = "dim" if inputs[0][0].endswith("features") else "channels"
        formulas, self.free = {}, list(main)
        flags = set(self._flags.values())
        others = (it for it in self._found if it not in main)
        for parameter in sorted(others, key=lambda it: it.var in flags):
            if parameter.var in flags:
                formula = _condition(parameter, self.free, list(main))
            else:
                formula = _formula(parameter, self.free)
            if formula is None:
                self.free.append(parameter)
            else:
                formulas[parameter.var] = formula
        self.free.sort(key=lambda it: (_default(it) is not None, it not in main))
        for parameter in sorted(self.free, key=lambda it: it not in main):
            own = self._attribute(parameter) if parameter.var in stored else ""
            wanted = main.get(parameter) or own or _WIDTH.sub(r"hidden_\2", parameter.hints[0])
            if wanted in names.taken and parameter.member not in ("", wanted):
                wanted = f"{parameter.member}_{re.sub('^(hidden|out)_', '', parameter.hints[0])}"
            parameter.var.hint = names.claim(wanted.lstrip("_"), "setting")
        for parameter in (it for it in self._found if it.var in formulas and it.var in stored):
            parameter.var.hint = self._attribute(parameter) or (
                parameter.hints[0] if parameter.var in flags else ""
            )
        return formulas

    def _attribute(self, parameter: Parameter) -> str:
        """The name of a setting of the original that has these values in all the instances."""
        rows = [row for row in zip(parameter.column, self._settings, strict=True) if row[0]]
        matching = (
            name
            for name in rows[0][1]
            if all(value == Constant(settings.get(name)) for value, settings in rows)
        )
        return next(matching, "")

    @property
    def defaults(self) -> dict[Var, Term]:
        return {it.var: default for it in self.free if (default := _default(it)) is not None}

    def constructor(self, name: str, instance: int) -> Tree:
        """The call that makes one of the instances."""
        arguments, values, is_positional = [], [], True
        for position, parameter in enumerate(self.free):
            default, value = _default(parameter), parameter.column[instance]
            is_width = parameter.kind in ("size", "kernel_size") and position < _MOST_POSITIONAL
            is_positional &= is_width and default is None
            arguments.append(Argument("" if is_positional else parameter.var.hint, default))
            if isinstance(value, Constant):
                value = Constant(value.value, parameter.var.hint)
            values.append(UNUSED if value is None else value)
        return Tree(Form(name, tuple(arguments)), tuple(values))


def _agree(first: Parameter, second: Parameter) -> bool:
    """Whether one has all the values of the other."""
    rows = [
        {*enumerate(it.column)} - {*enumerate([None] * len(it.column))} for it in (first, second)
    ]
    return first.kind == second.kind and (rows[0] <= rows[1] or rows[1] <= rows[0])


def _hint(value: Term) -> str:
    if isinstance(value, Tree) and is_constant(value) and value.children:
        return _hint(value.children[0])
    return value.hint if isinstance(value, Constant) else ""


def _default(parameter: Parameter) -> Term | None:
    if parameter.default is not None:
        return parameter.default
    return NONE if None in parameter.column or NONE in parameter.column else None


def _condition(
    flag: Parameter, free: Sequence[Parameter], widths: Sequence[Parameter]
) -> Term | None:
    """A test of the `free` parameters that stands for `flag`, as a person would write it."""
    wanted = [value == Constant(True) for value in flag.column]
    for other in free:
        is_optional = other.default is None and NONE not in other.column
        if is_optional and wanted == [value is not None for value in other.column]:
            # Its absence now means something, so no caller may pass another value for it.
            other.column = [value or NONE for value in other.column]
            return expr("{} is not None", other.var)
    return _shape_test(wanted, free, widths) if _SHORTCUT.search(flag.hints[0]) else None


def _shape_test(
    wanted: list[bool], free: Sequence[Parameter], widths: Sequence[Parameter]
) -> Term | None:
    """That a block keeps its resolution, its width or both, or else that it does not."""
    equal: dict[tuple[Term, Term], list[bool]] = {}
    for stride in [it for it in free if it.kind == "stride" and all(it.column)][:1]:
        equal[stride.var, Constant(1)] = [value == Constant(1) for value in stride.column]
    for a, b in itertools.pairwise(it for it in widths if all(it.column)):
        equal[a.var, b.var] = list(map(operator.eq, a.column, b.column))
    for pairs in (*([pair] for pair in equal), list(equal)):
        is_kept = [all(row) for row in zip(*map(equal.__getitem__, pairs), strict=True)]
        if is_kept == wanted:
            return expr(" and ".join(["{} == {}"] * len(pairs)), *itertools.chain(*pairs))
        if is_kept == [not has for has in wanted]:
            return expr(" or ".join(["{} != {}"] * len(pairs)), *itertools.chain(*pairs))
    return None


def _formula(parameter: Parameter, free: Sequence[Parameter]) -> Term | None:
    """A simple way to get `parameter` from the `free` ones that holds for every instance."""
    wanted = parameter.numbers
    if wanted is None or parameter.kind not in ("size", "padding"):
        return None
    kind = "kernel_size" if parameter.kind == "padding" else "size"
    known = [(it.var, numbers) for it in free if it.kind == kind and (numbers := it.numbers)]
    row = next(at for at, value in enumerate(wanted) if value is not None)
    for formula, function, columns in _candidates(known, kind, row, wanted[row] or 0):
        rows = [row for row in zip(wanted, *columns, strict=True) if row[0] is not None]
        if all(all(given) and function(*given) == value for value, *given in rows):
            return formula
    return None


Numbers = list[int | None]


def _candidates(
    known: Sequence[tuple[Var, Numbers]], kind: str, row: int, value: int
) -> Iterator[tuple[Term, Callable[..., float], list[Numbers]]]:
    """Formulas that might give `value` in `row`, each with its function and its operands."""
    for var, numbers in known:
        given = numbers[row] or 0
        if kind == "kernel_size":
            yield expr("{} // 2", var), lambda size: size // 2, [numbers]
        elif given and 1 < (factor := value // given) <= _LARGEST_FACTOR:
            yield expr("{} * {}", term(factor), var), factor.__mul__, [numbers]
        elif value and 1 < (divisor := given // value) <= _LARGEST_FACTOR:
            yield expr("{} // {}", var, term(divisor)), divisor.__rtruediv__, [numbers]
        if kind == "size" and 0 < abs(offset := value - given) <= _LARGEST_OFFSET:
            template = "{} + {}" if offset > 0 else "{} - {}"
            yield expr(template, var, abs(offset)), offset.__add__, [numbers]
    pairs = itertools.product(known, repeat=2) if kind == "size" else ()
    for (left, lefts), (right, rights) in pairs:
        yield expr("{} * {}", left, right), operator.mul, [lefts, rights]
        yield expr("{} // {}", left, right), operator.truediv, [lefts, rights]
        if len(set(zip(lefts, rights, strict=True))) > 2:
            yield expr("{} + {}", left, right), operator.add, [lefts, rights]
