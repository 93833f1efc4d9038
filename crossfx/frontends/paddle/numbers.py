"""Symbolic numbers as Paddle's own Python code sees them."""

from __future__ import annotations

from typing import Any

from crossfx.frontends.common import scalars
from crossfx.frontends.common.scalars import Number
from crossfx.frontends.common.scalars.faces import SymbolicNumber
from crossfx.ir.nest import Arguments, Function


class SymbolicScalar(SymbolicNumber):
    """Passes for an int or a float on the evaluator, where no arithmetic is recorded."""

    def __init__(self, number: Number) -> None:
        self.number = number

    def derive(self, function: Function, operands: Arguments, result: Number) -> Any:
        return wrap(result)

    def decide(self, function: Function, operands: Arguments, truth: Number) -> bool:
        """Paddle's code asks about a tensor's element only where it takes that for a size."""
        return scalars.specialise(scalars.with_sizes(truth))


def wrap(number: Number) -> Any:
    return SymbolicScalar(number) if isinstance(number, scalars.Symbolic) else number


def unwrap(value: object) -> Any:
    return value.number if isinstance(value, SymbolicScalar) else value


def maximum(left: object, right: object) -> Any:
    """`max`, without a guard."""
    return wrap(scalars.apply(max, unwrap(left), unwrap(right)))


def minimum(left: object, right: object) -> Any:
    return wrap(scalars.apply(min, unwrap(left), unwrap(right)))
