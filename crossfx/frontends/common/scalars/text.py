"""Tells text that a model only shows to people from text that may decide what it does."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import re
import sys
from types import FrameType

from crossfx.frontends.common.location import TraceLocation
from crossfx.ir.source import is_internal

Position = tuple[int, int]

_ASSERTS = re.compile(r"assert|(^|_)check(_|$)")
_SHOWS = re.compile(r"print|(^|_)(log|debug|info|warn|warning|error)(_|$)")


def may_decide(place: TraceLocation) -> bool:
    """Whether the text that is being made now could become a key, or steer a branch.

    It cannot if a framework or crossfx is making it, nor in a statement of the model's that
    raises, asserts, prints or logs.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _only_formats(frame):
        frame = frame.f_back
    if frame is None:
        return False
    file = frame.f_code.co_filename
    if is_internal(file) or place.is_framework(file):
        return False
    _, line, _, column = next(
        itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    )
    here = line or 0, column or 0
    return not any(
        start <= here <= end for start, end in _messages("".join(linecache.getlines(file)))
    )


def _only_formats(frame: FrameType) -> bool:
    """The special methods that lead here, and the standard library but for its logging."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package == "crossfx":
        return frame.f_code.co_name in ("__repr__", "__str__", "__format__")
    return is_internal(frame.f_code.co_filename) and package not in ("logging", "warnings")


@functools.lru_cache(maxsize=64)
def _messages(source: str) -> list[tuple[Position, Position]]:
    """Where each message of a file starts and ends."""
    messages: list[ast.expr | ast.keyword] = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Raise(exc=ast.expr() as message) | ast.Assert(msg=ast.expr() as message):
                messages.append(message)
            case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name), args) as call):
                # The first argument of an assertion is its condition.
                if _ASSERTS.search(name):
                    messages += args[1:] + call.keywords
                elif _SHOWS.search(name):
                    messages.append(call)
    return [
        ((m.lineno, m.col_offset), (m.end_lineno or 0, m.end_col_offset or 0)) for m in messages
    ]
