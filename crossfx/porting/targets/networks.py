"""The rules for activations, dropout, convolution and pooling, where the targets nearly agree.

Most of these ops are both a function and a layer, with the same settings. One `Settings` rule
then serves both tables.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict, Unpack

import attrs

from crossfx.ir import dims
from crossfx.ir.dims import Dim, Shape
from crossfx.porting.syntax.terms import Optional, Term, Var, call, expr, term
from crossfx.porting.targets.base import Layer, Rules, Spelling, Stored, Target

FUNCTIONS: Rules[Spelling] = Rules()
LAYERS: Rules[Layer] = Rules()

Widths = Sequence[tuple[Dim, Dim]]
TRAINING = expr("self.training")
_SELU = (1.6732632423543772, 1.0507009873554805)


@attrs.frozen
class Settings:
    """A function, and the layer that stands for it with the same arguments."""

    function: str
    layer: str
    x: Term
    args: Sequence[object] = ()
    keywords: Mapping[str, object] = attrs.Factory(dict)
    # What the function takes in place of the layer's own state.
    extra: Mapping[str, object] = attrs.Factory(dict)


SettingsRule = Callable[..., Settings | None]


def both_forms(
    functions: Rules[Spelling], layers: Rules[Layer]
) -> Callable[[SettingsRule], SettingsRule]:
    """A decorator that enters a rule in both tables, under its own name."""

    def register(rule: SettingsRule) -> SettingsRule:
        @functions.rule(rule.__name__)
        @functools.wraps(rule)
        def as_function(*args: object, **attributes: object) -> Term | None:
            it = rule(*args, **attributes)
            return call(it.function, it.x, *it.args, **it.keywords, **it.extra) if it else None

        @layers.rule(rule.__name__)
        @functools.wraps(rule)
        def as_layer(*args: object, **attributes: object) -> Layer | None:
            it = rule(*args, **attributes)
            if it is None or not it.layer:
                return None
            return Layer(call(it.layer, *it.args, **it.keywords), (it.x,))

        return rule

    return register


rule = both_forms(FUNCTIONS, LAYERS)


def per_axis(values: Sequence[object], hint: str = "") -> Term:
    """One number if all the axes have the same."""
    return term(values[0], hint) if len(set(values)) == 1 else term(tuple(values), hint)


def ranked(target: Target, function: str, layer: str, rank: int) -> tuple[str, str]:
    return f"F.{function}{rank}d", f"nn.{layer}{rank}{target.suffix}"


@rule
def relu(target: Target, x: Var, *, keeps_nan: bool) -> Settings:
    return Settings("F.relu", "nn.ReLU", x)


@rule
def leaky_relu(target: Target, x: Var, *, slope: float) -> Settings:
    return Settings("F.leaky_relu", "nn.LeakyReLU", x, [term(_short(slope), "slope")])


@rule
def elu(
    target: Target, x: Var, *, alpha: float, scale: float, input_scale: float
) -> Settings | None:
    if (scale, input_scale) == (1, 1):
        return Settings("F.elu", "nn.ELU", x, keywords={"alpha": Optional(float(alpha), 1.0)})
    if input_scale == 1 and (_short(alpha), _short(scale)) == tuple(map(_short, _SELU)):
        return Settings("F.selu", "nn.SELU", x)
    return None


@rule
def sigmoid(target: Target, x: Var) -> Settings:
    return Settings("F.sigmoid", "nn.Sigmoid", x)


@rule
def mish(target: Target, x: Var) -> Settings:
    return Settings("F.mish", "nn.Mish", x)


@rule
def hardswish(target: Target, x: Var) -> Settings:
    return Settings("F.hardswish", "nn.Hardswish", x)


@rule
def softplus(target: Target, x: Var, *, beta: float, threshold: float) -> Settings:
    keywords = {"beta": Optional(float(beta), 1.0), "threshold": Optional(float(threshold), 20.0)}
    return Settings("F.softplus", "nn.Softplus", x, keywords=keywords)


@rule
def softmax(target: Target, x: Var, *, axis: int, floor: float | None) -> Settings:
    return Settings("F.softmax", "nn.Softmax", x, keywords=target.along(target.axis(x, axis)))


@rule
def log_softmax(target: Target, x: Var, *, axis: int, floor: float | None) -> Settings:
    where = target.along(target.axis(x, axis))
    return Settings("F.log_softmax", "nn.LogSoftmax", x, keywords=where)


@LAYERS.rule()
def tanh(target: Target, x: Var) -> Layer:
    return Layer(call("nn.Tanh"), (x,))


@LAYERS.rule()
def flatten(target: Target, x: Var, *, first: int, last: int) -> Layer | None:
    return Layer(call("nn.Flatten"), (x,)) if (first, last) == (1, x.ndim - 1) else None


@LAYERS.rule()
def clip(target: Target, x: Var, *, low: float | None, high: float | None) -> Layer | None:
    return Layer(call("nn.ReLU6"), (x,)) if (low, high) == (0, 6) else None


def is_plain_hardsigmoid(slope: float, offset: float) -> bool:
    return abs(slope - 1 / 6) < 1e-7 and offset == 0.5


@rule
def dropout(target: Target, x: Var, *, rate: float, kind: str) -> Settings:
    function, layer = "F.dropout", "nn.Dropout"
    if kind == "channel" and x.ndim in (4, 5):
        function, layer = ranked(target, "dropout", "Dropout", x.ndim - 2)
    elif kind == "alpha":
        function, layer = "F.alpha_dropout", "nn.AlphaDropout"
    elif kind == "channel_alpha":
        function, layer = "F.feature_alpha_dropout", "nn.FeatureAlphaDropout"
    elif kind == "channel":
        function, layer = "channel_dropout", ""
    return Settings(
        function, layer, x, [term(_short(rate), "dropout")], extra={"training": TRAINING}
    )


def _short(number: float) -> float:
    """Without the digits that a trip through float32 has added."""
    return float(f"{number:.7g}")


def epsilon_of(epsilon: float, default: float | None = 1e-5) -> Optional:
    return Optional(_short(epsilon), default)


@rule
def adaptive_avg_pool(target: Target, x: Var, *, size: Shape) -> Settings | None:
    return _adaptive(target, x, size, "avg")


@rule
def adaptive_max_pool(target: Target, x: Var, *, size: Shape) -> Settings | None:
    return _adaptive(target, x, size, "max")


def _adaptive(target: Target, x: Var, size: Shape, kind: str) -> Settings | None:
    if x.ndim != len(size) + 2:
        return None
    names = ranked(target, f"adaptive_{kind}_pool", f"Adaptive{kind.title()}Pool", len(size))
    return Settings(*names, x, [per_axis(size, "output_size")])


def pool_settings(
    target: Target, kind: str, x: Var, kernel: Shape, strides: Shape, padding: Widths, ceil: bool
) -> Settings | None:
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
        "padding": Optional(per_axis([before for before, _ in padding]), 0),
        "ceil_mode": Optional(ceil, False),
    }
    names = ranked(target, f"{kind}_pool", f"{kind.title()}Pool", len(kernel))
    return Settings(*names, x, [per_axis(kernel, "kernel_size")], keywords)


def padded(target: Target, x: Var, padding: Widths, value: float = 0) -> Term:
    """`x`, with `padding` on its last axes."""
    widths = [(0, 0)] * (x.ndim - len(padding)) + list(padding)
    return target.expression("pad", x, widths=widths, value=value)


def even_padding(target: Target, x: Var, padding: Widths) -> tuple[Term, Term]:
    """The input and the padding for a convolution, which takes only even, fixed widths."""
    if all(isinstance(before, int) and before == after for before, after in padding):
        return x, per_axis([before for before, _ in padding])
    return padded(target, x, padding), term(0)


def conv_settings(
    strides: Shape, padding: Term, dilations: Shape, groups: int
) -> dict[str, object]:
    return {
        "stride": Optional(per_axis(strides), 1),
        "padding": Optional(padding, 0),
        "dilation": Optional(per_axis(dilations), 1),
        "groups": Optional(groups, 1),
    }


def channels(inputs: Dim, outputs: Dim) -> tuple[Term, Term]:
    return term(inputs, "in_channels"), term(outputs, "out_channels")


def features(weight: Var, input_first: bool) -> tuple[Term, Term]:
    inputs, outputs = weight.shape if input_first else reversed(weight.shape)
    return term(inputs, "in_features"), term(outputs, "out_features")


def stored(**weights: Var | Stored | None) -> dict[str, Stored]:
    return {
        name: weight if isinstance(weight, Stored) else Stored(weight)
        for name, weight in weights.items()
        if weight is not None
    }


@FUNCTIONS.rule("conv")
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
    return call(f"F.conv{x.ndim - 2}d", source, weight, bias=Optional(bias, None), **settings)


@LAYERS.rule("conv")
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
    return settings | {"output_padding": Optional(per_axis(extra), 0)}


@FUNCTIONS.rule("conv_transpose")
def conv_transpose_function(
    target: Target, x: Var, weight: Var, bias: Var | None, **geometry: Unpack[TransposedGeometry]
) -> Term | None:
    settings, (function, _) = _transposed_settings(geometry), target.conv_transpose(x.ndim - 2)
    return call(function, x, weight, bias=Optional(bias, None), **settings) if settings else None


@LAYERS.rule("conv_transpose")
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


@FUNCTIONS.rule("channel_prelu")
def prelu_function(target: Target, x: Var, slope: Var) -> Term:
    return call("F.prelu", x, slope)


@LAYERS.rule("channel_prelu")
def prelu_layer(target: Target, x: Var, slope: Var) -> Layer:
    constructor = call("nn.PReLU", term(slope.shape[0], "channels"))
    return Layer(constructor, (x,), {target.prelu_weight: Stored(slope)})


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
        return {"scale_factor": per_axis([_short(1 / (ratio or 1)) for ratio in ratios])}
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


@FUNCTIONS.rule()
def grid_sample(
    target: Target, x: Var, grid: Var, *, mode: str, border: str, align_corners: bool
) -> Term | None:
    if x.ndim not in (4, 5) or mode == "cubic":
        return None
    return call(
        "F.grid_sample",
        x,
        grid,
        mode=Optional(interpolation(mode, 2), "bilinear"),
        padding_mode=Optional(border, "zeros"),
        align_corners=align_corners,
    )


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


def affine(target: Target, weight: Var | None, bias: Var | None, shape: Shape) -> dict[str, object]:
    parts = {"weight": weight, "bias": bias}
    return {name: Optional(shaped(target, part, shape), None) for name, part in parts.items()}


def max_pool_settings(
    target: Target, x: Var, kernel: Shape, strides: Shape, padding: Widths, ceil: bool
) -> Settings | None:
    """Padding that the pool cannot take itself is added ahead of it."""
    found = pool_settings(target, "max", x, kernel, strides, padding, ceil)
    if found is not None or ceil:
        return found
    found = pool_settings(target, "max", x, kernel, strides, [(0, 0)] * len(kernel), ceil)
    return found and attrs.evolve(found, x=padded(target, x, padding, -math.inf))


def pool_indices(pool: Settings | None, x: Var, keyword: str) -> Term | None:
    if pool is None or pool.x is not x:
        return None
    return expr("{}[1]", call(pool.function, x, *pool.args, **pool.keywords, **{keyword: True}))


def attention_dropout(rate: float) -> Optional:
    return Optional(
        expr("{} if {} else 0.0", term(rate, "dropout"), TRAINING) if rate else 0.0, 0.0
    )


def attention_scale(query: Var, scale: float) -> Optional:
    depth = query.shape[-1]
    is_usual = isinstance(depth, int) and math.isclose(scale * math.sqrt(depth), 1, rel_tol=1e-7)
    return Optional(None if is_usual else scale, None)


@attrs.frozen
class Recurrence:
    """What the recurrent layers of both frameworks have in common."""

    sizes: tuple[Term, Term]
    inputs: tuple[Term, ...]
    weights: dict[str, Stored]
    pattern: str


def recurrence(
    x: Var, states: Sequence[Var], cells: Sequence[Sequence[Var | None]], kind: str, directions: int
) -> Recurrence:
    weights: dict[str, Stored] = {}
    for position, cell in enumerate(cells):
        suffix = f"l{position // directions}{'_reverse' * (position % directions)}"
        names = (f"{name}_{suffix}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        weights |= stored(**dict(zip(names, cell, strict=True)))
    hidden_size = weights["weight_hh_l0"].var.shape[1]
    initial = [term(tuple(states))] if len(states) == 2 else states
    return Recurrence(
        (term(x.shape[-1], "input_size"), term(hidden_size, "hidden_size")),
        (x, *initial),
        weights,
        "{}, ({}, {})" if kind == "lstm" else "",
    )
