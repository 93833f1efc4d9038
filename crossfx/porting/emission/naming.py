"""Names the variables of a function. A name is used again once its value is dead, as people do."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from crossfx.porting.emission.wording import assigned_names, read_names
from crossfx.porting.syntax.names import identifier
from crossfx.porting.syntax.terms import (
    Function,
    Member,
    Statement,
    Tree,
    Var,
    leaves,
    reads,
    subterms,
    walk,
)

# The names of layers that say what a layer is, and not what its result is.
_MECHANICAL = re.compile(
    r"(conv|bn|norm|fc|linear|dense|act|relu|drop|pool|layer|block|proj|out|ln|mlp|$).*|.*(conv|norm).*",
    re.IGNORECASE,
)


def name_variables(
    function: Function, reserved: Collection[str], callers: Mapping[Var, str], is_public: bool
) -> dict[Var, str]:
    """`callers` has what values are called outside. Public parameters keep their own names."""
    namer = _Namer(function)
    for position, parameter in enumerate(function.parameters):
        wanted = parameter.hint if is_public else namer.parameter_name(parameter, position, callers)
        namer.give(parameter, wanted or "x", -1, _globals(function) if is_public else reserved)
    for position, statement in enumerate(namer.statements):
        for at, var in enumerate(statement.targets):
            if var not in namer.names:
                namer.give(var, namer.wanted(position, at), position, reserved)
    return namer.names


def _globals(function: Function) -> set[str]:
    """The names that a function refers to besides its variables."""
    parts = (part for statement in walk(function.body) for part in subterms(statement.value))
    text = " ".join(part.head.template for part in parts if isinstance(part, Tree))
    return {"self", "math", *re.findall(r"(?<![.\w])\w+", text)}


class _Namer:
    def __init__(self, function: Function) -> None:
        self.statements = list(walk(function.body))
        self.names: dict[Var, str] = {}
        self._holders: dict[str, Var] = {}
        self._read = set(reads(function.body))
        self._ends = _live_until(self.statements, function.parameters)

    def give(self, var: Var, wanted: str, position: int, reserved: Collection[str]) -> None:
        if var not in self._read and position >= 0:
            self.names[var] = "_"
            return
        stem = identifier(wanted, "x")
        stem = f"{stem}_" if stem in reserved else stem
        separator = "_" if stem[-1].isdigit() else ""
        options = itertools.chain([stem], (f"{stem}{separator}{n}" for n in itertools.count(2)))
        name = next(it for it in options if it not in reserved and self._is_free(it, position))
        self.names[var], self._holders[name] = name, var

    def _is_free(self, name: str, position: int) -> bool:
        return name not in self._holders or self._ends[self._holders[name]] <= position

    def parameter_name(self, parameter: Var, position: int, callers: Mapping[Var, str]) -> str:
        """The first name on the line of its first use that the lines before do not assign."""
        outside = callers.get(parameter, parameter.hint)
        if parameter.spec is None:
            return parameter.hint or outside
        assigned: set[str] = set(self._holders)
        for source, run in itertools.groupby(self.statements, lambda statement: statement.source):
            if source and parameter in reads(run):
                unknown = [name for name in read_names(source) if name not in assigned]
                if outside in unknown or (len(set(unknown)) > 1 and position):
                    return outside
                return unknown[0] if unknown else outside if position else "x"
            assigned.update(assigned_names(source))
        return outside if position else "x"

    def wanted(self, position: int, at: int) -> str:
        statement = self.statements[position]
        var = statement.targets[at]
        dying = [
            used
            for used in leaves(statement.value, Var)
            if used in self.names and self._ends[used] <= position
        ]
        if isinstance(statement.value, Var) and dying:
            return self.names[dying[0]]
        written = self._written_name(position, at)
        if written or var.hint:
            return written or var.hint
        for used in dying if len(statement.targets) == 1 else ():
            is_alike = used.spec and (var.spec is None or used.dtype == var.dtype)
            if is_alike or not (used.spec or used.hint):
                return self.names[used]
        return next(_descriptions(statement), "part" if len(statement.targets) > 1 else "out")

    def _written_name(self, position: int, at: int) -> str:
        """What the original's line assigns, if this is among the values that the line ends in."""
        statement = self.statements[position]
        names = assigned_names(statement.source)

        def same_line(other: Statement) -> bool:
            return other.source == statement.source

        before = itertools.takewhile(same_line, reversed(self.statements[:position]))
        after = list(itertools.takewhile(same_line, self.statements[position + 1 :]))
        line = [*reversed(list(before)), statement, *after]
        inner = set(reads(line))
        last = [var for other in line for var in other.targets if var not in inner]
        var = statement.targets[at]
        if not names or var not in last:
            return names[0] if len(names) == 1 and isinstance(statement.value, Var) else ""
        name = names[last.index(var)] if len(names) == len(last) else names[0]
        is_sure = len(names) == len(last) or len(last) == 1 or len(statement.targets) == 1
        return name if is_sure and name != "_" else ""


def _descriptions(statement: Statement) -> Iterator[str]:
    """``query`` for what ``self.query_proj(x)`` gives."""
    value = statement.value
    if isinstance(value, Tree) and value.head.template == "{}" and value.head.arguments:
        callee = value.children[0]
        name = (
            re.sub(r"_(proj|lin|linear|layer)$", "", callee.name)
            if isinstance(callee, Member)
            else ""
        )
        if not _MECHANICAL.fullmatch(name):
            yield name.strip("_")


def _live_until(statements: Sequence[Statement], parameters: Sequence[Var]) -> dict[Var, float]:
    """For each variable, the position of the last statement that needs it."""
    starts: dict[Var, int] = dict.fromkeys(parameters, -1)
    ends: dict[Var, float] = dict.fromkeys(parameters, 0)
    for position, statement in enumerate(statements):
        ends.update(dict.fromkeys(leaves(statement.value, Var), position))
        for var in statement.targets:
            starts.setdefault(var, position)
            ends[var] = position + 0.5
    for position, statement in enumerate(statements):
        if statement.keyword in ("for", "while"):
            inside = list(walk(statement.body))
            repeated = [*reads(statement.body), *(var for it in inside for var in it.targets)]
            repeated += leaves(statement.value, Var) if statement.keyword == "while" else []
            for var in (var for var in repeated if starts.get(var, -1) <= position):
                ends[var] = max(ends[var], position + len(inside) + 0.5)
    return ends
