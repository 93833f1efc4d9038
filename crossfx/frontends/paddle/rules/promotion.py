"""Paddle's type promotion between two tensors."""

from __future__ import annotations

from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require


def promote(x: Value, y: Value) -> tuple[Value, Value]:
    require(isinstance(x, Value) and isinstance(y, Value), "both operands must be tensors")
    dtype = promoted_dtype(x, y)
    return ops.cast(x, dtype=dtype), ops.cast(y, dtype=dtype)


def promoted_dtype(x: Value, y: Value) -> str:
    """Only floats promote, unless one operand has no dimensions. That one yields if it can."""
    if x.dtype == y.dtype:
        return x.dtype
    if x.ndim and y.ndim:
        require(
            x.dtype in dtypes.FLOATS and y.dtype in dtypes.FLOATS,
            f"Paddle does not promote between {x.dtype} and {y.dtype}; cast one of them",
        )
    elif x.ndim or y.ndim:
        tensor, number = (x, y) if x.ndim else (y, x)
        if _category(tensor.dtype) >= _category(number.dtype):
            return tensor.dtype
    return _WIDER.get(frozenset((x.dtype, y.dtype))) or max(x.dtype, y.dtype, key=dtypes.ALL.index)


_WIDER = {frozenset(("uint8", "int8")): "int16", frozenset(dtypes.HALVES): "float32"}


def _category(dtype: str) -> int:
    return (dtype != "bool") + (dtype in dtypes.FLOATS)
