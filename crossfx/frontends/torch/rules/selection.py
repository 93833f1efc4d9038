"""Ops whose result has a size that depends on data."""

from __future__ import annotations

from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim


@rule("nonzero")
def nonzero(self: Value) -> Value:
    return ops.nonzero(self)


@rule("_unique2", "unique_dim", ignores=("sorted",))
def unique(
    self: Value, return_inverse: bool, return_counts: bool, dim: int | None = None
) -> tuple[Value, Value, Value]:
    """On the CPU the result is always sorted."""
    return _uniques(self, return_inverse, return_counts, dim, consecutive=False)


@rule("unique_consecutive")
def unique_consecutive(
    self: Value, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[Value, Value, Value]:
    return _uniques(self, return_inverse, return_counts, dim, consecutive=True)


def _uniques(
    x: Value, has_inverse: bool, has_counts: bool, dim: int | None, consecutive: bool
) -> tuple[Value, Value, Value]:
    """Without a `dim`, a result that was not asked for is empty."""
    if dim is not None:
        found = ops.unique(x, dim % x.ndim, consecutive)
        return found.values, found.inverse, found.counts
    found = ops.unique(ops.flatten(x), 0, consecutive)
    empty = ops.full(shape=(0,), value=0, dtype="int64")
    inverse = ops.reshape(found.inverse, shape=x.shape) if has_inverse else empty
    return found.values, inverse, found.counts if has_counts else empty


@rule("bincount")
def bincount(self: Value, weights: Value | None, minlength: Dim) -> Value:
    return ops.bincount(self, weights, minlength)


@rule("repeat_interleave.Tensor")
def repeat_interleave(repeats: Value, output_size: Dim | None) -> Value:
    return ops.cast(ops.repeated_positions(repeats, output_size), dtype=repeats.dtype)
