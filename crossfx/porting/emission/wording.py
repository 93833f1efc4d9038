"""The names that the original's author gave to values, read from the lines that made them."""

from __future__ import annotations

import keyword
import re

from crossfx.ir.source import Source

_NAME = r"[^\W\d]\w*"
_ASSIGNMENT = re.compile(rf"\(?({_NAME}(?:, *\*?{_NAME})*),?\)?(?: *:[^=]+)? *([-+*/@]?)=(?!=)(.*)")
# Not an attribute, a callee or a keyword argument, and not the object of a submodule's lookup.
_VARIABLE = re.compile(rf"""(?<![\w."']){_NAME}(?![\w("']|=[^=]|\.append)""")
_NOT_VALUES = {"self", "torch", "paddle", "nn", "F", "math", "np", "_C_ops", "super", "pd_op"}
# A model that is made only of built-in layers has no line but the one that traced it.
_TRACING = re.compile(r"\b(trace|port|load|compare)\w*\(")


def assigned_names(source: Source | None) -> list[str]:
    """``["q", "k"]`` for the line ``q, k = split(x)``."""
    text = source.text if source else ""
    found = _ASSIGNMENT.fullmatch(text)
    is_keyword_argument = found and (text.endswith(",") or re.match(rf"{_NAME}=", text))
    if not found or is_keyword_argument or _TRACING.search(text):
        return []
    return [name.strip(" *") for name in found[1].split(",")]


def read_names(source: Source | None) -> list[str]:
    """The variables that a line reads, in order."""
    text = source.text.partition("#")[0] if source else ""
    if _TRACING.search(text):
        return []
    found = _ASSIGNMENT.fullmatch(text)
    names = _VARIABLE.findall(found[3] if found and not found[2] else text)
    return [name for name in names if name not in _NOT_VALUES and not keyword.iskeyword(name)]
