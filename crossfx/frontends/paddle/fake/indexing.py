"""``x[key]`` and ``x[key] = value``.

Integers, slices and None pick a view first. Tensors, arrays and lists then index that view.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from crossfx.errors import Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.paddle import const_eval, numbers
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.frontends.paddle.rules import operands
from crossfx.frontends.paddle.rules.operands import filled
from crossfx.ir import dims, nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.op import require
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec

if TYPE_CHECKING:
    from crossfx.frontends.paddle.fake.evaluator import SymbolicEvaluator

_STRIDED_SCATTER = Unsupported(
    "Paddle writes to the wrong memory when a tensor or list indexes a view that is not contiguous",
    "Write to .contiguous() of it, or index the whole tensor in one step.",
)


@attrs.frozen
class _Key:
    """`basic` picks the view, and `advanced` has the index tensors by the view's axes."""

    basic: tuple[Any, ...]
    advanced: dict[int, Value]

    def select(self, x: Value) -> Value:
        axis = 0
        for item in self.basic:
            if item is None:
                x = ops.unsqueeze(x, axis)
            elif isinstance(item, slice):
                x = ops.slice_range(x, axis, item.start, item.stop, item.step)
            elif isinstance(item, Value):
                x = ops.index_select(x, item, axis=axis, wrap=True)
            else:
                x = ops.select(x, axis, item)
            axis += item is None or isinstance(item, slice)
        return x

    def indices(self) -> list[Value | None]:
        """The advanced indices, with each mask turned into the positions that it picks."""
        found: dict[int, Value] = {}
        for axis, index in self.advanced.items():
            if index.dtype != "bool":
                found[axis] = index
                continue
            mask = const_eval.constant_elements(index)
            picks = ops.true_indices(index) if mask is None else map(ops.constant, np.nonzero(mask))
            found.update(enumerate(picks, axis))
        return [found.get(axis) for axis in range(max(found) + 1)]


def get_item(evaluator: SymbolicEvaluator, x: SymbolicTensor, key: object) -> SymbolicTensor:
    parsed = _parse(x, evaluator.read(key))
    view = evaluator.view(x, parsed.select)
    if not parsed.advanced:
        return view
    return evaluator.fresh(ops.index(view.read(), parsed.indices()), x)


def set_item(evaluator: SymbolicEvaluator, x: SymbolicTensor, key: object, value: object) -> None:
    parsed = _parse(x, evaluator.read(key))
    view = evaluator.view(x, parsed.select)
    update, dtype = evaluator.read(value), x.spec.dtype
    if isinstance(update, np.ndarray):
        update = ops.constant(update)
    update = (
        ops.cast(update, dtype=dtype) if isinstance(update, Value) else filled((), update, dtype)
    )
    if parsed.advanced:
        if x.is_known_to_be_strided and not _is_masked_fill(key, update):
            Builder.current().refuse("__setitem__", _STRIDED_SCATTER)
        update = _scattered(view.read(), parsed, update)
    while update.ndim > view.ndim and dims.equal(update.shape[0], 1):
        update = ops.reshape(update, shape=update.shape[1:])
    evaluator.write("__setitem__", view, update, evaluator.lift(value))


def _is_masked_fill(key: object, update: Value) -> bool:
    return type(key) is SymbolicTensor and key.spec.dtype == "bool" and update.size == 1


def _scattered(x: Value, key: _Key, update: Value) -> Value:
    (axis, mask), *others = key.advanced.items()
    trailing = x.ndim - axis - mask.ndim
    is_alike_for_each_pick = all(size == 1 for size in update.shape[: update.ndim - trailing])
    if others or mask.dtype != "bool" or not (is_alike_for_each_pick or update.ndim <= trailing):
        return ops.index_put(x, key.indices(), update)
    mask = ops.reshape(mask, shape=(*mask.shape, *[1] * trailing))
    update = ops.reshape(update, shape=update.shape[max(update.ndim - trailing, 0) :])
    return ops.where(mask, update, x)


def _parse(x: SymbolicTensor, key: object) -> _Key:
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_axes_taken, items))
    require(spare >= 0, f"there are too many indices for {x.spec}")
    require(sum(item is ... for item in items) <= 1, "an index may have only one ellipsis")
    whole = slice(None, None, 1)
    basic: list[Any] = []
    advanced: dict[int, Value] = {}
    for item in items:
        if not (isinstance(item, Value) and item.ndim):
            basic += [whole] * spare if item is ... else [item]
            continue
        if any(earlier is None for earlier in basic):
            raise Unsupported(
                "Paddle indexes the wrong axis when None comes ahead of a tensor or list index",
                "Index first, and then call unsqueeze().",
            )
        if item.dtype == "bool":
            covered = x.spec.shape[len(basic) : len(basic) + item.ndim]
            require(ops.same_shape(item.shape, covered), f"{item.spec} does not fit {x.spec}")
        advanced[sum(isinstance(earlier, slice) for earlier in basic)] = item
        basic += [whole] * _axes_taken(item)
    return _Key(tuple(basic), advanced)


def _item(item: object) -> Any:
    if isinstance(item, slice):
        start, stop = (None if b is None else operands.as_dim(b) for b in (item.start, item.stop))
        return slice(start, stop, 1 if item.step is None else operands.as_int(item.step))
    if isinstance(item, int) and scalars.items_in(numbers.unwrap(item)):
        item = scalars.as_value(numbers.unwrap(item))
    if isinstance(item, list | tuple | range | np.ndarray):
        item = _index_tensor(item)
    if isinstance(item, bool | np.bool_) or getattr(item, "spec", None) == TensorSpec((), "bool"):
        raise Unsupported("a single boolean cannot be traced as an index", "Call unsqueeze().")
    if isinstance(item, Value):
        require(item.dtype in ("bool", "int32", "int64"), f"{item.dtype} cannot be an index")
        return operands.as_dim(item) if item.ndim == 0 and const_eval.is_literal(item) else item
    if item is None or item is ...:
        return item
    require(isinstance(item, int | np.integer | dims.SymDim), f"{item!r} cannot be an index")
    return operands.as_dim(item)


def _index_tensor(items: Nest) -> Value:
    if nest.leaves(items, Value | dims.SymDim):
        as_tensor = functools.partial(filled, (), dtype="int64")
        return ops.stack([_index_tensor(i) if isinstance(i, list) else as_tensor(i) for i in items])
    array = np.array(items)
    return ops.constant(array, None if array.size else "int64")


def _axes_taken(item: object) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Value) and item.dtype == "bool" else 1
