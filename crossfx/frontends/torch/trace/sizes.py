"""The numbers that a model reads off a traced tensor's shape. Arithmetic on them is recorded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from crossfx.frontends.torch.fake import numbers
from crossfx.ir.dims import SymDim
from crossfx.ir.node import Node


class Tracer(Protocol):
    def derive(self, function: Callable[..., Any], operands: tuple[Any, ...], number: Any) -> Any:
        """The result of ``function(*operands)``, which is `number`, for the model to go on with."""


class TracedNumber:
    """`number` is the value, perhaps symbolic, and `written` is the node that computes it."""

    number: Any
    written: Node
    tracer: Tracer

    def __reduce__(self) -> tuple[Any, ...]:
        value = numbers.pin(self.number)
        return type(value), (value,)

    def __deepcopy__(self, memo: Any) -> TracedNumber:
        return self


class _StaticInt(TracedNumber, int):
    pass


class _StaticFloat(TracedNumber, float):
    pass


class _Symbolic(TracedNumber):
    """Whatever needs a plain number gets the example's, under a guard."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.node.pytype  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        return self != 0

    def __float__(self) -> float:
        return float(numbers.pin(self.number))

    def __int__(self) -> int:
        return int(numbers.pin(self.number))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(numbers.pin(self.number), dtype)

    def __hash__(self) -> int:
        raise TypeError(f"the size `{self}` varies, so it cannot be a key. Make that axis static")

    def __format__(self, format_spec: str) -> str:
        return format(numbers.example(self.number), format_spec) if format_spec else repr(self)


class _SymbolicInt(_Symbolic, torch.SymInt):
    pass


class _SymbolicFloat(_Symbolic, torch.SymFloat):
    pass


def traced_number(number: Any, written: Node, tracer: Tracer) -> TracedNumber:
    traced: TracedNumber
    if isinstance(number, numbers.SYMBOLIC):
        node = numbers.SymNode(number)
        traced = (_SymbolicInt if node.is_int() else _SymbolicFloat)(node)
    else:
        traced = _StaticInt(number) if isinstance(number, int) else _StaticFloat(number)
    traced.number, traced.written, traced.tracer = number, written, tracer
    return traced


def _number(operand: Any) -> Any:
    if isinstance(operand, TracedNumber):
        return operand.number
    return operand.item() if isinstance(operand, np.number) else numbers.reveal(operand)


def _method(function: Callable[..., Any], reflected: bool = False, in_graph: Any = None) -> Any:
    def method(self: TracedNumber, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        values = [_number(operand) for operand in operands]
        if not all(isinstance(value, (int, float, *numbers.SYMBOLIC)) for value in values):
            return NotImplemented
        result = numbers.apply(function, *values)
        if not isinstance(result, SymDim) and type(numbers.example(result)) not in (int, float):
            return numbers.pin(result)
        return self.tracer.derive(in_graph or function, operands, result)

    return method


def _install() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        setattr(TracedNumber, f"__{name}__", _method(getattr(operator, name)))
        setattr(TracedNumber, f"__r{name}__", _method(getattr(operator, name), reflected=True))
    unary: list[Any] = [operator.neg, operator.abs, round, math.floor, math.ceil, math.trunc]
    for function in unary:
        setattr(TracedNumber, f"__{function.__name__}__", _method(function))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(_Symbolic, f"__{name}__", _method(getattr(operator, name)))
    helpers: dict[str, Any] = {
        "sym_max": max,
        "sym_min": min,
        "sym_float": float,
        "sym_sqrt": math.sqrt,
    }
    for name, function in helpers.items():
        setattr(_Symbolic, f"__{name}__", _method(function, in_graph=getattr(torch, name)))


_install()
