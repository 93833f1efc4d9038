"""Arithmetic, comparison, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from crossfx.frontends.torch.rules.operands import (
    Operand,
    as_operand,
    as_operands,
    as_tensor,
    promoted_dtype,
    unary,
)
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value

Function = Callable[..., Value]


def _rounding(name: str, function: Function) -> None:
    unary(name, lambda x: function(x) if x.dtype in dtypes.FLOATS else x)


def _test(name: str, function: Function) -> None:
    @rule(name)
    def apply(self: Value) -> Value:
        return function(self)


def _binary(name: str, function: Function) -> None:
    @rule(name)
    def apply(self: Operand, other: Operand, result_dtype: str) -> Value:
        return function(*as_operands(result_dtype, self, other))


def _on_tensors(name: str, function: Function) -> None:
    @rule(name)
    def apply(self: Operand, other: Operand, result_dtype: str) -> Value:
        return function(as_tensor(self, result_dtype), as_tensor(other, result_dtype))


def _comparison(name: str, function: Function) -> None:
    @rule(name)
    def apply(self: Value, other: Operand) -> Value:
        dtype = promoted_dtype(self, other)
        # Unlike arithmetic, a comparison rounds a number to half precision first.
        convert = as_tensor if dtype in dtypes.HALVES else as_operand
        return function(ops.cast(self, dtype=dtype), convert(other, dtype))


def _floor_divide(x: Value, y: Value) -> Value:
    return ops.floor_divide(x, ops.nonzero_divisor(y))


for _name, _function in ops.FLOAT_FUNCTIONS.items():
    unary(f"special_{_name}" if _name in ("i0e", "i1", "i1e") else _name, _function)
for _name in ("abs", "sign", "bitwise_not", "erfc", "erfinv"):
    unary(_name, getattr(ops, _name))
unary("special_erfcx", ops.erfcx)
unary("special_ndtri", ops.ndtri)
unary("sgn", ops.sign)
unary("neg", ops.negative)
unary("exp2", lambda x: ops.power(2, x))
unary("logical_not", ops.bitwise_not)

_rounding("floor", ops.floor)
_rounding("ceil", ops.ceil)
_rounding("trunc", ops.trunc)
_rounding("round.default", ops.round)

_test("isnan", ops.isnan)
_test("isinf", ops.isinf)
_test("isfinite", ops.isfinite)
_test("signbit", ops.signbit)

for _name in ("atan2", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"):
    _binary(_name, getattr(ops, _name))
_binary("logical_and", ops.bitwise_and)
_binary("logical_or", ops.bitwise_or)
_binary("logical_xor", ops.bitwise_xor)
_binary("bitwise_left_shift", ops.shift_left)
_binary("bitwise_right_shift", ops.shift_right)
_binary("__lshift__", ops.shift_left)
_binary("__rshift__", ops.shift_right)

_on_tensors("floor_divide", _floor_divide)
_on_tensors("remainder", lambda x, y: ops.remainder(x, ops.nonzero_divisor(y)))
_on_tensors("fmod", lambda x, y: ops.fmod(x, ops.nonzero_divisor(y)))
_on_tensors("copysign", ops.copysign)
_on_tensors("hypot", ops.hypot)
_on_tensors("fmax", ops.fmax)
_on_tensors("fmin", ops.fmin)

_comparison("eq", ops.equal)
_comparison("ne", ops.not_equal)
_comparison("lt", ops.less)
_comparison("le", ops.less_equal)
_comparison("gt", ops.greater)
_comparison("ge", ops.greater_equal)


def _combine(operation: Function, x: Operand, y: Operand, alpha: Operand, dtype: str) -> Value:
    """``operation(x, alpha * y)``, rounded once."""
    if not isinstance(alpha, Value) and alpha == 1:
        return operation(*as_operands(dtype, x, y))
    wide = dtypes.widened(dtype)
    x, y = (as_tensor(as_tensor(operand, dtype), wide) for operand in (x, y))
    return ops.cast(operation(x, mul(y, alpha, wide)), dtype=dtype)


@rule("add")
def add(self: Operand, other: Operand, alpha: Operand, result_dtype: str) -> Value:
    operation = ops.bitwise_or if result_dtype == "bool" else ops.add
    return _combine(operation, self, other, alpha, result_dtype)


@rule("sub")
def sub(self: Operand, other: Operand, alpha: Operand, result_dtype: str) -> Value:
    return _combine(ops.subtract, self, other, alpha, result_dtype)


@rule("rsub")
def rsub(self: Operand, other: Operand, alpha: Operand, result_dtype: str) -> Value:
    return _combine(ops.subtract, other, self, alpha, result_dtype)


def _scale(operation: Function, x: Operand, y: Operand, dtype: str) -> Value:
    """Half precision is multiplied or divided by a 0-d tensor without rounding that first."""
    if dtype in dtypes.HALVES and isinstance(y, Value) and y.ndim == 0 and y.dtype != dtype:
        wide = as_tensor(as_tensor(x, dtype), "float32")
        return ops.cast(operation(wide, as_tensor(y, "float32")), dtype=dtype)
    return operation(*as_operands(dtype, x, y))


@rule("mul")
def mul(self: Operand, other: Operand, result_dtype: str) -> Value:
    operation = ops.bitwise_and if result_dtype == "bool" else ops.multiply
    return _scale(operation, self, other, result_dtype)


@rule("div")
def div(
    self: Operand, other: Operand, result_dtype: str, rounding_mode: str | None = None
) -> Value:
    if rounding_mode is None:
        return _scale(ops.divide, self, other, result_dtype)
    x, y = as_tensor(self, result_dtype), as_tensor(other, result_dtype)
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    if result_dtype in dtypes.FLOATS:
        return ops.trunc(_scale(ops.divide, x, other, result_dtype))
    return ops.trunc_divide(x, ops.nonzero_divisor(y))


@rule("pow")
def power(self: Operand, exponent: Operand, result_dtype: str) -> Value:
    x, y = as_operands(result_dtype, self, exponent)
    if result_dtype == "bool":
        return as_tensor(x, "bool") | ~as_tensor(y, "bool")
    # Torch takes roots here, which differ from powers at -inf and -0.
    if isinstance(y, float) and abs(y) == 0.5:
        return ops.sqrt(x) if y > 0 else ops.rsqrt(x)
    return ops.power(x, y)


@rule("clamp", "clamp_min", "clamp_max")
def clamp(
    self: Value, result_dtype: str, min_: Operand | None = None, max_: Operand | None = None
) -> Value:
    x = ops.cast(self, dtype=result_dtype)
    low, high = (None if b is None else as_operand(b, result_dtype) for b in (min_, max_))
    if all(isinstance(bound, dtypes.Scalar | None) for bound in (low, high)):
        return ops.clip(x, low=low, high=high)
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


@decomposition("fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: object, zero_point: object, low: int, high: int) -> Tensor:
    step = torch.as_tensor(scale, dtype=torch.float32)
    levels = ((x * step.reciprocal()).round() + zero_point).clamp(low, high)
    return ((levels - zero_point) * step).to(x.dtype)


@decomposition("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, low: int, high: int
) -> Tensor:
    return fake_quantize(x.movedim(axis, -1), scale, zero_point, low, high).movedim(-1, axis)


@rule("where.self")
def where(condition: Value, self: Operand, other: Operand, result_dtype: str) -> Value:
    return ops.where(ops.cast(condition, dtype="bool"), *as_operands(result_dtype, self, other))


@rule("masked_fill")
def masked_fill(self: Value, mask: Value, value: Operand) -> Value:
    return ops.where(mask, as_operand(value, self.dtype), self)


@rule("to", "_to_copy", "type_as", ignores=("dtype", "other", "copy"))
def cast(self: Value, result_dtype: str) -> Value:
    return ops.cast(self, dtype=result_dtype)


@rule("view.dtype", ignores=("dtype",))
def bitcast(self: Value, result_dtype: str) -> Value:
    return ops.bitcast(self, dtype=result_dtype)


@rule("copy")
def copy(self: Value, src: Operand) -> Any:
    return ops.broadcast_to(as_tensor(src, self.dtype), shape=self.shape)
