"""Loop rerolling: a run of statements that repeats becomes a ``for``.

Between one iteration and the next, a variable may be the same, be local, or be what the iteration
before has made. A subscript may count up, which makes the loop run over that list.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Hashable, Mapping, Sequence

import attrs

from crossfx.porting.syntax.patterns import same_head, statement_shape
from crossfx.porting.syntax.terms import (
    ITEM,
    Constant,
    Member,
    Statement,
    Term,
    Tree,
    Var,
    call,
    expr,
    item,
    reads,
    substitute_in,
    subterms,
    term,
    writes,
)

_LONGEST_BODY = 24
_FEWEST_ITERATIONS = 3


class _Irregular(Exception):
    """The iterations differ in a way that a loop cannot express."""


@attrs.define
class Roller:
    """`lengths` are those of the lists that are known. `renamed` grows with each value that a loop
    collects into a list, and so do the lengths.
    """

    lengths: dict[Term, int]
    renamed: dict[Var, Term]

    def roll(self, statements: Sequence[Statement], outputs: Sequence[Var]) -> list[Statement]:
        """`outputs` are the variables that are read after `statements`."""
        counts = collections.Counter(writes(statements))
        rest, done = list(statements), []
        shapes = [
            statement_shape(s)
            if s.is_assignment and all(counts[var] == 1 for var in s.targets)
            else object()
            for s in rest
        ]
        while rest:
            found = self._best_loop(rest, shapes, outputs)
            if found is None or self._is_out_of_step(found, rest, shapes, outputs):
                first = rest.pop(0)
                del shapes[0]
                if first.keyword == "with":
                    body = self.roll(first.body, [*outputs, *reads(rest)])
                    first, rest = (
                        attrs.evolve(first, body=(*body,)),
                        substitute_in(rest, self.renamed),
                    )
                done.append(first)
                continue
            done += found.statements()
            self.renamed |= found.renamed
            self.lengths |= dict.fromkeys(found.collected.values(), found.count)
            rest, shapes = substitute_in(rest[found.size :], found.renamed), shapes[found.size :]
        return done

    def _is_out_of_step(
        self,
        loop: _Loop,
        statements: list[Statement],
        shapes: list[Hashable],
        outputs: Sequence[Var],
    ) -> bool:
        """Whether it starts within what the original's loop did, just because that looks alike."""
        starts = range(1, loop.size // loop.count)
        later = (self._best_loop(statements[at:], shapes[at:], outputs) for at in starts)
        return any(it and it.size >= loop.size and it.disorder < loop.disorder for it in later)

    def _best_loop(
        self, statements: list[Statement], shapes: list[Hashable], outputs: Sequence[Var]
    ) -> _Loop | None:
        """The loop that covers most of the start of `statements`."""
        candidates = []
        for period in range(1, min(_LONGEST_BODY, len(shapes)) + 1):
            count = 1
            while shapes[count * period : (count + 1) * period] == shapes[:period]:
                count += 1
            candidates += [(period, n) for n in range(1 if period == 1 else 2, count + 1)]
        for period, count in sorted(candidates, key=lambda pair: (-pair[0] * pair[1], pair[0])):
            iterations = [statements[at * period : (at + 1) * period] for at in range(count)]
            if not statements[0].is_assignment or not self._is_worth_a_loop(iterations):
                continue
            try:
                return _Loop(
                    iterations, {*outputs, *reads(statements[period * count :])}, self.lengths
                )
            except _Irregular:
                continue
        return None

    def _is_worth_a_loop(self, iterations: list[list[Statement]]) -> bool:
        """A short list of layers is looped over too, so that its class serves for longer ones."""
        lists = [
            part.children[0]
            for statement in iterations[0]
            for part in subterms(statement.value)
            if isinstance(part, Tree) and part.head == ITEM and part.children[1] == Constant(0)
        ]
        is_whole = any(self.lengths.get(base) == len(iterations) for base in lists)
        return is_whole or len(iterations) >= _FEWEST_ITERATIONS


class _Loop:
    """The body is the last iteration's, whose variables are the ones that later statements read."""

    def __init__(
        self, iterations: list[list[Statement]], read_later: set[Var], lengths: Mapping[Term, int]
    ) -> None:
        self.count, self.size = len(iterations), sum(map(len, iterations))
        self._lengths = lengths
        self._made = [writes(iteration) for iteration in iterations]
        self._places = {
            var: (turn, at) for turn, made in enumerate(self._made) for at, var in enumerate(made)
        }
        self._sequences: dict[Term, Var] = {}
        # For the place of a result and the value that stands in for it at first, its variable.
        self._carried: dict[tuple[int, Term], Var] = {}
        self._body = [
            attrs.evolve(column[-1], value=self._merged([statement.value for statement in column]))
            for column in zip(*iterations, strict=True)
        ]
        if self.count == 1:
            self._carry_the_first_operand()
        if not self._carried and not any(map(_is_a_list, self._sequences)):
            raise _Irregular
        self.collected: dict[int, Var] = {}
        self.renamed: dict[Var, Term] = {}
        carried = {at for at, _ in self._carried}
        for at, column in enumerate(zip(*self._made, strict=True)):
            if not read_later.isdisjoint(column[:-1] if at in carried else column):
                if at not in carried and self.count > 1 and read_later.isdisjoint(column[:-1]):
                    continue
                results = self.collected[at] = Var("outputs")
                kept = column[:-1] if at in carried and len(column) == 1 else column
                self.renamed |= {var: item(results, turn) for turn, var in enumerate(kept)}

    @property
    def disorder(self) -> tuple[int, int]:
        """How many values it carries, and how often its body goes back to an earlier line."""
        lines = [statement.source.line for statement in self._body if statement.source]
        return len(self._carried), sum(a > b for a, b in itertools.pairwise(lines))

    def _merged(self, column: Sequence[Term]) -> Term:
        first, last = column[0], column[-1]
        places = [self._places.get(part) if isinstance(part, Var) else None for part in column]
        if places[-1] is not None:
            at = places[-1][1]
            if places == [(turn, at) for turn in range(self.count)]:
                return last
            if places == [None, *((turn, at) for turn in range(self.count - 1))]:
                return self._carried.setdefault((at, first), Var(self._made[-1][at].hint))
            raise _Irregular
        if isinstance(first, Tree) and all(same_head(first, part) for part in column):
            if first.head == ITEM and (sequence := self._sequence(column)):
                return self._sequences.setdefault(sequence, Var(_element_hint(sequence)))
            columns = zip(
                *(part.children for part in column if isinstance(part, Tree)), strict=True
            )
            return Tree(first.head, tuple(map(self._merged, columns)))
        if all(part == first for part in column):
            return first
        if isinstance(first, Constant) and type(start := first.value) is int:
            bounds = (start, start + self.count)
            if first.hint == "index" and list(column) == [*map(Constant, range(*bounds))]:
                return self._sequences.setdefault(call("range", *bounds[not start :]), Var("step"))
        if all(isinstance(part, Var) for part in column) and not any(places):
            hint = last.hint if isinstance(last, Var) else ""
            return self._sequences.setdefault(term(tuple(column)), Var(hint or "feature"))
        raise _Irregular

    def _sequence(self, column: Sequence[Term]) -> Term | None:
        """The part of a list that the subscripts in `column` run through."""
        trees = [part for part in column if isinstance(part, Tree)]
        base, start = trees[0].children
        if base not in self._lengths or not isinstance(start, Constant):
            return None
        first, length = start.value, self._lengths[base]
        if not isinstance(first, int) or (self.count == 1 and length > 1):
            return None
        if trees != [item(base, first + turn) for turn in range(self.count)]:
            return None
        end = first + self.count
        if base == Member("") and self.count < length:
            base = call("list", base)  # A slice of a subclass would call its constructor.
        if end < length:
            return expr("{}[{}:{}]", base, first, end) if first else expr("{}[:{}]", base, end)
        return expr("{}[{}:]", base, first) if first else base

    def _carry_the_first_operand(self) -> None:
        """A single layer is taken to be the start of a chain."""
        (statement,) = self._body
        match statement.value:
            case Tree(head, (Var() as layer, operand, *others)) if head.arguments:
                if layer in self._sequences.values() and len(statement.targets) == 1:
                    carried = self._carried[0, operand] = Var()
                    value = Tree(head, (layer, carried, *others))
                    self._body = [attrs.evolve(statement, value=value)]
                    return
        raise _Irregular

    def statements(self) -> list[Statement]:
        made, body = self._made[-1], list(self._body)
        ahead = [Statement(term([]), (results,)) for results in self.collected.values()]
        behind = [Statement(call("{}.append", v, made[at])) for at, v in self.collected.items()]
        reused: set[int] = set()
        for (at, initial), carried in self._carried.items():
            position = next(n for n, s in enumerate(body) if made[at] in s.targets)
            # One variable will do, unless the old value is still read once the new one is made.
            if at in reused or carried in reads(body[position + 1 :]):
                behind.append(Statement(made[at], (carried,)))
            else:
                reused.add(at)
                body, carried = substitute_in(body, {carried: made[at]}), made[at]
            ahead.append(Statement(initial, (carried,), source=body[position].source))
        sequences = list(self._sequences)
        if len(sequences) > 1:
            over: Term = call("zip", *sequences, strict=True)
        else:
            over = sequences[0] if sequences else call("range", Constant(self.count, "repeats"))
        targets = tuple(self._sequences.values()) or (Var(),)
        return [*ahead, Statement(over, targets, "for", (*body, *behind))]


def _is_a_list(sequence: Term) -> bool:
    """As opposed to a tuple of variables that is put together for the loop."""
    return any(isinstance(part, Member) for part in subterms(sequence))


def _element_hint(sequence: Term) -> str:
    names = [part.name for part in subterms(sequence) if isinstance(part, Member)]
    if not names:
        return "feature"
    name = names[0].removesuffix("_list")
    is_plural = name.endswith("s") and len(name) > 2 and name != "features"
    return re.sub(r"(?<=ch|sh|ss)es$|s$", "", name) if is_plural else "layer"
