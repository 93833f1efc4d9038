"""Where the windows of a convolution lie on its image."""

from __future__ import annotations

import attrs

from crossfx.backends.relax.cpu.memory import LayoutCache
from crossfx.backends.relax.cpu.views import View, channels_last
from crossfx.ir.dims import Dim, Shape


@attrs.frozen
class Geometry:
    strides: tuple[int, ...]
    padding: tuple[Shape, ...]
    dilations: tuple[int, ...]
    groups: int

    def windows(self, image: View, plane: Shape, kernel: Shape) -> View:
        """[batch, channels, ...] as [batch, channels, *plane, *kernel]."""
        for axis, (count, size) in enumerate(zip(plane, kernel, strict=True)):
            image = image.windows(axis + 2, count, size, self.strides[axis], self.dilations[axis])
        return image

    def overhanging(self, image: View, memory: LayoutCache) -> tuple[View, list[tuple[View, Dim]]]:
        """The image with contiguous channels and padding that is not stored, and its bounds."""
        ndim = len(image.shape)
        if not image.is_contiguous_along(1):
            image = memory.copied(image, channels_last(ndim))
        return image.overhanging(((0, 0), (0, 0), *self.padding), range(2, ndim))
