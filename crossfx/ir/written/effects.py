"""Which written nodes do more than return a value."""

from __future__ import annotations

from crossfx.ir.node import Node, target_name

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_WRITING_OPERATORS = {"setitem", "setattr", *(f"i{name}" for name in BINARY_OPERATORS)}
_PURE_OPERATORS = {"and_", "or_", "not_", "is_"}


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
