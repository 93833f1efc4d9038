"""Convolutions."""

from __future__ import annotations

from typing import NotRequired, TypedDict, Unpack

from crossfx.ir.dims import Dim, Shape
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, term
from crossfx.porting.targets.base import Layer, Target
from crossfx.porting.targets.rules.operands import Widths, padded, per_axis, stored
from crossfx.porting.targets.rules.table import SHARED


class ConvAttributes(TypedDict):
    """The attributes of a convolution. Only a transposed one has `output_padding`."""

    strides: Shape
    padding: Widths
    dilations: Shape
    groups: int
    output_padding: NotRequired[Shape]


def _is_even(padding: Widths) -> bool:
    return all(isinstance(before, int) and before == after for before, after in padding)


def _settings(geometry: ConvAttributes) -> dict[str, object]:
    """Without padding that is uneven or varies, which neither target's convolution takes."""
    padding = geometry["padding"]
    widths = per_axis([before for before, _ in padding]) if _is_even(padding) else 0
    return {
        "stride": Defaulted(per_axis(geometry["strides"]), 1),
        "padding": Defaulted(widths, 0),
        "dilation": Defaulted(per_axis(geometry["dilations"]), 1),
        "groups": Defaulted(geometry["groups"], 1),
    }


def _input(target: Target, x: Var, padding: Widths) -> Term:
    return x if _is_even(padding) else padded(target, x, padding)


def _sizes(inputs: Dim, outputs: Dim, weight: Var) -> tuple[Term, ...]:
    kernel = per_axis(weight.shape[2:], "kernel_size")
    return term(inputs, "in_channels"), term(outputs, "out_channels"), kernel


@SHARED.function()
def conv_function(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[ConvAttributes]
) -> Term | None:
    if x.ndim > 5:
        return None
    source, settings = _input(target, x, geometry["padding"]), _settings(geometry)
    return call(f"F.conv{x.ndim - 2}d", source, weight, bias=Defaulted(bias, None), **settings)


@SHARED.layer()
def conv_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[ConvAttributes]
) -> Layer:
    sizes = _sizes(weight.shape[1] * geometry["groups"], weight.shape[0], weight)
    settings = _settings(geometry) | target.has_bias(bias)
    constructor = call(f"nn.Conv{x.ndim - 2}{target.suffix}", *sizes, **settings)
    source = _input(target, x, geometry["padding"])
    return Layer(constructor, (source,), stored(weight=weight, bias=bias))


def _transposed_settings(geometry: ConvAttributes) -> dict[str, object] | None:
    extra = geometry["output_padding"]
    steps = zip(extra, geometry["strides"], strict=True)
    if _is_even(geometry["padding"]) and all(isinstance(n, int) and n < step for n, step in steps):
        return _settings(geometry) | {"output_padding": Defaulted(per_axis(extra), 0)}
    return None


@SHARED.function()
def conv_transpose_function(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[ConvAttributes]
) -> Term | None:
    settings = _transposed_settings(geometry)
    function = target.word(f"F.conv_transpose{x.ndim - 2}d")
    return call(function, x, weight, bias=Defaulted(bias, None), **settings) if settings else None


@SHARED.layer()
def conv_transpose_layer(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[ConvAttributes]
) -> Layer | None:
    settings = _transposed_settings(geometry)
    if settings is None:
        return None
    sizes = _sizes(weight.shape[0], weight.shape[1] * geometry["groups"], weight)
    kind = target.word(f"nn.ConvTranspose{x.ndim - 2}d")
    constructor = call(kind, *sizes, **settings, **target.has_bias(bias))
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))
