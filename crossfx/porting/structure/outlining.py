"""Nests the steps by scope, into the calls that the port's methods and helpers will be."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from crossfx.ir.source import Frame, Source
from crossfx.porting.selection.selector import Block, Expansion, Step
from crossfx.porting.structure.modules import Module
from crossfx.porting.syntax.terms import Statement, Term, Var, leaves, reads


@attrs.define(eq=False)
class ModuleCall:
    """One run of a module's forward, or of a helper. `outputs` are what is read after it.

    `statement` is how its caller makes it, once it is known what it calls. `renamed` says what the
    caller then has in place of outputs that a loop has collected into a list. A helper has names
    for its `parameters`.
    """

    owner: Module
    items: list[Item]
    outputs: list[Var]
    source: Source | None = None
    statement: Statement | None = None
    renamed: dict[Var, Term] = attrs.Factory(dict)
    lengths: dict[Term, int] = attrs.Factory(dict)
    parameters: Mapping[Var, str] = attrs.Factory(dict)

    def calls(self) -> Iterator[ModuleCall]:
        """Those that it makes itself."""
        return _calls_among(self.items)


@attrs.frozen
class Nested:
    header: Statement
    items: list[Item]


Item = Statement | ModuleCall | Nested


@attrs.frozen
class Outline:
    """`helpers` stand in for modules, so that the calls of an expanded op have an owner too."""

    root: ModuleCall
    calls: dict[Module, list[ModuleCall]]
    helpers: list[Module]


def outline(steps: Sequence[Step], root: Module, returned: Iterable[Var], no_grad: Term) -> Outline:
    steps = list(_with_no_grad_blocks(steps, no_grad))
    last_read: dict[Var, int] = {}
    for position, step in enumerate(steps):
        headers = [part.header for part in step.scope if isinstance(part, Block)]
        last_read.update(dict.fromkeys(leaves(step.statement.value, Var), position))
        for var in reads(headers):
            last_read[var] = max(last_read.get(var, 0), position)
    last_read.update(dict.fromkeys(returned, len(steps)))
    calls: dict[Module, list[ModuleCall]] = collections.defaultdict(list)
    helpers: dict[str, Module] = {}

    def nest(positions: Iterable[int], depth: int) -> Iterator[Item]:
        for parts, group in itertools.groupby(positions, lambda at: steps[at].scope[depth:][:1]):
            inside = list(group)
            match parts:
                case ():
                    yield from (steps[at].statement for at in inside)
                case (Block(header),):
                    yield Nested(header, list(nest(inside, depth + 1)))
                case (Frame() as frame,):
                    yield called(root.at(frame.path), inside, depth, frame.source)
                case (Expansion(op, source, parameters),):
                    made = called(helpers.setdefault(op, Module(op)), inside, depth, source)
                    made.parameters = parameters
                    yield made

    def called(owner: Module, inside: list[int], depth: int, source: Source | None) -> ModuleCall:
        defined = dict.fromkeys(var for at in inside for var in steps[at].statement.targets)
        outputs = [var for var in defined if last_read.get(var, -1) > inside[-1]]
        calls[owner].append(
            made := ModuleCall(owner, list(nest(inside, depth + 1)), outputs, source)
        )
        return made

    whole = ModuleCall(root, list(nest(range(len(steps)), 0)), [])
    return Outline(whole, calls, list(helpers.values()))


def _with_no_grad_blocks(steps: Sequence[Step], no_grad: Term) -> Iterator[Step]:
    """Each block goes as far out as it can, around every call that is wholly inside it."""
    tracked = {part for step in steps if step.grad_enabled for part in step.scope}

    def outside(step: Step) -> tuple[object, ...] | None:
        if step.grad_enabled:
            return None
        return tuple(itertools.takewhile(tracked.__contains__, step.scope))

    for enclosing, group in itertools.groupby(steps, outside):
        block, depth = Block(Statement(no_grad, keyword="with")), len(enclosing or ())
        for step in group:
            scope = (*step.scope[:depth], block, *step.scope[depth:])
            yield step if enclosing is None else attrs.evolve(step, scope=scope)


def _calls_among(items: Iterable[Item]) -> Iterator[ModuleCall]:
    for entry in items:
        if isinstance(entry, Nested):
            yield from _calls_among(entry.items)
        elif isinstance(entry, ModuleCall):
            yield entry
