"""Resampling."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.ir.dims import Shape
from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
)
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import (
    per_axis,
    rounded,
)
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH, FunctionOrLayer


def resize_amount(
    target: Target, x: Var, size: Shape, ratios: Sequence[float | None] | None
) -> dict[str, object] | None:
    """The size or the scale factor that gives these sizes and these ratios."""
    lengths = x.shape[2:]
    if x.ndim != len(size) + 2 or len(size) > 3:
        return None
    if ratios:
        if not all(ratios):
            return None
        return {"scale_factor": per_axis([rounded(1 / (ratio or 1)) for ratio in ratios])}
    factors = [count // length for count, length in zip(size, lengths, strict=True)]
    is_whole = all(
        isinstance(factor, int) and factor > 0 and factor * length == count and length != 1
        for factor, length, count in zip(factors, lengths, size, strict=True)
    )
    if is_whole:
        return {"scale_factor": per_axis(factors)}
    return {"size": target.integers(size, "size")}


def interpolation(mode: str, rank: int) -> str:
    if mode == "linear":
        return ("linear", "bilinear", "trilinear")[rank - 1]
    return "bicubic" if mode == "cubic" else mode


@SHARED.function()
def grid_sample(
    target: Target, x: Var, grid: Var, *, mode: str, border: str, align_corners: bool
) -> Term | None:
    if x.ndim not in (4, 5) or mode == "cubic":
        return None
    return call(
        "F.grid_sample",
        x,
        grid,
        mode=Defaulted(interpolation(mode, 2), "bilinear"),
        padding_mode=Defaulted(border, "zeros"),
        align_corners=align_corners,
    )


@TORCH.both
def torch_resize(
    target: Target,
    x: Var,
    *,
    size: Shape,
    mode: str,
    coordinates: str,
    ratios: Sequence[float | None] | None,
    antialias: bool,
) -> FunctionOrLayer | None:
    amount = resize_amount(target, x, size, ratios)
    if amount is None or coordinates == ("align_corners" if mode == "nearest" else "asymmetric"):
        return None
    name = interpolation(mode, len(size))
    name = "nearest-exact" if (mode, coordinates) == ("nearest", "half_pixel") else name
    keywords = amount | {
        "mode": Defaulted(name, "nearest"),
        "align_corners": Defaulted(coordinates == "align_corners", False),
    }
    if antialias:
        return FunctionOrLayer("F.interpolate", "", x, keywords=keywords | {"antialias": True})
    return FunctionOrLayer("F.interpolate", "nn.Upsample", x, keywords=keywords)


@PADDLE.both
def paddle_resize(
    target: Target,
    x: Var,
    *,
    size: Shape,
    mode: str,
    coordinates: str,
    ratios: Sequence[float | None] | None,
    antialias: bool,
) -> FunctionOrLayer | None:
    amount = resize_amount(target, x, size, ratios)
    has_kernel = {
        "nearest": coordinates == "asymmetric" and x.ndim > 3,
        "linear": True,
        "cubic": coordinates != "asymmetric",
    }
    # Paddle reads an axis with a single output at its start, and not its middle.
    is_off_centre = coordinates == "half_pixel" and 1 in size
    if amount is None or antialias or is_off_centre or not has_kernel[mode]:
        return None
    keywords = amount | {
        "mode": Defaulted(interpolation(mode, len(size)), "nearest"),
        "align_corners": Defaulted(coordinates == "align_corners", False),
        "align_mode": Defaulted(int((mode, coordinates) == ("linear", "asymmetric")), 0),
        "data_format": Defaulted("NCW" if x.ndim == 3 else None, None),
    }
    return FunctionOrLayer("F.interpolate", "nn.Upsample", x, keywords=keywords)
