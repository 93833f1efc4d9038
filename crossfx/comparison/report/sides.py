"""The two sides of a comparison, and a value for each."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Side(enum.IntEnum):
    """Indexes a `Both`."""

    LEFT = 0
    RIGHT = 1

    @property
    def other(self) -> Side:
        return Side(1 - self)


class Both(NamedTuple, Generic[T]):
    """One value for each model."""

    left: T
    right: T

    @staticmethod
    def of(value_for: Callable[[Side], U]) -> Both[U]:
        return Both(value_for(Side.LEFT), value_for(Side.RIGHT))

    @staticmethod
    def sided(side: int, own: U, other: U) -> Both[U]:
        """With `own` on this side."""
        return Both(other, own) if side else Both(own, other)

    def map(self, function: Callable[[T], U]) -> Both[U]:
        return Both(function(self.left), function(self.right))
