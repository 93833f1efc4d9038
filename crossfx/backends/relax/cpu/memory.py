"""Where tensors lie: copies into another layout, and weights laid out ahead of time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import numpy as np
import tvm

from crossfx.backends.relax.cpu import nests
from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.processor import Processor
from crossfx.backends.relax.cpu.views import Order, View, typical
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.dims import Shape
from crossfx.ir.node import target_of
from crossfx.ir.passes import constants
from crossfx.ir.specs import TensorSpec

# Elements that outgrow the second cache.
_LARGE = 2**17
# Smaller weights stay in the cache, where widening them again would only cost time.
_WORTH_NARROWING = 2**16


class LayoutCache:
    """Gives tensors the layouts that kernels want. A weight is rearranged once for each."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self._names: set[str] = set()
        self._rearranged: dict[Hashable, Weight] = {}

    def view_of(self, value: Value) -> View:
        """A transposed weight is taken as it lies, so that it is copied only once, when packed."""
        if not constants.is_known(value) or value.node.target in self._names:
            return View.dense(value, value.shape)
        return self.view_of_array(constants.array_of(value))

    def view_of_array(self, array: np.ndarray) -> View:
        order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
        return View.dense(constants.weight_of(array.transpose(order).ravel()), array.shape, order)

    def value_of(self, view: View) -> Value:
        """An ordinary, row-major tensor."""
        storage = view.storage
        is_whole = storage is not None and storage.size == dims.product(view.shape)
        if not (is_whole and view.is_row_major and view.offset == 0):
            storage = self.copied(view, tuple(range(len(view.shape)))).storage
        assert storage is not None
        return ops.reshape(storage, shape=view.shape)

    def copied(self, view: View, order: Order) -> View:
        if not is_constant(view):
            return nests.compute(Expression.copy_of(view, dtype_of(view)), order, self.processor)
        moved = view.transposed(order)
        storage = self._rearrange(
            moved, "copy", moved.shape, lambda source, out: np.copyto(out, source)
        )
        return View.dense(storage, view.shape, order)

    def padded(
        self, inside: Expression, widths: tuple[Shape, ...], value: dtypes.Scalar, order: Order
    ) -> View:
        shape = tuple(size + sum(pair) for size, pair in zip(inside.shape, widths, strict=True))
        result = interior = View.dense(None, shape, order)
        for axis, (size, (before, _)) in enumerate(zip(inside.shape, widths, strict=True)):
            interior = interior.sliced(axis, before, size)
        # All of a small tensor is filled, which takes less code than its borders would.
        is_large = typical(dims.product(shape)) >= _LARGE
        borders = _borders(result, widths) if is_large else [result]
        fills = [
            (border, Expression.filled(border.shape, value, inside.dtype)) for border in borders
        ]
        return nests.write([*fills, (interior, inside)], result, self.processor)

    def half_dtype_for(self, view: View) -> str | None:
        """A 16-bit type that holds a large constant exactly, as for a 16-bit checkpoint."""
        array = array_of(view)
        if array.dtype != np.float32 or array.size < _WORTH_NARROWING:
            return None
        candidates = ["bfloat16", *["float16"] * self.processor.converts_float16]
        return next((dtype for dtype in candidates if _is_exact_in(array, dtype)), None)

    def packed(self, view: View, batch_axes: int, columns: int, half: str | None = None) -> View:
        """Constant matrices [*batch, *depth, width] as panels [*batch, panel, *depth, columns].

        With `half` the elements are converted to that type, and their bits are kept as int16.
        """
        *others, width = view.shape
        panels = dims.ceil_divide(width, columns)
        shape = (*others[:batch_axes], panels, *others[batch_axes:], columns)
        fill = functools.partial(_pack, batch_axes=batch_axes)
        return View.dense(self._rearrange(view, ("panels", batch_axes), shape, fill, half), shape)

    def _rearrange(
        self,
        view: View,
        how: Hashable,
        shape: Shape,
        fill: Callable[[np.ndarray, np.ndarray], None],
        half: str | None = None,
    ) -> Value:
        """A flat weight that `fill` makes from a constant view, when the weights are loaded."""
        builder, source = Builder.current(), array_of(view)
        dtype = np.dtype("int16") if half else source.dtype
        # The weight keeps `source` alive, so no other array can come to have its address.
        key = (identity_of_array(source), how, shape, half)
        if key not in self._rearranged:

            def load() -> np.ndarray:
                result = _aligned(int(dims.product(shape)), dtype)
                fill(source, result.reshape(shape).view(dtypes.to_numpy(half) if half else dtype))
                return result

            made = constants.lazy_weight(TensorSpec([dims.product(shape)], dtype), load)
            self._rearranged[key] = builder.graph.weight_of(made.node)
            self._names.add(target_of(made.node, str))
        return builder.weight(self._rearranged[key])


def identity_of_array(array: np.ndarray) -> Hashable:
    """Equal for arrays that are the same elements of the same memory."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def dtype_of(view: View) -> str:
    return "int64" if view.storage is None else view.storage.dtype


def array_of(view: View) -> np.ndarray:
    """The elements of a view that `is_constant`."""
    flat = constants.array_of(view.storage)  # type: ignore[arg-type]
    strides = [int(stride) * flat.itemsize for stride in view.strides]
    return np.lib.stride_tricks.as_strided(flat[view.offset :], [*map(int, view.shape)], strides)


def is_constant(view: View) -> bool:
    """Whether `view` can be laid out ahead of time, and at no cost in size."""
    if view.storage is None or not constants.is_known(view.storage):
        return False
    is_static = all(isinstance(size, int) for size in (*view.shape, *view.strides, view.offset))
    return is_static and dims.product(view.shape) <= view.storage.size


def _is_exact_in(array: np.ndarray, dtype: str) -> bool:
    """One line of the array comes first, since that nearly always settles it."""
    with np.errstate(over="ignore"):
        parts = (array[(0,) * (array.ndim - 1)], array)
        return all(np.array_equal(x, x.astype(dtypes.to_numpy(dtype))) for x in parts)


def _borders(padded: View, widths: tuple[Shape, ...]) -> list[View]:
    """Both ends of each padded axis as one view. The narrower takes in some of the interior."""
    ends = []
    for axis, pair in enumerate(widths):
        if pair != (0, 0):
            width = dims.maximum(*pair)
            ends.append(padded.split(axis, (2, width), (padded.shape[axis] - width, 1)))
    return ends


def _pack(source: np.ndarray, panels: np.ndarray, batch_axes: int) -> None:
    """The last panel overlaps the one before, or else is filled up with zeros."""
    width, columns = source.shape[-1], panels.shape[-1]
    by_panel = np.moveaxis(panels, batch_axes, 0)
    if width < columns:
        by_panel[0, ..., :width], by_panel[0, ..., width:] = source, 0
        return
    whole = width // columns
    split = source[..., : whole * columns].reshape(*source.shape[:-1], whole, columns)
    by_panel[:whole] = np.moveaxis(split, -2, 0)
    by_panel[whole:] = source[..., width - columns :]


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    """An array that TVM can use where it lies, since TVM allocated it."""
    return np.from_dlpack(tvm.runtime.empty((size * dtype.itemsize,), "uint8")).view(dtype)
