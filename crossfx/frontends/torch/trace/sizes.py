"""The numbers that a model reads off a traced tensor's shape. Arithmetic on them is recorded."""

from __future__ import annotations

import math
from typing import Any, Protocol

import torch

from crossfx.frontends.common import scalars
from crossfx.frontends.common.scalars import Number
from crossfx.frontends.common.scalars.faces import ModelNumber, TrackedNumber
from crossfx.frontends.torch.fake import numbers
from crossfx.ir.nest import Arguments, Function
from crossfx.ir.node import Node

# Python's own functions would specialise a SymInt when the graph is replayed.
_SYM_FUNCTIONS: dict[Function, Function] = {
    max: torch.sym_max,
    min: torch.sym_min,
    float: torch.sym_float,
    math.sqrt: torch.sym_sqrt,
}


class ArithmeticRecorder(Protocol):
    def derive(self, function: Function, operands: Arguments, number: Number) -> Any:
        """The result of ``function(*operands)``, which is `number`, for the model to go on with."""

    def record_effect(self, function: Function, args: Arguments) -> None: ...


class TracedNumber(TrackedNumber):
    """A size, or what is computed from sizes. `written` is the node that computes it."""

    written: Node
    tracer: ArithmeticRecorder

    def derive(self, function: Function, operands: Arguments, result: Number) -> Any:
        return self.tracer.derive(_SYM_FUNCTIONS.get(function, function), operands, result)

    def unwrap(self, operand: object) -> object:
        return numbers.from_symint(super().unwrap(operand))


class _StaticInt(TracedNumber, int):
    pass


class _StaticFloat(TracedNumber, float):
    pass


class _Symbolic(TracedNumber, ModelNumber):
    pass


class _SymbolicInt(_Symbolic, torch.SymInt):
    pass


class _SymbolicFloat(_Symbolic, torch.SymFloat):
    pass


def traced_number(number: Number, written: Node, tracer: ArithmeticRecorder) -> TracedNumber:
    traced: TracedNumber
    if isinstance(number, scalars.Symbolic):
        node = numbers.SymNode(number)
        traced = (_SymbolicInt if node.is_int() else _SymbolicFloat)(node)
    else:
        traced = _StaticInt(number) if isinstance(number, int) else _StaticFloat(number)
    traced.number, traced.written, traced.tracer = number, written, tracer
    return traced


for _builtin, _function in _SYM_FUNCTIONS.items():
    setattr(_Symbolic, f"__sym_{_builtin.__name__}__", lambda *x, f=_builtin: x[0].operate(f, *x))
