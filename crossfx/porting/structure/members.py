"""One constructor's worth of members, from the members of several instances."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from crossfx.porting.structure import lists
from crossfx.porting.structure.modules import Module
from crossfx.porting.structure.parameters import Parameters
from crossfx.porting.syntax.patterns import Column, children, generalise, same_head, shape
from crossfx.porting.syntax.terms import LIST, NONE, Literal, Term, Tree, call, expr, term
from crossfx.porting.targets.base import Target

IDENTITY = call("nn.Identity")
_SEQUENTIAL = "nn.Sequential(*{})"
_LONGEST_PADDED = 4
# Each says which of at most two terms an item of a list is, by its position.
_PATTERNS: dict[str, Callable[[int], int]] = {
    "alike": lambda position: 0,
    "first apart": lambda position: min(position, 1),
    "alternating": lambda position: position % 2,
}


def container(module: Module, is_chain: bool, target: Target) -> Tree:
    """The built-in list that holds the children of `module`, which have their constructors."""
    held = [module.children.get(str(position)) for position in range(module.length)]
    items = term([child.constructor if child else IDENTITY for child in held])
    if is_chain:
        return expr(_SEQUENTIAL, items)
    holds_parameters = any(child and child.storage == "parameter" for child in held)
    return call("nn.ParameterList" if holds_parameters else target.module_list, items)


def member(column: Column, name: str, parameters: Parameters, absent: Term = NONE) -> Term:
    """What makes the member `name` in every instance, and `absent` in those that lack it."""
    made = [part for part in column if part is not None]
    presence = tuple(part is not None for part in column)
    if not all(same_head(made[0], part) for part in made):
        given = parameters.hole(name)([part or NONE for part in column], None)
        is_plain = all(presence) or absent == NONE
        return given if is_plain else expr("{} if {} is None else {}", absent, given, given)
    merged = _merged(column, name, parameters)
    if all(presence):
        return merged
    return expr("{} if {} else {}", merged, parameters.flag(presence, f"use_{name}"), absent)


def _merged(column: Column, name: str, parameters: Parameters) -> Term:
    first = next(part for part in column if isinstance(part, Tree))
    held = children(column, 0) if len(first.children) == 1 else []
    rows = [
        list(row.children) if isinstance(row, Tree) and row.head == LIST else [] for row in held
    ]
    if not any(rows) or first.head.template == "self.create_parameter":
        return generalise(column, parameters.hole(name))
    pads = first.head.template == _SEQUENTIAL and max(map(len, rows)) <= _LONGEST_PADDED
    lengths = {len(row) for row in rows if row}
    items = _repeated(rows, name, parameters) if len(lengths) > 1 else None
    if items is None and (len(lengths) == 1 or pads):
        items = [
            _item([row[at] if at < len(row) else None for row in rows], rows, name, parameters)
            for at in range(max(lengths))
        ]
    whole = parameters.hole(name or "layers")(held, None) if items is None else term(items)
    return Tree(first.head, (whole,))


def _item(
    column: Column, rows: Sequence[Sequence[Term]], name: str, parameters: Parameters
) -> Term:
    """One item of a list. An instance whose list is too short for it gets an Identity."""
    made = [part for part in column if part is not None and part != IDENTITY]
    if not made:
        return IDENTITY
    role = _role(made[0]) or name or "layer"
    # An instance that lacks the whole list has no say in which items there are.
    is_everywhere = all(part in made or not row for part, row in zip(column, rows, strict=True))
    if is_everywhere and all(same_head(made[0], part) for part in made):
        return _merged(column, name or role, parameters)
    return member([part if part in made else None for part in column], role, parameters, IDENTITY)


def _role(constructor: Term) -> str:
    """What to call an item of a list."""
    if not isinstance(constructor, Tree) or not constructor.head.template.startswith("nn."):
        return "block"
    kind = constructor.head.template.lower()
    roles = (role for role in ("norm", "conv", "pool", "dropout", "linear") if role in kind)
    return next(roles, "block" if constructor.children else "activation")


def _repeated(
    rows: Sequence[Sequence[Term]], name: str, parameters: Parameters
) -> list[Term] | None:
    """Lists of different lengths as a comprehension, if all of them follow one pattern."""
    for pattern, which in _PATTERNS.items():
        if any(row[at] != row[which(at)] for row in rows for at in range(len(row))):
            continue
        columns = [
            [row[at] if at < len(row) else None for row in rows] for at in range(1 + which(1))
        ]
        repeated = columns[1:] if pattern == "first apart" else columns
        # A layer that is passed in cannot be used twice.
        if any(len({shape(part) for part in column if part}) > 1 for column in repeated):
            continue
        if (
            pattern != "alike"
            and max(map(len, rows)) < 3
            and len({*map(shape, max(rows, key=len))}) > 1
        ):
            continue
        made = [
            _item(column, [[part] if part else [] for part in column], name, parameters)
            for column in columns
        ]
        lengths = [Literal(len(row), "depth") if row else None for row in rows]
        depth = parameters.hole(name)(lengths, None)
        if pattern == "first apart":
            return [made[0], lists.comprehension(made[1], expr("{} - 1", depth))]
        element = made[0] if pattern == "alike" else lists.alternating(*made)
        return [lists.comprehension(element, depth)]
    return None
