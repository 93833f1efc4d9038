"""Convolutions."""

from __future__ import annotations

from typing import TypedDict, Unpack

from crossfx.ir.dims import Dim, Shape
from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
    term,
)
from crossfx.porting.targets.base import Layer, Target
from crossfx.porting.targets.rules.operands import (
    Widths,
    padded,
    per_axis,
    stored,
)
from crossfx.porting.targets.rules.table import SHARED


def even_padding(target: Target, x: Var, padding: Widths) -> tuple[Term, Term]:
    """The input and the padding for a convolution, which takes only even, fixed widths."""
    if all(isinstance(before, int) and before == after for before, after in padding):
        return x, per_axis([before for before, _ in padding])
    return padded(target, x, padding), term(0)


def conv_settings(
    strides: Shape, padding: Term, dilations: Shape, groups: int
) -> dict[str, object]:
    return {
        "stride": Defaulted(per_axis(strides), 1),
        "padding": Defaulted(padding, 0),
        "dilation": Defaulted(per_axis(dilations), 1),
        "groups": Defaulted(groups, 1),
    }


def channels(inputs: Dim, outputs: Dim) -> tuple[Term, Term]:
    return term(inputs, "in_channels"), term(outputs, "out_channels")


@SHARED.function()
def conv_function(
    target: Target,
    x: Var,
    weight: Var,
    bias: Var | None,
    *,
    strides: Shape,
    padding: Widths,
    dilations: Shape,
    groups: int,
) -> Term | None:
    if x.ndim > 5:
        return None
    source, widths = even_padding(target, x, padding)
    settings = conv_settings(strides, widths, dilations, groups)
    return call(f"F.conv{x.ndim - 2}d", source, weight, bias=Defaulted(bias, None), **settings)


@SHARED.layer()
def conv_layer(
    target: Target,
    x: Var,
    weight: Var,
    bias: Var | None,
    *,
    strides: Shape,
    padding: Widths,
    dilations: Shape,
    groups: int,
) -> Layer:
    source, widths = even_padding(target, x, padding)
    constructor = call(
        f"nn.Conv{x.ndim - 2}{target.suffix}",
        *channels(weight.shape[1] * groups, weight.shape[0]),
        per_axis(weight.shape[2:], "kernel_size"),
        **conv_settings(strides, widths, dilations, groups),
        **target.has_bias(bias),
    )
    return Layer(constructor, (source,), stored(weight=weight, bias=bias))


class TransposedGeometry(TypedDict):
    strides: Shape
    padding: Widths
    output_padding: Shape
    dilations: Shape
    groups: int


def _transposed_settings(geometry: TransposedGeometry) -> dict[str, object] | None:
    padding, extra = geometry["padding"], geometry["output_padding"]
    is_plain = all(isinstance(before, int) and before == after for before, after in padding)
    steps = zip(extra, geometry["strides"], strict=True)
    if not is_plain or not all(isinstance(width, int) and width < step for width, step in steps):
        return None
    widths = per_axis([before for before, _ in padding])
    settings = conv_settings(geometry["strides"], widths, geometry["dilations"], geometry["groups"])
    return settings | {"output_padding": Defaulted(per_axis(extra), 0)}


@SHARED.function()
def conv_transpose_function(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[TransposedGeometry]
) -> Term | None:
    settings, (function, _) = _transposed_settings(geometry), target.conv_transpose(x.ndim - 2)
    return call(function, x, weight, bias=Defaulted(bias, None), **settings) if settings else None


@SHARED.layer()
def conv_transpose_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[TransposedGeometry]
) -> Layer | None:
    settings = _transposed_settings(geometry)
    if settings is None:
        return None
    constructor = call(
        target.conv_transpose(x.ndim - 2)[1],
        *channels(weight.shape[0], weight.shape[1] * geometry["groups"]),
        per_axis(weight.shape[2:], "kernel_size"),
        **settings,
        **target.has_bias(bias),
    )
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))
