"""Python's operators, as a trace records them, and which calls write in place."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from crossfx.ir.nest import Arguments
from crossfx.ir.node import Node, target_name

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
BINARY_OPERATORS = {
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
_WRITING_OPERATORS = {"setitem", "setattr", *(f"i{name}" for name in BINARY_OPERATORS)}
_PURE_OPERATORS = {"and_", "or_", "not_", "is_"}


def _by_function(symbols: dict[str, str], prefix: str = "") -> dict[object, str]:
    return {getattr(operator, f"__{prefix}{name}__"): symbol for name, symbol in symbols.items()}


INFIX = _by_function(BINARY_OPERATORS | _COMPARISONS)
AUGMENTED = _by_function(BINARY_OPERATORS, "i")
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
    if name.removeprefix("r") in BINARY_OPERATORS and name not in BINARY_OPERATORS:
        return getattr(operator, f"__{name[1:]}__"), node.args[::-1]
    function = getattr(operator, f"__{name}__", None)
    return (function, node.args) if callable(function) else None


def symbol_of(table: Mapping[object, str], function: object) -> str | None:
    """By identity, since a target need not be hashable."""
    return next((symbol for known, symbol in table.items() if known is function), None)


def has_side_effect(node: Node) -> bool:
    """Whether a call may write in place, by the conventions that both frameworks follow."""
    if node.intercepted:
        return True
    if node.op not in ("call_function", "call_method"):
        return False
    if node.kwargs.get("inplace") or node.kwargs.get("out") is not None:
        return True
    # An overload is spelled "add_.Tensor".
    name = target_name(node.target).partition(".")[0]
    if name.strip("_") in _WRITING_OPERATORS or "assert" in name:
        return True
    return name.endswith("_") and not name.endswith("__") and name not in _PURE_OPERATORS
