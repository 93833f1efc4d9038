"""Arithmetic on Python numbers that depend on symbolic sizes, or on a tensor's element.

A whole number that follows from sizes is a dim, and a comparison of those a `Condition`. Anything
else is kept as an expression, which can still be computed in the graph. Code that needs the plain
number *specialises* it: it gets the example's, and the graph gets a guard.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import attrs

from crossfx.errors import TraceError
from crossfx.frontends.common.location import TraceLocation
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.dims import Condition, Dim, ShapeEnv, SymDim
from crossfx.ir.nest import Function
from crossfx.ir.proxy import BRANCH_REMEDY


class NeedsSymbolicShapes(BaseException):
    """A trace that builds no canonical graph met a data-dependent size, and must start again."""


@attrs.frozen
class ScalarExpr:
    """``function(*operands)`` where that is no dim and no comparison of dims: ``n ** -0.5``."""

    function: Function
    operands: tuple[Number, ...]


@attrs.frozen(eq=False)
class TensorItem:
    """What ``.item()`` gives. It holds functions, since a nest would take a tensor apart.

    `read` is None while no canonical graph is being built. `source` gives the fake tensor.
    """

    kind: type
    read: Callable[[], Value] | None
    source: Callable[[], Any] = object


Symbolic: TypeAlias = SymDim | Condition | ScalarExpr | TensorItem
Number: TypeAlias = int | float | Symbolic
Ratio: TypeAlias = tuple[Dim, Dim]

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ON_DIMS: dict[Function, Function] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    **{f: f for f in (operator.neg, operator.lt, operator.le, operator.gt, operator.ge)},
    operator.eq: lambda a, b: Condition(a, "==", b),
    operator.ne: lambda a, b: Condition(a, "!=", b),
    operator.abs: lambda a: dims.maximum(a, -a),
    min: dims.minimum,
    max: dims.maximum,
}
_ON_VALUES: dict[Function, Function] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)},
    **{f: f for f in (operator.neg, operator.abs)},
    operator.floordiv: lambda a, b: ops.floor_divide(a, ops.nonzero_divisor(b)),
    operator.mod: lambda a, b: ops.remainder(a, ops.nonzero_divisor(b)),
    float: lambda a: a,
    min: ops.minimum,
    max: ops.maximum,
    math.sqrt: ops.sqrt,
    math.floor: ops.floor,
    math.ceil: ops.ceil,
    math.trunc: ops.trunc,
    round: ops.round,
}
_ROUNDINGS: dict[Function, Callable[[Dim, Dim], Dim]] = {
    math.floor: operator.floordiv,
    math.ceil: dims.ceil_divide,
    math.trunc: lambda a, b: a // b if a >= 0 else -(-a // b),
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_DTYPES = {bool: "bool", int: "int64", float: "float64"}


def apply(function: Function, *operands: Any) -> Number:
    """``function(*operands)``, as a plain number or a dim where it is one."""
    if not any(isinstance(operand, Symbolic) for operand in operands):
        return function(*operands)
    first, last, kinds = operands[0], operands[-1], set(map(kind_of, operands))
    if function in _DIVISIONS and not items_in(last) and specialise(apply(operator.eq, last, 0)):
        raise ZeroDivisionError("division by zero")
    if function is operator.pos or (kinds == {int} and function in (*_ROUNDINGS, round)):
        return first if len(operands) == 1 else function(*map(specialise, operands))
    if all(isinstance(operand, int | SymDim) for operand in operands):
        if function in _ON_DIMS:
            return _ON_DIMS[function](*operands)
        if function is operator.pow and isinstance(last, int) and last >= 0:
            return dims.product([first] * last)
    if function in _ROUNDINGS and (ratio := exact_ratio(first)):
        return _ROUNDINGS[function](*ratio)
    if function in COMPARISONS and (sides := _comparable(first, last)):
        return apply(function, *sides)
    if function is operator.not_ and isinstance(first, Condition):
        return first.negated()
    if function in (min, max) and len(kinds) > 1 and not any(map(items_in, operands)):
        # Which operand wins decides whether the result is an int.
        is_last = specialise(apply(operator.lt if function is min else operator.gt, last, first))
        return last if is_last else first
    return ScalarExpr(function, operands)


def kind_of(number: Number) -> type:
    """The type that the plain number has: bool, int or float."""
    if not isinstance(number, ScalarExpr):
        kinds: dict[type, type] = {SymDim: int, Condition: bool}
        return (
            number.kind if isinstance(number, TensorItem) else kinds.get(type(number), type(number))
        )
    function, operands = number.function, number.operands
    if function in (*COMPARISONS, operator.not_):
        return bool
    if function in (*_ROUNDINGS, round) and len(operands) == 1:
        return int
    found = set(map(kind_of, operands))
    is_fraction = function is operator.pow and example(operands[1]) < 0
    if float in found or is_fraction or function in (operator.truediv, float, math.sqrt):
        return float
    return bool if found == {bool} and function in (operator.and_, operator.or_) else int


def items_in(number: object) -> list[TensorItem]:
    if isinstance(number, ScalarExpr):
        return [item for operand in number.operands for item in items_in(operand)]
    return [number] if isinstance(number, TensorItem) else []


def depends_on_data(number: object) -> bool:
    if isinstance(number, ScalarExpr):
        return any(map(depends_on_data, number.operands))
    is_size = isinstance(number, SymDim | Condition) and dims.is_data_dependent(number)
    return is_size or isinstance(number, TensorItem)


def example(number: Number) -> Any:
    """The value at the example's sizes. A tensor's element has none, and 1 stands in."""
    if items_in(number):
        return kind_of(number)(1)
    match number:
        case SymDim():
            return ShapeEnv.current().example(number)
        case Condition():
            return Condition(example(number.left), number.relation, example(number.right)).holds({})
        case ScalarExpr():
            return number.function(*map(example, number.operands))
    return number


def specialise(number: Any) -> Any:
    """The value at the example's sizes, and a guard that it stays so."""
    match number:
        case SymDim() if dims.is_data_dependent(number):
            refuse(f"a plain number is needed where the size `{number}` depends on the data")
        case SymDim():
            dims.equal(number, example(number))
        case Condition():
            return bool(number)
        case ScalarExpr(function=operator.and_, operands=(a, b)) if kind_of(number) is bool:
            return specialise(a) and specialise(b)
        case ScalarExpr(function=operator.or_, operands=(a, b)) if kind_of(number) is bool:
            return specialise(a) or specialise(b)
        case ScalarExpr():
            return number.function(*map(specialise, number.operands))
        case TensorItem():
            refuse("a Python branch or a setting needs a tensor's data, which a trace lacks")
    return example(number)


def prove(truth: Number) -> bool | None:
    """True or False if that is so for every size, and otherwise None."""
    if isinstance(truth, Condition):
        return truth.prove()
    if isinstance(truth, ScalarExpr) and truth.function in (operator.and_, operator.or_):
        decisive = truth.function is operator.or_
        verdicts = set(map(prove, truth.operands))
        return decisive if decisive in verdicts else None if None in verdicts else not decisive
    return None if isinstance(truth, Symbolic) else bool(truth)


def as_dim(number: Number) -> Dim:
    """A whole number as a size. What depends on data gets a symbol, and must not be negative."""
    resolved = with_sizes(number)
    return resolved if isinstance(resolved, SymDim) else specialise(resolved)


def dim_or_plain(leaf: object) -> Any:
    """For the edge of a canonical graph: dims stay symbolic, and other numbers cannot."""
    if isinstance(leaf, SymDim) or not isinstance(leaf, Symbolic):
        return leaf
    return specialise(leaf)


def with_sizes(number: Number) -> Any:
    """`number` with a data-dependent size for each whole number in it that depends on data."""
    if not depends_on_data(number):
        return number
    is_whole = kind_of(number) is int
    if isinstance(number, ScalarExpr):
        operands = number.operands
        if not is_whole or all(kind_of(operand) is int for operand in operands):
            return apply(number.function, *map(with_sizes, operands))
    if not is_whole or isinstance(number, SymDim):
        return number
    if any(item.read is None for item in items_in(number)):
        raise NeedsSymbolicShapes
    return Builder.current().once(number, lambda: ops.size_from(as_value(number)))


def as_value(number: Number) -> Value:
    """A tensor of no dimensions, with the precision of Python's own numbers."""
    dtype = _DTYPES[kind_of(number)]
    if isinstance(number, TensorItem):
        assert number.read is not None
        return ops.cast(ops.reshape(number.read(), shape=()), dtype=dtype)
    is_rounded = isinstance(number, ScalarExpr) and number.function is round and dtype != "int64"
    if not isinstance(number, ScalarExpr) or number.function not in _ON_VALUES or is_rounded:
        return ops.scalar(number if isinstance(number, SymDim) else specialise(number), dtype)
    is_whole = dtype == "int64" and float not in map(kind_of, number.operands)
    operands = (
        ops.cast(as_value(x), dtype=dtype if is_whole else "float64") for x in number.operands
    )
    return ops.cast(_ON_VALUES[number.function](*operands), dtype=dtype)


def exact_ratio(number: Number, limit: int = 1024) -> Ratio | None:
    """`number` as a fraction, if floating point cannot move it across a whole number.

    So only the last step may round. Those before it must give a multiple of 1 / `limit`, which is
    a power of two.
    """
    if isinstance(number, float):
        is_exact = abs(number) < 2**31 and (number * limit).is_integer()
        return number.as_integer_ratio() if is_exact else None
    if not isinstance(number, ScalarExpr):
        return (number, 1) if isinstance(number, int | SymDim) else None
    match number.function, [exact_ratio(operand, limit) for operand in number.operands]:
        case function, [(a, b)] if function in (float, operator.neg):
            return a if function is float else -a, b
        case function, [(a, int(b)), (c, int(d))] if limit % b == limit % d == 0:
            if function in (operator.add, operator.sub):
                return function(a * (max(b, d) // b), c * (max(b, d) // d)), max(b, d)
            if function is operator.mul:
                return a * c, b * d
            if function is operator.truediv and dims.bounds(c)[0] >= 0:
                return a * d, b * c
    return None


@contextlib.contextmanager
def guarding_errors(place: TraceLocation, sizes: Callable[[], Sequence[Dim]]) -> Iterator[None]:
    """For one call, whose operands have the symbolic `sizes`.

    If it fails, a model that catches the error takes a way that other sizes might not take.
    """
    try:
        yield
    except Exception as error:
        if place.refusal is None and sizes():
            cause = f"a call on sizes that vary raised {type(error).__name__}: {error}"
            remedy = "Check the inputs. If the model catches that error, make those axes static."
            place.refusal = TraceError.at(cause, remedy, place.module_path, place.source)
        raise


def refuse(cause: str, remedy: str = BRANCH_REMEDY) -> NoReturn:
    place = TraceLocation.current()
    if place is None:
        raise TraceError(f"{cause}\n{remedy}")
    place.refuse(cause, remedy)


def _comparable(left: Number, right: Number) -> tuple[Dim, Dim] | None:
    """Two dims that compare as the numbers do."""

    def ratio(number: Number, other: Number) -> Ratio | None:
        is_fraction = isinstance(number, float) and math.isfinite(number) and number % 1 != 0
        if is_fraction and isinstance(other, SymDim):
            # A whole number compares alike with everything between the same two whole numbers.
            return 2 * math.floor(example(number)) + 1, 2
        return exact_ratio(number)

    first, second = ratio(left, right), ratio(right, left)
    return first and second and (first[0] * second[1], second[0] * first[1])
