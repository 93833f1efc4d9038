"""Ops that move elements without changing them."""

from tvm import relax, te, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import Index, broadcast_load, padded
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.dtypes import Scalar
from crossfx.ir.ops.shape import Widths
from crossfx.ir.specs import TensorSpec

# Relax's concat is one chain of conditions, which is slow to compile, and deep, when it is long.
_MOST_PIECES = 16


@RULES.rule(ops.reshape)
def reshape(emit: Emitter, x: relax.Expr, *, shape: Shape) -> relax.Expr:
    return relax.op.reshape(x, relax.ShapeExpr(emit.shape(shape)))


@RULES.rule(ops.transpose)
def transpose(emit: Emitter, x: relax.Expr, *, permutation: tuple[int, ...]) -> relax.Expr:
    return relax.op.permute_dims(x, list(permutation))


@RULES.rule(ops.broadcast_to)
def broadcast_to(emit: Emitter, x: relax.Expr, *, shape: Shape) -> relax.Expr:
    spec = emit.operands[0]
    if spec.is_static and emit.spec.is_static:
        return relax.op.broadcast_to(x, relax.ShapeExpr(emit.shape(shape)))
    return emit.compute(lambda index, source: broadcast_load(source, spec, index), x)


@RULES.rule(ops.slice)
def slice_(
    emit: Emitter, x: relax.Expr, *, axis: int, start: Dim, size: Dim, step: int
) -> relax.Expr:
    if all(isinstance(dim, int) for dim in (start, size, emit.operands[0].shape[axis])):
        return relax.op.strided_slice(x, [axis], [start], [start + (size - 1) * step + 1], [step])

    def element(index: Index, source: te.Tensor) -> tirx.Expr:
        return source(*ops.replaced(index, axis, emit.dim(start) + index[axis] * step))

    return emit.compute(element, x)


@RULES.rule(ops.concat)
def concat(emit: Emitter, pieces: tuple[relax.Expr, ...], *, axis: int) -> relax.Expr:
    def aligned(piece: relax.Expr, spec: TensorSpec) -> relax.Expr:
        """Sizes that are equal only by a guard must be spelled alike."""
        shape = ops.replaced(emit.spec.shape, axis, spec.shape[axis])
        return piece if shape == spec.shape else reshape(emit, piece, shape=shape)

    pairs = zip(pieces, emit.operands[0], strict=True)
    parts = [emit(aligned(piece, spec)) for piece, spec in pairs if spec.shape[axis] != 0]
    while len(parts) > 1:
        groups = [parts[at : at + _MOST_PIECES] for at in range(0, len(parts), _MOST_PIECES)]
        parts = [emit(relax.op.concat(group, axis)) if group[1:] else group[0] for group in groups]
    return parts[0]


@RULES.rule(ops.flip)
def flip(emit: Emitter, x: relax.Expr, *, axes: tuple[int, ...]) -> relax.Expr:
    def element(index: Index, source: te.Tensor) -> tirx.Expr:
        return source(*(source.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index)))

    return emit.compute(element, x)


@RULES.rule(ops.pad)
def pad(emit: Emitter, x: relax.Expr, *, widths: Widths, value: Scalar) -> relax.Expr:
    before = emit.shape([pair[0] for pair in widths])
    axes = [axis for axis, pair in enumerate(widths) if pair != (0, 0)]

    def kernel(source: te.Tensor) -> te.Tensor:
        fill = scalar.literal(value, emit.spec.dtype)
        return padded(source, before, emit.shape(emit.spec.shape), fill, axes)

    return emit.te(kernel, x)


@RULES.rule(ops.windows)
def windows(
    emit: Emitter, x: relax.Expr, *, axis: int, size: Dim, step: Dim, dilation: int
) -> relax.Expr:
    def element(index: Index, source: te.Tensor) -> tirx.Expr:
        *outer, member = index
        return source(*ops.replaced(outer, axis, outer[axis] * emit.dim(step) + member * dilation))

    return emit.compute(element, x)
