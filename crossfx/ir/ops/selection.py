"""Results whose size depends on data: masks, unique values and counts.

Each is computed at its largest possible size and then trimmed. `dynamic_iota` alone gives such a
size its symbol, so no composite needs to know of them.
"""

from __future__ import annotations

import inspect

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import dims
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.op import Primitive, composite, primitive, register, require
from crossfx.ir.dims import Condition, Dim, SymDim
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import full, full_like, iota
from crossfx.ir.ops.indexing import check, scatter, take
from crossfx.ir.ops.reduction import any_, argsort, cumsum, max_, sum_
from crossfx.ir.specs import Shaped, TensorSpec


@primitive(lambda count, *, size: np.arange(count))
def dynamic_iota(count: Shaped, *, size: SymDim) -> TensorSpec:
    """0, 1, 2... up to `count`. From here on the symbol `size` stands for their number."""
    require(count == TensorSpec((), "int64"), "the count must be one int64")
    return TensorSpec((size,), "int64")


def _run_assertion(*, condition: Condition) -> None:
    if not condition.holds({}):
        raise InputError(dims.failure_message(condition))


def _nothing(*, condition: Condition) -> None:
    require(isinstance(condition, Condition), f"{condition!r} is not a condition")


# Has no result. It ends the run at once, in an InputError, unless `condition` holds.
assert_size: Primitive[..., None] = register(
    Primitive("assert_size", "selection", inspect.signature(_nothing), _nothing, _run_assertion)
)


def count_up(count: Value) -> Value:
    """``arange(count)``, for a count that is not negative. The same Value gives the same size."""
    builder = Builder.current()

    def make() -> Value:
        number = sh.reshape(el.cast(count, dtype="int64"), shape=())
        return dynamic_iota(number, size=builder.fresh_size())

    return builder.once((count_up, count.node), make)


def size_from(count: Value) -> Dim:
    """The one element of a tensor, as a size."""
    message = "a size that is computed from the data is negative. Check the values of the inputs."

    def make() -> Dim:
        return count_up(check(count, count >= 0, message=message)).size

    return Builder.current().once((size_from, count.node), make)


def trim(x: Value, count: Value, axis: int = 0) -> Value:
    """The first `count` entries along an axis that has at least as many."""
    return take(x, count_up(count), axis=axis)


@composite
def compact(mask: Value) -> tuple[Value, Value]:
    """The positions at which a boolean vector is true, followed by padding, and their number."""
    ones = el.cast(mask, dtype="int64")
    slots = el.where(mask, cumsum(ones, axis=0) - 1, mask.size)
    positions = scatter(_zeros(mask.size + 1), slots, iota(size=mask.size))
    return positions, sum_(ones, axes=(0,))


def true_positions(mask: Value) -> Value:
    """Where the flattened `mask` is not 0, in order. The same Value gives the same size."""

    def make() -> Value:
        return trim(*compact(sh.flatten(el.cast(mask, dtype="bool"))))

    return Builder.current().once((true_positions, mask.node), make)


def true_indices(mask: Value) -> list[Value]:
    """For each axis, the index of every element that is not 0, in row-major order."""
    rest, indices = true_positions(mask), []
    for size in reversed(mask.shape[1:]):
        indices.append(el.fmod(rest, size))
        rest = el.trunc_divide(rest, size)
    return [rest, *reversed(indices)][: mask.ndim]


def nonzero(x: Value) -> Value:
    """A row of indices for each element that is not 0."""
    if x.ndim == 0:
        return full(shape=(true_positions(x).size, 0), value=0, dtype="int64")
    return sh.stack(true_indices(x), axis=1)


def masked_select(x: Value, mask: Value) -> Value:
    shape = el.broadcast_shapes(x.shape, mask.shape)
    chosen = true_positions(sh.broadcast_to(mask, shape=shape))
    return take(sh.flatten(sh.broadcast_to(x, shape=shape)), chosen, axis=0)


@attrs.frozen
class Uniques:
    """The distinct slices of a tensor, where each first occurs, and how often it does.

    `inverse` says for every slice of the tensor which of `values` it is.
    """

    values: Value
    first: Value
    inverse: Value
    counts: Value


def unique(x: Value, axis: int = 0, consecutive: bool = False) -> Uniques:
    """Along `axis`, sorted. With `consecutive`, only neighbours are merged, in their order."""
    length = x.shape[axis]
    rows = sh.flatten(sh.unsqueeze(sh.move_axis(x, axis, 0), -1), 1)
    order = steps = iota(size=length)
    # Stable sorts by each column from the last give the lexicographic order.
    for column in () if consecutive else reversed(range(rows.shape[1])):
        keys = take(sh.select(rows, 1, column), order, axis=0)
        order = take(order, argsort(keys, axis=0), axis=0)
    rows = take(rows, order, axis=0)
    is_first = (steps == 0) | any_(rows != take(rows, steps - 1, axis=0), axes=(1,))
    first = take(order, true_positions(is_first), axis=0)
    groups = cumsum(el.cast(is_first, dtype="int64"), axis=0) - 1
    return Uniques(
        take(x, first, axis=axis),
        first,
        scatter(_zeros(length), order, groups),
        scatter(_zeros(first.size), groups, full_like(groups, 1), combine="add"),
    )


def bincount(x: Value, weights: Value | None, minlength: Dim = 0) -> Value:
    """For each whole number up to the largest in the vector `x`, its count or sum of `weights`."""
    if weights is None:
        weights = full(shape=x.shape, value=1, dtype="int64")
    elif weights.dtype != "float32":
        weights = el.cast(weights, dtype="float64")
    x = el.cast(x, dtype="int64")
    x = check(x, x >= 0, message="bincount got a negative number. Check the values of the inputs.")
    ends = sh.concat([x + 1, full(shape=(1,), value=minlength, dtype="int64")], axis=0)
    totals = full(shape=count_up(max_(ends, axes=(0,))).shape, value=0, dtype=weights.dtype)
    return scatter(totals, x, weights, combine="add")


def repeated_positions(counts: Value, total: Dim | None = None) -> Value:
    """Each position of the vector `counts`, as often as it says. `total` is its sum, if known."""
    counts = el.cast(counts, dtype="int64")
    found = sum_(counts, axes=(0,))
    message = "a number of repeats is negative, or they do not add up to the size of the result."
    is_valid = counts >= 0 if total is None else (counts >= 0) & (found == total)
    ends = cumsum(check(counts, is_valid, message=message), axis=0)
    total = count_up(found).size if total is None else total
    steps = scatter(_zeros(total + 1), ends, full_like(ends, 1), combine="add")
    return sh.slice_(cumsum(steps, axis=0), axis=0, start=0, size=total)


def _zeros(size: Dim) -> Value:
    return full(shape=(size,), value=0, dtype="int64")
