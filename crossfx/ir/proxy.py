"""A stand-in for a value, which records what Python does to it."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

from numpy.typing import DTypeLike

from crossfx.errors import TraceError
from crossfx.ir import nest
from crossfx.ir.nest import Function
from crossfx.ir.node import Node
from crossfx.ir.source import find_source
from crossfx.ir.written.operators import BINARY_OPERATORS

BRANCH_REMEDY = (
    "Use torch.cond or paddle.static.nn.cond to branch on data, use where() to select values, "
    "or keep the layer whole with trace(..., intercept=[TheLayer])."
)
VALUE_REMEDY = (
    "Keep the value a tensor, or keep the layer whole with trace(..., intercept=[TheLayer])."
)


class Proxy:
    """Wraps a node. Every operator goes through `apply_operator`, which by default adds a node."""

    # Makes ``array + proxy`` call the reflected operator instead of looping over the array.
    __array_ufunc__ = None

    def __init__(self, node: Node) -> None:
        self.node = node

    def apply_operator(self, function: Function, *operands: object) -> Any:
        """Record ``function(*operands)``, where `function` is from `operator`."""
        args = nest.map_leaves(lambda proxy: proxy.node, operands, Proxy)
        return type(self)(self.node.graph.call_function(function, args, source=find_source()))

    def refuse(self, action: str, remedy: str) -> NoReturn:
        cause = f"{action} needs the data of `{self.node}`, which a trace does not have"
        raise TraceError.at(cause, remedy, self.node.module_path, find_source())

    def __bool__(self) -> bool:
        self.refuse("a Python branch", BRANCH_REMEDY)

    def __int__(self) -> int:
        self.refuse("int()", VALUE_REMEDY)

    def __index__(self) -> int:
        self.refuse("use as a Python integer", VALUE_REMEDY)

    def __float__(self) -> float:
        self.refuse("float()", VALUE_REMEDY)

    def __array__(self, dtype: DTypeLike | None = None, copy: object = None) -> Any:
        self.refuse("conversion to NumPy", VALUE_REMEDY)

    def __iter__(self) -> Any:
        # Python would otherwise call __getitem__ with 0, 1, 2... for ever.
        self.refuse("a loop", "Pass example inputs to trace(), or index the value instead.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.node})"


def _forward(function: Function) -> Function:
    return lambda self, *others: self.apply_operator(function, self, *others)


def _reflected(function: Function) -> Function:
    return lambda self, other: self.apply_operator(function, other, self)


def _install_operators() -> None:
    comparisons = ("eq", "ne", "lt", "le", "gt", "ge")
    others = ("neg", "pos", "abs", "invert", "getitem", "setitem")
    in_place = [f"i{name}" for name in BINARY_OPERATORS]
    for name in (*BINARY_OPERATORS, *in_place, *comparisons, *others):
        setattr(Proxy, f"__{name}__", _forward(getattr(operator, f"__{name}__")))
    for name in BINARY_OPERATORS:
        setattr(Proxy, f"__r{name}__", _reflected(getattr(operator, f"__{name}__")))


_install_operators()
