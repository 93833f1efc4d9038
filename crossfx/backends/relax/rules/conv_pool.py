"""Convolution. Pools are expanded: Relax's drop NaN, and count ceil_mode's windows otherwise."""

from tvm import relax, te, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import convert, dtype_of, may_be_empty, widen
from crossfx.backends.relax.table import RULES
from crossfx.ir import ops
from crossfx.ir.ops.conv_pool import Steps
from crossfx.ir.ops.shape import Widths
from crossfx.ir.specs import TensorSpec

_BY_RANK = {1: relax.op.nn.conv1d, 2: relax.op.nn.conv2d, 3: relax.op.nn.conv3d}


@RULES.rule(ops.conv)
def conv(
    emit: Emitter,
    x: relax.Expr,
    weight: relax.Expr,
    bias: relax.Expr | None,
    *,
    strides: Steps,
    padding: Widths,
    dilations: Steps,
    groups: int,
) -> relax.Expr:
    image, filters = emit.operands[:2]
    x, weight = widen(emit, x), widen(emit, weight)
    widths = [width for side in zip(*padding, strict=True) for width in side]
    fixed = [image.shape[1], *filters.shape, *widths]
    is_usual = all(isinstance(size, int) for size in fixed) and 0 not in image.shape
    if is_usual and len(strides) in _BY_RANK:
        result = _BY_RANK[len(strides)](x, weight, strides, widths, dilations, groups)
        if emit.spec.is_static:
            # Relax takes a millisecond to infer this type, which is longer than all else here.
            known = emit.type_of(TensorSpec(emit.spec.shape, dtype_of(x)))
            result = relax.Call(result.op, result.args, result.attrs, ret_ty=known)
    else:
        result = _any_conv(emit, x, weight, strides, padding, dilations, groups)
    if bias is not None:
        column = relax.ShapeExpr(emit.shape([filters.shape[0], *[1] * len(strides)]))
        result = relax.op.add(emit(result), emit(relax.op.reshape(widen(emit, bias), column)))
    return convert(emit, result, emit.spec.dtype)


def _any_conv(
    emit: Emitter,
    x: relax.Expr,
    weight: relax.Expr,
    strides: Steps,
    padding: Widths,
    dilations: Steps,
    groups: int,
) -> relax.Expr:
    count, depth, *kernel = emit.operands[1].shape
    zero = scalar.literal(0, dtype_of(x))

    def element(index: list[tirx.Expr], image: te.Tensor, filters: te.Tensor) -> tirx.Expr:
        batch, output, *places = index
        # A reduction of no steps would store nothing.
        sizes = emit.shape([depth + may_be_empty(depth), *kernel])
        steps = [te.reduce_axis((emit.dim(0), size), "k") for size in sizes]
        channel, *taps = (step.var for step in steps)
        source = [
            places[axis] * strides[axis] + tap * dilations[axis] - emit.dim(padding[axis][0])
            for axis, tap in enumerate(taps)
        ]
        inside = [
            test for a, at in enumerate(source) for test in (at >= 0, at < image.shape[a + 2])
        ]
        first = output // emit.dim(count // groups) * emit.dim(depth)
        value = tirx.if_then_else(tirx.all(*inside), image(batch, first + channel, *source), zero)
        product = scalar.apply(ops.multiply, value, filters(output, channel, *taps))
        return te.sum(tirx.if_then_else(channel < emit.dim(depth), product, zero), steps)

    return emit.compute(element, x, weight)
