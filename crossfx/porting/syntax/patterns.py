"""What several terms have in common.

`generalise` is anti-unification: it keeps what the terms share, and asks its caller for something
to put where they differ. Constructor arguments, loops and comprehensions all come from it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import attrs

from crossfx.porting.syntax.terms import (
    Argument,
    Constant,
    Function,
    Statement,
    Term,
    Tree,
    Var,
    expr,
)

# Stands where a value does not matter, as for the arguments of a layer that is left out.
UNUSED = expr("None")

# One term from each of several things that are alike, or None where one lacks it.
Column = Sequence[Term | None]
# Given terms that differ, and how a call passes them, gives the term for all of them.
Hole = Callable[[Column, Argument | None], Term]


def generalise(
    column: Column, hole: Hole, argument: Argument | None = None, *, renames: bool = True
) -> Term:
    """With `renames`, variables are taken to correspond, and the first term's are kept."""
    column = [None if term == UNUSED else term for term in column]
    terms = [term for term in column if term is not None] or [UNUSED]
    first = terms[0]
    if all(term == first or (renames and isinstance(term, Var)) for term in terms):
        return first
    if not isinstance(first, Tree) or not all(same_head(first, term) for term in terms):
        return hole(column, argument)
    arguments = first.head.arguments or ()
    passed = [None] * (len(first.children) - len(arguments)) + list(arguments)
    parts = (
        generalise(children(column, at), hole, how, renames=renames)
        for at, how in enumerate(passed)
    )
    return Tree(first.head, tuple(parts))


def generalise_statements(column: Sequence[Statement | None], hole: Hole) -> Statement:
    first = next(statement for statement in column if statement is not None)
    value = generalise([it.value if it else None for it in column], hole)
    body = tuple(
        generalise_statements([statement and statement.body[at] for statement in column], hole)
        for at in range(len(first.body))
    )
    return attrs.evolve(first, value=value, body=body)


def same_head(first: Term, second: Term) -> bool:
    return (
        isinstance(first, Tree)
        and isinstance(second, Tree)
        and (first.head, len(first.children)) == (second.head, len(second.children))
    )


def children(column: Column, at: int) -> list[Term | None]:
    return [term.children[at] if isinstance(term, Tree) else None for term in column]


def shape(term: Term, number: Callable[[Var], Hashable] = lambda var: "var") -> Hashable:
    """Equal for terms that differ only in their constants."""
    if isinstance(term, Constant) or term == UNUSED:
        return "constant"
    if isinstance(term, Tree):
        return term.head, *(shape(child, number) for child in term.children)
    return number(term) if isinstance(term, Var) else term


def statement_shape(
    statement: Statement, number: Callable[[Var], Hashable] = lambda var: "var"
) -> Hashable:
    return (
        statement.keyword,
        statement.pattern,
        shape(statement.value, number),
        tuple(map(number, statement.targets)),
        tuple(statement_shape(inner, number) for inner in statement.body),
    )


def function_shape(function: Function) -> Hashable:
    """Equal for functions that differ only in their constants and their variables' names."""
    numbers = {parameter: at for at, parameter in enumerate(function.parameters)}
    body = (
        statement_shape(statement, lambda var: numbers.setdefault(var, len(numbers)))
        for statement in function.body
    )
    return len(function.parameters), *body
