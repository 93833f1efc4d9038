"""Folds a value that is used once into its use, as far as the original wrote them on one line."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import attrs

from crossfx.porting.emission.naming import Name, rearranged
from crossfx.porting.emission.wording import assigned_names
from crossfx.porting.syntax.printing import show, show_statement, tidy
from crossfx.porting.syntax.terms import (
    Member,
    Statement,
    Term,
    Tree,
    Var,
    leaves,
    reads,
    substitute,
    writes,
)

# What ruff's line leaves for a statement in a method.
_LONGEST_STATEMENT = 80
_LONGEST_ASIDE = 44


def folded(body: Sequence[Statement], names: Mapping[Var, Name]) -> list[Statement]:
    """`names` are about what the variables will be called, and so say what fits on a line."""
    uses, assignments = collections.Counter(reads(body)), collections.Counter(writes(body))
    changing = {var for var, count in assignments.items() if count > 1}
    used_once = {var for var in assignments if uses[var] == 1} - changing
    return _Folder(used_once, changing, names).fold(body, _LONGEST_STATEMENT)


@attrs.frozen
class _Folder:
    used_once: set[Var]
    changing: set[Var]
    names: Mapping[Var, Name]

    def fold(self, statements: Sequence[Statement], room: int) -> list[Statement]:
        done: list[Statement] = []
        # Those since the last statement that may have changed what an earlier one reads.
        movable: dict[Var, Statement] = {}
        for statement in statements:
            for var in reversed(leaves(statement.value, Var)):
                made = movable.get(var)
                if made is None or statement.keyword == "while":
                    continue
                merged = _merged(made, statement)
                is_free = isinstance(made.value, Var) or isinstance(statement.value, Var)
                if _belongs(made, statement, made is done[-1]) and (
                    is_free or self._width(merged) <= room
                ):
                    if len(statement.targets) == 1 and rearranged(statement.value) is var:
                        statement.targets[0].hint = statement.targets[0].hint or var.hint
                    done, statement = [other for other in done if other is not made], merged
            statement = attrs.evolve(statement, body=tuple(self.fold(statement.body, room - 4)))
            done.append(statement)
            if not statement.is_assignment or not self.changing.isdisjoint(statement.targets):
                movable.clear()
            elif len(statement.targets) == 1 and statement.targets[0] in self.used_once:
                movable[statement.targets[0]] = statement
        return done

    def _width(self, statement: Statement) -> int:
        """That of its first line. A block's header is about as wide as an assignment."""
        plain = Statement(statement.value, statement.targets)
        return len(tidy(show_statement(plain, lambda var: self.names[var].text)))


def _merged(made: Statement, user: Statement) -> Statement:
    """A mere copy adds nothing to the line that made its value."""
    is_copy = isinstance(user.value, Var) and assigned_names(made.source)
    source = made.source if is_copy else user.source or made.source
    value = substitute(user.value, {made.targets[0]: made.value})
    return attrs.evolve(user, value=value, source=source)


def _belongs(made: Statement, user: Statement, is_adjacent: bool) -> bool:
    if isinstance(made.value, Var) or (isinstance(user.value, Var) and is_adjacent):
        return True
    if user.keyword == "return":
        return False
    if made.targets[0].hint and made.source is None and not made.targets[0].spec:
        return False
    text = made.source.text if made.source else ""
    if _calls_a_layer(made.value):
        # The layers of a Sequential all have the line that called it.
        named = all(f".{member.name}" in text for member in leaves(made.value, Member))
        return named and made.source == user.source
    return made.source == user.source or (
        not assigned_names(made.source) and _length(made.value) <= _LONGEST_ASIDE
    )


def _calls_a_layer(value: Term) -> bool:
    return isinstance(value, Tree) and value.head.template == "{}" and bool(value.head.arguments)


def _length(value: Term) -> int:
    return len(tidy(show(value, lambda var: "x" * 6)))
