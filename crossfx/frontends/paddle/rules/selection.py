"""Ops whose result has a size that depends on data. For a literal operand it is a fixed size."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crossfx.frontends.paddle import const_eval
from crossfx.frontends.paddle.rules import operands
from crossfx.frontends.paddle.rules.operands import optional_dtype
from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require


@KERNELS.rule()
def nonzero(condition: Value) -> Value:
    known = const_eval.constant_elements(condition)
    return ops.nonzero(condition) if known is None else ops.constant(np.argwhere(known))


@KERNELS.rule()
def masked_select(x: Value, mask: Value) -> Value:
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    known = const_eval.constant_elements(ops.broadcast_to(mask, shape=shape))
    if known is None:
        return ops.masked_select(x, mask)
    flat = ops.flatten(ops.broadcast_to(x, shape=shape))
    return ops.take(flat, ops.constant(np.flatnonzero(known)), axis=0)


@KERNELS.rule()
def unique(
    x: Value,
    _return_index: bool,
    _return_inverse: bool,
    _return_counts: bool,
    axis: Sequence[int],
    dtype: object = None,
) -> tuple[Value, ...]:
    found = _uniques(x, axis, consecutive=False)
    return found.values, *_as_indices(dtype, found.first, found.inverse, found.counts)


@KERNELS.rule()
def unique_consecutive(
    x: Value, _return_inverse: bool, _return_counts: bool, axis: Sequence[int], dtype: object = None
) -> tuple[Value, ...]:
    found = _uniques(x, axis, consecutive=True)
    return found.values, *_as_indices(dtype, found.inverse, found.counts)


def _uniques(x: Value, axis: Sequence[int], consecutive: bool) -> ops.Uniques:
    if axis:
        return ops.unique(x, axis[0] % x.ndim, consecutive)
    return ops.unique(ops.flatten(x), 0, consecutive)


def _as_indices(dtype: object, *indices: Value) -> list[Value]:
    return [ops.cast(index, dtype=optional_dtype(dtype, "int64")) for index in indices]


@KERNELS.rule()
def bincount(x: Value, weights: Value | None, minlength: object = 0) -> Value:
    require(x.ndim == 1 and x.dtype in dtypes.INTEGERS, "bincount takes a vector of integers")
    return ops.bincount(x, weights, operands.as_dim(minlength))


@KERNELS.rule()
def repeat_interleave_with_tensor_index(
    x: Value, repeats: Value, axis: int, _output_size: int = -1
) -> Value:
    repeats = ops.broadcast_to(repeats, shape=(x.shape[axis],))
    known = const_eval.constant_elements(repeats)
    if known is None:
        return ops.take(x, ops.repeated_positions(repeats), axis=axis)
    return ops.take(x, ops.constant(np.repeat(range(len(known)), known)), axis=axis)
