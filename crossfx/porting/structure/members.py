"""One constructor's worth of members, from the members of several instances."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

import attrs

from crossfx.porting.structure import lists
from crossfx.porting.structure.modules import Module
from crossfx.porting.structure.parameters import Parameters
from crossfx.porting.syntax.names import snake_case
from crossfx.porting.syntax.patterns import Column, children, generalise, same_head, shape
from crossfx.porting.syntax.terms import (
    LIST,
    NONE,
    Constant,
    Defaulted,
    Statement,
    Term,
    Tree,
    Var,
    call,
    expr,
    term,
)
from crossfx.porting.targets.base import Target

IDENTITY = call("nn.Identity")
_SEQUENTIAL = "nn.Sequential(*{})"
_LISTS = ("nn.Sequential", "nn.ModuleList", "nn.LayerList", "nn.ParameterList")
_LONGEST_ALIGNED = 8
# With more items under conditions, a list reads better passed in whole.
_MOST_OPTIONAL = 3
_LONGEST_ROLE = 12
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
    return call("nn.ParameterList" if holds_parameters else target.word("nn.ModuleList"), items)


def series(modules: Sequence[Module], parameters: Parameters, target: Target) -> list[Statement]:
    """The loop that adds the children of `modules`, which are numbered from a stem."""
    stems, starts = zip(*(module.series or ("", 0) for module in modules), strict=True)
    held = ([child.constructor for child in module.children.values()] for module in modules)
    made = _merged([call("nn.ModuleList", layers) for layers in held], "layer", parameters)
    stem = generalise([Constant(stem, "prefix") for stem in stems], parameters.hole(""))
    layers, number, layer = Var("layers"), Var("number"), Var("layer")
    if isinstance(stem, Var):
        name = expr("f'{{{}}}{{{}}}'", stem, number)
    else:
        name = expr(f"f'{stems[0]}{{{{{{}}}}}}'", number)
    add = Statement(call(f"self.{target.word('add_module')}", name, layer))
    numbered = call("enumerate", layers, start=Defaulted(starts[0], 0))
    return [
        Statement(children([made], 0)[0] or NONE, (layers,)),
        Statement(numbered, (number, layer), "for", (add,)),
    ]


@attrs.frozen(repr=False)
class _Class:
    """A layer's class as a constant, which unlike a layer can be passed on to several blocks."""

    name: str

    def __repr__(self) -> str:
        return self.name


def member(column: Column, name: str, parameters: Parameters) -> Term:
    """What makes the member `name` in every instance, and None in those that lack it."""
    merged, presence = _merged(column, name, parameters), tuple(map(bool, column))
    if all(presence) or isinstance(merged, Var):
        return merged
    return expr("{} if {} else None", merged, _condition(merged, presence, name, parameters))


def _condition(made: Term, presence: tuple[bool, ...], name: str, parameters: Parameters) -> Term:
    """A layer or a class that is passed in needs no flag: None stands for its absence."""
    given = made.children[0] if isinstance(made, Tree) and made.head.template == "{}" else made
    if isinstance(given, Var):
        return expr("{} is not None", given)
    return parameters.flag(presence, f"use_{name.strip('_')}")


def _merged(column: Column, name: str, parameters: Parameters) -> Term:
    made = [part for part in column if isinstance(part, Tree)]
    first = made[0]
    if not all(same_head(first, part) for part in made):
        if not all(map(_takes_nothing, made)):
            return parameters.hole(name)([part or NONE for part in column], None)
        classes = [Constant(part and _Class(_callee(part)), "activation") for part in column]
        return call("{}", parameters.hole(name)(classes, None))
    held = children(column, 0) if len(first.children) == 1 else []
    rows = [[*row.children] if isinstance(row, Tree) and row.head == LIST else [] for row in held]
    if not any(rows) or not first.head.template.startswith(_LISTS):
        return generalise(column, parameters.hole(name))
    items = _repeated(rows, name, parameters) or _aligned(rows, name, parameters)
    return Tree(first.head, (term(items) if items else parameters.hole("layers")(held, None),))


def _callee(constructor: Term) -> str:
    return constructor.head.template if isinstance(constructor, Tree) else ""


def _takes_nothing(constructor: Tree) -> bool:
    arguments = constructor.head.arguments
    return arguments is not None and [*constructor.children] == [it.default for it in arguments]


def _aligned(
    rows: Sequence[Sequence[Term]], name: str, parameters: Parameters
) -> list[Term] | None:
    """The longest list, in which each item that a shorter one lacks is conditional."""
    longest = max(rows, key=len)
    is_regular = len({tuple(map(shape, row)) for row in rows if row}) == 1
    if len(longest) > _LONGEST_ALIGNED and not is_regular:
        return None
    spread = [_spread(row, longest) for row in rows]
    columns = list(zip(*spread, strict=True))
    # An instance that lacks the whole list has no say in which items there are.
    presences = [tuple(bool(x or not row) for x, row in zip(c, rows, strict=True)) for c in columns]
    if sum(not all(presence) for presence in presences) > _MOST_OPTIONAL:
        return None
    items, roles = [], list(map(_role, longest))
    for role, column, presence in zip(roles, columns, presences, strict=True):
        is_telling = role != "block" and roles.count(role) == 1
        made = _merged(column, role if is_telling or not name else name, parameters)
        if not all(presence):
            made = expr("*([{}] if {} else [])", made, _condition(made, presence, role, parameters))
        items.append(made)
    return items


def _spread(row: Sequence[Term], longest: Sequence[Term]) -> list[Term | None]:
    """`row`, with gaps where they make it most like `longest`."""

    def likeness(places: Sequence[int]) -> int:
        return sum(_likeness(part, longest[at]) for part, at in zip(row, places, strict=True))

    best = max(itertools.combinations(range(len(longest)), len(row)), key=likeness)
    return [row[best.index(at)] if at in best else None for at in range(len(longest))]


def _likeness(first: Term, second: Term) -> int:
    if not isinstance(first, Tree) or not isinstance(second, Tree) or not same_head(first, second):
        return 0
    arguments = zip(first.head.arguments or (), first.children, second.children, strict=False)
    return 100 + sum((a == how.default) == (b == how.default) for how, a, b in arguments)


def _role(constructor: Term) -> str:
    """What to call an item of a list."""
    kind = _callee(constructor)
    if not kind.startswith("nn."):
        words = snake_case(kind).split("_") if kind.isidentifier() else ["block"]
        if len(kind) <= _LONGEST_ROLE:
            return "_".join(words)
        # SqueezeExcitation is known as SE, and Conv2dNormActivation as a conv.
        return words[0][0] + words[1][0] if len(words) == 2 else re.split(r"\d", words[0])[0]
    roles = (role for role in ("norm", "conv", "pool", "dropout", "linear") if role in kind.lower())
    return next(roles, "block" if kind.startswith(_LISTS) else "activation")


def _repeated(
    rows: Sequence[Sequence[Term]], name: str, parameters: Parameters
) -> list[Term] | None:
    """Lists of different lengths as a comprehension, if all of them follow one pattern."""
    longest = max(rows, key=len)
    if len({len(row) for row in rows if row}) == 1:
        return None
    for pattern, which in _PATTERNS.items():
        if any(row[at] != row[which(at)] for row in rows for at in range(len(row))):
            continue
        columns = [[row[at] if row[at:] else None for row in rows] for at in range(1 + which(1))]
        repeated = columns[1:] if pattern == "first apart" else columns
        # A layer that is passed in cannot be used twice.
        passes_layers = any(len({*map(shape, filter(None, column))}) > 1 for column in repeated)
        if passes_layers or (len(longest) < 3 and len({*map(_callee, longest)}) > 1):
            continue
        made = [_merged(column, name or "block", parameters) for column in columns]
        lengths = [Constant(len(row), "depth") if row else None for row in rows]
        depth = parameters.hole(name)(lengths, None)
        if pattern == "first apart":
            return [made[0], lists.comprehension(made[1], expr("{} - 1", depth))]
        element = made[0] if pattern == "alike" else lists.alternating(*made)
        return [lists.comprehension(element, depth)]
    return None
