"""What Python's builtins give for traced values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from crossfx.frontends.torch.fake.numbers import DISGUISES
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.trace.sizes import TracedNumber
from crossfx.ir.proxy import Proxy


def _type(value: Any, *others: Any) -> Any:
    if isinstance(value, Fake | Proxy) and isinstance(value, torch.Tensor):
        return torch.Tensor
    if isinstance(value, TracedNumber):
        return int if isinstance(value, int) else float
    return NotImplemented


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Fake) and value.dims else NotImplemented


def _int(value: Any, *base: Any) -> Any:
    if isinstance(value, torch.SymFloat):
        return math.trunc(value)
    return value if isinstance(value, torch.SymInt) else NotImplemented


def _float(value: Any) -> Any:
    return torch.sym_float(value) if isinstance(value, DISGUISES) else NotImplemented


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def shadow(*args: Any) -> Any:
        values = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
        is_symbolic = any(isinstance(value, DISGUISES) for value in values)
        if is_symbolic and all(isinstance(value, (int, float, *DISGUISES)) for value in values):
            return functools.reduce(pick, values)
        return NotImplemented

    return shadow


ALWAYS = {"type": _type}
FOR_SYMBOLIC_SIZES = ALWAYS | {
    "len": _len,
    "int": _int,
    "float": _float,
    "max": _extreme(torch.sym_max),
    "min": _extreme(torch.sym_min),
}
