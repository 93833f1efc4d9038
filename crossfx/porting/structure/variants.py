"""Merges methods that differ in a few statements, as a block with and without its shortcut does.

The shorter method is embedded in the longer. Each statement that it lacks becomes conditional, and
where that statement's result is needed, one of its operands stands in for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from crossfx.porting.syntax.patterns import same_head
from crossfx.porting.syntax.terms import (
    Constant,
    Function,
    Statement,
    Term,
    Tree,
    Var,
    leaves,
    reads,
    substitute_in,
    writes,
)

_MOST_ATTEMPTS = 2000
_LONGEST_BODY = 300
_MOST_CONDITIONS = 5

# For each method of a family, whether it has a statement.
Presence = tuple[bool, ...]


@attrs.frozen
class Embedding:
    """`statements` has, for each of the longer method's, the shorter one's or None.

    `variables` maps the longer one's to the shorter one's. `bypasses` maps the result of a
    statement that is left out to the operand that stands in for it.
    """

    statements: tuple[Statement | None, ...] = ()
    variables: Mapping[Var, Var] = attrs.Factory(dict)
    bypasses: Mapping[Var, Var] = attrs.Factory(dict)


def embed(short: Function, long: Function) -> Embedding | None:
    spare = len(long.body) - len(short.body)
    if (
        spare < 0
        or spare > max(2 * len(short.body), 3)
        or (spare and len(long.body) > _LONGEST_BODY)
    ):
        return None
    attempts = [Embedding()]
    for _ in range(len(long.body) + _MOST_ATTEMPTS):
        if not attempts:
            break
        found = attempts.pop()
        position = len(found.statements)
        matched = sum(statement is not None for statement in found.statements)
        if position == len(long.body):
            return found if matched == len(short.body) else None
        if position - matched < spare and _is_optional(position, long, found):
            attempts.append(attrs.evolve(found, statements=(*found.statements, None)))
        if matched < len(short.body):
            matcher = _Unifier(short, long, found)
            if matcher.statements(long.body[position], short.body[matched]):
                statements = (*found.statements, short.body[matched])
                attempts.append(Embedding(statements, matcher.variables, matcher.bypasses))
    return None


def _is_optional(position: int, function: Function, found: Embedding) -> bool:
    """An assignment is, and so is a write into a tensor whose making has been left out."""
    statement = function.body[position]
    if not statement.targets and not statement.keyword:
        written = leaves(statement.value, Var)[:1]
        return bool(written) and written[0] not in {*found.variables, *function.parameters}
    made = writes(function.body)
    return statement.is_assignment and all(made.count(var) == 1 for var in statement.targets)


class _Unifier:
    """Extends an embedding by one pair of statements."""

    def __init__(self, short: Function, long: Function, found: Embedding) -> None:
        self.variables, self.bypasses = dict(found.variables), dict(found.bypasses)
        self._parameters = long.parameters, short.parameters
        self._left_out = {
            var: statement
            for statement, partner in zip(long.body, found.statements, strict=False)
            if partner is None
            for var in statement.targets
        }
        # Nothing can stand in for a tensor that is written to.
        for effect in (statement for statement in long.body if not statement.targets):
            for var in leaves(effect.value, Var)[:1] if not effect.keyword else ():
                self._left_out.pop(var, None)

    def statements(self, long: Statement, short: Statement) -> bool:
        if long.keyword == short.keyword == "return":
            return self._results(leaves(long.value, Var), leaves(short.value, Var))
        forms = [(s.keyword, s.pattern, len(s.targets), len(s.body)) for s in (long, short)]
        if forms[0] != forms[1] or not self._terms(long.value, short.value):
            return False
        for ours, theirs in zip(long.targets, short.targets, strict=True):
            is_reassigned = theirs in self.variables.values()
            if (ours in self.variables) != is_reassigned:
                return False
            if self.variables.setdefault(ours, theirs) is not theirs:
                return False
        return all(map(self.statements, long.body, short.body))

    def _results(self, long: Sequence[Var], short: Sequence[Var]) -> bool:
        """The longer method may return more, provided that the shorter one computes that too."""
        if len(long) == len(short):
            return all(map(self._bind, long, short))
        return {*short} <= {*map(self.variables.get, long)} and all(map(self.variables.get, long))

    def _terms(self, long: Term, short: Term) -> bool:
        if isinstance(long, Var) and isinstance(short, Var):
            return self._bind(long, short)
        if isinstance(long, Tree) and isinstance(short, Tree):
            return same_head(long, short) and all(map(self._terms, long.children, short.children))
        return long == short or (isinstance(long, Constant) and isinstance(short, Constant))

    def _bind(self, long: Var, short: Var) -> bool:
        """Looks for the shortest way back from `long`, through statements that are left out."""
        paths = [[long]]
        for path in paths:
            var = path[-1]
            is_parameter = var in self._parameters[0] and short in self._parameters[1]
            if self.variables.get(var, short if is_parameter else None) is short:
                self.variables.update(dict.fromkeys(path, short))
                self.bypasses.update(itertools.pairwise(path))
                return True
            if var in self._left_out and var not in self.variables and len(paths) < _LONGEST_BODY:
                paths += [[*path, used] for used in leaves(self._left_out[var].value, Var)]
        return False


def are_compatible(long: Function, embeddings: Sequence[Embedding]) -> bool:
    """Whether one method, with few conditions, can do what all of them do."""
    bypasses = [pair for embedding in embeddings for pair in embedding.bypasses.items()]
    if len(dict(bypasses)) != len(set(bypasses)):
        return False
    runs = list(_runs(long.body, embeddings))
    if sum(not all(presence) for presence, _ in runs) > _MOST_CONDITIONS:
        return False
    # A stand-in is assigned ahead of its condition, so it must be there whatever is left out.
    defined = set(long.parameters)
    for presence, run in runs:
        stand_ins = _stand_ins(run, dict(bypasses), long.body)
        if not defined.issuperset(stand_ins.values()):
            return False
        defined.update(writes(run) if all(presence) else stand_ins)
    return True


def with_conditions(
    body: Sequence[Statement],
    embeddings: Sequence[Embedding],
    condition: Callable[[Presence, Sequence[Statement]], Term],
) -> Iterator[Statement]:
    """`body`, with an ``if`` around each run of statements that some of the methods lack."""
    bypasses = {var: used for embedding in embeddings for var, used in embedding.bypasses.items()}
    for presence, run in _runs(body, embeddings):
        if all(presence):
            yield from run
            continue
        stand_ins = _stand_ins(run, bypasses, body)
        for result, operand in stand_ins.items():
            position = next(at for at, made in enumerate(run, 1) if result in made.targets)
            yield Statement(operand, (result,), source=run[position - 1].source)
            if list(stand_ins.values()).count(operand) == 1:
                run[:position] = substitute_in(run[:position], {operand: result})
        yield Statement(condition(presence, run), keyword="if", body=tuple(run))


def _runs(
    body: Sequence[Statement], embeddings: Sequence[Embedding]
) -> Iterator[tuple[Presence, list[Statement]]]:
    def presence(position: int) -> Presence:
        return tuple(embedding.statements[position] is not None for embedding in embeddings)

    for key, positions in itertools.groupby(range(len(body)), presence):
        yield key, [body[position] for position in positions]


def _stand_ins(
    run: Sequence[Statement], bypasses: Mapping[Var, Var], body: Sequence[Statement]
) -> dict[Var, Var]:
    """For each result of `run` that is read after it, the earlier variable that stands in."""
    made, found = writes(run), {}
    read_later = set(reads(statement for statement in body if statement not in run))
    for result in (var for var in made if var in bypasses and var in read_later):
        operand = bypasses[result]
        while operand in made and operand in bypasses:
            operand = bypasses[operand]
        found[result] = operand
    return found
