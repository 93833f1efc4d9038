"""Convolution and pooling."""

from __future__ import annotations

import functools
from typing import Any

from crossfx.frontends.torch.rules.operands import per_axis
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Shape

Steps = tuple[int, ...]


@rule(
    "convolution",
    "_convolution",
    ignores=("benchmark", "deterministic", "cudnn_enabled", "allow_tf32"),
)
def convolution(
    input_: Value,
    weight: Value,
    bias: Value | None,
    stride: Steps,
    padding: Shape,
    dilation: Steps,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Value:
    rank = weight.ndim - 2
    geometry = _geometry(rank, stride, padding) | {"dilations": per_axis(dilation, rank)}
    if not transposed:
        return ops.conv(input_, weight, bias, groups=groups, **geometry)
    extra = per_axis(output_padding, rank)
    return ops.conv_transpose(input_, weight, bias, groups=groups, output_padding=extra, **geometry)


def _geometry(rank: int, stride: Shape, padding: Shape) -> dict[str, Any]:
    return {
        "strides": per_axis(stride, rank),
        "padding": [(width, width) for width in per_axis(padding, rank)],
    }


def _pools(rank: int) -> None:
    def window(kernel: Shape, stride: Shape, padding: Shape, ceil_mode: bool) -> dict[str, Any]:
        geometry = _geometry(rank, stride or kernel, padding)
        return geometry | {"kernel": per_axis(kernel, rank), "ceil_mode": ceil_mode}

    @rule(f"max_pool{rank}d")
    def max_pool(
        self: Value,
        kernel_size: Steps,
        stride: Steps,
        padding: Steps,
        dilation: Steps,
        ceil_mode: bool,
    ) -> Value:
        settings = window(kernel_size, stride, padding, ceil_mode)
        return ops.max_pool(self, dilations=per_axis(dilation, rank), **settings)

    @rule(f"max_pool{rank}d_with_indices")
    @functools.wraps(max_pool)
    def max_pool_with_indices(self: Value, **settings: Any) -> tuple[Value, Value]:
        values = max_pool(self, **settings)
        return values, ops.max_pool_indices(self, **values.node.kwargs)

    @rule(f"avg_pool{rank}d")
    def avg_pool(
        self: Value,
        kernel_size: Steps,
        stride: Steps,
        padding: Steps,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> Value:
        settings = window(kernel_size, stride, padding, ceil_mode)
        return ops.avg_pool(
            self, count_include_pad=count_include_pad, divisor=divisor_override, **settings
        )

    @rule(f"adaptive_avg_pool{rank}d", f"_adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(self: Value, output_size: Shape) -> Value:
        return ops.adaptive_avg_pool(self, size=per_axis(output_size, rank))

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(self: Value, output_size: Shape) -> tuple[Value, Value]:
        size = per_axis(output_size, rank)
        values = ops.adaptive_max_pool(self, size=size)
        return values, ops.adaptive_max_pool_indices(self, size=size)


for _rank in (1, 2, 3):
    _pools(_rank)
