"""Pooling."""

from __future__ import annotations

import math
from typing import TypedDict, Unpack

import attrs

from crossfx.ir import dims
from crossfx.ir.dims import Shape
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, expr
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import Widths, padded, per_axis, ranked
from crossfx.porting.targets.rules.table import SHARED, FunctionOrLayer


@SHARED.both
def adaptive_avg_pool(target: Target, x: Var, *, size: Shape) -> FunctionOrLayer | None:
    return _adaptive(target, x, size, "avg")


@SHARED.both
def adaptive_max_pool(target: Target, x: Var, *, size: Shape) -> FunctionOrLayer | None:
    return _adaptive(target, x, size, "max")


def _adaptive(target: Target, x: Var, size: Shape, kind: str) -> FunctionOrLayer | None:
    if x.ndim != len(size) + 2:
        return None
    names = ranked(target, f"adaptive_{kind}_pool", f"Adaptive{kind.title()}Pool", len(size))
    return FunctionOrLayer(*names, x, [per_axis(size, "output_size")])


class Windows(TypedDict):
    """The attributes that all pools have."""

    kernel: Shape
    strides: Shape
    padding: Widths
    ceil_mode: bool


def _pool(target: Target, kind: str, x: Var, windows: Windows) -> FunctionOrLayer | None:
    """None unless the padding is even, and small enough for both frameworks' kernels."""
    # Paddle runs a pool over one axis as one over two.
    idle = x.ndim - 2 - len(windows["kernel"])
    if idle < 0 or x.ndim > 5:
        return None
    if target.name == "paddle" and windows["ceil_mode"] and _keeps_an_idle_window(x, windows):
        return None
    kernel, strides = (1,) * idle + windows["kernel"], (1,) * idle + windows["strides"]
    padding = [(0, 0)] * idle + list(windows["padding"])
    for window, (before, after) in zip(kernel, padding, strict=True):
        if before != after or not dims.Condition(2 * before, "<=", window).prove():
            return None
    keywords = {
        "stride": Defaulted(None if strides == kernel else per_axis(strides), None),
        "padding": Defaulted(per_axis([before for before, _ in padding]), 0),
        "ceil_mode": Defaulted(windows["ceil_mode"], False),
    }
    names = ranked(target, f"{kind}_pool", f"{kind.title()}Pool", len(kernel))
    return FunctionOrLayer(*names, x, [per_axis(kernel, "kernel_size")], keywords)


def _keeps_an_idle_window(x: Var, windows: Windows) -> bool:
    """In ceil_mode Paddle also keeps a last window that starts past the input. Torch does not."""
    kernel = windows["kernel"]
    axes = zip(x.shape[-len(kernel) :], kernel, windows["strides"], windows["padding"], strict=True)
    return not all(
        dims.Condition(
            dims.ceil_divide(size + before + after - window, step) * step, "<", size + before
        ).prove()
        for size, window, step, (before, after) in axes
    )


@SHARED.both
def max_pool(
    target: Target, x: Var, *, dilations: Shape, **windows: Unpack[Windows]
) -> FunctionOrLayer | None:
    """Padding that the pool cannot take itself is added ahead of it."""
    found, padding = _pool(target, "max", x, windows), windows["padding"]
    if found is None and not windows["ceil_mode"]:
        found = _pool(target, "max", x, windows | {"padding": [(0, 0)] * len(padding)})
        found = found and attrs.evolve(found, x=padded(target, x, padding, -math.inf))
    if found is None or set(dilations) == {1}:
        return found
    keywords = {**found.keywords, "dilation": per_axis(dilations)}
    return attrs.evolve(found, keywords=keywords) if target.name == "torch" else None


@SHARED.function()
def max_pool_indices(target: Target, x: Var, **attributes: object) -> Term | None:
    pool = max_pool(target, x, **attributes)
    if pool is None or pool.x is not x:
        return None
    keywords = {**pool.keywords, target.word("return_indices"): True}
    indices = expr("{}[1]", call(pool.function, x, *pool.args, **keywords))
    return indices if target.name == "torch" else target.cast(indices, "int64")


@SHARED.both
def avg_pool(
    target: Target,
    x: Var,
    *,
    count_include_pad: bool,
    divisor: int | None,
    **windows: Unpack[Windows],
) -> FunctionOrLayer | None:
    found = _pool(target, "avg", x, windows)
    if found is None or divisor is not None:
        return None
    is_torch, is_padded = target.name == "torch", set(windows["padding"]) != {(0, 0)}
    setting = Defaulted(count_include_pad == is_torch or not is_padded, True)
    keywords = {**found.keywords, "count_include_pad" if is_torch else "exclusive": setting}
    return attrs.evolve(found, keywords=keywords)
