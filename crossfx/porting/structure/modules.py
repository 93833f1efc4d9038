"""The tree of modules that a port has. It mirrors the original's paths."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import attrs

from crossfx.ir.source import path_parts
from crossfx.porting.syntax.names import Names, snake_case
from crossfx.porting.syntax.terms import Member, Term, Tree, Var, expr, item
from crossfx.porting.targets.base import LayerWeight

# A "computed" buffer is not in the checkpoint.
Storage = Literal["module", "parameter", "buffer", "computed"]
_SPARSEST_LIST = 4
_SHORTEST_SERIES = 3


@attrs.frozen
class Original:
    """Names to take from a live layer: its numbers and flags, and its forward's parameters."""

    settings: Mapping[str, object] = attrs.Factory(dict)
    parameters: tuple[str, ...] = ()


@attrs.define(eq=False, repr=False)
class Module:
    """A module or a tensor. `key` is its name in the original, and `name` that in the port.

    `constructor` makes it: built-in layers and tensors have one from the start, and the rest get
    one with their class. `base` is the built-in layer that its class derives from. `weights` are
    what it stores itself, a tensor's under the name "". `var` stands for it in statements.
    """

    key: str = ""
    parent: Module | None = None
    children: dict[str, Module] = attrs.Factory(dict)
    name: str = ""
    kind: str = ""
    storage: Storage = "module"
    constructor: Term | None = None
    base: Tree | None = None
    weights: dict[str, LayerWeight] = attrs.Factory(dict)
    original: Original = attrs.Factory(Original)
    var: Var = attrs.Factory(lambda self: Var(self.key), takes_self=True)

    def at(self, path: str) -> Module:
        """The module at `path` below this one, which is made if need be."""
        module = self
        for key in path_parts(path):
            module = module.children.get(key) or module.add(key)
        return module

    def add(self, key: str) -> Module:
        """A new child, under `key` unless that is taken."""
        key = Names(self.children).claim(key) if key in self.children else key
        self.children[key] = Module(key, self)
        return self.children[key]

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def contains(self, other: Module | None) -> bool:
        while other is not None and other is not self:
            other = other.parent
        return other is self

    @property
    def path(self) -> list[str]:
        return [*self.parent.path, self.name] if self.parent else []

    @property
    def original_path(self) -> str:
        is_nested = self.parent and self.parent.parent
        return f"{self.parent.original_path}.{self.key}" if self.parent and is_nested else self.key

    @property
    def is_list(self) -> bool:
        """Whether its children go by position: all modules, or all parameters."""
        storages = {child.storage for child in self.children.values()}
        is_numbered = all(key.isdecimal() and key == str(int(key)) for key in self.children)
        if not is_numbered or self.base or storages not in ({"module"}, {"parameter"}):
            return False
        # A layer that does nothing leaves a gap, which an Identity fills.
        gaps = self.length - len(self.children)
        return gaps <= (_SPARSEST_LIST * len(self.children) if storages == {"module"} else 0)

    @property
    def series(self) -> tuple[str, int] | None:
        """The stem and the first number, if its children are just ``block1``, ``block2``..."""
        held = list(self.children.values())
        found = (
            re.fullmatch(r"(.*\D)([01])", held[0].name) if len(held) >= _SHORTEST_SERIES else None
        )
        if (
            not found
            or self.base
            or {(it.storage, it.kind) for it in held} != {("module", held[0].kind)}
        ):
            return None
        stem, first = found[1], int(found[2])
        is_regular = [it.name for it in held] == [f"{stem}{first + at}" for at in range(len(held))]
        return (stem, first) if is_regular else None

    @property
    def is_named_by_class(self) -> bool:
        siblings = self.parent.children.values() if self.parent else ()
        return (
            all(
                it.kind and it.key.rstrip("0123456789_") == it.kind.rstrip("0123456789_")
                for it in siblings
                if it.storage == "module"
            )
            and len(self.parent.children if self.parent else ()) > 1
        )

    @property
    def length(self) -> int:
        return max(map(int, self.children)) + 1

    def access(self, descendant: Module) -> Term:
        """How this module's methods refer to one of its descendants."""
        holder = descendant.parent
        if descendant is self or holder is None:
            return Member("")
        if holder.is_list:
            return item(self.access(holder), int(descendant.name))
        if holder is self:
            return Member(descendant.name)
        return expr(f"{{}}.{descendant.name}", self.access(holder))

    def name_children(self, reserved: frozenset[str]) -> None:
        names, is_list = Names({*reserved, *self.weights}), self.is_list
        # Names that need no change go first, and so stay as they are.
        for child in sorted(self.children.values(), key=lambda child: not child.key.isidentifier()):
            # A saved program names its layers after their classes.
            key = snake_case(child.key) if child.is_named_by_class else child.key
            key = f"{key}_" if key in reserved else key
            child.name = child.key if is_list else names.claim(key, "layer")
            child.name_children(reserved)


@attrs.frozen
class Reference:
    """Where the value of a variable is kept: in `module`, from which `read` gets it."""

    module: Module
    read: Callable[[Term], Term] = lambda module: module
