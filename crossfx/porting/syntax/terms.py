"""Expressions and statements.

A `Tree` is a template of Python with a hole for each child, so that one traversal serves every
construct. Leaves are constants, variables, and placeholders that later passes resolve.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, TypeAlias, TypeVar

import attrs

from crossfx.ir.dims import Shape, SymDim
from crossfx.ir.source import Source
from crossfx.ir.specs import TensorSpec


@attrs.frozen
class Constant:
    """A constant. `hint` names the parameter that it becomes if it varies between layers."""

    value: object = attrs.field(eq=repr)
    hint: str = attrs.field(default="", eq=False)


@attrs.define(eq=False)
class Var:
    """A variable. It gets its name last; `hint` is the name to fall back on.

    `twin` is the variable that stands for it in a class that several calls share.
    """

    hint: str = ""
    spec: TensorSpec | None = None
    twin: Var | None = attrs.field(default=None, repr=False)

    @property
    def representative(self) -> Var:
        return self.twin.representative if self.twin else self

    @property
    def tensor(self) -> TensorSpec:
        assert self.spec is not None, f"{self.hint} is not a tensor"
        return self.spec

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> str:
        return self.tensor.dtype


@attrs.frozen
class Member:
    """``self.name``, or ``self`` if the name is empty."""

    name: str


@attrs.frozen
class VaryingSize:
    """A size that varies, until it is known which tensor's shape to read it from."""

    dim: SymDim


@attrs.frozen
class Argument:
    """How a call passes one argument. One that equals its `default` is left out."""

    keyword: str = ""
    default: Term | None = None


@attrs.frozen
class Form:
    """A template with ``{}`` for each hole. With `arguments` it is a callee, and they follow."""

    template: str
    arguments: tuple[Argument, ...] | None = None


@attrs.frozen(cache_hash=True)
class Tree:
    head: Form
    children: tuple[Term, ...]


Term: TypeAlias = Constant | Var | Member | VaryingSize | Tree
Keyword: TypeAlias = Literal["", "for", "while", "if", "else", "with", "return"]


@attrs.frozen
class Statement:
    """``targets = value``, a bare `value`, or with a `keyword` a return or a block.

    `pattern` is a template for targets that are nested.
    """

    value: Term
    targets: tuple[Var, ...] = ()
    keyword: Keyword = ""
    body: tuple[Statement, ...] = ()
    source: Source | None = attrs.field(default=None, eq=False)
    pattern: str = ""

    @property
    def is_assignment(self) -> bool:
        return bool(self.targets) and not self.keyword


@attrs.define(eq=False)
class Function:
    """A method or a helper. `names` are those of its parameters, where they are settled.

    The parameters from `first_keyword` on must be passed by name, and `other_keywords` is the one
    that takes the rest. `original_parameters` are those of the forward that it is a port of.
    """

    name: str
    parameters: list[Var]
    body: list[Statement]
    defaults: dict[Var, Term] = attrs.Factory(dict)
    first_keyword: int | None = None
    other_keywords: Var | None = None
    names: Mapping[Var, str] = attrs.Factory(dict)
    original_parameters: tuple[str, ...] = ()


LIST, TUPLE, ITEM = Form("[...]"), Form("(...)"), Form("{}[{}]")
NONE = Constant(None)
# The device that new tensors are made on. Each function that needs it finds its own.
DEVICE = Var("device")


@attrs.frozen
class Defaulted:
    """A keyword argument of `call` that is written only if it differs from `default`."""

    value: object
    default: object


def term(value: object, hint: str = "") -> Term:
    """`value` as a term. Lists and tuples may hold terms and symbolic sizes."""
    if isinstance(value, Constant):
        return Constant(value.value, value.hint or hint)
    if isinstance(value, Var | Member | VaryingSize | Tree):
        return value
    if isinstance(value, SymDim):
        return VaryingSize(value)
    if isinstance(value, list | tuple):
        items = tuple(term(item, hint) for item in value)
        return Tree(LIST if isinstance(value, list) else TUPLE, items)
    return Constant(value, hint)


def expr(template: str, *holes: object) -> Tree:
    return Tree(Form(template), tuple(map(term, holes)))


def call(callee: str, /, *args: object, **keywords: object) -> Tree:
    """A call. The first of `args` fill the holes in `callee`, as in ``call("{}.sum", x, 1)``."""
    arguments = [Argument()] * (len(args) - callee.count("{}"))
    children = list(map(term, args))
    for keyword, value in keywords.items():
        default = term(value.default) if isinstance(value, Defaulted) else None
        arguments.append(Argument(keyword, default))
        children.append(term(value.value if isinstance(value, Defaulted) else value, keyword))
    return Tree(Form(callee, tuple(arguments)), tuple(children))


def item(container: Term, key: object) -> Tree:
    return Tree(ITEM, (container, term(key, "index")))


def subterms(root: Term) -> Iterator[Term]:
    yield root
    if isinstance(root, Tree):
        for child in root.children:
            yield from subterms(child)


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, and after it those in its body."""
    for statement in statements:
        yield statement
        yield from walk(statement.body)


Leaf = TypeVar("Leaf", Constant, Var, Member, VaryingSize)


def leaves(root: Term, kind: type[Leaf]) -> list[Leaf]:
    return [part for part in subterms(root) if isinstance(part, kind)]


def reads(statements: Iterable[Statement]) -> list[Var]:
    """Every use of a variable, in order."""
    return [var for statement in walk(statements) for var in leaves(statement.value, Var)]


def writes(statements: Iterable[Statement]) -> list[Var]:
    return [var for statement in walk(statements) for var in statement.targets]


def map_leaves(function: Callable[[Term], Term], root: Term) -> Term:
    if isinstance(root, Tree):
        return Tree(root.head, tuple(map_leaves(function, child) for child in root.children))
    return function(root)


def substitute(root: Term, replacements: Mapping[Var, Term]) -> Term:
    return map_leaves(
        lambda leaf: replacements.get(leaf, leaf) if isinstance(leaf, Var) else leaf, root
    )


def map_values(function: Callable[[Term], Term], statement: Statement) -> Statement:
    """`statement` with `function` applied to its value, and to each of those in its body."""
    body = tuple(map_values(function, inner) for inner in statement.body)
    return attrs.evolve(statement, value=function(statement.value), body=body)


def substitute_in(
    statements: Iterable[Statement], replacements: Mapping[Var, Term]
) -> list[Statement]:
    """Replaces what the statements read, and not what they assign to."""
    if not replacements:
        return list(statements)
    return [map_values(lambda value: substitute(value, replacements), s) for s in statements]


def is_constant(root: Term) -> bool:
    """Whether it is a literal, or a list or tuple of them."""
    if isinstance(root, Tree):
        return root.head in (LIST, TUPLE) and all(map(is_constant, root.children))
    return isinstance(root, Constant)
