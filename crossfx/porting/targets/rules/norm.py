"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from crossfx.ir import dims
from crossfx.ir.dims import Shape
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, term
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import rounded, stored
from crossfx.porting.targets.rules.table import SHARED, TORCH

_CHANNELS_LAST = {3: "NLC", 4: "NHWC", 5: "NDHWC"}


def _trailing_shape(x: Var, axes: Sequence[int], *affine: Var | None) -> Shape | None:
    """The sizes of `axes`, if they are the last ones and each of `affine` covers just them."""
    shape = x.shape[x.ndim - len(axes) :]
    fits = all(
        weight is None or (weight.tensor.size, weight.dtype) == (dims.product(shape), x.dtype)
        for weight in affine
    )
    return shape if fits and tuple(axes) == tuple(range(x.ndim - len(axes), x.ndim)) else None


def _normalized_shape(shape: Shape) -> Term:
    return term(shape[0] if len(shape) == 1 else list(shape), "dim")


def _stored_shape(target: Target, shape: Shape) -> Shape:
    """Paddle keeps the weights of a layer norm flat."""
    return shape if target.name == "torch" else (dims.product(shape),)


def _weights(target: Target, shape: Shape, **weights: Var | None) -> dict[str, object]:
    """As the keywords of a function."""

    def shaped(weight: Var | None) -> Term | None:
        if weight is None or weight.shape == tuple(shape):
            return weight
        return call("{}.reshape", weight, target.integers(shape))

    return {name: Defaulted(shaped(weight), None) for name, weight in weights.items()}


def _epsilon(target: Target, epsilon: float) -> dict[str, object]:
    return {target.word("eps"): Defaulted(rounded(epsilon), 1e-5)}


def _loses_gradient(target: Target, half_frozen: bool) -> bool:
    """Paddle's batch and instance norms train their weight and bias both, or else neither."""
    return half_frozen and target.name == "paddle"


@SHARED.function()
def batch_norm_function(
    target: Target,
    x: Var,
    *tensors: Var | None,
    epsilon: float,
    axis: int,
    half_frozen: bool,
    **training: object,
) -> Term | None:
    """Only over the batch. Running statistics belong in a layer, which updates them."""
    mean, _, weight, bias = tensors
    if mean is not None or axis != 1 or _loses_gradient(target, half_frozen):
        return None
    settings = _weights(target, x.shape[1:2], weight=weight, bias=bias) | _epsilon(target, epsilon)
    # Paddle insists on running statistics, which are then thrown away.
    running = [
        None if target.name == "torch" else target.full(x.shape[1:2], n, x.dtype) for n in (0, 1)
    ]
    return call("F.batch_norm", x, *running, **settings, training=True)


@SHARED.layer()
def batch_norm_layer(
    target: Target,
    x: Var,
    *tensors: Var | None,
    epsilon: float,
    axis: int,
    momentum: float | None,
    half_frozen: bool,
    updates: Literal["momentum", "average", "never"] = "momentum",
) -> Layer | None:
    mean, variance, weight, bias = tensors
    affine, share = target.affine(weight, bias), 0.1 if momentum is None else momentum
    if affine is None or x.ndim > 5 or axis not in (1, x.ndim - 1):
        return None
    kind = f"BatchNorm{max(x.ndim - 2, 1)}{target.suffix}"
    if target.name == "torch":
        kind = f"Frozen{kind}" if updates == "never" else f"nn.{kind}"
        settings = {"momentum": Defaulted(None if updates == "average" else share, 0.1), **affine}
        settings["track_running_stats"] = Defaulted(mean is not None, True)
        weights = stored(weight=weight, bias=bias, running_mean=mean, running_var=variance)
    else:
        usual = f"HalfFrozen{kind}" if half_frozen else f"nn.{kind}"
        kind = f"Averaging{kind}" if updates == "average" else usual
        # Paddle's momentum is the share that the running statistics keep.
        settings = {"momentum": Defaulted(round(1 - share, 7), 0.9), **affine}
        settings["data_format"] = Defaulted(None if axis == 1 else _CHANNELS_LAST[x.ndim], None)
        settings["use_global_stats"] = Defaulted(updates == "never" or None, None)
        weights = stored(weight=weight, bias=bias, _mean=mean, _variance=variance)
    channels = term(x.shape[axis], "channels")
    constructor = call(kind, channels, **_epsilon(target, epsilon), **settings)
    if mean is None:
        return Layer(constructor, (x,), weights) if target.name == "torch" and axis == 1 else None
    if axis == 1 or target.name == "paddle":
        return Layer(constructor, (x,), weights, is_required=True)
    moved = call("{}.movedim", x, axis, 1)
    return Layer(constructor, (moved,), weights, lambda y: call("{}.movedim", y, 1, axis), True)


def _has_layer_norm(target: Target, x: Var, axes: Sequence[int], epsilon: float) -> bool:
    """Paddle's needs a batch, and a small epsilon."""
    return target.name == "torch" or (len(axes) < x.ndim and rounded(epsilon) <= 1e-3)


@SHARED.function()
def layer_norm_function(
    target: Target, x: Var, *affine: Var | None, axes: Sequence[int], epsilon: float, frozen: bool
) -> Term | None:
    shape = _trailing_shape(x, axes, *affine)
    if shape is None or not _has_layer_norm(target, x, axes, epsilon):
        return None
    weights = _weights(target, _stored_shape(target, shape), weight=affine[0], bias=affine[1])
    sizes = target.integers(shape, "dim")
    function = "frozen_layer_norm" if frozen and target.name == "paddle" else "F.layer_norm"
    return call(function, x, sizes, **weights, **_epsilon(target, epsilon))


@SHARED.layer()
def layer_norm_layer(
    target: Target, x: Var, *affine: Var | None, axes: Sequence[int], epsilon: float, frozen: bool
) -> Layer | None:
    shape, (weight, bias) = _trailing_shape(x, axes, *affine), affine
    settings = target.affine(weight, bias, keyword="elementwise_affine")
    if shape is None or settings is None or not _has_layer_norm(target, x, axes, epsilon):
        return None
    sizes = _normalized_shape(shape)
    kept = [part and LayerWeight(part, shape=_stored_shape(target, shape)) for part in affine]
    kind = "FrozenLayerNorm" if frozen and target.name == "paddle" else "nn.LayerNorm"
    constructor = call(kind, sizes, **_epsilon(target, epsilon), **settings)
    return Layer(constructor, (x,), stored(weight=kept[0], bias=kept[1]))


@TORCH.function()
def rms_norm_function(
    target: Target, x: Var, weight: Var | None, *, axes: Sequence[int], epsilon: float
) -> Term | None:
    shape = _trailing_shape(x, axes, weight)
    if shape is None:
        return None
    sizes, weights = target.integers(shape, "dim"), _weights(target, shape, weight=weight)
    return call("F.rms_norm", x, sizes, **weights, eps=rounded(epsilon))


@TORCH.layer()
def rms_norm_layer(
    target: Target, x: Var, weight: Var | None, *, axes: Sequence[int], epsilon: float
) -> Layer | None:
    shape = _trailing_shape(x, axes, weight)
    if shape is None or weight is None:
        return None
    constructor = call("nn.RMSNorm", _normalized_shape(shape), eps=rounded(epsilon))
    return Layer(constructor, (x,), stored(weight=LayerWeight(weight, shape=shape)))


@SHARED.function()
def group_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Term:
    settings = _weights(target, x.shape[1:2], weight=weight, bias=bias) | _epsilon(target, epsilon)
    if target.name == "paddle" and weight is None:
        # Without a weight, Paddle's gradient is wrong.
        settings["weight"] = target.full(x.shape[1:2], 1, x.dtype)
    return call("F.group_norm", x, term(groups, "num_groups"), **settings)


@SHARED.layer()
def group_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Layer | None:
    affine = target.affine(weight, bias)
    if affine is None or (target.name == "paddle" and weight is None):
        return None
    sizes = term(groups, "num_groups"), term(x.shape[1], "channels")
    constructor = call("nn.GroupNorm", *sizes, **_epsilon(target, epsilon), **affine)
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))


@SHARED.function()
def instance_norm_function(
    target: Target, x: Var, *affine: Var | None, epsilon: float, half_frozen: bool
) -> Term | None:
    if _loses_gradient(target, half_frozen):
        return None
    weights = _weights(target, x.shape[1:2], weight=affine[0], bias=affine[1])
    return call("F.instance_norm", x, **weights, eps=Defaulted(rounded(epsilon), 1e-5))


@SHARED.layer()
def instance_norm_layer(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    epsilon: float,
    half_frozen: bool,
) -> Layer | None:
    if _loses_gradient(target, half_frozen):
        return None
    affine = target.affine(weight, bias, is_usual=False)
    if affine is None or (weight is None) != (bias is None) or not 3 <= x.ndim <= 5:
        return None
    kind, channels = f"nn.InstanceNorm{x.ndim - 2}{target.suffix}", term(x.shape[1], "channels")
    weights = stored(**{"weight" if target.name == "torch" else "scale": weight}, bias=bias)
    return Layer(call(kind, channels, **_epsilon(target, epsilon), **affine), (x,), weights)
