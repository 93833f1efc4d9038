"""Complex tensors inside a model, as in rotary embeddings and Fourier layers.

A complex tensor is a stand-in node whose operands are its two parts, or ops that move the elements
of such nodes. A rule reads the parts from behind those. So they are all dead in the end, unless the
model returns one, and then it is refused.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import attrs
from paddle.base import core

from crossfx.errors import Unsupported
from crossfx.frontends.common.rules import Aliasing, Rule, RuleTable
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.rules.linalg import matmul
from crossfx.frontends.paddle.rules.operands import (
    DType,
    Integers,
    as_dim,
    as_dims,
    as_ints,
    optional_dtype,
    scalar_for,
)
from crossfx.frontends.paddle.rules.shape import pad
from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import Opaque
from crossfx.ir.canonical.op import Op
from crossfx.ir.dims import Dim
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.ops import Complex
from crossfx.ir.specs import TensorSpec

PARTS = {"complex64": "float32", "complex128": "float64"}
_STAND_IN = "a complex result"
_NOT_RETURNED = Unsupported("only real results are supported", "Return paddle.as_real() of it.")
_PASS_REAL = "Pass real tensors, and call paddle.as_complex() inside the model."
_MOVES = (
    *(ops.reshape, ops.transpose, ops.broadcast_to, ops.slice, ops.flip, ops.concat, ops.windows),
    *(ops.take, ops.index_select, ops.gather, ops.index, ops.slice_update, ops.index_put),
    *(ops.scatter, ops.stop_gradient),
)
# The real rules of these only move elements, as those of views do.
_MOVING = {
    *("assign", "clone", "concat", "stack", "split", "split_with_num", "unstack", "expand", "tile"),
    *("flip", "roll", "gather", "index_select", "take_along_axis", "shape64", "shape", "numel"),
}
_LINEAR = {"sum", "mean", "cumsum"}
_ON_COMPLEX: RuleTable[str] = RuleTable(KERNELS.ignores, KERNELS.synonyms)


def is_complex(argument: object) -> bool:
    """Whether it is a complex spec, dtype or number."""
    if isinstance(argument, TensorSpec):
        return argument.dtype in PARTS
    is_dtype = type(argument) is core.DataType
    return dtype_name(argument) in PARTS if is_dtype else isinstance(argument, complex)


def complex_rule(op: str, real: Rule) -> Rule:
    """What takes the place of the op's `real` rule when complex numbers are involved."""
    op = op.strip("_")  # Of an operator, and of a kernel that works in place.
    if op in _ON_COMPLEX or op in _LINEAR:
        return _on_values(real.part_by_part() if op in _LINEAR else _ON_COMPLEX[op])
    if op in _MOVING or real.memory is not Aliasing.FRESH:
        return real
    raise Unsupported("complex numbers are not supported")


def _on_values(rule: Rule) -> Rule:
    @functools.wraps(rule.function)
    def function(*args: object, **kwargs: object) -> Nest:
        operands, keywords = nest.map_leaves(_unpacked, (args, kwargs), Value)
        return nest.map_leaves(_packed, rule.function(*operands, **keywords), Complex)

    return attrs.evolve(rule, function=function)


def _packed(z: Complex) -> Value:
    shape = ops.broadcast_shapes(z.real.shape, z.imag.shape)
    parts = [ops.broadcast_to(part, shape=shape) for part in (z.real, z.imag)]
    spec = TensorSpec(shape, "complex128" if z.real.dtype == "float64" else "complex64")
    return Builder.current().refuse(_STAND_IN, _NOT_RETURNED, spec, parts)


def _unpacked(value: Value) -> Value | Complex:
    node = value.node
    if value.dtype not in PARTS:
        return value
    if isinstance(node.target, Opaque) and node.target.name == _STAND_IN:
        return Complex(*map(Value, nest.leaves(node.args, Node)))
    if node.op == "get_attr":
        array = Builder.current().root.graph.weight_of(node).array()
        return Complex(ops.constant(array.real), ops.constant(array.imag))
    if node.target not in _MOVES:
        raise Unsupported("its complex operand is not made from real tensors", _PASS_REAL)
    operands = nest.map_leaves(lambda used: _unpacked(Value(used)), node.args, Node)

    def move(part: str) -> Value:
        parts = nest.map_leaves(operator.attrgetter(part), operands, Complex)
        return target_of(node, Op)(*parts, **node.kwargs)

    return Complex(move("real"), move("imag"))


def _only_complex(name: str, function: Callable[..., object], is_view: bool = False) -> None:
    memory = Aliasing.VIEW if is_view else Aliasing.FRESH
    _ON_COMPLEX.rule(name, family="complex_numbers", memory=memory)(function)
    KERNELS[name] = _on_values(_ON_COMPLEX[name])


_only_complex("as_complex", lambda x: Complex.from_pairs(x), is_view=True)
_only_complex("as_real", lambda x: x.pairs(), is_view=True)
_only_complex("real", lambda x: Complex.of(x).real, is_view=True)
_only_complex("imag", lambda x: Complex.of(x).imag, is_view=True)
_only_complex("complex", lambda real, imag: Complex(real, imag))
_ON_COMPLEX.rule("abs")(lambda x: abs(x))
_ON_COMPLEX.rule("angle")(lambda x: x.angle())
_ON_COMPLEX.rule("exp")(lambda x: x.exp())
_ON_COMPLEX.rule("conj")(lambda x: x.conjugate())
_ON_COMPLEX.rule("square")(lambda x: x * x)


def _promoted(*operands: object) -> list[Complex]:
    """A number takes the precision of the tensors."""
    tensors = [Complex.of(z).real for z in nest.leaves(operands, Complex | Value)]
    dtype = "float64" if any(x.dtype == "float64" for x in tensors) else "float32"
    return [
        Complex.of(z if isinstance(z, Complex | Value | complex) else scalar_for(z, dtype), dtype)
        for z in operands
    ]


def _arithmetic(kernel: str, method: str) -> None:
    function = getattr(operator, method)
    _ON_COMPLEX.rule(*{kernel, method})(lambda x, y: function(*_promoted(x, y)))
    _ON_COMPLEX.rule(f"r{method}")(lambda x, y: function(*_promoted(y, x)))


_arithmetic("add", "add")
_arithmetic("subtract", "sub")
_arithmetic("multiply", "mul")
_arithmetic("divide", "truediv")


@_ON_COMPLEX.rule()
def scale(x: Complex, scale: object, bias: object, bias_after_scale: bool) -> Complex:
    x, factor, offset = _promoted(x, scale, bias)
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@_ON_COMPLEX.rule("matmul", "bmm")
def _matmul(
    x: Complex, y: Complex, transpose_x: bool = False, transpose_y: bool = False
) -> Complex:
    x, y = _promoted(x, y)
    return x.product(y, lambda a, b: matmul(a, b, transpose_x, transpose_y))


@_ON_COMPLEX.rule()
def einsum(x: Sequence[Complex], equation: str) -> tuple[Complex, None, None]:
    if len(x) != 2:
        raise Unsupported("only two complex operands are supported", "Contract them in pairs.")
    left, right = _promoted(*x)
    return left.product(right, lambda a, b: ops.einsum(equation, [a, b])), None, None


@_ON_COMPLEX.rule()
def cast(x: Complex | Value | complex, dtype: DType) -> Complex | Value:
    name = dtype_name(dtype)
    return Complex.of(x, PARTS[name]) if name in PARTS else Complex.of(x).as_real(name)


@_ON_COMPLEX.rule()
def full(shape: Integers, value: complex, dtype: DType, _place: object) -> Complex:
    number = Complex.of(complex(value), PARTS[dtype_name(dtype)])
    return number.map(lambda part: ops.broadcast_to(part, shape=as_dims(shape)))


_ON_COMPLEX.rule("zeros", "empty")(lambda shape, dtype, _place: full(shape, 0, dtype, None))


_ON_COMPLEX.rule("reciprocal")(lambda x: Complex.of(1, x.real.dtype) / x)


@_ON_COMPLEX.rule()
def full_like(
    x: Complex, value: complex, dtype: DType | None = None, _place: object = None
) -> Nest:
    like = Complex.of(x).real
    own = "complex128" if like.dtype == "float64" else "complex64"
    filled = Complex.of(complex(value)).map(lambda part: ops.broadcast_to(part, shape=like.shape))
    return cast(filled, optional_dtype(dtype, own))


_ON_COMPLEX.rule("zeros_like")(lambda x, dtype=None, _place=None: full_like(x, 0, dtype))


@_ON_COMPLEX.rule("pad")
def _pad(x: Complex, paddings: Integers, pad_value: complex) -> Complex:
    return Complex(pad(x.real, paddings, pad_value.real), pad(x.imag, paddings, pad_value.imag))


def _power(normalization: str, forward: bool) -> float:
    """Of the length, by which a transform divides."""
    return 0.5 if normalization == "ortho" else float(forward == (normalization == "forward"))


def _fft(x: Complex, axes: Integers, normalization: str, forward: bool) -> Complex:
    return ops.fft(x, as_ints(axes), forward, _power(normalization, forward))


def _rfft(x: Value, axes: Integers, normalization: str, forward: bool, onesided: bool) -> Complex:
    return ops.rfft(x, as_ints(axes), forward, _power(normalization, forward), onesided)


def _irfft(
    x: Complex, axes: Integers, normalization: str, forward: bool, last_dim_size: Dim
) -> Value:
    along = as_ints(axes)
    length = as_dim(last_dim_size) or 2 * x.real.shape[along[-1]] - 2
    return ops.irfft(x, along, forward, _power(normalization, forward), length)


_only_complex("fft_c2c", _fft)
_only_complex("fft_r2c", _rfft)
_only_complex("fft_c2r", _irfft)
