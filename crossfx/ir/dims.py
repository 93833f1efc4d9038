"""Sizes that may be symbolic: integer polynomials over symbols, floor division, min and max.

A symbol stands for a size of 0 or more: a named axis of an input, or a count that depends on data
and is known only as the graph runs (``#1``). ``==`` on dims is structural. Questions about values
go through `Condition`. What cannot be proved, the ambient `ShapeEnv` decides and records: as a
guard on the inputs, or as an assertion in the graph if it depends on data.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal, NoReturn, TypeAlias

import attrs

from crossfx.errors import ShapeError

_MOST_TERMS = 4096
_MOST_CASE_SPLITS = 4
_DATA_PREFIX = "#"
# Stands in for each data-dependent size where a framework's shape inference needs a number.
_DATA_EXAMPLE = 120


@attrs.frozen(cache_hash=True)
class Symbol:
    name: str

    def __str__(self) -> str:
        return self.name


@attrs.frozen(cache_hash=True)
class Applied:
    """A factor that is no polynomial."""

    function: Literal["floordiv", "min", "max"]
    left: Dim
    right: Dim

    def __str__(self) -> str:
        if self.function == "floordiv":
            return f"{_grouped(self.left)} // {_grouped(self.right)}"
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Applied
Monomial: TypeAlias = tuple[Atom, ...]


def _arithmetic(function: Callable[[Dim, Dim], Any]) -> tuple[Any, Any]:
    """The forward and reflected methods for `function`, which defer to other operand types."""

    def forward(self: SymDim, other: Any) -> Any:
        return function(self, other) if isinstance(other, int | SymDim) else NotImplemented

    def reflected(self: SymDim, other: Any) -> Any:
        return function(other, self) if isinstance(other, int) else NotImplemented

    return forward, reflected


@attrs.frozen(cache_hash=True, repr=False, order=False)
class SymDim:
    """A sum of products in normal form. A constant is always a plain int instead."""

    terms: tuple[tuple[Monomial, int], ...]

    __add__, __radd__ = _arithmetic(lambda a, b: _add(a, b))
    __sub__, __rsub__ = _arithmetic(lambda a, b: _add(a, -b))
    __mul__, __rmul__ = _arithmetic(lambda a, b: _multiply(a, b))
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _floor_divide(a, b))
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - b * (a // b))
    __lt__, __gt__ = _arithmetic(lambda a, b: Condition(a, "<", b))
    __le__, __ge__ = _arithmetic(lambda a, b: Condition(a, "<=", b))

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __bool__(self) -> bool:
        return bool(Condition(self, "!=", 0))

    def __index__(self) -> NoReturn:
        raise ShapeError(
            f"a fixed size is needed where the size is `{self}`. Make that axis static."
        )

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors = [] if abs(coefficient) == 1 and monomial else [str(abs(coefficient))]
            alone = len(factors) + len(monomial) == 1 and (coefficient > 0 or bool(text))
            for atom in monomial:
                is_quotient = isinstance(atom, Applied) and atom.function == "floordiv"
                factors.append(f"({atom})" if is_quotient and not alone else str(atom))
            signs = (" + ", " - ") if text else ("", "-")
            text += signs[coefficient < 0] + " * ".join(factors)
        return text


Dim: TypeAlias = int | SymDim
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> SymDim:
    return _of(Symbol(name))


def data_symbol(number: int) -> SymDim:
    return symbol(f"{_DATA_PREFIX}{number}")


def symbol_name(dim: Dim) -> str | None:
    """The name of `dim` if it is a bare symbol."""
    atom = _as_atom(dim)
    return atom.name if isinstance(atom, Symbol) else None


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def product(sizes: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, sizes, 1)


FUNCTIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "floordiv": operator.floordiv,
    "min": minimum,
    "max": maximum,
}


def evaluate(
    dim: Dim,
    symbols: Mapping[str, Any],
    functions: Mapping[str, Callable[[Any, Any], Any]] = FUNCTIONS,
) -> Any:
    """`dim` with values for its symbols: ints, other dims, or a backend's own expressions."""
    if isinstance(dim, int):
        return dim

    def value_of(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return symbols[atom.name]
        left, right = (evaluate(side, symbols, functions) for side in (atom.left, atom.right))
        return functions[atom.function](left, right)

    return sum(
        math.prod(map(value_of, monomial), start=coefficient) for monomial, coefficient in dim.terms
    )


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Like `evaluate`, but a symbol that `sizes` lacks stays as it is.

    A divisor of 0 counts as 1, as in compiled code: where that matters, a guard has ruled it out.
    """
    values = {name: sizes.get(name, symbol(name)) for name in symbols_of(dim)}
    return evaluate(dim, values, {**FUNCTIONS, "floordiv": lambda a, b: a // (1 if b == 0 else b)})


def symbols_of(dim: Dim | Condition) -> set[str]:
    if isinstance(dim, Condition):
        return symbols_of(dim.left) | symbols_of(dim.right)
    names = set()
    for monomial in _terms(dim):
        for atom in monomial:
            if isinstance(atom, Symbol):
                names.add(atom.name)
            else:
                names |= symbols_of(atom.left) | symbols_of(atom.right)
    return names


def data_symbols(dim: Dim | Condition) -> set[str]:
    return {name for name in symbols_of(dim) if name.startswith(_DATA_PREFIX)}


def renumbered(text: str) -> str:
    """`text` with its data-dependent symbols numbered in the order in which they occur."""
    numbers: dict[str, int] = {}
    return re.sub(r"#\d+", lambda found: f"#{numbers.setdefault(found[0], len(numbers) + 1)}", text)


def is_data_dependent(dim: Dim | Condition) -> bool:
    return bool(data_symbols(dim))


@functools.lru_cache(maxsize=4096)
def bounds(dim: Dim) -> tuple[float, float]:
    """An interval that holds every value of `dim`."""
    low = high = 0.0
    for monomial, coefficient in _terms(dim).items():
        interval = (float(coefficient), float(coefficient))
        for atom in monomial:
            corners = [a * b if a and b else 0.0 for a in interval for b in _atom_bounds(atom)]
            interval = (min(corners), max(corners))
        low, high = low + interval[0], high + interval[1]
    lows, highs = zip((low, high), _bounds_by_remainder(dim), _bounds_by_cases(dim), strict=True)
    return max(lows), min(highs)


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


def _terms(dim: Dim) -> dict[Monomial, int]:
    if isinstance(dim, SymDim):
        return dict(dim.terms)
    return {(): dim} if dim else {}


@functools.lru_cache(maxsize=4096)
def _order(monomial: Monomial) -> tuple[int, tuple[str, ...]]:
    """Graded lexicographic order, leading term first, as polynomial division needs."""
    return -len(monomial), tuple(map(str, monomial))


def _normalise(terms: Mapping[Monomial, int]) -> Dim:
    kept = sorted((term for term in terms.items() if term[1]), key=lambda term: _order(term[0]))
    if not kept:
        return 0
    return SymDim(tuple(kept)) if kept[0][0] else int(kept[0][1])


def _of(atom: Atom) -> SymDim:
    return SymDim((((atom,), 1),))


def _as_atom(dim: Dim) -> Atom | None:
    match dim:
        case SymDim(terms=[[[atom], 1]]):
            return atom
    return None


def _grouped(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or symbol_name(dim) else f"({dim})"


def _add(a: Dim, b: Dim) -> Dim:
    terms = _terms(a)
    for monomial, coefficient in _terms(b).items():
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return _normalise(terms)


def _multiply(a: Dim, b: Dim) -> Dim:
    if len(_terms(a)) * len(_terms(b)) > _MOST_TERMS:
        raise ShapeError("a size is too intricate an expression. Make some of the axes static.")
    terms: Counter[Monomial] = Counter()
    for left, left_coefficient in _terms(a).items():
        for right, right_coefficient in _terms(b).items():
            terms[tuple(sorted(left + right, key=str))] += left_coefficient * right_coefficient
    return _normalise(terms)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, SymDim):
        exact = _divide_exactly(a, b)
        return _of(Applied("floordiv", a, b)) if exact is None else exact
    if isinstance(a, int):
        return a // b
    if b < 0:
        return _floor_divide(-a, -b)
    terms = _terms(a)
    whole = _normalise({m: c // b for m, c in terms.items() if not m or c % b == 0})
    rest = _terms(a - whole * b)
    common = math.gcd(b, *(c for m, c in rest.items() if m))
    remainder, b = _normalise({m: c // common for m, c in rest.items()}), b // common
    if isinstance(remainder, int):
        return whole + remainder // b
    offset = _terms(remainder).get((), 0)
    inner = _as_atom(remainder - offset)
    if isinstance(inner, Applied) and inner.function == "floordiv" and bounds(inner.right)[0] >= 0:
        return whole + (inner.left + offset * inner.right) // (inner.right * b)
    return whole + _of(Applied("floordiv", remainder, b))


def _divide_exactly(a: Dim, b: SymDim) -> Dim | None:
    divisor, divisor_coefficient = b.terms[0]
    quotient: Dim = 0
    while isinstance(a, SymDim):
        monomial, coefficient = a.terms[0]
        if Counter(divisor) - Counter(monomial) or coefficient % divisor_coefficient:
            return None
        factors = tuple((Counter(monomial) - Counter(divisor)).elements())
        step = _normalise({factors: coefficient // divisor_coefficient})
        quotient, a = quotient + step, a - step * b
    return quotient if a == 0 else None


def _extreme(function: Literal["min", "max"], a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b) if function == "min" else max(a, b)
    for small, large in ((a, b), (b, a)):
        if Condition(small, "<=", large).prove():
            return small if function == "min" else large
    left, right = sorted((a, b), key=str)
    return _of(Applied(function, left, right))


def _bounds_by_remainder(dim: Dim) -> tuple[float, float]:
    """Takes ``b * (a // b)`` as `a` less a remainder, so that it cancels against other terms."""
    for monomial, coefficient in _terms(dim).items():
        match monomial:
            case (Applied("floordiv", dividend, int(divisor)) as quotient,):
                rest = dim - coefficient * _of(quotient)
                low, high = bounds(rest * divisor + coefficient * dividend)
                lost = coefficient * (divisor - 1)
                low, high = low - max(lost, 0), high - min(lost, 0)
                return (
                    low if math.isinf(low) else -(-low // divisor),
                    high if math.isinf(high) else high // divisor,
                )
    return -math.inf, math.inf


def _bounds_by_cases(dim: Dim) -> tuple[float, float]:
    """Takes a min or max as each of its operands in turn, so that it cancels against others."""
    extremes = [
        (monomial[0], coefficient)
        for monomial, coefficient in _terms(dim).items()
        if len(monomial) == 1
        if isinstance(monomial[0], Applied) and monomial[0].function != "floordiv"
    ]
    if not 0 < len(extremes) <= _MOST_CASE_SPLITS:
        return -math.inf, math.inf
    atom, coefficient = extremes[0]
    cases = (bounds(dim + coefficient * (side - _of(atom))) for side in (atom.left, atom.right))
    lows, highs = zip(*cases, strict=True)
    pick = min if (atom.function == "min") == (coefficient > 0) else max
    return pick(lows), pick(highs)


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return 0, math.inf
    (low, high), (other_low, other_high) = bounds(atom.left), bounds(atom.right)
    if atom.function != "floordiv":
        pick = min if atom.function == "min" else max
        return pick(low, other_low), pick(high, other_high)
    if low < 0 or other_low < 0:
        return -math.inf, math.inf
    least = low // other_high if 0 < other_high < math.inf else 0
    return least, high if math.isinf(high) else high // max(other_low, 1)
