"""Tensors made from nothing."""

from tvm import relax

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.dtypes import Scalar


def empty(emit: Emitter) -> relax.Var:
    """The result of a node that has no elements."""
    return emit(relax.op.zeros(relax.ShapeExpr(emit.shape(emit.spec.shape)), emit.spec.dtype))


@RULES.rule(ops.full)
def full(emit: Emitter, *, shape: Shape, value: Scalar | Dim, dtype: str) -> relax.Expr:
    return emit.compute(lambda index: emit.scalar(value, dtype))


@RULES.rule(ops.iota)
def iota(emit: Emitter, *, size: Dim) -> relax.Expr:
    return emit.compute(lambda index: scalar.opaque(index[0]))
