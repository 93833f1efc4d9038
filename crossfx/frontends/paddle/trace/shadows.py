"""What Python's builtins give for traced values. Left alone, most would fix a symbolic size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from crossfx.frontends.paddle.fake import numbers, values
from crossfx.frontends.paddle.trace.patches import Patch
from crossfx.frontends.paddle.trace.proxies import PaddleProxy, SizeProxy, TensorProxy


def _type(value: Any, *others: Any) -> Any:
    return value.__class__ if isinstance(value, PaddleProxy | values.Symbolic) else NotImplemented


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, TensorProxy) and value.ndim else NotImplemented


def _conversion(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def shadow(value: Any, *base: Any) -> Any:
        if isinstance(value, TensorProxy):
            return convert(value.item())
        return convert(value) if isinstance(value, SizeProxy) else NotImplemented

    return shadow


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def shadow(*args: Any) -> Any:
        sizes = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
        traced = [size for size in sizes if isinstance(size, SizeProxy)]
        if len(sizes) < 2 or not traced or not all(isinstance(size, int) for size in sizes):
            return NotImplemented
        return functools.reduce(functools.partial(traced[0].apply_operator, pick), sizes)

    return shadow


def _sqrt(value: Any, /) -> Any:
    return value**0.5 if isinstance(value, SizeProxy) else SQUARE_ROOT.original(value)


ALWAYS = {"type": _type}
FOR_SYMBOLIC_SIZES = ALWAYS | {
    "len": _len,
    "int": _conversion(math.trunc),
    "float": _conversion(lambda number: number * 1.0),
    "max": _extreme(numbers.maximum),
    "min": _extreme(numbers.minimum),
}
SQUARE_ROOT = Patch(math, "sqrt", _sqrt, math.sqrt)
