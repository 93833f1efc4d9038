"""Names the variables of a function. A name is used again once its value is dead, as people do."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from crossfx.ir import dtypes
from crossfx.porting.emission.wording import assigned_names, read_names
from crossfx.porting.syntax.names import identifier
from crossfx.porting.syntax.terms import (
    Function,
    Member,
    Statement,
    Term,
    Tree,
    Var,
    leaves,
    reads,
    subterms,
    term,
    walk,
)

# The names of layers that say what a layer is, and not what its result is.
_MECHANICAL = re.compile(
    r"(bn|fc|linear|dense|act|relu|drop|layer|block|proj|out|ln|mlp|model|$).*|.*(conv|norm|pool).*",
    re.IGNORECASE,
)
# Names that say nothing, and so can be swapped for another such.
_VAGUE = re.compile(r"(x|y|z|out|outputs?|result|res|ret|tmp|input|inputs|hidden_states?|part)\d*")
_REARRANGES = re.compile(r"\{\}\.(reshape|transpose|permute|(un)?flatten|(un)?squeeze)")
_COMBINES = re.compile(r"\{\} @ \{\}|\w+\.(cat|concat|stack|einsum)")
_PARTICIPLES = {"repeat": "repeated", "transpose": "transposed", "pad": "padded", "roll": "shifted"}


class Name(NamedTuple):
    """What a variable is called, and that without the number that sets it apart in its function."""

    text: str
    stem: str


def name_variables(
    function: Function, reserved: Collection[str], known: Mapping[Var, str], is_public: bool
) -> dict[Var, Name]:
    """`known` has what other functions call the values. Public parameters keep their own names."""
    namer = _Namer(function, known)
    for position, parameter in enumerate(function.parameters):
        if is_public or parameter in function.names:
            wanted = function.names.get(parameter, parameter.hint)
            namer.give(parameter, wanted, -1, _globals(function))
        else:
            wanted = _telling(namer.parameter_name(parameter, position), parameter)
            namer.give(parameter, wanted, -1, reserved)
    for position, statement in enumerate(namer.statements):
        for at, var in enumerate(statement.targets):
            if var not in namer.names:
                wanted = namer.wanted(position, at)
                is_copy = isinstance(statement.value, Var)
                namer.give(var, wanted if is_copy else _telling(wanted, var), position, reserved)
    return {var: Name(name, namer.stems.get(var, name)) for var, name in namer.names.items()}


def _telling(name: str, var: Var) -> str:
    if _VAGUE.fullmatch(name) and var.spec and var.dtype == "bool":
        return "mask"
    return "x" if name in ("input", "inputs") else name


def _globals(function: Function) -> set[str]:
    """The names that a function refers to besides its variables."""
    parts = (part for statement in walk(function.body) for part in subterms(statement.value))
    text = " ".join(part.head.template for part in parts if isinstance(part, Tree))
    return {"self", "math", *re.findall(r"(?<![.\w])\w+", text)}


class _Namer:
    def __init__(self, function: Function, known: Mapping[Var, str]) -> None:
        self.statements = list(walk(function.body))
        self.names: dict[Var, str] = {}
        self.stems: dict[Var, str] = {}
        self._known, self._parameters = known, function.parameters
        # One that the port has in several parts was a list, and its name would mislead.
        is_unpacked = len(function.parameters) > len(function.original_parameters)
        self._signature = () if is_unpacked else function.original_parameters
        self._holders: dict[str, Var] = {}
        self._users: dict[Var, list[int]] = collections.defaultdict(list)
        for position, statement in enumerate(self.statements):
            for var in leaves(statement.value, Var):
                self._users[var].append(position)
        self._ends = _live_until(self.statements, function.parameters)

    def give(self, var: Var, wanted: str, position: int, reserved: Collection[str]) -> None:
        if not self._users[var] and position >= 0:
            self.names[var] = "_"
            return
        stem = identifier(wanted, "x")
        stem = f"{stem}_" if stem in reserved else stem
        separator = "_" if stem[-1].isdigit() else ""
        spare = (
            ["out", "y", "z"] if _VAGUE.fullmatch(stem) and stem != "part" and position >= 0 else []
        )
        numbered = (f"{stem}{separator}{count}" for count in itertools.count(2))
        options = itertools.chain([stem], spare, numbered)
        name = next(it for it in options if it not in reserved and self._is_free(it, position))
        self.names[var], self._holders[name] = name, var
        self.stems[var] = name if name in spare else stem

    def _is_free(self, name: str, position: int) -> bool:
        return name not in self._holders or self._ends[self._holders[name]] <= position

    def parameter_name(self, parameter: Var, position: int) -> str:
        """The first name on the line of its first use that the lines before do not assign.

        The names that the original's forward gives to its own parameters go ahead of others.
        """
        outside = self._known.get(parameter.representative, parameter.hint)
        if parameter.spec is None:
            return parameter.hint or outside
        is_float = parameter.dtype in dtypes.FLOATS
        unused = [name for name in self._signature if name not in self._holders]
        if outside in unused:
            return outside
        is_first = position == 0 and is_float
        is_only = len(unused) == 1 and len(self._signature) == len(self._parameters)
        fallback = next(iter(unused), "x") if is_first or is_only else outside
        assigned: set[str] = set(self._holders)
        for source, run in itertools.groupby(self.statements, lambda statement: statement.source):
            if source and parameter in reads(run):
                unknown = [name for name in read_names(source) if name not in assigned]
                if len(own := {*unknown} & {*unused}) == 1:
                    return own.pop()
                if unused and (is_first or is_only):
                    return fallback
                if outside in unknown or (len(set(unknown)) > 1 and position):
                    return outside
                return unknown[0] if unknown and is_float else fallback
            assigned.update(assigned_names(source))
        return fallback

    def wanted(self, position: int, at: int) -> str:
        statement = self.statements[position]
        var, is_alone = statement.targets[at], len(statement.targets) == 1
        used = [it for it in leaves(statement.value, Var) if it in self.names]
        dying = [it for it in used if self._ends[it] <= position]
        written = self._written_name(position, at)
        if isinstance(statement.value, Var) and dying:
            is_plain = not written or _VAGUE.fullmatch(self.names[dying[0]])
            return self.names[dying[0]] if is_plain or dying[0] in self._parameters else written
        known = self._known.get(var.representative, "")
        if statement.value == term([]):
            return self._list_name(var)
        # A module's results are not in the order of the original's, so its line would mislead.
        if known and not is_alone and _callee(statement):
            return known
        if written or var.hint:
            return written or (known if var.spec is None else "") or var.hint
        if later := self._name_once_rearranged(var, position):
            return later
        described = next(_descriptions(statement), "") if is_alone else ""
        is_projection = _callee(statement) != Member(described)
        if described and (is_projection or _VAGUE.fullmatch(known or "out")):
            return described
        if used and used[0] in dying and _continues(used[0], var, self.names[used[0]], statement):
            return self.names[used[0]]
        is_derived = is_alone and len(used) == 1 and not _VAGUE.fullmatch(self.names[used[0]])
        derived = _derived(self.names[used[0]], statement) if is_derived else ""
        return derived or known or ("out" if is_alone else "part")

    def _name_once_rearranged(self, var: Var, position: int) -> str:
        """What a tensor is called after the reshapes and transposes that alone read it."""
        users = self._users[var]
        if len(users) != 1 or users[0] <= position:
            return ""
        user = self.statements[users[0]]
        if len(user.targets) != 1 or rearranged(user.value) is not var:
            return ""
        name = self._written_name(users[0], 0) or user.targets[0].hint
        return name or self._name_once_rearranged(user.targets[0], users[0])

    def _list_name(self, collected: Var) -> str:
        """``all_keys`` for a list to which `keys` is appended."""
        appended = (
            self.names.get(operand) or self._known.get(operand.representative, "")
            for statement in self.statements
            if leaves(statement.value, Var)[:1] == [collected] and not statement.targets
            for operand in leaves(statement.value, Var)[1:]
        )
        name = next(appended, "")
        return "outputs" if not name or _VAGUE.fullmatch(name) else f"all_{name}"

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


def _continues(operand: Var, result: Var, name: str, statement: Statement) -> bool:
    """Whether `result` is a later state of its first operand, which is called `name`."""
    if operand.spec is None or result.spec is None:
        return not operand.hint
    core = rearranged(statement.value)
    combines = isinstance(core, Tree) and _COMBINES.fullmatch(core.head.template)
    is_new = len(statement.targets) > 1 or (combines and not _VAGUE.fullmatch(name))
    return operand.spec == result.spec if is_new else operand.dtype == result.dtype


def rearranged(value: Term) -> Term:
    """What `value` is a reshape or a transpose of."""
    while isinstance(value, Tree) and _REARRANGES.fullmatch(value.head.template):
        value = value.children[0]
    return value


def _derived(name: str, statement: Statement) -> str:
    """``repeated_keys`` for what ``keys.repeat_interleave(2)`` gives."""
    template = statement.value.head.template if isinstance(statement.value, Tree) else ""
    words = (word for method, word in _PARTICIPLES.items() if f".{method}" in template)
    return next((f"{word}_{name}" for word in words), "")


def _callee(statement: Statement) -> Term | None:
    """The module that a statement calls."""
    value = statement.value
    is_call = isinstance(value, Tree) and value.head.template == "{}" and value.head.arguments
    return value.children[0] if is_call and isinstance(value, Tree) else None


def _descriptions(statement: Statement) -> Iterator[str]:
    """``query`` for what ``self.query_proj(x)`` gives."""
    if isinstance(callee := _callee(statement), Member):
        name = re.sub(r"_(proj|lin|linear|layer)$", "", callee.name)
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
            # A loop's variable must not take the name of what it runs over.
            ends |= {var: max(ends[var], position + 0.5) for var in leaves(statement.value, Var)}
            inside = list(walk(statement.body))
            repeated = [*reads(statement.body), *(var for it in inside for var in it.targets)]
            repeated += leaves(statement.value, Var) if statement.keyword == "while" else []
            for var in (var for var in repeated if starts.get(var, -1) <= position):
                ends[var] = max(ends[var], position + len(inside) + 0.5)
    return ends
