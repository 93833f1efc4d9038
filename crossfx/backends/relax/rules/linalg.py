"""Matrix products."""

from tvm import relax

from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import convert, never_empty, widen
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops
from crossfx.ir.dims import Shape
from crossfx.ir.specs import TensorSpec


@RULES.rule(ops.matmul)
def matmul(emit: Emitter, x: relax.Expr, y: relax.Expr) -> relax.Expr:
    *batch, rows, columns = emit.spec.shape
    depth = emit.operands[0].shape[-1]

    def prepared(operand: relax.Expr, spec: TensorSpec, matrix: Shape, inner: int) -> relax.Expr:
        # Sizes that are equal only by a guard must be spelled alike.
        own = zip(spec.shape[:-2], batch[len(batch) + 2 - spec.ndim :], strict=True)
        aligned = TensorSpec(
            [*(1 if size == 1 else full for size, full in own), *matrix], spec.dtype
        )
        if aligned != spec:
            operand = emit(relax.op.reshape(operand, emit.type_of(aligned).shape))
        return widen(emit, never_empty(emit, operand, aligned, [spec.ndim + inner], 0))

    left = prepared(x, emit.operands[0], (rows, depth), -1)
    right = prepared(y, emit.operands[1], (depth, columns), -2)
    return convert(emit, relax.op.matmul(left, right), emit.spec.dtype)
