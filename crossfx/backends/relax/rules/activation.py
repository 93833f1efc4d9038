"""Activations. Relax's relu and its kin drop NaN, so those are computed as they are defined."""

import attrs
from tvm import relax, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import FULL_FLOATS, may_be_empty
from crossfx.backends.relax.table import RULES
from crossfx.ir import nest, ops
from crossfx.ir.canonical.evaluate import Evaluator
from crossfx.ir.canonical.graph import CanonicalGraph, Weight
from crossfx.ir.canonical.op import Composite, Op
from crossfx.ir.dims import SymDim
from crossfx.ir.dtypes import Scalar
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec


@RULES.rule(ops.relu, ops.leaky_relu, ops.clip, ops.hardsigmoid, ops.hardswish)
def piecewise_linear(emit: Emitter, x: relax.Expr, **attributes: Scalar) -> relax.Expr | None:
    """One kernel, where each step of the definition would need its own."""
    if emit.spec.dtype not in FULL_FLOATS or nest.leaves(attributes, SymDim):
        return None
    definition = _on_one_element(target_of(emit.node, Composite), emit.spec.dtype, attributes)
    evaluator = _ScalarEvaluator(emit.spec.dtype)
    return emit.compute(lambda index, source: evaluator.result(definition, [source(*index)]), x)


@RULES.rule(ops.sigmoid, ops.silu)
def logistic(emit: Emitter, x: relax.Expr) -> relax.Expr | None:
    operator = relax.op.sigmoid if emit.node.target is ops.sigmoid else relax.op.nn.silu
    return operator(x) if _suits_relax(emit) else None


@RULES.rule(ops.gelu)
def gelu(emit: Emitter, x: relax.Expr, *, approximate: bool) -> relax.Expr | None:
    if not _suits_relax(emit) or emit.spec.dtype != "float32":
        return None
    return relax.op.nn.gelu_tanh(x) if approximate else relax.op.nn.gelu(x)


@RULES.rule(ops.softmax)
def softmax(emit: Emitter, x: relax.Expr, *, axis: int, floor: float | None) -> relax.Expr | None:
    return relax.op.nn.softmax(x, axis) if floor is None and _suits_relax(emit) else None


def _on_one_element(op: Composite, dtype: str, attributes: Keywords) -> CanonicalGraph:
    return op.definition([TensorSpec((), dtype)], attributes)


@attrs.frozen
class _ScalarEvaluator(Evaluator[tirx.Expr]):
    """For a definition of elementwise ops, whose Python numbers are all of type `dtype`."""

    dtype: str

    def weight(self, node: Node, weight: Weight) -> tirx.Expr:
        return scalar.literal(weight.array().item(), weight.spec.dtype)

    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> tirx.Expr:
        op = target_of(node, Op)
        if isinstance(op, Composite):
            return self.result(_on_one_element(op, self.dtype, kwargs), args)
        operands = (scalar.literal(x, self.dtype) if isinstance(x, Scalar) else x for x in args)
        return scalar.apply(op, *operands, **kwargs)


def _suits_relax(emit: Emitter) -> bool:
    return emit.spec.dtype in FULL_FLOATS and not any(map(may_be_empty, emit.spec.shape))
