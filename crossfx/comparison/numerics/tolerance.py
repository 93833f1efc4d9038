"""Tells rounding from a fault.

The graphs are compared in float64, where only their constants and weights have been rounded, so
the bar is a few units in the last place of the models' dtype. The frameworks' own results also
carry the rounding of every sum on the way, and get a bar that grows with the sums' lengths.
"""

from __future__ import annotations

import math
import numbers

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import dtypes

# Values this far below zero stand for minus infinity in a mask, and say nothing of the scale.
MASKED = -1e4
# For each dtype: the bar for agreement, and the bar for a difference that has no visible cause.
_BARS = {
    "bfloat16": (8e-3, 3e-2),
    "float16": (1e-3, 4e-3),
    "float32": (2.5e-7, 1e-4),
    "float64": (1e-11, 1e-6),
}


def _check_bound(instance: object, field: attrs.Attribute[float | None], bound: object) -> None:
    if bound is not None and not (isinstance(bound, numbers.Real) and 0 <= float(bound) < math.inf):
        raise InputError(
            f"{field.name} is {bound!r}. Give a number of zero or more, or None to have it chosen."
        )


@attrs.frozen
class Tolerance:
    """The bars for one dtype. `rtol` and `atol` are the user's. With `wide`, runs use float64."""

    dtype: str = "float32"
    rtol: float | None = attrs.field(default=None, validator=_check_bound)
    atol: float | None = attrs.field(default=None, validator=_check_bound)
    wide: bool = True

    @property
    def tight(self) -> float:
        agreement, unexplained = _BARS[self.dtype]
        return agreement if self.wide else max(agreement, unexplained / 8)

    @property
    def loose(self) -> float:
        return _BARS[self.dtype][1]

    @property
    def is_overridden(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def error(self, left: np.ndarray, right: np.ndarray) -> float:
        """The largest difference, each relative to its element or else to a typical one."""
        if np.array_equal(left, right):
            return 0.0
        if left.shape != right.shape:
            return math.inf
        gap = difference(left, right)
        if not is_float(left) and not is_float(right):
            return max(relative_difference(left, right), 1.0)
        sizes = np.abs(_finite(left))
        scale = sizes + typical_size(left)
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.where(gap > 0, gap / scale, 0).max())

    def agree(self, left: np.ndarray, right: np.ndarray) -> bool:
        return self.error(left, right) <= self.tight

    def is_close(self, left: np.ndarray, right: np.ndarray) -> bool:
        """For values that went through many ops without being matched on the way."""
        return self.error(left, right) <= self.loose

    def allowed(self, rounding: float) -> float:
        return rounding if self.rtol is None else self.rtol

    def exceeds(self, left: np.ndarray, right: np.ndarray, rounding: float) -> bool:
        """Whether two results of the frameworks differ by more than `rounding` of the largest."""
        bar = self.allowed(rounding)
        if not is_float(left) and not is_float(right):
            bar = self.rtol or 0
        allowed = bar * _scales(left, largest(left)) + (self.atol or 0)
        return bool((difference(left, right) > allowed).any())

    def rounding(self, summed: float, steps: int) -> float:
        """What rounding may do to a result after `steps` ops that sum `summed` terms in all.

        Errors add up like a random walk. Half precision sums in float32.
        """
        walk = epsilon(dtypes.widened(self.dtype)) * math.sqrt(summed)
        return 4 * (walk + epsilon(self.dtype) * math.sqrt(steps + 1))


def epsilon(dtype: str) -> float:
    return float(dtypes.finfo(dtype).eps)


def coarsest(names: set[str]) -> str:
    return max(names & set(dtypes.FLOATS), key=epsilon, default="float32")


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def difference(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Elementwise and absolute. NaN equals NaN, and is infinitely far from anything else."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.atleast_1d(np.abs(np.subtract(left, right, dtype=np.float64)))
    if not np.isfinite(gap).all():
        same = (left == right) | (np.isnan(_wide(left)) & np.isnan(_wide(right)))
        gap = np.where(same, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
    return gap


def relative_difference(left: np.ndarray, right: np.ndarray) -> float:
    """The largest difference over the largest value of `left`."""
    gap = difference(left, right)
    if not gap.any():
        return 0.0
    return float((gap / _scales(left, largest(left) or largest(right) or 1.0)).max())


def _scales(array: np.ndarray, scale: float) -> np.ndarray | float:
    """An element that stands for minus infinity is rounded at its own size."""
    if _wide(array).min(initial=0) > MASKED:
        return scale
    return np.maximum(np.abs(_finite(array)), scale)


def largest(array: np.ndarray) -> float:
    return float(np.abs(_unmasked(array)).max(initial=0))


def typical_size(array: np.ndarray) -> float:
    """The root mean square, which no layout changes."""
    values = _unmasked(array).ravel(order="K")
    with np.errstate(over="ignore"):
        return math.sqrt(values @ values / max(array.size, 1))


def _unmasked(array: np.ndarray) -> np.ndarray:
    values = _finite(array)
    if values.min(initial=0) > MASKED:
        return values
    kept = np.where(values > MASKED, values, 0)
    # Where large values come with both signs, or alone, they are the data.
    return kept if 0 < np.abs(kept).max() < -MASKED / 10 else values


def _finite(array: np.ndarray) -> np.ndarray:
    values = _wide(array)
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0)


def _wide(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float64)


def varies(array: np.ndarray) -> bool:
    """A tensor of one repeated value, such as zeros, matches others by chance."""
    return bool(array.any() if array.size == 1 else array.size and (array != array.flat[0]).any())
