"""Steps that the rules of several families share."""

from collections.abc import Callable, Sequence

from tvm import relax, te, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.op import Op
from crossfx.ir.dims import Dim
from crossfx.ir.dtypes import Scalar
from crossfx.ir.node import target_of
from crossfx.ir.specs import TensorSpec

Index = Sequence[tirx.Expr]

FULL_FLOATS = ("float32", "float64")
# Relax adds terms one after another, which in float32 costs about a digit beyond this many.
_LONG_SUM = 4096


def dtype_of(x: relax.Expr) -> str:
    return str(x.ty.dtype)


def is_native_cast(source: str, dtype: str) -> bool:
    """Relax loses NaN in a cast to bool, and floats out of a narrow integer type's range."""
    if (
        "bfloat16" in (source, dtype)
        or dtype == "bool"
        or {source, dtype} == {"float16", "float64"}
    ):
        return False
    return source not in dtypes.FLOATS or dtype not in ("uint8", "int8", "int16")


def convert(emit: Emitter, x: relax.Expr, dtype: str) -> relax.Var:
    x = emit(x)
    if dtype_of(x) == dtype:
        return x
    if is_native_cast(dtype_of(x), dtype):
        return emit(relax.op.astype(x, dtype))
    return map_elements(emit, lambda element: scalar.cast(element, dtype), x, name="cast")


def widen(emit: Emitter, x: relax.Expr) -> relax.Var:
    return convert(emit, x, dtypes.widened(dtype_of(x)))


def accumulator(dtype: str, terms: Dim) -> str:
    """The type in which to add up so many `terms`."""
    is_long = dtype in dtypes.FLOATS and dims.bounds(terms)[1] > _LONG_SUM
    return "float64" if is_long else dtypes.widened(dtype)


def map_elements(
    emit: Emitter, function: Callable[[tirx.Expr], tirx.Expr], x: relax.Expr, *, name: str
) -> relax.Var:
    def kernel(source: te.Tensor) -> te.Tensor:
        return te.compute(source.shape, lambda *index: function(source(*index)), name)

    return emit.te(kernel, x, name=name)


def may_be_empty(size: Dim) -> bool:
    return dims.bounds(size)[0] < 1


def padded(
    x: te.Tensor, before: Index, shape: Index, fill: tirx.Expr, axes: Sequence[int]
) -> te.Tensor:
    """`x`, placed at `before` in a tensor of `shape` that differs from it only along `axes`."""

    def element(*index: tirx.Expr) -> tirx.Expr:
        source = [position - offset for position, offset in zip(index, before, strict=True)]
        bounds = [test for a in axes for test in (source[a] >= 0, source[a] < x.shape[a])]
        return tirx.if_then_else(tirx.all(*bounds), x(*source), fill) if bounds else x(*source)

    return te.compute(shape, element, "pad")


def never_empty(
    emit: Emitter, x: relax.Expr, spec: TensorSpec, axes: Sequence[int], identity: Scalar
) -> relax.Expr:
    """`x`, with one `identity` more along those of `axes` that may have no elements.

    A TVM reduction stores its initial value on its first step, so with no steps it stores nothing.
    """
    doubtful = [axis for axis in axes if may_be_empty(spec.shape[axis])]
    if not doubtful:
        return x
    shape = emit.shape([size + (axis in doubtful) for axis, size in enumerate(spec.shape)])
    before, fill = emit.shape([0] * spec.ndim), scalar.literal(identity, dtype_of(x))
    return emit.te(lambda source: padded(source, before, shape, fill, doubtful), x, name="pad")


def load(x: te.Tensor | tirx.Buffer, index: Index) -> tirx.Expr:
    return x(*index) if isinstance(x, te.Tensor) else tirx.BufferLoad(x, list(index))


def broadcast_load(x: te.Tensor | tirx.Buffer, spec: TensorSpec, index: Index) -> tirx.Expr:
    own = index[len(index) - spec.ndim :]
    zero = tirx.IntImm("int64", 0)
    return load(x, [zero if size == 1 else i for size, i in zip(spec.shape, own, strict=True)])


def spelled_alike(shape: Sequence[Dim], result: Sequence[Dim]) -> bool:
    """Whether Relax can see that `shape` broadcasts to `result`. It knows nothing of guards."""
    return all(a in (1, b) for a, b in zip(reversed(shape), reversed(result), strict=False))


def loop_over(shape: Index, body: Callable[[Index], tirx.Stmt]) -> tirx.Stmt:
    """``body(index)`` for each index, in order."""
    index = [tirx.Var(f"i{axis}", "int64") for axis in range(len(shape))]
    statement = body(index)
    for variable, size in reversed(list(zip(index, shape, strict=True))):
        statement = tirx.For(
            variable, tirx.IntImm("int64", 0), size, tirx.ForKind.SERIAL, statement
        )
    return statement


def loop_kernel(
    emit: Emitter,
    body: Callable[[Sequence[tirx.Buffer], tirx.Buffer], tirx.Stmt],
    *tensors: relax.Expr,
) -> relax.Var:
    """A kernel whose steps must run in order. Its result is like the first of `tensors`."""

    def declare(tensor: te.Tensor, name: str) -> tirx.Buffer:
        return tirx.decl_buffer(tensor.shape, tensor.dtype, name, layout=None)

    def kernel(*inputs: te.Tensor) -> te.Tensor:
        return te.extern(
            [inputs[0].shape],
            list(inputs),
            lambda sources, results: body(sources, results[0]),
            name=target_of(emit.node, Op).name,
            in_buffers=[declare(tensor, tensor.op.name) for tensor in inputs],
            out_buffers=[declare(inputs[0], "result")],
        )

    return emit.te(kernel, *tensors)
