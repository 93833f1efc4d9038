"""Python's operators, which a trace records as functions of `operator` or as special methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from crossfx.ir.nest import Arguments
from crossfx.ir.node import Node, target_name

_ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _by_function(symbols: dict[str, str], prefix: str = "") -> dict[object, str]:
    return {getattr(operator, f"__{prefix}{name}__"): symbol for name, symbol in symbols.items()}


INFIX = _by_function(_ARITHMETIC | _COMPARISONS)
AUGMENTED = _by_function(_ARITHMETIC, "i")
PREFIX = _by_function({"neg": "-", "pos": "+", "invert": "~", "not": "not "})


def as_operator(node: Node) -> tuple[Callable[..., object], Arguments] | None:
    """The `operator` function that a node calls, and its operands: ``x.__rsub__(1)`` is 1 - x."""
    if node.kwargs:
        return None
    if callable(node.target) and getattr(node.target, "__module__", "") == "_operator":
        return node.target, node.args
    if node.op != "call_method" or not target_name(node.target).startswith("__"):
        return None
    name = target_name(node.target).strip("_")
    if name.removeprefix("r") == "div":
        name = name.replace("div", "truediv")
    if name.removeprefix("r") in _ARITHMETIC and name not in _ARITHMETIC:
        return getattr(operator, f"__{name[1:]}__"), node.args[::-1]
    function = getattr(operator, f"__{name}__", None)
    return (function, node.args) if callable(function) else None


def symbol_of(table: Mapping[object, str], function: object) -> str | None:
    """By identity, since a target need not be hashable."""
    return next((symbol for known, symbol in table.items() if known is function), None)
