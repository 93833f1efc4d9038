"""Resampling."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.ir.dims import Shape
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call
from crossfx.porting.targets.base import Target
from crossfx.porting.targets.rules.operands import per_axis, rounded
from crossfx.porting.targets.rules.table import SHARED, FunctionOrLayer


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


@SHARED.both
def resize(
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
    if amount is None:
        return None
    name = interpolation(mode, len(size))
    if target.name == "torch":
        has_kernel = coordinates != ("align_corners" if mode == "nearest" else "asymmetric")
        name = "nearest-exact" if (mode, coordinates) == ("nearest", "half_pixel") else name
        own: dict[str, object] = {"antialias": True} if antialias else {}
    else:
        has_kernel = not antialias and _paddle_resizes(size, mode, coordinates)
        own = {
            "align_mode": Defaulted(int((mode, coordinates) == ("linear", "asymmetric")), 0),
            "data_format": Defaulted("NCW" if x.ndim == 3 else None, None),
        }
    if not has_kernel:
        return None
    corners = Defaulted(coordinates == "align_corners", False)
    keywords = {**amount, "mode": Defaulted(name, "nearest"), "align_corners": corners, **own}
    layer = "" if antialias else "nn.Upsample"
    return FunctionOrLayer("F.interpolate", layer, x, keywords=keywords)


def _paddle_resizes(size: Shape, mode: str, coordinates: str) -> bool:
    if mode == "nearest":
        return coordinates == "asymmetric" and len(size) > 1
    # Paddle reads an axis with a single output at its start, and not its middle.
    is_off_centre = coordinates == "half_pixel" and 1 in size
    return not is_off_centre and (mode, coordinates) != ("cubic", "asymmetric")
