"""Results that are a view or a copy, as the strides and the sizes happen to decide.

``x.t().reshape(-1)`` copies a matrix, but shares memory with a row or with a transposed matrix.
That matters only if one side is written to and the other is then read. In that case the graph
holds only for the traced strides, and the sizes that decide it get guards.
"""

from __future__ import annotations

from collections.abc import Collection

import attrs

from crossfx.frontends.torch.fake.layout import Layout
from crossfx.ir import dims
from crossfx.ir.dims import Dim, Shape


@attrs.define(eq=False)
class _Group:
    """`copied` describes each tensor of which the example made a copy."""

    alias_sets: list[AliasSet] = attrs.Factory(list)
    copied: list[tuple[Layout, Shape]] = attrs.Factory(list)


@attrs.define(eq=False)
class AliasSet:
    """Tensors that share memory whatever the strides. Those of one group may share it."""

    group: _Group | None = None
    maybe_stale: bool = False

    def branch(self, layout: Layout, shape: Shape, is_copy: bool) -> AliasSet:
        """The alias set of a view or copy of a member that has that layout and shape."""
        self.group = self.group or _Group([self])
        self.group.alias_sets.append(AliasSet(self.group))
        if is_copy:
            self.group.copied.append((layout, shape))
        return self.group.alias_sets[-1]

    def note_write(self) -> None:
        for other in self.group.alias_sets if self.group else ():
            other.maybe_stale |= other is not self

    def note_read(self) -> bool:
        """Whether what is read depends on the strides."""
        if not self.maybe_stale or self.group is None:
            return False
        self.maybe_stale = False
        for layout, shape in self.group.copied:
            for size in _deciding_sizes(layout, shape):
                dims.equal(size, 1)
        return True


def _deciding_sizes(layout: Layout, shape: Shape) -> list[Dim]:
    """Sizes such that the tensor is not contiguous while none of them is 1."""

    def is_contiguous(ones: Collection[int]) -> bool:
        sizes = tuple(1 if axis in ones else size for axis, size in enumerate(layout.shape))
        return attrs.evolve(layout, shape=sizes).meta_tensor().is_contiguous()

    symbolic = {axis for axis, size in enumerate(shape) if not isinstance(size, int)}
    if not symbolic or not is_contiguous(symbolic):
        return []
    needed = [shape[axis] for axis in symbolic if not is_contiguous(symbolic - {axis})]
    return [dims.product(needed)] if needed else [shape[axis] for axis in symbolic]
