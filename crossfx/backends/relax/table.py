"""The table of rules that turn canonical ops into Relax.

A rule is called as ``rule(emit, *operands, **attributes)``. Tensor operands arrive as Relax
variables, and Python scalars and dims as they are. It returns the result, or a tuple of them, or
None to decline: then the next table is asked, and at last a composite is expanded.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from crossfx.ir.canonical.op import Op
from crossfx.ir.specs import Spec

Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)


@attrs.frozen(eq=False, repr=False)
class PrivateOp(Op):
    """An op that no graph of a user holds. Its result's spec is one of its attributes."""

    @classmethod
    def from_signature(cls, function: Callable[..., Any]) -> PrivateOp:
        return cls(function.__name__, "relax", inspect.signature(function))

    def infer(self, *operands: Any, **attributes: Any) -> Spec:
        return attributes["spec"]


class RuleSet(dict[Op, Rule]):
    def rule(self, *ops: Op) -> Callable[[Function], Function]:
        """Register the decorated function for each of `ops`."""

        def register(function: Function) -> Function:
            for op in ops:
                if op in self:
                    raise ValueError(f"{op} has two rules")
                self[op] = function
            return function

        return register


RULES = RuleSet()
