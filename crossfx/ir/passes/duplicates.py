"""Common subexpressions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.op import Op
from crossfx.ir.nest import Arguments, Keywords


class SeenCalls:
    """The calls made so far. Each arm of a cond has its own, since only one of them runs."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def first_of(self, op: Op, args: Arguments, kwargs: Keywords, make: Callable[[], Any]) -> Any:
        """The result of an equal call, which takes on the current origins too, or else `make()`."""
        builder = Builder.current()
        tensors = tuple(value.node for value in nest.leaves(args, Value))
        # As text, since 1 == 1.0 == True and 0.0 == -0.0.
        others = repr((nest.map_leaves(lambda _: ..., args, Value), kwargs))
        key = (builder, op, tensors, others)
        if key not in self._results:
            self._results[key] = make()
            return self._results[key]
        for value in nest.leaves(self._results[key], Value):
            value.node.origins = tuple(dict.fromkeys(value.node.origins + builder.origins))
        return self._results[key]
