"""The table of rules that turn canonical ops into Relax.

A rule is called as ``rule(emit, *operands, **attributes)``. Tensor operands arrive as Relax
variables, and Python scalars and dims as they are. It returns the result, or a tuple of them, or
None to decline: then the next table is asked, and at last a composite is expanded.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from crossfx.ir.canonical.op import Op

Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)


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
