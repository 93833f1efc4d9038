"""Activations and dropout."""

from __future__ import annotations

from crossfx.ir import dtypes
from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, term
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import TRAINING, ranked, rounded
from crossfx.porting.targets.rules.table import SHARED, FunctionOrLayer

_SELU = (1.6732632423543772, 1.0507009873554805)


@SHARED.both
def relu(target: Target, x: Var, *, keeps_nan: bool) -> FunctionOrLayer:
    return FunctionOrLayer("F.relu", "nn.ReLU", x)


@SHARED.both
def leaky_relu(target: Target, x: Var, *, slope: float) -> FunctionOrLayer:
    return FunctionOrLayer("F.leaky_relu", "nn.LeakyReLU", x, [term(rounded(slope), "slope")])


@SHARED.both
def elu(
    target: Target, x: Var, *, alpha: float, scale: float, input_scale: float
) -> FunctionOrLayer | None:
    if (scale, input_scale) == (1, 1):
        return FunctionOrLayer(
            "F.elu", "nn.ELU", x, keywords={"alpha": Defaulted(float(alpha), 1.0)}
        )
    if input_scale == 1 and (rounded(alpha), rounded(scale)) == tuple(map(rounded, _SELU)):
        return FunctionOrLayer("F.selu", "nn.SELU", x)
    return None


def _define_plain(op: str, function: str, layer: str) -> None:
    def spell(target: Target, x: Var) -> FunctionOrLayer:
        return FunctionOrLayer(target.word(function), target.word(layer), x)

    SHARED.both(spell, op)


_define_plain("sigmoid", "F.sigmoid", "nn.Sigmoid")
_define_plain("log_sigmoid", "F.logsigmoid", "nn.LogSigmoid")
_define_plain("silu", "F.silu", "nn.SiLU")
_define_plain("mish", "F.mish", "nn.Mish")
_define_plain("hardswish", "F.hardswish", "nn.Hardswish")


@SHARED.both
def softplus(target: Target, x: Var, *, beta: float, threshold: float) -> FunctionOrLayer:
    keywords = {"beta": Defaulted(float(beta), 1.0), "threshold": Defaulted(float(threshold), 20.0)}
    return FunctionOrLayer("F.softplus", "nn.Softplus", x, keywords=keywords)


@SHARED.both
def softmax(target: Target, x: Var, *, axis: int, floor: float | None) -> FunctionOrLayer:
    return FunctionOrLayer(
        "F.softmax", "nn.Softmax", x, keywords=target.along(target.axis(x, axis))
    )


@SHARED.both
def log_softmax(target: Target, x: Var, *, axis: int, floor: float | None) -> FunctionOrLayer:
    where = target.along(target.axis(x, axis))
    return FunctionOrLayer("F.log_softmax", "nn.LogSoftmax", x, keywords=where)


@SHARED.layer()
def tanh_layer(target: Target, x: Var) -> Layer:
    return Layer(call("nn.Tanh"), (x,))


@SHARED.layer()
def clip_layer(target: Target, x: Var, *, low: float | None, high: float | None) -> Layer | None:
    kinds: dict[object, str] = {(0, 6): "nn.ReLU6", (-1, 1): "nn.Hardtanh"}
    is_known = (low, high) in kinds and x.dtype in dtypes.FLOATS
    return Layer(call(kinds[low, high]), (x,)) if is_known else None


@SHARED.both
def dropout(target: Target, x: Var, *, rate: float, kind: str) -> FunctionOrLayer:
    function, layer = "F.dropout", "nn.Dropout"
    if kind == "channel" and x.ndim in (4, 5):
        function, layer = ranked(target, "dropout", "Dropout", x.ndim - 2)
    elif kind == "alpha":
        function, layer = "F.alpha_dropout", "nn.AlphaDropout"
    elif kind == "channel_alpha":
        function, layer = "F.feature_alpha_dropout", "nn.FeatureAlphaDropout"
    elif kind == "channel":
        function, layer = "channel_dropout", ""
    return FunctionOrLayer(
        function, layer, x, [term(rounded(rate), "dropout")], extra={"training": TRAINING}
    )


@SHARED.both
def gelu(target: Target, x: Var, *, approximate: bool) -> FunctionOrLayer:
    exact, tanh = ("none", "tanh") if target.name == "torch" else (False, True)
    how = Defaulted(tanh if approximate else exact, exact)
    return FunctionOrLayer("F.gelu", "nn.GELU", x, keywords={"approximate": how})


@SHARED.both
def hardsigmoid(target: Target, x: Var, *, slope: float, offset: float) -> FunctionOrLayer | None:
    if abs(slope - 1 / 6) < 1e-7 and offset == 0.5:
        return FunctionOrLayer("F.hardsigmoid", "nn.Hardsigmoid", x)
    if target.name == "paddle":
        return FunctionOrLayer("F.hardsigmoid", "", x, keywords={"slope": slope, "offset": offset})
    return None


@SHARED.function("channel_prelu")
def prelu_function(target: Target, x: Var, slope: Var) -> Term:
    return call("F.prelu", x, slope)


@SHARED.layer("channel_prelu")
def prelu_layer(target: Target, x: Var, slope: Var) -> Layer:
    constructor = call("nn.PReLU", num_parameters=Defaulted(term(slope.shape[0], "channels"), 1))
    name = "weight" if target.name == "torch" else "_weight"
    return Layer(constructor, (x,), {name: LayerWeight(slope)})
