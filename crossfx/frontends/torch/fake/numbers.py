"""Symbolic numbers as Torch takes them: a SymInt, SymFloat or SymBool around our own node."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from crossfx.frontends.common.scalars import (
    Number,
    ScalarExpr,
    Symbolic,
    apply,
    depends_on_data,
    example,
    items_in,
    kind_of,
    prove,
    specialise,
    with_sizes,
)
from crossfx.ir.dims import Condition, SymDim, expect
from crossfx.ir.nest import Function

SYM_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
SymNumber = torch.SymInt | torch.SymFloat | torch.SymBool


def to_symint(number: Number) -> Any:
    """`number` as Torch takes it. A plain one stays as it is."""
    if not isinstance(number, Symbolic):
        return number
    node = SymNode(number)
    return {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}[node.pytype](node)


def from_symint(value: object) -> Any:
    """The number behind a SymInt, SymFloat or SymBool. Anything else is returned as it is."""
    return value.node.number if isinstance(value, SYM_TYPES) else value


def _operation(function: Function) -> Callable[..., SymNode]:
    return lambda *nodes: SymNode(apply(function, *(node.number for node in nodes)))


class SymNode:
    """What a SymInt, SymFloat or SymBool defers to, from Python and from C++."""

    _hint = constant = None

    def __init__(self, number: Number) -> None:
        self.number = number
        self.pytype = kind_of(number)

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
    sym_not = _operation(operator.not_)
    sym_min = _operation(min)
    sym_max = _operation(max)
    sym_float = _operation(float)
    sym_sqrt = _operation(math.sqrt)
    floor = _operation(math.floor)
    ceil = _operation(math.ceil)
    trunc = _operation(math.trunc)

    def round(self, digits: int | None = None) -> SymNode:
        return SymNode(apply(round, self.number, *([] if digits is None else [digits])))

    def sym_ite(self, then: SymNode, otherwise: SymNode) -> SymNode:
        return then if self._specialise() else otherwise

    def sym_sum(self, nodes: list[SymNode]) -> SymNode:
        return functools.reduce(SymNode.add, nodes)

    def _wrap(self, number: Number) -> SymNode:
        return SymNode(number)

    def _specialise(self, *place: object) -> Any:
        # Torch asks about a tensor's element only where it takes that for a size.
        return specialise(with_sizes(self.number) if self.is_bool() else self.number)

    wrap_int = wrap_float = wrap_bool = _wrap
    int_ = bool_ = guard_int = guard_float = guard_bool = guard_size_oblivious = _specialise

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
        return not depends_on_data(self.number)

    def maybe_as_int(self) -> int | None:
        return self.number if isinstance(self.number, int) else None

    def expect_true(self, *place: object) -> bool:
        match self.number:
            case ScalarExpr(function=operator.and_, operands=parts):
                return all(SymNode(part).expect_true() for part in parts)
            case Condition():
                return expect(self.number)
        # Torch bounds an index this way, which the op that takes it checks at run time.
        return bool(items_in(self.number)) or specialise(self.number)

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
