"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.ir import dims
from crossfx.ir.dims import Shape
from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
    term,
)
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import (
    epsilon_of,
    paddle_attr,
    stored,
)
from crossfx.porting.targets.rules.table import PADDLE, TORCH

_FORMATS = {3: "NCL", 4: "NCHW", 5: "NCDHW"}


def shaped(target: Target, weight: Var | None, shape: Shape) -> Term | None:
    if weight is None or weight.shape == tuple(shape):
        return weight
    return call("{}.reshape", weight, target.integers(shape))


def trailing_shape(x: Var, axes: Sequence[int], *affine: Var | None) -> Shape | None:
    """The sizes of `axes`, if they are the last ones and each of `affine` covers just them."""
    shape = x.shape[x.ndim - len(axes) :]
    fits = all(
        weight is None or (weight.tensor.size, weight.dtype) == (dims.product(shape), x.dtype)
        for weight in affine
    )
    return shape if fits and tuple(axes) == tuple(range(x.ndim - len(axes), x.ndim)) else None


def normalized_shape(shape: Shape) -> Term:
    return term(shape[0] if len(shape) == 1 else list(shape), "dim")


def affine_arguments(
    target: Target, weight: Var | None, bias: Var | None, shape: Shape
) -> dict[str, object]:
    parts = {"weight": weight, "bias": bias}
    return {name: Defaulted(shaped(target, part, shape), None) for name, part in parts.items()}


@TORCH.layer()
def torch_batch_norm(
    target: Target,
    x: Var,
    mean: Var,
    variance: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    epsilon: float,
    axis: int,
    momentum: float | None,
) -> Layer | None:
    if x.ndim > 5 or (weight is None) != (bias is None):
        return None
    constructor = call(
        f"nn.BatchNorm{max(x.ndim - 2, 1)}d",
        term(mean.shape[0], "channels"),
        eps=epsilon_of(epsilon),
        momentum=Defaulted(0.1 if momentum is None else momentum, 0.1),
        affine=Defaulted(weight is not None, True),
    )
    weights = stored(weight=weight, bias=bias, running_mean=mean, running_var=variance)
    if axis == 1:
        return Layer(constructor, (x,), weights, is_required=True)
    moved = call("{}.movedim", x, axis, 1)
    return Layer(constructor, (moved,), weights, lambda y: call("{}.movedim", y, 1, axis), True)


@PADDLE.layer()
def paddle_batch_norm(
    target: Target,
    x: Var,
    mean: Var,
    variance: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    epsilon: float,
    axis: int,
    momentum: float | None,
) -> Layer | None:
    if x.ndim > 5 or axis not in (1, x.ndim - 1):
        return None
    constructor = call(
        f"nn.BatchNorm{max(x.ndim - 2, 1)}D",
        term(mean.shape[0], "channels"),
        # Paddle's momentum is the share that the running statistics keep.
        momentum=Defaulted(0.9 if momentum is None else round(1 - momentum, 7), 0.9),
        epsilon=epsilon_of(epsilon),
        weight_attr=paddle_attr(weight),
        bias_attr=paddle_attr(bias),
        data_format=Defaulted(None if axis == 1 else f"N{_FORMATS[x.ndim][2:]}C", None),
    )
    weights = stored(weight=weight, bias=bias, _mean=mean, _variance=variance)
    return Layer(constructor, (x,), weights, is_required=True)


@TORCH.function()
def torch_layer_norm_function(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Term | None:
    shape = trailing_shape(x, axes, weight, bias)
    if shape is None:
        return None
    affine = affine_arguments(target, weight, bias, shape)
    return call("F.layer_norm", x, target.integers(shape, "dim"), **affine, eps=epsilon_of(epsilon))


@PADDLE.function()
def paddle_layer_norm_function(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Term | None:
    shape = trailing_shape(x, axes, weight, bias)
    if shape is None:
        return None
    affine = affine_arguments(target, weight, bias, (dims.product(shape),))
    sizes = normalized_shape(shape)
    return call("F.layer_norm", x, sizes, **affine, epsilon=epsilon_of(epsilon))


@TORCH.layer()
def torch_layer_norm_layer(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Layer | None:
    shape = trailing_shape(x, axes, weight, bias)
    if shape is None or (bias and not weight):
        return None
    constructor = call(
        "nn.LayerNorm",
        normalized_shape(shape),
        eps=epsilon_of(epsilon),
        elementwise_affine=Defaulted(weight is not None, True),
        bias=Defaulted(bias is not None or weight is None, True),
    )
    weight_and_bias = [part and LayerWeight(part, shape=shape) for part in (weight, bias)]
    return Layer(constructor, (x,), stored(weight=weight_and_bias[0], bias=weight_and_bias[1]))


@PADDLE.layer()
def paddle_layer_norm_layer(
    target: Target,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    *,
    axes: Sequence[int],
    epsilon: float,
) -> Layer | None:
    shape = trailing_shape(x, axes, weight, bias)
    if shape is None:
        return None
    constructor = call(
        "nn.LayerNorm",
        normalized_shape(shape),
        epsilon=epsilon_of(epsilon),
        weight_attr=paddle_attr(weight),
        bias_attr=paddle_attr(bias),
    )
    flat = [part and LayerWeight(part, shape=(dims.product(shape),)) for part in (weight, bias)]
    return Layer(constructor, (x,), stored(weight=flat[0], bias=flat[1]))


@TORCH.function()
def torch_rms_norm_function(
    target: Target, x: Var, weight: Var | None, *, axes: Sequence[int], epsilon: float
) -> Term | None:
    shape = trailing_shape(x, axes, weight)
    if shape is None:
        return None
    affine = affine_arguments(target, weight, None, shape)
    sizes = target.integers(shape, "dim")
    return call("F.rms_norm", x, sizes, weight=affine["weight"], eps=epsilon_of(epsilon, None))


@TORCH.layer()
def torch_rms_norm_layer(
    target: Target, x: Var, weight: Var | None, *, axes: Sequence[int], epsilon: float
) -> Layer | None:
    shape = trailing_shape(x, axes, weight)
    if shape is None or weight is None:
        return None
    sizes = normalized_shape(shape)
    constructor = call("nn.RMSNorm", sizes, eps=epsilon_of(epsilon, None))
    return Layer(constructor, (x,), stored(weight=LayerWeight(weight, shape=shape)))


@TORCH.function()
def torch_group_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Term:
    affine = affine_arguments(target, weight, bias, x.shape[1:2])
    return call("F.group_norm", x, term(groups, "num_groups"), **affine, eps=epsilon_of(epsilon))


@PADDLE.function()
def paddle_group_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Term:
    affine = affine_arguments(target, weight, bias, x.shape[1:2])
    count = term(groups, "num_groups")
    return call("F.group_norm", x, count, epsilon=epsilon_of(epsilon), **affine)


@TORCH.layer()
def torch_group_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Layer | None:
    if (weight is None) != (bias is None):
        return None
    sizes = term(groups, "num_groups"), term(x.shape[1], "channels")
    affine = Defaulted(weight is not None, True)
    constructor = call("nn.GroupNorm", *sizes, eps=epsilon_of(epsilon), affine=affine)
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))


@PADDLE.layer()
def paddle_group_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, groups: int, epsilon: float
) -> Layer:
    constructor = call(
        "nn.GroupNorm",
        *(term(groups, "num_groups"), term(x.shape[1], "channels")),
        epsilon=epsilon_of(epsilon),
        weight_attr=paddle_attr(weight),
        bias_attr=paddle_attr(bias),
    )
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))


@TORCH.function()
def torch_instance_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, epsilon: float
) -> Term:
    affine = affine_arguments(target, weight, bias, x.shape[1:2])
    return call("F.instance_norm", x, **affine, eps=epsilon_of(epsilon))


@PADDLE.function()
def paddle_instance_norm_function(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, epsilon: float
) -> Term:
    affine = affine_arguments(target, weight, bias, x.shape[1:2])
    return call("F.instance_norm", x, **affine, eps=epsilon_of(epsilon))


@TORCH.layer()
def torch_instance_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, epsilon: float
) -> Layer | None:
    if (weight is None) != (bias is None) or not 3 <= x.ndim <= 5:
        return None
    constructor = call(
        f"nn.InstanceNorm{x.ndim - 2}d",
        term(x.shape[1], "channels"),
        eps=epsilon_of(epsilon),
        affine=Defaulted(weight is not None, False),
    )
    return Layer(constructor, (x,), stored(weight=weight, bias=bias))


@PADDLE.layer()
def paddle_instance_norm_layer(
    target: Target, x: Var, weight: Var | None, bias: Var | None, *, epsilon: float
) -> Layer | None:
    if (weight is None) != (bias is None) or not 3 <= x.ndim <= 5:
        return None
    constructor = call(
        f"nn.InstanceNorm{x.ndim - 2}D",
        term(x.shape[1], "channels"),
        epsilon=epsilon_of(epsilon),
        weight_attr=paddle_attr(weight),
        bias_attr=paddle_attr(bias),
    )
    return Layer(constructor, (x,), stored(scale=weight, bias=bias))
