"""What Python's builtins give for Paddle's traced values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from crossfx.frontends.common.builtins import TracedKinds
from crossfx.frontends.paddle.fake import numbers, values
from crossfx.frontends.paddle.trace.proxies import PaddleProxy, SizeProxy, TensorProxy


def _number_of(value: object) -> object:
    if isinstance(value, TensorProxy):
        return value.item()
    return value if isinstance(value, SizeProxy) else None


def _sqrt(number: Any) -> object:
    return math.sqrt(number) if type(number) in (bool, int, float) else number**0.5


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(*pair: Any) -> Any:
        sizes = [size for size in pair if isinstance(size, SizeProxy)]
        return sizes[0].apply_operator(pick, *pair) if sizes else pick(*pair)

    return apply


SHADOWS = TracedKinds(
    class_of=lambda v: v.__class__ if isinstance(v, PaddleProxy | values.Symbolic) else None,
    is_tensor=lambda value: isinstance(value, TensorProxy),
    number=(SizeProxy,),
    number_of=_number_of,
    functions={
        "float": lambda number: number * 1.0,
        "sqrt": _sqrt,
        "max": _extreme(numbers.maximum),
        "min": _extreme(numbers.minimum),
    },
).shadows()
