"""The element types of tensors, by their NumPy names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
NUMBERS = (*INTEGERS, *FLOATS)
BITS = ("bool", *INTEGERS)
ALL = ("bool", *NUMBERS)

Scalar = bool | int | float


def to_numpy(dtype: str) -> np.dtype:
    return np.dtype(_ml_dtypes().bfloat16 if dtype == "bfloat16" else dtype)


def finfo(dtype: str) -> Any:
    return (_ml_dtypes() if dtype == "bfloat16" else np).finfo(to_numpy(dtype))


def _ml_dtypes() -> Any:
    import ml_dtypes  # Takes longer to import than all the rest of crossfx.

    return ml_dtypes


def name_of(dtype: object) -> str:
    """The name of a NumPy, Torch or Paddle dtype."""
    if isinstance(dtype, type | np.dtype):
        return np.dtype(dtype).name
    return str(dtype).rpartition(".")[2].lower()


def widened(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is carried out."""
    return "float32" if dtype in HALVES else dtype


def lowest(dtype: str) -> Scalar:
    """The identity of `max`."""
    if dtype in FLOATS:
        return -math.inf
    return False if dtype == "bool" else int(np.iinfo(dtype).min)


def highest(dtype: str) -> Scalar:
    """The identity of `min`."""
    if dtype in FLOATS:
        return math.inf
    return True if dtype == "bool" else int(np.iinfo(dtype).max)


def coerce(value: Scalar, dtype: str) -> Scalar:
    """`value` as the Python type for `dtype`. Integers wrap around; floats keep their precision."""
    if dtype in FLOATS:
        return float(value)
    if dtype == "bool":
        return bool(value)
    limits = np.iinfo(dtype)
    return (int(value) - limits.min) % 2**limits.bits + limits.min
