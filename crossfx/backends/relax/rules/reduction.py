"""Reductions, scans and sorting.

Relax's max, argmax and sort mishandle NaN and infinity, so these work on `scalar.ordered` keys.
"""

from collections.abc import Callable, Sequence

from tvm import relax, te, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import (
    Index,
    accumulator,
    convert,
    loop_kernel,
    loop_over,
    map_elements,
    may_be_empty,
    never_empty,
    widen,
)
from crossfx.backends.relax.table import RULES
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.op import Primitive
from crossfx.ir.node import target_of
from crossfx.ir.ops.reduction import scan_dtype

Axes = tuple[int, ...]

_SCAN_STEPS = {ops.cumsum: ops.add, ops.cumprod: ops.multiply, ops.cummax: ops.maximum}


@RULES.rule(ops.sum)
def sum_(emit: Emitter, x: relax.Expr, *, axes: Axes, keepdims: bool) -> relax.Expr:
    spec = emit.operands[0]
    wide = accumulator(spec.dtype, dims.product(spec.shape[axis] for axis in axes))
    terms = convert(emit, never_empty(emit, x, spec, axes, 0), wide)
    return convert(emit, relax.op.sum(terms, list(axes), keepdims), spec.dtype)


@RULES.rule(ops.prod)
def prod(emit: Emitter, x: relax.Expr, *, axes: Axes, keepdims: bool) -> relax.Expr:
    factors = widen(emit, never_empty(emit, x, emit.operands[0], axes, 1))
    return convert(emit, relax.op.prod(factors, list(axes), keepdims), emit.spec.dtype)


@RULES.rule(ops.max, ops.min)
def extreme(emit: Emitter, x: relax.Expr, *, axes: Axes, keepdims: bool) -> relax.Expr:
    is_min = target_of(emit.node, Primitive) is ops.min

    def kernel(source: te.Tensor) -> te.Tensor:
        def key(index: Index, kept: Index) -> tirx.Expr:
            return scalar.ordered(source(*index), nan_is_least=is_min)

        keys = _reduce(emit, te.min if is_min else te.max, key, source, axes, keepdims)
        return te.compute(keys.shape, lambda *i: scalar.from_ordered(keys(*i), emit.spec.dtype))

    return emit.te(kernel, x)


@RULES.rule(ops.argmax, ops.argmin)
def position_of_extreme(emit: Emitter, x: relax.Expr, *, axis: int, keepdims: bool) -> relax.Expr:
    is_min = target_of(emit.node, Primitive) is ops.argmin

    def kernel(source: te.Tensor) -> te.Tensor:
        def key(index: Index, kept: Index) -> tirx.Expr:
            return scalar.tie_key(source(*index), nan_is_least=is_min)

        def position(index: Index, kept: Index) -> tirx.Expr:
            is_best = scalar.apply(ops.equal, key(index, kept), best(*kept))
            return tirx.Select(is_best, index[axis], source.shape[axis])

        best = _reduce(emit, te.min if is_min else te.max, key, source, [axis], keepdims)
        return _reduce(emit, te.min, position, source, [axis], keepdims)

    return emit.te(kernel, x)


@RULES.rule(*_SCAN_STEPS)
def scan(emit: Emitter, x: relax.Expr, *, axis: int) -> relax.Expr:
    op, spec = target_of(emit.node, Primitive), emit.spec
    length = spec.shape[axis]
    x = convert(emit, x, dtypes.widened(spec.dtype) if op is ops.cummax else scan_dtype(spec.dtype))
    # Relax's scans write their first element whether or not there is one.
    if op is ops.cumsum and not may_be_empty(length):
        return convert(emit, relax.op.cumsum(x, axis), spec.dtype)

    def body(inputs: Sequence[tirx.Buffer], result: tirx.Buffer) -> tirx.Stmt:
        def step(index: Index) -> tirx.Stmt:
            value = tirx.BufferLoad(inputs[0], index)
            previous = tirx.BufferLoad(result, ops.replaced(index, axis, index[axis] - 1))
            combined = scalar.apply(_SCAN_STEPS[op], previous, value)
            return tirx.BufferStore(
                result, tirx.if_then_else(index[axis] > 0, combined, value), index
            )

        return loop_over(result.shape, step)

    return convert(emit, loop_kernel(emit, body, x), spec.dtype)


@RULES.rule(ops.argsort)
def argsort(emit: Emitter, x: relax.Expr, *, axis: int, descending: bool) -> relax.Expr:
    keys = map_elements(emit, lambda each: scalar.sort_key(each, descending), x, name="sort_key")
    return relax.op.argsort(keys, axis, dtype="int64")


def _reduce(
    emit: Emitter,
    reducer: Callable[..., tirx.Expr],
    term: Callable[[Index, Index], tirx.Expr],
    source: te.Tensor,
    axes: Sequence[int],
    keepdims: bool,
) -> te.Tensor:
    """Reduce ``term(index in source, index in result)`` to the node's shape."""
    steps = {axis: te.reduce_axis((emit.dim(0), source.shape[axis]), f"k{axis}") for axis in axes}

    def element(*kept: tirx.Expr) -> tirx.Expr:
        others = (i for axis, i in enumerate(kept) if not (keepdims and axis in axes))
        index = [steps[a].var if a in axes else next(others) for a in range(len(source.shape))]
        return reducer(term(index, kept), list(steps.values()))

    return te.compute(emit.shape(emit.spec.shape), element, "reduce")
