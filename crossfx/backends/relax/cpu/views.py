"""Tensors as strided views of flat storage, so that moving axes about costs nothing.

Sizes may be symbolic. Whatever decides correctness compares them structurally, which can only err
toward a copy. `typical` is for choices of speed alone.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence

import attrs

from crossfx.ir import dims
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, Shape

# Large enough to outlast the halvings of a deep network.
_TYPICAL_SYMBOL = 1024

# Axes from the outermost in memory to the innermost.
Order = tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def typical(dim: Dim) -> int:
    return dims.evaluate(dim, collections.defaultdict(lambda: _TYPICAL_SYMBOL))


def channels_last(ndim: int) -> Order:
    return (0, *range(2, ndim), 1)


@attrs.frozen(eq=False)
class View:
    """Element ``i`` is at ``offset + sum(i * strides)``. With no storage, that sum is its value."""

    storage: Value | None
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @classmethod
    def dense(cls, storage: Value | None, shape: Shape, order: Order | None = None) -> View:
        strides: list[Dim] = [0] * len(shape)
        step: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return cls(storage, tuple(shape), tuple(strides))

    @classmethod
    def counter(cls, shape: Shape, steps: dict[int, Dim], start: Dim = 0) -> View:
        """A number that grows by ``steps[axis]`` along those axes."""
        return cls(None, shape, tuple(steps.get(axis, 0) for axis in range(len(shape))), start)

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size != 1]

    @property
    def order(self) -> Order:
        """How the axes lie in memory. One that never moves stays behind the axis before it."""
        keys, key = [], float("inf")
        for size, stride in zip(self.shape, self.strides, strict=True):
            key = abs(typical(stride)) if size != 1 and stride != 0 else key
            keys.append(key)
        return tuple(sorted(range(len(keys)), key=lambda axis: -keys[axis]))

    @property
    def is_row_major(self) -> bool:
        dense = View.dense(None, self.shape)
        return all(self.strides[axis] == dense.strides[axis] for axis in self.long_axes)

    def stride_along(self, axis: int) -> Dim:
        """A view stands still along axes past its last."""
        return self.strides[axis] if axis < len(self.strides) else 0

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def transposed(self, axes: Iterable[int]) -> View:
        axes = tuple(axes)
        shape, strides = (tuple(row[axis] for axis in axes) for row in (self.shape, self.strides))
        return attrs.evolve(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> View:
        kept = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        strides = (0,) * (len(shape) - len(self.shape)) + tuple(kept)
        return attrs.evolve(self, shape=tuple(shape), strides=strides)

    def sliced(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> View:
        return View(
            self.storage,
            replaced(self.shape, axis, length),
            replaced(self.strides, axis, self.strides[axis] * step),
            self.offset + start * self.strides[axis],
        )

    def split(self, axis: int, sizes: Sequence[Dim], steps: Sequence[Dim]) -> View:
        """One axis as several, each of which moves `steps` along it."""
        strides = (self.strides[axis] * step for step in steps)
        shape = replaced(self.shape, axis, *sizes)
        return View(self.storage, shape, replaced(self.strides, axis, *strides), self.offset)

    def unsqueezed(self, axis: int) -> View:
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        strides = (*self.strides[:axis], 0, *self.strides[axis:])
        return attrs.evolve(self, shape=shape, strides=strides)

    def windows(self, axis: int, count: Dim, size: Dim, step: Dim, dilation: int) -> View:
        view = self.sliced(axis, 0, count, step)
        strides = (*view.strides, self.strides[axis] * dilation)
        return attrs.evolve(view, shape=(*view.shape, size), strides=strides)

    def overhanging(
        self, widths: Sequence[Shape], axes: Iterable[int]
    ) -> tuple[View, list[tuple[View, Dim]]]:
        """Padding that is not stored, and for each of `axes` a counter and its valid length."""
        view = self
        for axis, (before, after) in enumerate(widths):
            view = view.sliced(axis, -before, before + self.shape[axis] + after)
        bounds = [(View.counter(view.shape, {a: 1}, -widths[a][0]), self.shape[a]) for a in axes]
        return view, bounds

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        strides: list[Dim] = [0] * len(shape)
        for old, new in _matching_runs(self.shape, shape):
            for outer, inner in itertools.pairwise(old):
                if self.strides[outer] != self.strides[inner] * self.shape[inner]:
                    return None
            step = self.strides[old[-1]] if old else 1
            for axis in reversed(new):
                strides[axis], step = step, step * shape[axis]
        return View(self.storage, tuple(shape), tuple(strides), self.offset)

    def order_for_reshape(self, shape: Shape) -> Order:
        """The layout nearest to this one in which a reshape to `shape` is a view."""
        rank = {axis: position for position, axis in enumerate(self.order)}
        runs = [old for old, _ in _matching_runs(self.shape, shape) if old]
        runs.sort(key=lambda run: max(rank[axis] for axis in run))
        units = [axis for axis, size in enumerate(self.shape) if size == 1]
        return (*units, *(axis for run in runs for axis in run))


def replaced(row: Sequence[Dim], position: int, *items: Dim) -> Shape:
    return (*row[:position], *items, *row[position + 1 :])


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Cuts two shapes into the shortest runs of axes with equal products. Ones are left out."""
    old_axes, new_axes = ([i for i, size in enumerate(s) if size != 1] for s in (old, new))
    new_ends = {dims.product(new[: axis + 1]): end for end, axis in enumerate(new_axes, 1)}
    runs, old_start, new_start = [], 0, 0
    for old_end, axis in enumerate(old_axes[:-1], 1):
        new_end = new_ends.get(dims.product(old[: axis + 1]))
        if new_end is not None and new_end > new_start:
            runs.append((old_axes[old_start:old_end], new_axes[new_start:new_end]))
            old_start, new_start = old_end, new_end
    return [*runs, (old_axes[old_start:], new_axes[new_start:])]
