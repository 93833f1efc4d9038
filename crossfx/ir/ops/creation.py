"""Tensors made from nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.op import primitive, require
from crossfx.ir.dims import Dim
from crossfx.ir.dtypes import Scalar
from crossfx.ir.ops.elementwise import cast, where
from crossfx.ir.ops.shape import reshape
from crossfx.ir.specs import TensorSpec


def _full(*, shape: tuple[int, ...], value: Scalar, dtype: str) -> np.ndarray:
    return np.full(shape, np.array(dtypes.coerce(value, dtype)).astype(dtypes.to_numpy(dtype)))


@primitive(_full)
def full(*, shape: Sequence[Dim], value: Scalar | Dim, dtype: str) -> TensorSpec:
    """`value` is converted as by `dtypes.coerce`."""
    require(dtype in dtypes.ALL, f"{dtype} is not supported")
    require(isinstance(value, Scalar | dims.SymDim), f"{value!r} is not a real number")
    is_whole = dtype not in dtypes.INTEGERS or not isinstance(value, float) or np.isfinite(value)
    require(is_whole, f"{value} cannot be {dtype}")
    require(all(size >= 0 for size in shape), f"{shape} has a negative size")
    return TensorSpec(shape, dtype)


@primitive(lambda *, size: np.arange(size, dtype="int64"))
def iota(*, size: Dim) -> TensorSpec:
    """0, 1, 2... as int64."""
    require(size >= 0, f"{size} is a negative size")
    return TensorSpec((size,), "int64")


def constant(data: object, dtype: str | None = None) -> Value:
    return Builder.current().constant(data, dtype)


def scalar(value: Scalar | Dim, dtype: str) -> Value:
    return full(shape=(), value=value, dtype=dtype)


def full_like(x: Value, value: Scalar | Dim) -> Value:
    return full(shape=x.shape, value=value, dtype=x.dtype)


def offsets_of(x: Value) -> Value:
    """Where each element lies in the flattened tensor."""
    return reshape(iota(size=x.size), shape=x.shape)


def positions(shape: Sequence[Dim], axis: int) -> Value:
    """Each element's position along `axis`, shaped to broadcast against `shape`."""
    axis %= len(shape)
    sizes = [size if index == axis else 1 for index, size in enumerate(shape)]
    return reshape(iota(size=shape[axis]), shape=sizes)


def arange(start: Scalar | Dim, step: Scalar | Dim, size: Dim, dtype: str) -> Value:
    """``start + step * i`` for `size` values of i, computed in 64 bits."""
    is_whole = not isinstance(start, float) and not isinstance(step, float)
    steps = cast(iota(size=size), dtype="int64" if is_whole else "float64")
    steps = steps if step == 1 else steps * step
    return cast(steps if start == 0 else steps + start, dtype=dtype)


def linspace(start: Scalar, stop: Scalar, size: int, dtype: str) -> Value:
    return cast(constant(np.linspace(float(start), float(stop), size)), dtype=dtype)


def eye(rows: Dim, columns: Dim, dtype: str) -> Value:
    return cast(positions((rows, columns), 0) == positions((rows, columns), 1), dtype=dtype)


def tril(x: Value, diagonal: Dim = 0) -> Value:
    return where(_diagonals(x) <= diagonal, x, 0)


def triu(x: Value, diagonal: Dim = 0) -> Value:
    return where(_diagonals(x) >= diagonal, x, 0)


def _diagonals(x: Value) -> Value:
    return positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)
