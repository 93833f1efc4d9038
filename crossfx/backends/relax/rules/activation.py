"""Activations. Relax's relu and its kin drop NaN, so those are expanded."""

from tvm import relax

from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import FULL_FLOATS, may_be_empty
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops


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


def _suits_relax(emit: Emitter) -> bool:
    return emit.spec.dtype in FULL_FLOATS and not any(map(may_be_empty, emit.spec.shape))
