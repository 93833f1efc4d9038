"""Tensors made from nothing, or from another's shape. What Torch leaves empty is zero."""

from __future__ import annotations

import math
import operator

import torch

from crossfx.frontends.common import scalars
from crossfx.frontends.torch.rules.operands import Operand, as_operand, as_tensor
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, Shape

_ONLY_SHAPE_MATTERS = ("self", "dtype", "stride", "physical_layout")


def _filled(shape: Shape, value: Operand, dtype: str) -> Value:
    if isinstance(value, Value):
        return ops.broadcast_to(as_tensor(value, dtype), shape=shape)
    return ops.full(shape=shape, value=as_operand(value, dtype), dtype=dtype)


def _factories(name: str, default: int, *aliases: str) -> None:
    @rule(name, f"new_{name}", *aliases, ignores=_ONLY_SHAPE_MATTERS)
    def sized(size: Shape, result_dtype: str, fill_value: Operand = default) -> Value:
        return _filled(size, fill_value, result_dtype)

    @rule(f"{name}_like", ignores=("dtype",))
    def alike(self: Value, result_dtype: str, fill_value: Operand = default) -> Value:
        return _filled(self.shape, fill_value, result_dtype)


_factories("empty", 0, "empty_strided", "new_empty_strided", "empty_permuted")
_factories("zeros", 0)
_factories("ones", 1)
_factories("full", 0)


@rule("fill", "zero")
def fill(self: Value, value: Operand = 0) -> Value:
    return _filled(self.shape, value, self.dtype)


@rule("scalar_tensor", ignores=("dtype",))
def scalar_tensor(s: Operand, result_dtype: str) -> Value:
    return _filled((), s, result_dtype)


@rule("arange", ignores=("dtype",))
def arange(
    end: Dim | float, result_dtype: str, start: Dim | float = 0, step: Dim | float = 1
) -> Value:
    if not (isinstance(start, float) or isinstance(end, float) or isinstance(step, float)):
        sign = 1 if step > 0 else -1
        size = dims.ceil_divide((end - start) * sign, step * sign)
    else:
        span = scalars.apply(operator.truediv, scalars.apply(operator.sub, end, start), step)
        size = scalars.as_dim(scalars.apply(math.ceil, span))
    if result_dtype not in dtypes.FLOATS:
        start, step = as_operand(start, "int64"), as_operand(step, "int64")
    return ops.arange(start, step, size, result_dtype)


@rule("linspace.default", ignores=("dtype",))
def linspace(start: float, end: float, steps: int, result_dtype: str) -> Value:
    if result_dtype not in dtypes.FLOATS:
        start, end = int(start), int(end)
    return ops.linspace(start, end, steps, result_dtype)


@rule("eye", ignores=("dtype",))
def eye(n: Dim, result_dtype: str, m: Dim | None = None) -> Value:
    return ops.eye(n, n if m is None else m, result_dtype)


def _into_out(name: str, *overloads: str) -> None:
    """These match no functional overload, since they take their dtype from `out`."""

    @decomposition(*(f"{name}.{overload}" for overload in ("out", *overloads)))
    def apply(*args: object, out: torch.Tensor) -> torch.Tensor:
        made = getattr(torch.ops.aten, name)(*args, dtype=out.dtype, device=out.device)
        return torch.ops.aten.clone.out(made, out=out)


for _name in ("zeros", "ones", "full", "linspace", "logspace"):
    _into_out(_name)
_into_out("arange", "start_out")
_into_out("eye", "m_out")
