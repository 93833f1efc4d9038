"""Recognises the ordinary constant tensors, so that a port computes them."""

from __future__ import annotations

import numpy as np

from crossfx.ir import dtypes
from crossfx.porting.syntax.terms import Defaulted, Term, call, expr, term
from crossfx.porting.targets.base import Target

_MOST_NUMBERS_WRITTEN = 8


def formula(array: np.ndarray, target: Target, may_be_state: bool) -> Term | None:
    """An expression for `array`, if it is a fill, a range, a triangle or a few numbers.

    A fill or a few numbers that `may_be_state`, such as running statistics, belong in a checkpoint.
    """
    dtype, core = array.dtype.name, array.squeeze()
    if array.size == 0 or (array == array.flat[0]).all():
        value = _plain(array.flat[0]) if array.size else 0
        return None if may_be_state else target.full(array.shape, value, dtype)
    found = _triangle(core, target) if core.ndim == 2 else None
    if core.ndim == 1 and core.size > 2:
        found = _range(core, target) or _frequencies(core, target)
    if found is None and array.size <= _MOST_NUMBERS_WRITTEN and not may_be_state:
        values = np.array([*map(_plain, core.flat)], object).reshape(core.shape).tolist()
        found = target.tensor(values, dtype)
    if found is None or core.shape == array.shape:
        return found
    return call("{}.reshape", found, *target.sizes(array.shape))


def _plain(number: np.generic) -> dtypes.Scalar:
    """The shortest Python number that converts back to `number`."""
    is_short = number.dtype == np.float32 and abs(number.item()) < 1e38
    return float(str(number)) if is_short else dtypes.coerce(number.item(), number.dtype.name)


def _range(vector: np.ndarray, target: Target) -> Term | None:
    values = vector.astype(np.float64)
    start, step = values[0], values[1] - values[0]
    is_whole = start.is_integer() and step.is_integer() and step != 0
    if not is_whole or not np.array_equal(values, start + step * np.arange(len(values))):
        return None
    bounds = {"start": int(start), "stop": int(start + step * len(values)), "step": int(step)}
    return target.expression("arange", **bounds, dtype=vector.dtype.name)


def _frequencies(vector: np.ndarray, target: Target) -> Term | None:
    """The ``base ** (-i / n)`` of rotary and sinusoidal positions."""
    if vector.dtype != np.float32 or vector[0] != 1 or not 0 < vector[-1] < 1:
        return None
    count = len(vector)
    base = float(f"{float(vector[-1]) ** (-count / (count - 1)):.4g}")
    if not np.allclose(vector, base ** (-np.arange(count) / count), rtol=5e-7, atol=0):
        return None
    steps = target.create("arange", term(count, "size"), dtype="float32", default="int64")
    return expr("1 / {} ** ({} / {})", term(base, "base"), steps, term(count, "size"))


def _triangle(matrix: np.ndarray, target: Target) -> Term | None:
    """An identity matrix, or one value on one side of a diagonal and zeros on the other."""
    dtype, filled = matrix.dtype.name, matrix != 0
    value = matrix[filled][0]
    if not (matrix[filled] == value).all():
        return None
    rows, columns = np.nonzero(filled)
    if dtype == "float32" and np.array_equal(matrix, np.eye(len(matrix))):
        return target.create("eye", term(len(matrix), "size"), dtype=dtype)
    offsets = {"tril": int((columns - rows).max()), "triu": int((columns - rows).min())}
    for name, offset in offsets.items():
        if np.array_equal(filled, getattr(np, name)(np.ones_like(filled), offset)):
            whole = target.full(matrix.shape, _plain(value), dtype)
            return call(f"{target.name}.{name}", whole, diagonal=Defaulted(offset, 0))
    return None
