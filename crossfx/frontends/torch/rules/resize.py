"""Interpolation and grid sampling."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from crossfx.errors import Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.ops.resize import Coordinates, Mode

# Up to this sum of height and width, Torch's CPU resizes an image with a kernel of its own.
_SMALL_IMAGE = 128


def _upsampling(
    names: list[str], mode: Mode, coordinates: Coordinates, antialias: bool = False
) -> None:
    def resize(x: Value, size: Shape, factors: Sequence[float | None], corners: bool) -> Value:
        ratios = [
            None if corners or not factor or _ignores(factor, length, count, size) else 1 / factor
            for factor, length, count in zip(factors, x.shape[2:], size, strict=True)
        ]
        return ops.resize(
            x,
            size=size,
            mode=mode,
            coordinates="align_corners" if corners else coordinates,
            ratios=ratios if any(ratios) else None,
            antialias=antialias,
        )

    def _ignores(factor: float, length: Dim, count: Dim, size: Shape) -> bool:
        """Whether the sizes alone decide the positions, as they do where Torch takes a shortcut."""
        numerator, denominator = float(factor).as_integer_ratio()
        if count * denominator == length * numerator:
            return True
        # With such a factor a shortcut applies only to a single element, where it changes nothing.
        if factor % 1 >= 0.5:
            return False
        if mode == "linear" and not antialias:
            return int(factor) == 1 and dims.equal(count, length)
        if coordinates != "asymmetric" or int(factor) not in (1, 2):
            return False
        if not dims.equal(count, length * int(factor)) or len(size) == 1:
            return False
        if len(size) == 2 and sum(size) <= _SMALL_IMAGE:
            return True
        raise Unsupported(
            f"for a factor of {factor} Torch's result depends on the memory format",
            "Give interpolate a size, or recompute_scale_factor=True.",
        )

    @rule(*(f"{name}.vec" for name in names))
    def by_size_or_factors(
        input_: Value,
        output_size: Shape | None,
        scale_factors: Sequence[float] | None,
        align_corners: bool = False,
    ) -> Value:
        factors = [*scale_factors] if scale_factors else [None for _ in input_.shape[2:]]
        size = output_size or tuple(map(_scaled, input_.shape[2:], factors))
        return resize(input_, size, factors, align_corners)

    @rule(*(f"{name}.default" for name in names))
    def by_size_and_factors(
        self: Value,
        output_size: Shape,
        align_corners: bool = False,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Value:
        factors = [scales] if self.ndim == 3 else [scales_d, scales_h, scales_w][5 - self.ndim :]
        return resize(self, output_size, factors, align_corners)


def _scaled(length: Dim, factor: float | None) -> Dim:
    return scalars.as_dim(scalars.apply(math.floor, scalars.apply(operator.mul, length, factor)))


_upsampling([f"upsample_nearest{rank}d" for rank in (1, 2, 3)], "nearest", "asymmetric")
_upsampling([f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)], "nearest", "half_pixel")
_upsampling(
    ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "linear", "half_pixel"
)
_upsampling(["upsample_bicubic2d"], "cubic", "half_pixel")
_upsampling(["_upsample_bilinear2d_aa"], "linear", "half_pixel", antialias=True)
_upsampling(["_upsample_bicubic2d_aa"], "cubic", "half_pixel", antialias=True)


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    input_: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    if grid.dtype in dtypes.HALVES:
        raise Unsupported("Torch rounds each position to half precision", "Sample in float32.")
    return ops.grid_sample(
        input_,
        grid,
        mode=("linear", "nearest", "cubic")[interpolation_mode],
        border=("zeros", "border", "reflection")[padding_mode],
        align_corners=align_corners,
    )
