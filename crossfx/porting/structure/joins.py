"""Makes dense connections regular, where each layer concatenates all the results before it."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence

import attrs

from crossfx.ir.source import Frame
from crossfx.porting.selection.selector import Step
from crossfx.porting.syntax.terms import LIST, Term, Tree


def with_regular_joins(steps: Sequence[Step]) -> list[Step]:
    return list(_extending(_hoisted(steps)))


def _pieces(step: Step) -> tuple[Term, ...]:
    value = step.statement.value
    joined = value.children[0] if step.op == "concat" and isinstance(value, Tree) else None
    return joined.children if isinstance(joined, Tree) and joined.head == LIST else ()


def _hoisted(steps: Sequence[Step]) -> Iterator[Step]:
    """Calls that start by joining ever more tensors leave that to their caller."""
    openings = {
        step: frame
        for before, step in itertools.pairwise([None, *steps])
        for frame in (step.scope[-1:] if step and _pieces(step) else ())
        if step and isinstance(frame, Frame) and (before is None or frame not in before.scope)
    }
    counts = collections.defaultdict(set)
    for step, frame in openings.items():
        counts[frame.kind].add(len(_pieces(step)))
    for step in steps:
        is_hoisted = step in openings and len(counts[openings[step].kind]) > 2
        if is_hoisted:
            statement = attrs.evolve(step.statement, source=None)
            step = attrs.evolve(step, scope=step.scope[:-1], statement=statement)
        yield step


def _extending(steps: Iterator[Step]) -> Iterator[Step]:
    """``concat([a, b, c])`` after ``ab = concat([a, b])`` becomes ``concat([ab, c])``."""
    joined: dict[object, Term] = {}
    for step in steps:
        pieces, value = _pieces(step), step.statement.value
        if pieces and isinstance(value, Tree):
            setting = step.scope, step.grad_enabled, value.children[1:]
            joined[setting, pieces] = step.statement.targets[0]
            if start := joined.get((setting, pieces[:-1])):
                value = Tree(value.head, (Tree(LIST, (start, pieces[-1])), *value.children[1:]))
                step = attrs.evolve(step, statement=attrs.evolve(step.statement, value=value))
        yield step
