"""The normal form of a size, its value for given symbols, and its bounds."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

import attrs

from crossfx.errors import ShapeError

if TYPE_CHECKING:
    from crossfx.ir.dims.conditions import Condition, Relation

_MOST_TERMS = 4096
_MOST_CASE_SPLITS = 4
_DATA_PREFIX = "#"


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

    def forward(self: SymDim, other: object) -> Any:
        return function(self, other) if isinstance(other, int | SymDim) else NotImplemented

    def reflected(self: SymDim, other: object) -> Any:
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
    __lt__, __gt__ = _arithmetic(lambda a, b: _compare(a, "<", b))
    __le__, __ge__ = _arithmetic(lambda a, b: _compare(a, "<=", b))

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __bool__(self) -> bool:
        return bool(_compare(self, "!=", 0))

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
    if not isinstance(dim, int | SymDim):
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


def renumbered(text: str, numbers: dict[str, int]) -> str:
    """`text` with its data-dependent symbols numbered in the order in which they occur.

    `numbers` holds those met so far, so that several texts can share one numbering.
    """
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


def _compare(left: Dim, relation: Relation, right: Dim) -> Condition:
    from crossfx.ir.dims.conditions import Condition  # It imports this module.

    return Condition(left, relation, right)


def _terms(dim: Dim) -> dict[Monomial, int]:
    if isinstance(dim, SymDim):
        return dict(dim.terms)
    return {(): dim} if dim else {}


@functools.lru_cache(maxsize=4096)
def _sort_key(part: Atom | Dim) -> str:
    """#9 comes before #10, so that an expression keeps its order when its sizes are renumbered."""
    text = str(part)
    return re.sub(r"(?<=#)\d+", lambda n: n[0].zfill(9), text) if _DATA_PREFIX in text else text


def _order(monomial: Monomial) -> tuple[int, tuple[str, ...]]:
    """Graded lexicographic order, leading term first, as polynomial division needs."""
    return -len(monomial), tuple(map(_sort_key, monomial))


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
            monomial = tuple(sorted(left + right, key=_sort_key))
            terms[monomial] += left_coefficient * right_coefficient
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
        if bounds(small - large)[1] <= 0:
            return small if function == "min" else large
    left, right = sorted((a, b), key=_sort_key)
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
