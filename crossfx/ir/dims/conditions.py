"""Questions about sizes, and the environment that decides and records those it cannot prove."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Literal, TypeAlias

import attrs

from crossfx.errors import ShapeError
from crossfx.ir.dims.expressions import (
    Dim,
    bounds,
    data_symbols,
    evaluate,
    is_data_dependent,
    substitute,
    symbol,
)

# Stands in for each data-dependent size where a framework's shape inference needs a number.
_DATA_EXAMPLE = 120
_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
Relation: TypeAlias = Literal["==", "!=", "<", "<="]


@attrs.frozen
class Condition:
    """A statement about dims. Taking its truth may record a guard."""

    left: Dim
    relation: Relation = attrs.field(validator=attrs.validators.in_(_RELATIONS))
    right: Dim

    def prove(self) -> bool | None:
        """True or False if that holds for every size, and None if it is not known to."""
        low, high = bounds(self.left - self.right)
        verdicts = {
            _RELATIONS[self.relation](difference, 0)
            for difference in (low, high, min(max(0, low), high))
        }
        return verdicts.pop() if len(verdicts) == 1 else None

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return _RELATIONS[self.relation](evaluate(self.left, sizes), evaluate(self.right, sizes))

    def substituted(self, sizes: Mapping[str, Dim]) -> Condition:
        return Condition(substitute(self.left, sizes), self.relation, substitute(self.right, sizes))

    def negated(self) -> Condition:
        if self.relation in ("==", "!="):
            return Condition(self.left, "!=" if self.relation == "==" else "==", self.right)
        return Condition(self.right, "<=" if self.relation == "<" else "<", self.left)

    def __bool__(self) -> bool:
        proved = self.prove()
        return ShapeEnv.current(self).decide(self) if proved is None else proved

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


def equal(a: Dim, b: Dim) -> bool:
    """Whether two dims have the same value. Records a guard if that depends on the sizes."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return a == b or bool(Condition(a, "==", b))


def provably_equal(a: Dim, b: Dim) -> bool | None:
    return Condition(a, "==", b).prove()


def expect(truth: object) -> bool:
    """``bool(truth)`` for a requirement. One that depends on data is left to the run to check."""
    if isinstance(truth, Condition) and is_data_dependent(truth) and truth.prove() is None:
        ShapeEnv.current(truth).require(truth)
        return True
    return bool(truth)


def failure_message(condition: Condition) -> str:
    """For a run in which an assertion about data-dependent sizes does not hold."""
    names = " and ".join(sorted(data_symbols(condition)))
    return (
        f"the trace holds only when {condition}, and this input's data gives {names} another size. "
        "Run the model eagerly on such inputs, or branch with cond."
    )


_ambient: ContextVar[ShapeEnv | None] = ContextVar("crossfx_shapes", default=None)


@attrs.define(eq=False)
class ShapeEnv:
    """The example size of each symbol, and the guards under which a graph is right.

    Each guard maps to the place that needs it. `place` is stamped on new ones. `assert_in_graph`
    is offered each condition that depends on data, and says whether it took it. `asserted` has
    those that it took. `branches` are the guards that the model's own Python code asked for.
    """

    examples: dict[str, int] = attrs.Factory(dict)
    guards: dict[Condition, str] = attrs.Factory(dict)
    place: Callable[[], str] = attrs.field(default=str, repr=False)
    assert_in_graph: Callable[[Condition], bool] | None = attrs.field(default=None, repr=False)
    asserted: frozenset[Condition] = frozenset()
    branches: frozenset[Condition] = frozenset()

    @staticmethod
    def current(asking: object = "a condition") -> ShapeEnv:
        env = _ambient.get()
        if env is None:
            raise ShapeError(f"`{asking}` depends on the sizes. Use its .prove() or .holds(sizes).")
        return env

    @contextlib.contextmanager
    def activate(self) -> Iterator[ShapeEnv]:
        token = _ambient.set(self)
        try:
            yield self
        finally:
            _ambient.reset(token)

    def decide(self, condition: Condition) -> bool:
        """The truth of `condition` at the example sizes, which is then required."""
        if not is_data_dependent(condition):
            verdict = condition.holds(self.examples)
        elif known := self.asserted & {condition, condition.negated()}:
            verdict = condition in known
        else:
            verdict = _holds_in_general(condition)
        self.require(condition if verdict else condition.negated())
        return verdict

    def require(self, condition: Condition) -> None:
        if condition.prove() is True or condition in self.guards or condition in self.asserted:
            return
        if (
            is_data_dependent(condition)
            and self.assert_in_graph
            and self.assert_in_graph(condition)
        ):
            self.asserted |= {condition}
        else:
            self.guards[condition] = self.place()

    def example(self, dim: Dim) -> int:
        return evaluate(dim, dict.fromkeys(data_symbols(dim), _DATA_EXAMPLE) | self.examples)

    def copy(self) -> ShapeEnv:
        return ShapeEnv(dict(self.examples), dict(self.guards), branches=self.branches)


def _holds_in_general(condition: Condition) -> bool:
    """The answer that suits most data, for a shape rule's question about a data-dependent size.

    Rules ask whether a size is 0, 1 or negative to find a special case, and anything else because
    they require it.
    """
    above_one = {name: symbol(name) + 2 for name in data_symbols(condition)}
    if (verdict := condition.substituted(above_one).prove()) is not None:
        return verdict
    if condition.relation in ("<", "<="):
        return condition.right not in (0, 1)
    is_special = condition.left in (0, 1) or condition.right in (0, 1)
    return is_special == (condition.relation == "!=")
