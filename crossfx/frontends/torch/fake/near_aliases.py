"""Copies that would have been views if a symbolic size were 1.

``x.t().reshape(-1)`` copies a matrix and shares memory with a row. That matters only if one of
the two is written to and the other is then read, and in that case the size gets a guard.
"""

from __future__ import annotations

import collections
from collections.abc import Collection

import attrs

from crossfx.frontends.torch.fake.tensor import Fake, Storage
from crossfx.ir import dims
from crossfx.ir.dims import Dim


class NearAliases:
    def __init__(self) -> None:
        self._links: dict[Storage, list[tuple[Storage, Fake]]] = collections.defaultdict(list)
        self._doubts: dict[Storage, list[Fake]] = collections.defaultdict(list)

    def note_copy(self, original: Fake, copy: Fake) -> None:
        if not original.spec.is_static:
            self._links[original.memory].append((copy.memory, original))
            self._links[copy.memory].append((original.memory, original))

    def note_write(self, storage: Storage) -> None:
        for other, original in self._links.get(storage, ()):
            self._doubts[other].append(original)

    def note_read(self, storage: Storage) -> None:
        for original in self._doubts.pop(storage, ()):
            for size in _deciding_sizes(original):
                dims.equal(size, 1)


def _deciding_sizes(fake: Fake) -> list[Dim]:
    """Sizes such that the tensor is not contiguous while none of them is 1."""

    def is_contiguous(ones: Collection[int]) -> bool:
        shape = tuple(1 if axis in ones else size for axis, size in enumerate(fake.example.shape))
        return attrs.evolve(fake.example, shape=shape).meta_tensor().is_contiguous()

    symbolic = {axis for axis, size in enumerate(fake.dims) if not isinstance(size, int)}
    if not is_contiguous(symbolic):
        return []
    needed = [fake.dims[axis] for axis in symbolic if not is_contiguous(symbolic - {axis})]
    return [dims.product(needed)] if needed else [fake.dims[axis] for axis in symbolic]
