"""Elementwise ops."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.common import (
    FULL_FLOATS,
    Index,
    broadcast_load,
    is_native_cast,
    load,
    loop_kernel,
    loop_over,
    spelled_alike,
)
from crossfx.backends.relax.table import RULES, RuleSet
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import Op
from crossfx.ir.node import target_of
from crossfx.ir.specs import TensorSpec

R = relax.op
_INTEGERS = dtypes.INTEGERS
_NUMBERS = (*_INTEGERS, *FULL_FLOATS)

# Relax's operator, and the dtypes for which it is right. Its maximum, minimum and not_equal are
# wrong for NaN, its tanh and atanh near 0, and its integer divisions can end the process.
_NATIVE: dict[Op, tuple[Callable[..., relax.Expr], Sequence[str]]] = {
    ops.exp: (R.exp, FULL_FLOATS),
    ops.log: (R.log, FULL_FLOATS),
    ops.sqrt: (R.sqrt, FULL_FLOATS),
    ops.sin: (R.sin, FULL_FLOATS),
    ops.cos: (R.cos, FULL_FLOATS),
    ops.tan: (R.tan, FULL_FLOATS),
    ops.asin: (R.asin, FULL_FLOATS),
    ops.acos: (R.acos, FULL_FLOATS),
    ops.atan: (R.atan, FULL_FLOATS),
    ops.sinh: (R.sinh, FULL_FLOATS),
    ops.cosh: (R.cosh, FULL_FLOATS),
    ops.asinh: (R.asinh, FULL_FLOATS),
    ops.acosh: (R.acosh, FULL_FLOATS),
    ops.erf: (R.erf, ["float32"]),
    ops.floor: (R.floor, FULL_FLOATS),
    ops.ceil: (R.ceil, FULL_FLOATS),
    ops.trunc: (R.trunc, FULL_FLOATS),
    ops.abs: (R.abs, FULL_FLOATS),
    ops.negative: (R.negative, FULL_FLOATS),
    ops.bitwise_not: (R.bitwise_not, _INTEGERS),
    ops.add: (R.add, _NUMBERS),
    ops.subtract: (R.subtract, _NUMBERS),
    ops.multiply: (R.multiply, _NUMBERS),
    ops.divide: (R.divide, FULL_FLOATS),
    ops.maximum: (R.maximum, _INTEGERS),
    ops.minimum: (R.minimum, _INTEGERS),
    ops.bitwise_and: (R.bitwise_and, _INTEGERS),
    ops.bitwise_or: (R.bitwise_or, _INTEGERS),
    ops.bitwise_xor: (R.bitwise_xor, _INTEGERS),
    ops.equal: (R.equal, _NUMBERS),
    ops.not_equal: (R.not_equal, _INTEGERS),
    ops.less: (R.less, _NUMBERS),
    ops.less_equal: (R.less_equal, _NUMBERS),
    ops.greater: (R.greater, _NUMBERS),
    ops.greater_equal: (R.greater_equal, _NUMBERS),
    ops.where: (R.where, _NUMBERS),
}

# Relax's operators are right one by one, but fused they are simplified together: see `scalar`.
FUSION_SAFE = RuleSet()


@FUSION_SAFE.rule(*scalar.ELEMENTWISE)
def kernel(emit: Emitter, *operands: Any, **attributes: Any) -> relax.Expr:
    op = target_of(emit.node, Op)
    tensors = [x for x in operands if isinstance(x, relax.Expr)]
    if op is ops.power and emit.spec.dtype in _INTEGERS:
        return _integer_power(emit, tensors)

    def element(index: Index, *sources: te.Tensor) -> tirx.Expr:
        return scalar.apply(op, *_scalars(emit, sources, index), **attributes)

    return emit.compute(element, *tensors)


@RULES.rule(*(op for op in scalar.ELEMENTWISE if op is not ops.cast))
def elementwise(emit: Emitter, *operands: Any, **attributes: Any) -> relax.Expr:
    specs = emit.operands
    dtype = _common_dtype(specs)
    operator, right_for = _NATIVE.get(target_of(emit.node, Op), (None, ()))
    if operator and dtype in right_for and all(_suits_relax(x, emit.spec, dtype) for x in specs):
        return operator(
            *(x if isinstance(x, relax.Expr) else _constant(x, dtype) for x in operands)
        )
    return kernel(emit, *operands, **attributes)


@RULES.rule(ops.cast)
def cast(emit: Emitter, x: relax.Expr, *, dtype: str) -> relax.Expr:
    if is_native_cast(emit.operands[0].dtype, dtype):
        return R.astype(x, dtype)
    return kernel(emit, x, dtype=dtype)


@functools.lru_cache(maxsize=256)
def _constant(value: float, dtype: str) -> relax.Expr:
    return relax.const(value, dtype)


def _scalars(emit: Emitter, sources: Sequence[Any], index: Index) -> list[tirx.Expr]:
    """The node's operands at one position of its result."""
    specs, remaining = emit.operands, iter(sources)
    literal_dtype = dtypes.widened(_common_dtype(specs))
    return [
        broadcast_load(next(remaining), spec, index)
        if isinstance(spec, TensorSpec)
        else emit.scalar(spec, literal_dtype)
        for spec in specs
    ]


def _integer_power(emit: Emitter, tensors: Sequence[relax.Expr]) -> relax.Expr:
    """Square and multiply, from the exponent's highest bit."""
    dtype, exponent = emit.spec.dtype, emit.operands[1]
    is_known = isinstance(exponent, int) and exponent >= 0
    bits = max(exponent.bit_length(), 1) if is_known else np.iinfo(dtype).bits
    zero, one = scalar.literal(0, dtype), scalar.literal(1, dtype)

    def start(index: Index, *sources: te.Tensor) -> tirx.Expr:
        """A negative power truncates to 0, unless the base is 1 or -1."""
        x, y = _scalars(emit, sources, index)
        is_unit = scalar.apply(ops.equal, scalar.apply(ops.abs, x), one)
        return scalar.cast(is_unit | scalar.apply(ops.greater_equal, y, zero), dtype)

    def body(inputs: Sequence[tirx.Buffer], result: tirx.Buffer) -> tirx.Stmt:
        def step(loops: Index) -> tirx.Stmt:
            *index, done = loops
            x, y = _scalars(emit, inputs[1:], index)
            so_far = tirx.if_then_else(done > 0, load(result, index), load(inputs[0], index))
            is_set = scalar.cast((y >> tirx.Cast(dtype, bits - 1 - done)) & one, "bool")
            squared = scalar.apply(ops.multiply, so_far, so_far)
            value = scalar.apply(ops.multiply, squared, tirx.Select(is_set, x, one))
            return tirx.BufferStore(result, value, index)

        return loop_over([*result.shape, emit.dim(bits)], step)

    return loop_kernel(emit, body, emit.compute(start, *tensors), *tensors)


def _common_dtype(operands: Sequence[Any]) -> str:
    return next(x.dtype for x in reversed(operands) if isinstance(x, TensorSpec))


def _suits_relax(operand: Any, result: TensorSpec, dtype: str) -> bool:
    """Relax folds a scalar into the kernel, where 0 would swallow a NaN."""
    if isinstance(operand, TensorSpec):
        return spelled_alike(operand.shape, result.shape)
    if isinstance(operand, float):
        limits = np.finfo(dtype)
        return math.isfinite(operand) and float(limits.tiny) <= abs(operand) <= float(limits.max)
    return isinstance(operand, int) and abs(operand) < 2**31
