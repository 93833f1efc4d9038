"""Recognises one tensor in another layout: channels last, time first, heads split."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator

import attrs
import numpy as np

_MAX_RANK = 6
_SAMPLES = 64

Shape = tuple[int, ...]


@attrs.frozen
class LayoutMap:
    """How two layouts relate: with their axes in these orders, tensors list their elements alike.

    Axes of size one are left out, and None keeps the order as it is.
    """

    left: Shape | None = None
    right: Shape | None = None

    @property
    def is_plain(self) -> bool:
        return self.left is None and self.right is None

    def to_right(self, array: np.ndarray, shape: Shape) -> np.ndarray:
        """A left tensor, laid out as the right one of this shape."""
        listed = _ordered(array, self.left)
        if self.right is None:
            return listed.reshape(shape)
        sizes = squeezed(shape)
        listed = listed.reshape([sizes[axis] for axis in self.right])
        return listed.transpose(np.argsort(self.right)).reshape(shape)

    def sample(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A few elements of each that correspond, without copying either."""
        positions = _positions(left.size)
        ours, theirs = _ordered(left, self.left), _ordered(right, self.right)
        return ours.flat[positions], theirs.flat[positions]


PLAIN = LayoutMap()


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@functools.lru_cache(maxsize=1024)
def possible_layouts(left: Shape, right: Shape) -> tuple[LayoutMap, ...]:
    """Every layout that the shapes allow, those that move no data or split no axis first."""
    if math.prod(left) != math.prod(right):
        return ()
    left, right = squeezed(left), squeezed(right)
    found = {PLAIN: (not _regroups(left, right)) + (left != right)}
    for order, shape in _reorderings(left):
        if _regroups(shape, right):
            found[LayoutMap(left=order)] = int(shape != right)
    if sorted(left) != sorted(right):
        for order, shape in _reorderings(right):
            if _regroups(left, shape):
                found[LayoutMap(right=order)] = 1
    return tuple(sorted(found, key=found.__getitem__))


def find_layout(
    left: np.ndarray, right: np.ndarray, agree: Callable[[np.ndarray, np.ndarray], bool]
) -> LayoutMap | None:
    """A layout in which the tensors agree."""
    for layout in possible_layouts(left.shape, right.shape):
        if _is_alike(*layout.sample(left, right)) and agree(
            layout.to_right(left, right.shape), right
        ):
            return layout
    return None


def likely_layouts(left: np.ndarray, right: np.ndarray) -> list[LayoutMap]:
    """The possible layouts of tensors that do not agree, any in which they correlate first."""

    def is_unrelated(layout: LayoutMap) -> float:
        ours, theirs = (np.nan_to_num(x.astype(float)) for x in layout.sample(left, right))
        with np.errstate(all="ignore"):
            ours, theirs = ours - ours.mean(), theirs - theirs.mean()
            cosine = ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs))
        return -round(cosine, 1) if cosine > 0.6 else 0

    layouts = possible_layouts(left.shape, right.shape)
    return sorted(layouts, key=is_unrelated) if left.size else list(layouts)


def _is_alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """A cheap test that most wrong layouts fail."""
    ours, theirs = ours.astype(float), theirs.astype(float)
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return bool(np.isclose(ours, theirs, rtol=0, atol=0.1 * scale + 1e-9, equal_nan=True).all())


def _ordered(array: np.ndarray, order: Shape | None) -> np.ndarray:
    return array if order is None else array.squeeze().transpose(order)


@functools.lru_cache(maxsize=256)
def _positions(size: int) -> np.ndarray:
    if size <= _SAMPLES:
        return np.arange(size)
    return np.random.default_rng(0).integers(size, size=_SAMPLES)


def _reorderings(shape: Shape) -> Iterator[tuple[Shape, Shape]]:
    if len(shape) <= _MAX_RANK:
        for order in itertools.islice(itertools.permutations(range(len(shape))), 1, None):
            yield order, tuple(shape[axis] for axis in order)


def _regroups(first: Shape, second: Shape) -> bool:
    """Whether a reshape between the two only merges axes, or only splits them."""
    ours, theirs = (set(itertools.accumulate(shape, operator.mul)) for shape in (first, second))
    return ours <= theirs or theirs <= ours
