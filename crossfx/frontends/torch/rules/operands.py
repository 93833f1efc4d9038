"""Torch's promotion rules, and the conventions of its arguments.

The type of a rule's parameter says which numbers may stay symbolic: a size where it allows a
`SymDim`, and any number where it allows a `ComputedScalar`. Every other is fixed at the example's
value, under a guard.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from crossfx.errors import Unsupported
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, SymDim
from crossfx.ir.dtypes import Scalar


class ComputedScalar(Value):
    """A number that is known only at run time, and promotes as a Python number does."""


Operand: TypeAlias = Value | ComputedScalar | Scalar | SymDim


def promoted_dtype(*operands: Operand) -> str:
    """Tensors outrank 0-d tensors, and those outrank numbers, unless of a lower kind of dtype."""
    ranks: tuple[list[str], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, Value) and not isinstance(operand, ComputedScalar):
            ranks[operand.ndim == 0].append(operand.dtype)
        else:
            ranks[2].append(_dtype_of_number(operand))
    leaders = [functools.reduce(_promote, rank) for rank in ranks if rank]
    return functools.reduce(lambda a, b: _promote(a, b) if _kind(b) > _kind(a) else a, leaders)


def as_operand(x: Operand, dtype: str) -> Any:
    """`x` as an operand of an elementwise op in `dtype`. Numbers stay numbers."""
    if isinstance(x, Value):
        return ops.cast(x, dtype=dtype)
    if isinstance(x, complex):
        raise Unsupported("complex numbers are not supported")
    return x if isinstance(x, SymDim) else dtypes.coerce(x, dtype)


def as_tensor(x: Operand, dtype: str) -> Value:
    operand = as_operand(x, dtype)
    return operand if isinstance(operand, Value) else ops.scalar(operand, dtype)


def as_operands(dtype: str, first: Operand, *others: Operand) -> list[Any]:
    """All in `dtype`, and at least one of them a tensor."""
    has_tensor = any(isinstance(x, Value) for x in others)
    leading = as_operand(first, dtype) if has_tensor else as_tensor(first, dtype)
    return [leading, *(as_operand(x, dtype) for x in others)]


def per_axis(values: Sequence[Dim], rank: int) -> list[Any]:
    """A window's setting, where one value stands for all axes."""
    return list(values) * rank if len(values) == 1 else list(values)


def on_scalars_too(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a rule along one axis take a 0-d tensor, which Torch treats as one element."""

    @functools.wraps(function)
    def apply(self: Value, **arguments: object) -> Any:
        if self.ndim:
            return function(self, **arguments)
        result = function(ops.flatten(self), **arguments)
        return nest.map_leaves(lambda x: ops.reshape(x, shape=()), result, Value)

    return apply


def unary(name: str, function: Callable[[Value], Value], family: str = "elementwise") -> None:
    @rule(name, family=family)
    def apply(self: Value, result_dtype: str) -> Value:
        return function(ops.cast(self, dtype=result_dtype))


def along_axis(names: list[str], function: Callable[..., Value], family: str) -> None:
    @rule(*names, ignores=("dtype", "half_to_float"), family=family)
    @on_scalars_too
    def apply(self: Value, dim: int, result_dtype: str) -> Value:
        return function(ops.cast(self, dtype=result_dtype), axis=dim)


def _dtype_of_number(number: Operand) -> str:
    if isinstance(number, float) or (isinstance(number, Value) and number.dtype in dtypes.FLOATS):
        return dtypes.name_of(torch.get_default_dtype())
    return "bool" if isinstance(number, bool) else "int64"


def _promote(a: str, b: str) -> str:
    return (
        a if a == b else dtypes.name_of(torch.promote_types(getattr(torch, a), getattr(torch, b)))
    )


def _kind(dtype: str) -> int:
    return 2 if dtype in dtypes.FLOATS else int(dtype != "bool")
