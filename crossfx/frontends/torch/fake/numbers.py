"""Python numbers that depend on symbolic sizes, and their disguise as Torch's SymInt family."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import attrs
import torch

from crossfx.ir import dims
from crossfx.ir.dims import Condition, Dim, ShapeEnv, SymDim

if TYPE_CHECKING:
    from crossfx.frontends.torch.fake.tensor import Fake


@attrs.frozen
class Formula:
    """``function(*operands)`` where that is no dim and no comparison of dims: ``n ** -0.5``."""

    function: Callable[..., Any]
    operands: tuple[Number, ...]


@attrs.frozen(eq=False)
class Datum:
    """The element of a tensor that Torch unpacks to pass it on, as in ``x.clamp(max=t)``.

    `refuse` raises the error for code that needs to know it.
    """

    tensor: Fake
    refuse: Callable[[], NoReturn]


Number: TypeAlias = bool | int | float | SymDim | Condition | Formula | Datum
SYMBOLIC = (SymDim, Condition, Formula, Datum)
DISGUISES = (torch.SymInt, torch.SymFloat, torch.SymBool)

_ON_DIMS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    **{f: f for f in (operator.neg, operator.lt, operator.le, operator.gt, operator.ge)},
    **dict.fromkeys((operator.pos, math.floor, math.ceil, math.trunc, round), lambda a: a),
    operator.eq: lambda a, b: Condition(a, "==", b),
    operator.ne: lambda a, b: Condition(a, "!=", b),
    operator.abs: lambda a: dims.maximum(a, -a),
    min: dims.minimum,
    max: dims.maximum,
}
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ROUNDINGS: dict[Callable[..., Any], Callable[[Dim, Dim], Dim]] = {
    math.floor: operator.floordiv,
    math.ceil: dims.ceil_divide,
    math.trunc: lambda a, b: a // b if a >= 0 else -(-a // b),
}


def apply(function: Callable[..., Any], *operands: Any) -> Number:
    """``function(*operands)``, as a plain number or a dim where it is one."""
    if not any(isinstance(operand, SYMBOLIC) for operand in operands):
        return function(*operands)
    if all(isinstance(operand, int | SymDim) for operand in operands):
        if function in _ON_DIMS:
            return _ON_DIMS[function](*operands)
        if function is operator.pow and isinstance(operands[1], int) and operands[1] >= 0:
            return dims.product([operands[0]] * operands[1])
    if function in _ROUNDINGS and (ratio := _exact_ratio(operands[0])):
        return _ROUNDINGS[function](*ratio)
    if function in _COMPARISONS and all(ratios := list(map(_exact_ratio, operands))):
        (a, b), (c, d) = ratios  # type: ignore[misc]
        return apply(function, a * d, c * b)
    if function is operator.not_ and isinstance(operands[0], Condition):
        return operands[0].negated()
    return Formula(function, operands)


def example(number: Any) -> Any:
    """The value at the example's sizes. A Datum has none, and any one of its type stands in."""
    match number:
        case SymDim():
            return ShapeEnv.current().example(number)
        case Condition():
            return number.holds(ShapeEnv.current().examples)
        case Formula():
            return number.function(*map(example, number.operands))
        case Datum():
            dtype = number.tensor.example.dtype
            return 1.0 if dtype.is_floating_point else False if dtype == torch.bool else 0
    return number


def pin(number: Any) -> Any:
    """The value at the example's sizes, and a guard that it stays so."""
    match number:
        case SymDim():
            dims.equal(number, example(number))
        case Condition():
            return bool(number)
        case Formula(function=operator.and_, operands=(a, b)) if _is_truth(a):
            return pin(a) and pin(b)
        case Formula(function=operator.or_, operands=(a, b)) if _is_truth(a):
            return pin(a) or pin(b)
        case Formula():
            return number.function(*map(pin, number.operands))
        case Datum():
            number.refuse()
    return example(number)


def as_dim(number: Number) -> Dim:
    return number if isinstance(number, SymDim) else pin(number)


def prove(truth: Any) -> bool | None:
    """True or False if that is so for every size, and otherwise None."""
    if isinstance(truth, Condition):
        return truth.prove()
    if isinstance(truth, Formula) and truth.function in (operator.and_, operator.or_):
        decisive = truth.function is operator.or_
        verdicts = set(map(prove, truth.operands))
        return decisive if decisive in verdicts else None if None in verdicts else not decisive
    return None if isinstance(truth, SYMBOLIC) else bool(truth)


def data_in(number: Any) -> list[Datum]:
    if isinstance(number, Formula):
        return [datum for operand in number.operands for datum in data_in(operand)]
    return [number] if isinstance(number, Datum) else []


def disguise(number: Any) -> Any:
    """`number` as Torch takes it."""
    if not isinstance(number, SYMBOLIC):
        return number
    node = SymNode(number)
    return {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}[node.pytype](node)


def reveal(value: Any) -> Any:
    """The number behind a SymInt, SymFloat or SymBool. Anything else is returned as it is."""
    return value.node.number if isinstance(value, DISGUISES) else value


def _is_truth(number: Number) -> bool:
    return isinstance(example(number), bool)


def _exact_ratio(number: Number) -> tuple[Dim, Dim] | None:
    """`number` as a fraction, if floating point cannot move it across a whole number."""

    def exact(operand: Number) -> tuple[Dim, Dim] | None:
        if isinstance(operand, Formula) and operand.function is float:
            return exact(operand.operands[0])
        if isinstance(operand, float) and (operand * 1024).is_integer():
            return operand.as_integer_ratio()
        return (operand, 1) if isinstance(operand, int | SymDim) else None

    if not isinstance(number, Formula) or number.function not in (operator.mul, operator.truediv):
        return exact(number)
    left, right = map(exact, number.operands)
    if left is None or right is None:
        return None
    numerator, denominator = right if number.function is operator.mul else right[::-1]
    return (left[0] * numerator, left[1] * denominator) if denominator > 0 else None


def _operation(function: Callable[..., Any]) -> Callable[..., SymNode]:
    return lambda *nodes: SymNode(apply(function, *(node.number for node in nodes)))


class SymNode:
    """What a SymInt, SymFloat or SymBool defers to, from Python and from C++."""

    _hint = constant = None

    def __init__(self, number: Number, pytype: type | None = None) -> None:
        self.number = number
        self.pytype = pytype or type(example(number))

    add = _operation(operator.add)
    sub = _operation(operator.sub)
    mul = _operation(operator.mul)
    mod = _operation(operator.mod)
    neg = _operation(operator.neg)
    pos = _operation(operator.pos)
    abs = _operation(operator.abs)
    floordiv = int_floordiv = _operation(operator.floordiv)
    truediv = int_truediv = float_truediv = _operation(operator.truediv)
    pow = float_pow = pow_by_natural = _operation(operator.pow)
    eq = _operation(operator.eq)
    ne = _operation(operator.ne)
    lt = _operation(operator.lt)
    le = _operation(operator.le)
    gt = _operation(operator.gt)
    ge = _operation(operator.ge)
    sym_and = _operation(operator.and_)
    sym_or = _operation(operator.or_)
    sym_ite = _operation(lambda condition, a, b: a if condition else b)
    sym_not = _operation(operator.not_)
    sym_min = _operation(min)
    sym_max = _operation(max)
    sym_float = _operation(float)
    sym_sqrt = _operation(math.sqrt)
    floor = _operation(math.floor)
    ceil = _operation(math.ceil)
    trunc = _operation(math.trunc)

    def _wrap(self, number: Number) -> SymNode:
        return SymNode(number)

    def _pin(self, *place: object) -> Any:
        return pin(self.number)

    wrap_int = wrap_float = wrap_bool = _wrap
    int_ = bool_ = guard_int = guard_float = guard_bool = guard_size_oblivious = _pin

    def clone(self) -> SymNode:
        return self

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_nested_int(self) -> bool:
        return False

    def is_constant(self) -> bool:
        return isinstance(self.number, int)

    def has_hint(self) -> bool:
        return not data_in(self.number)

    def maybe_as_int(self) -> int | None:
        return self.number if isinstance(self.number, int) else None

    def expect_true(self, *place: object) -> bool:
        # Torch bounds an index this way, which the op that takes it checks at run time.
        return bool(data_in(self.number)) or pin(self.number)

    # Torch asks these to choose a shortcut, and the other way is right for every size.
    def guard_or_false(self, *place: object) -> bool:
        return prove(self.number) is True

    def guard_or_true(self, *place: object) -> bool:
        return prove(self.number) is not False

    statically_known_true = guard_or_false

    # Torch's Python helpers put the same questions to `shape_env`, about `expr`.
    shape_env = expr = property(lambda self: self)

    def evaluate_sym_node(self, node: SymNode, size_oblivious: bool, fallback_value: bool) -> bool:
        return self.guard_or_true() if fallback_value else self.guard_or_false()

    def _maybe_evaluate_static(self, expr: SymNode) -> bool | None:
        return prove(self.number)

    @property
    def hint(self) -> Any:
        return example(self.number)

    def _graph_repr(self) -> Any:
        return f"{self.number}" if isinstance(self.number, SymDim) else f"{self.hint}"

    str = _graph_repr
