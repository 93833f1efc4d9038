"""A whole loop as one kernel. Its steps are other kernels, written inline, on memory taken once."""

from __future__ import annotations

from typing import ClassVar

import attrs
from tvm import tirx

from crossfx.backends.relax.cpu.kernels.code import KernelWriter, index
from crossfx.backends.relax.cpu.kernels.template import Extent, Template

_COPIED_LANES = 8


@attrs.frozen
class InlineCall:
    """A kernel on some of the loop's tensors, the last of which is its result."""

    template: Template
    tensors: tuple[int, ...]
    sizes: tuple[Extent, ...]

    def write(self, code: KernelWriter) -> None:
        with code.with_arguments(self.tensors, self.sizes):
            self.template.write(code)


@attrs.frozen
class Copy:
    """All of `source`, to `target` or to that row of it whose number the tensor `row` holds."""

    source: int
    target: int
    length: Extent
    row: int | None = None

    def write(self, code: KernelWriter) -> None:
        source, target = code.tensors[self.source], code.tensors[self.target]
        length = code.size(self.length)
        start = index(0) if self.row is None else code.let(code.tensors[self.row][0] * length)
        vectors, rest = code.divmod(length, index(_COPIED_LANES))
        for count, first, lanes in ((vectors, 0, _COPIED_LANES), (rest, length - rest, 1)):
            with code.loop(count) as step:
                at = step * lanes + first
                code.store(target, start + at, code.load(source, at, lanes))


@attrs.frozen
class Repeat:
    """Does `setup`, and then `step` while the tensor `running` is true, up to `most_steps` times.

    Tensors are numbered through the operands, the results and then `temporaries`, each of which is
    a dtype and a length.
    """

    name: ClassVar[str] = "repeat"
    temporaries: tuple[tuple[str, Extent], ...]
    setup: tuple[Copy, ...]
    step: tuple[InlineCall | Copy, ...]
    running: int
    most_steps: int

    def write(self, code: KernelWriter) -> None:
        for dtype, length in self.temporaries:
            code.add_temporary(tirx.max(code.size(length), index(1)), dtype)
        for copy in self.setup:
            copy.write(code)
        steps = code.spill(index(0))
        goes_on = code.tensors[self.running][0] != 0
        with code.while_(tirx.all(goes_on, steps[0] < self.most_steps)):
            for statement in self.step:
                statement.write(code)
            code.store(steps, 0, steps[0] + 1)
