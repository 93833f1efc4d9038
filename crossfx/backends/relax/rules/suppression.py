"""Non-maximum suppression."""

import functools
from collections.abc import Sequence

from tvm import relax, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import Index, convert, loop_kernel, loop_over
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops
from crossfx.ir.ops.suppression import Overlap

Box = Sequence[tirx.Expr]
_add, _subtract, _multiply, _less, _or = (
    functools.partial(scalar.apply, op)
    for op in (ops.add, ops.subtract, ops.multiply, ops.less, ops.bitwise_or)
)


@RULES.rule(ops.nms_mask)
def nms_mask(
    emit: Emitter, boxes: relax.Expr, groups: relax.Expr, *, threshold: float, overlap: Overlap
) -> relax.Expr:
    def find_ends(inputs: Sequence[tirx.Buffer], ends: tirx.Buffer) -> tirx.Stmt:
        def step(index: Index) -> tirx.Stmt:
            i = ends.shape[0] - 1 - index[0]
            later = tirx.if_then_else(tirx.EQ(inputs[0][i + 1], inputs[0][i]), ends[i + 1], i + 1)
            return tirx.BufferStore(ends, tirx.if_then_else(index[0] > 0, later, i + 1), [i])

        return loop_over(ends.shape, step)

    def suppress(inputs: Sequence[tirx.Buffer], kept: tirx.Buffer) -> tirx.Stmt:
        start, corners, ends = inputs

        def test(i: tirx.Expr, j: tirx.Expr) -> tirx.Stmt:
            first, second = ([corners[c, row] for c in range(4)] for row in (i, j))
            found = scalar.cast(_overlap(first, second, overlap), "float64")
            limit = scalar.literal(threshold, "float64")
            stays = scalar.apply(ops.less_equal, found, limit)
            if overlap == "plain":
                stays = _or(stays, scalar.apply(ops.not_equal, found, found))
            return tirx.BufferStore(kept, kept[j] & scalar.cast(stays, "int32"), [j])

        def visit(index: Index) -> tirx.Stmt:
            (i,) = index
            rest = loop_over([ends[i] - i - 1], lambda gap: test(i, i + 1 + gap[0]))
            return tirx.IfThenElse(kept[i] != 0, rest, None)

        copy = loop_over(kept.shape, lambda i: tirx.BufferStore(kept, start[i[0]], i))
        return tirx.SeqStmt([copy, loop_over(kept.shape, visit)])

    # With no branch and each coordinate contiguous, LLVM vectorises the loop over later boxes.
    everything = emit.compute(lambda index: scalar.literal(1, "int32"))
    columns = relax.op.permute_dims(boxes)
    kept = loop_kernel(emit, suppress, everything, columns, loop_kernel(emit, find_ends, groups))
    return convert(emit, kept, "bool")


def _overlap(a: Box, b: Box, kind: Overlap) -> tirx.Expr:
    zero, pixel = (scalar.literal(n, scalar.dtype_of(a[0])) for n in (0, kind == "pixels"))

    def area(left: tirx.Expr, top: tirx.Expr, right: tirx.Expr, bottom: tirx.Expr) -> tirx.Expr:
        return _multiply(_add(_subtract(right, left), pixel), _add(_subtract(bottom, top), pixel))

    def unless_inverted(box: Box) -> tirx.Expr:
        return tirx.Select(_or(_less(box[2], box[0]), _less(box[3], box[1])), zero, area(*box))

    common = [scalar.apply(ops.maximum if c < 2 else ops.minimum, a[c], b[c]) for c in range(4)]
    shared = unless_inverted(common) if kind == "plain" else area(*common)
    areas = [area(*box) if kind == "plain" else unless_inverted(box) for box in (a, b)]
    ratio = scalar.apply(ops.divide, shared, _subtract(_add(*areas), shared))
    if kind == "plain":
        return ratio
    gaps = [_less(p[c + 2], q[c]) for p, q in ((a, b), (b, a)) for c in (0, 1)]
    return tirx.Select(functools.reduce(_or, gaps), zero, ratio)
