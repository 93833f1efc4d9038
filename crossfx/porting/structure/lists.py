"""Lists whose items are alike, as comprehensions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from crossfx.porting.syntax.patterns import Column, generalise, shape
from crossfx.porting.syntax.terms import (
    ITEM,
    LIST,
    TUPLE,
    Argument,
    Constant,
    Term,
    Tree,
    Var,
    call,
    expr,
    is_constant,
    leaves,
    subterms,
)

INDEX = expr("i")
_SHORTEST_RUN = 3


class _NoRuleFits(Exception):
    """The items follow no simple rule."""


def comprehension(element: Term, count: Term) -> Term:
    """To stand among the items of a list."""
    counter = "i" if INDEX in subterms(element) else "_"
    return expr(f"*[{{}} for {counter} in range({{}})]", element, count)


def alternating(even: Term, odd: Term) -> Term:
    def either(column: Column) -> Term:
        return expr("{} if {} % 2 else {}", column[1], INDEX, column[0])

    return _generalised([even, odd], either)


def compressed(root: Term, lengths: Mapping[Term, int]) -> Term:
    """`root` with a comprehension for each run of items. `lengths` are those of list variables."""
    if not isinstance(root, Tree) or is_constant(root):
        return root
    items = [compressed(child, lengths) for child in root.children]
    if root.head not in (LIST, TUPLE):
        return Tree(root.head, tuple(items))
    parts: list[Term] = []
    while items:
        count, part = _longest_run(items, lengths)
        parts.append(part)
        del items[:count]
    if len(parts) == 1 and isinstance(parts[0], Tree) and parts[0].head.template == "*{}":
        (whole,) = parts[0].children
        return whole if root.head == LIST else call("tuple", whole)
    return Tree(root.head, tuple(parts))


def _longest_run(items: Sequence[Term], lengths: Mapping[Term, int]) -> tuple[int, Term]:
    first = items[0]
    if isinstance(first, Tree) and first.head == ITEM and first.children[0] in lengths:
        whole, count = first.children[0], lengths[first.children[0]]
        if list(items[:count]) == [Tree(ITEM, (whole, Constant(at))) for at in range(count)]:
            return count, expr("*{}", whole)
    alike = next((at for at, it in enumerate(items) if _form(it) != _form(first)), len(items))
    lists = [part for part in leaves(first, Var) if part in lengths]
    is_layer = (
        isinstance(first, Tree) and first.head.arguments is not None and not leaves(first, Var)
    )
    fewest = 2 if lists or (is_layer and alike == len(items)) else _SHORTEST_RUN
    if not isinstance(first, Tree) or INDEX in subterms(first) or first.head.template[0] == "*":
        return 1, first
    for count in range(alike, fewest - 1, -1):
        try:
            element = _generalised(items[:count], lambda column: _rule(column, bool(lists)))
        except _NoRuleFits:
            continue
        whole_lists = [part for part in lists if lengths[part] == count]
        size = call("len", whole_lists[0]) if whole_lists else Constant(count, "depth")
        return count, comprehension(element, size)
    return 1, first


def _form(term: Term) -> object:
    return shape(term, lambda var: var)


def _generalised(items: Sequence[Term], rule: Callable[[Column], Term]) -> Term:
    def hole(column: Column, argument: Argument | None) -> Term:
        return rule(column)

    return generalise(items, hole, renames=False)


def _rule(column: Column, is_subscript: bool) -> Term:
    """A constant as a function of its position, if it counts up or alternates."""
    values = [part.value if isinstance(part, Constant) else None for part in column]
    start, is_long = values[0], len(values) > _SHORTEST_RUN
    if isinstance(start, int) and isinstance(second := values[1], int) and second > start:
        is_regular = values == [start + at * (second - start) for at in range(len(values))]
        if is_regular and (is_subscript or is_long or (start, second, len(values)) == (0, 1, 3)):
            steps = INDEX if second == start + 1 else expr("{} * {}", second - start, INDEX)
            return expr("{} + {}", start, steps) if start else steps
    if is_long and all(part == column[at % 2] for at, part in enumerate(column)):
        return expr("{} if {} % 2 else {}", column[1], INDEX, column[0])
    raise _NoRuleFits
