"""Activations, and dropout in evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable

from crossfx.errors import EVAL_REMEDY, Unsupported
from crossfx.frontends.torch.rules.operands import along_axis, as_operand, unary
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _safe_softmax(x: Value, axis: int) -> Value:
    is_masked = ops.all(x == -math.inf, axes=[axis], keepdims=True)
    return ops.where(is_masked, 0, ops.softmax(x, axis=axis))


for _name in ("relu", "sigmoid", "log_sigmoid", "silu", "mish", "hardsigmoid", "hardswish"):
    unary(_name, getattr(ops, _name), "activation")
unary("selu", lambda x: ops.elu(x, alpha=_SELU_ALPHA, scale=_SELU_SCALE), "activation")

along_axis(["softmax", "_softmax"], ops.softmax, "activation")
along_axis(["log_softmax", "_log_softmax"], ops.log_softmax, "activation")
along_axis(["_safe_softmax"], _safe_softmax, "activation")


@rule("gelu")
def gelu(self: Value, approximate: str) -> Value:
    return ops.gelu(self, approximate=approximate == "tanh")


@rule("elu")
def elu(self: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return ops.elu(self, alpha=float(alpha), scale=float(scale), input_scale=float(input_scale))


@rule("celu")
def celu(self: Value, alpha: float) -> Value:
    return ops.elu(self, alpha=float(alpha), input_scale=1 / alpha)


@rule("leaky_relu")
def leaky_relu(self: Value, negative_slope: float) -> Value:
    return ops.leaky_relu(self, slope=float(negative_slope))


@rule("prelu")
def prelu(self: Value, weight: Value) -> Value:
    shape = (weight.size, *[1] * (self.ndim - 2)) if self.ndim else ()
    return ops.prelu(self, ops.reshape(weight, shape=shape))


@rule("rrelu", "rrelu_with_noise", ignores=("generator", "noise"))
def rrelu(self: Value, lower: float, upper: float, training: bool) -> Value:
    refuse_training(training)
    return ops.leaky_relu(self, slope=(lower + upper) / 2)


@rule("softplus")
def softplus(self: Value, beta: float, threshold: float) -> Value:
    return ops.softplus(self, beta=float(beta), threshold=float(threshold))


@rule("hardtanh")
def hardtanh(self: Value, min_val: float, max_val: float) -> Value:
    return ops.clip(self, low=as_operand(min_val, self.dtype), high=as_operand(max_val, self.dtype))


def _dropout(name: str, kind: ops.DropoutKind) -> Callable[[Value, float, bool], Value]:
    @rule(name)
    def apply(input_: Value, p: float, train: bool) -> Value:
        refuse_training(train and p > 0)
        return ops.maybe_dropout(input_, p, kind)

    return apply


dropout = _dropout("dropout", "element")
_dropout("feature_dropout", "channel")
_dropout("alpha_dropout", "alpha")
_dropout("feature_alpha_dropout", "channel_alpha")


@rule("native_dropout")
def native_dropout(input_: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    kept = ops.full(shape=input_.shape, value=True, dtype="bool")
    return dropout(input_, p, train is not False), kept


def refuse_training(training: bool) -> None:
    if training:
        raise Unsupported("it is in training mode", EVAL_REMEDY)
