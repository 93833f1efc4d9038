"""Python numbers that depend on symbolic dims, as Paddle's code and the model's see them.

Each passes for an int or a float. A question about its value is proved or becomes a guard, and so
does turning it into a plain number.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Condition, Dim, ShapeEnv, SymDim

# Sizes times such a fraction are exact in float32.
_LARGEST_EXACT_DENOMINATOR = 256


def pinned(dim: Dim) -> int:
    """The example size, with a guard that it is the only one."""
    if isinstance(dim, int):
        return dim
    shapes = ShapeEnv.current()
    size = shapes.example(dim)
    shapes.require(Condition(dim, "==", size))
    return size


def wrap(dim: Any) -> Any:
    return SymbolicInt(dim) if isinstance(dim, SymDim) else dim


class SymbolicNumber:
    """`ratio` is the value as a quotient of dims with a positive divisor, where it is one."""

    ratio: tuple[Dim, Dim] | None

    def as_value(self) -> Value:
        """A float64 tensor of no dimensions."""
        raise NotImplementedError

    def fixed(self) -> int | float:
        """The plain number, under guards."""
        raise NotImplementedError

    def __int__(self) -> int:
        return pinned(_dim(math.trunc(self)))

    def __float__(self) -> float:
        return float(self.fixed())

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __floor__(self) -> Any:
        if self.ratio is None:
            return math.floor(self.fixed())
        return wrap(self.ratio[0] // self.ratio[1])

    def __ceil__(self) -> Any:
        if self.ratio is None:
            return math.ceil(self.fixed())
        return wrap(dims.ceil_divide(*self.ratio))

    def __trunc__(self) -> Any:
        return math.floor(self) if _compare(operator.ge, self, 0) else math.ceil(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.fixed(), digits)

    def __neg__(self) -> Any:
        return _combine(operator.mul, self, -1)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if _compare(operator.ge, self, 0) else -self

    def __deepcopy__(self, memo: object) -> SymbolicNumber:
        return self


class SymbolicInt(SymbolicNumber):
    def __init__(self, dim: SymDim) -> None:
        self.dim = dim
        self.ratio = dim, 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def as_value(self) -> Value:
        return ops.scalar(self.dim, "float64")

    def fixed(self) -> int:
        return pinned(self.dim)

    __index__ = __int__ = fixed

    def __trunc__(self) -> SymbolicInt:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else super().__round__(digits)

    def __repr__(self) -> str:
        return repr(self.dim)


class SymbolicFloat(SymbolicNumber):
    """``function(left, right)``."""

    def __init__(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> None:
        self._function, self._operands = function, (left, right)
        self.ratio = _exact_ratio(function, left, right)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def as_value(self) -> Value:
        left, right = (
            x.as_value() if isinstance(x, SymbolicNumber) else ops.scalar(x, "float64")
            for x in self._operands
        )
        by_name = {operator.floordiv: ops.floor_divide, operator.mod: ops.remainder}
        return by_name.get(self._function, self._function)(left, right)

    def fixed(self) -> float:
        return self._function(*map(fixed, self._operands))

    def __repr__(self) -> str:
        return f"{self._function.__name__}{self._operands}"


def fixed(number: Any) -> Any:
    return number.fixed() if isinstance(number, SymbolicNumber) else number


def maximum(left: Any, right: Any) -> Any:
    """`max`, without a guard if both are whole."""
    if isinstance(left, int) and isinstance(right, int):
        return wrap(dims.maximum(_dim(left), _dim(right)))
    return max(left, right)


def minimum(left: Any, right: Any) -> Any:
    return -maximum(-left, -right)


def _dim(number: Any) -> Dim:
    return number.dim if isinstance(number, SymbolicInt) else int(number)


def _ratio(number: Any) -> tuple[Dim, Dim] | None:
    if isinstance(number, SymbolicNumber):
        return number.ratio
    if math.isfinite(number) and Fraction(number).denominator <= _LARGEST_EXACT_DENOMINATOR:
        return Fraction(number).as_integer_ratio()
    return None


def _exact_ratio(function: Any, left: Any, right: Any) -> tuple[Dim, Dim] | None:
    """Only a last step may round, or floor and ceil could differ from those of the floats."""
    first, second = _ratio(left), _ratio(right)
    if first is None or second is None or not (_is_exact(first) and _is_exact(second)):
        return None
    (a, b), (c, d) = first, second
    if function is operator.truediv:
        return (a * d, b * c) if dims.bounds(c)[0] > 0 else None
    if function is operator.mul:
        return a * c, b * d
    return (function(a * d, c * b), b * d) if function in (operator.add, operator.sub) else None


def _is_exact(ratio: tuple[Dim, Dim]) -> bool:
    return isinstance(ratio[1], int) and ratio[1].bit_count() == 1


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def _combine(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    left, right = _plain(left), _plain(right)
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        return NotImplemented
    if isinstance(left, int) and isinstance(right, int) and function is not operator.truediv:
        if function is not operator.pow:
            return wrap(function(_dim(left), _dim(right)))
        if right >= 0:
            return wrap(dims.product([_dim(left)] * int(right)))
    return SymbolicFloat(function, left, right)


def _compare(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    right = _plain(right)
    if not isinstance(right, int | float):
        return NotImplemented
    first, second = _ratio(left), _ratio(right)
    if second is None and isinstance(left, SymbolicInt) and type(right) is float:
        # A whole number compares alike with everything between the same two whole numbers.
        if not math.isfinite(right):
            return function(0, right)
        second = 2 * math.floor(right) + 1, 2
    if first is None or second is None:
        return function(fixed(left), fixed(right))
    a, b = first[0] * second[1], second[0] * first[1]
    if function in (operator.eq, operator.ne):
        return dims.equal(a, b) == (function is operator.eq)
    return bool(function(a, b))


def _install_operators() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        function = getattr(operator, name)
        setattr(SymbolicNumber, f"__{name}__", lambda a, b, f=function: _combine(f, a, b))
        setattr(SymbolicNumber, f"__r{name}__", lambda a, b, f=function: _combine(f, b, a))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        function = getattr(operator, name)
        setattr(SymbolicNumber, f"__{name}__", lambda a, b, f=function: _compare(f, a, b))
    for name in ("and", "or", "xor", "lshift", "rshift"):
        function = getattr(operator, f"__{name}__")
        setattr(SymbolicInt, f"__{name}__", lambda a, b, f=function: f(a.fixed(), b))
        setattr(SymbolicInt, f"__r{name}__", lambda a, b, f=function: f(b, a.fixed()))


_install_operators()
