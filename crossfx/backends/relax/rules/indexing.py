"""Reading and writing at computed positions. Relax's own operators check no bounds."""

from collections.abc import Sequence

from tvm import relax, te, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import (
    Index,
    convert,
    loop_kernel,
    loop_over,
    never_empty,
    widen,
)
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops

_COMBINE = {"add": ops.add, "multiply": ops.multiply, "max": ops.maximum, "min": ops.minimum}
_COMBINE_BOOLEANS = {"add": ops.maximum, "multiply": ops.minimum}


@RULES.rule(ops.take)
def take(emit: Emitter, x: relax.Expr, indices: relax.Expr, *, axis: int) -> relax.Expr:
    end = axis + emit.operands[1].ndim

    def element(index: Index, source: te.Tensor, positions: te.Tensor) -> tirx.Expr:
        position = _clamped(positions(*index[axis:end]), source.shape[axis])
        return source(*index[:axis], position, *index[end:])

    return emit.compute(element, x, indices)


@RULES.rule(ops.scatter)
def scatter(
    emit: Emitter, x: relax.Expr, indices: relax.Expr, updates: relax.Expr, *, combine: str
) -> relax.Expr:
    is_boolean = emit.spec.dtype == "bool"
    op = {**_COMBINE, **(_COMBINE_BOOLEANS if is_boolean else {})}.get(combine)

    def body(inputs: Sequence[tirx.Buffer], result: tirx.Buffer) -> tirx.Stmt:
        source, positions, rows = inputs

        def update(index: Index) -> tirx.Stmt:
            target = [_clamped(positions[index[0]], result.shape[0]), *index[1:]]
            value = tirx.BufferLoad(rows, index)
            value = scalar.apply(op, tirx.BufferLoad(result, target), value) if op else value
            return tirx.BufferStore(result, value, target)

        def copy(index: Index) -> tirx.Stmt:
            return tirx.BufferStore(result, tirx.BufferLoad(source, index), index)

        return tirx.SeqStmt([loop_over(result.shape, copy), loop_over(rows.shape, update)])

    result = loop_kernel(emit, body, widen(emit, x), indices, widen(emit, updates))
    return convert(emit, result, emit.spec.dtype)


@RULES.rule(ops.check)
def check(emit: Emitter, x: relax.Expr, valid: relax.Expr, *, message: str) -> relax.Expr:
    """The verdict is read when the run ends. Until then `take` and `scatter` keep it safe."""
    spec = emit.operands[1]

    def kernel(flags: te.Tensor) -> te.Tensor:
        axes = [te.reduce_axis((emit.dim(0), size), "k") for size in flags.shape]
        least = te.compute((), lambda: te.min(scalar.cast(flags(*axes), "int32"), axes), "least")
        return te.compute((), lambda: scalar.cast(least(), "bool"), "all")

    if spec.ndim:
        valid = emit.te(kernel, never_empty(emit, valid, spec, range(spec.ndim), True), name="all")
    place = f"\n  {emit.subject.place}" if emit.subject.origins else ""
    emit.require(valid, message + place)
    return x


def _clamped(position: tirx.Expr, size: tirx.Expr) -> tirx.Expr:
    return tirx.max(tirx.min(position, size - 1), 0)
