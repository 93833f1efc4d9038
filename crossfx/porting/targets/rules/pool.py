"""Pooling."""

from __future__ import annotations

import math

import attrs

from crossfx.ir import dims
from crossfx.ir.dims import Shape
from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
    expr,
)
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import (
    Widths,
    padded,
    per_axis,
    ranked,
)
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH, FunctionOrLayer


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


def pool_settings(
    target: Target, kind: str, x: Var, kernel: Shape, strides: Shape, padding: Widths, ceil: bool
) -> FunctionOrLayer | None:
    """None unless the padding is even, and small enough for both frameworks' kernels."""
    # Paddle runs a pool over one axis as one over two.
    idle = x.ndim - 2 - len(kernel)
    if idle < 0 or x.ndim > 5:
        return None
    kernel, strides = (1,) * idle + tuple(kernel), (1,) * idle + tuple(strides)
    padding = [(0, 0)] * idle + list(padding)
    for window, (before, after) in zip(kernel, padding, strict=True):
        if before != after or not dims.Condition(2 * before, "<=", window).prove():
            return None
    keywords = {
        "stride": per_axis(strides),
        "padding": Defaulted(per_axis([before for before, _ in padding]), 0),
        "ceil_mode": Defaulted(ceil, False),
    }
    names = ranked(target, f"{kind}_pool", f"{kind.title()}Pool", len(kernel))
    return FunctionOrLayer(*names, x, [per_axis(kernel, "kernel_size")], keywords)


def max_pool_settings(
    target: Target, x: Var, kernel: Shape, strides: Shape, padding: Widths, ceil: bool
) -> FunctionOrLayer | None:
    """Padding that the pool cannot take itself is added ahead of it."""
    found = pool_settings(target, "max", x, kernel, strides, padding, ceil)
    if found is not None or ceil:
        return found
    found = pool_settings(target, "max", x, kernel, strides, [(0, 0)] * len(kernel), ceil)
    return found and attrs.evolve(found, x=padded(target, x, padding, -math.inf))


def pool_indices(pool: FunctionOrLayer | None, x: Var, keyword: str) -> Term | None:
    if pool is None or pool.x is not x:
        return None
    return expr("{}[1]", call(pool.function, x, *pool.args, **pool.keywords, **{keyword: True}))


def _keeps_an_idle_window(x: Var, kernel: Shape, strides: Shape, padding: Widths) -> bool:
    """In ceil_mode Paddle also keeps a last window that starts past the input. Torch does not."""
    axes = zip(x.shape[-len(kernel) :], kernel, strides, padding, strict=True)
    return not all(
        dims.Condition(
            dims.ceil_divide(size + before + after - window, step) * step, "<", size + before
        ).prove()
        for size, window, step, (before, after) in axes
    )


@TORCH.both
def torch_max_pool(
    target: Target,
    x: Var,
    *,
    kernel: Shape,
    strides: Shape,
    padding: Widths,
    dilations: Shape,
    ceil_mode: bool,
) -> FunctionOrLayer | None:
    found = max_pool_settings(target, x, kernel, strides, padding, ceil_mode)
    if found is None or set(dilations) == {1}:
        return found
    return attrs.evolve(found, keywords={**found.keywords, "dilation": per_axis(dilations)})


@PADDLE.both
def paddle_max_pool(
    target: Target,
    x: Var,
    *,
    kernel: Shape,
    strides: Shape,
    padding: Widths,
    dilations: Shape,
    ceil_mode: bool,
) -> FunctionOrLayer | None:
    if set(dilations) != {1} or (ceil_mode and _keeps_an_idle_window(x, kernel, strides, padding)):
        return None
    return max_pool_settings(target, x, kernel, strides, padding, ceil_mode)


@TORCH.function()
def torch_max_pool_indices(target: Target, x: Var, **geometry: Shape) -> Term | None:
    return pool_indices(torch_max_pool(target, x, **geometry), x, "return_indices")


@PADDLE.function()
def paddle_max_pool_indices(target: Target, x: Var, **geometry: Shape) -> Term | None:
    indices = pool_indices(paddle_max_pool(target, x, **geometry), x, "return_mask")
    return indices and target.cast(indices, "int64")


@TORCH.both
def torch_avg_pool(
    target: Target,
    x: Var,
    *,
    kernel: Shape,
    strides: Shape,
    padding: Widths,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> FunctionOrLayer | None:
    found = pool_settings(target, "avg", x, kernel, strides, padding, ceil_mode)
    if found is None or divisor is not None:
        return None
    counts = count_include_pad or all(pair == (0, 0) for pair in padding)
    keywords = {**found.keywords, "count_include_pad": Defaulted(counts, True)}
    return attrs.evolve(found, keywords=keywords)


@PADDLE.both
def paddle_avg_pool(
    target: Target,
    x: Var,
    *,
    kernel: Shape,
    strides: Shape,
    padding: Widths,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> FunctionOrLayer | None:
    found = pool_settings(target, "avg", x, kernel, strides, padding, ceil_mode)
    if found is None or divisor is not None:
        return None
    if ceil_mode and _keeps_an_idle_window(x, kernel, strides, padding):
        return None
    exclusive = not count_include_pad or all(pair == (0, 0) for pair in padding)
    return attrs.evolve(found, keywords={**found.keywords, "exclusive": Defaulted(exclusive, True)})
