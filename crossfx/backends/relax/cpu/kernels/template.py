"""The vocabulary in which kernels are described.

A template fixes what shapes the machine code: the formula, the depth of the loop nest, the vector
width, and which strides are 0 or 1. Other sizes are arguments of the kernel. So layers that differ
only in size share one compiled function, and a symbolic size costs no more than a fixed one.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

import attrs

from crossfx.ir.canonical.op import Op
from crossfx.ir.dtypes import Scalar

if TYPE_CHECKING:
    from crossfx.backends.relax.cpu.kernels.code import KernelWriter

# The first access of every kernel is its result.
RESULT = 0


class Template(Hashable, Protocol):
    name: ClassVar[str]

    def write(self, code: KernelWriter) -> None:
        """Add the kernel's statements to `code`."""


@attrs.frozen
class Size:
    """One of the kernel's integer arguments. Loops over a `positive` one need no test on entry."""

    position: int
    positive: bool = False


Extent: TypeAlias = int | Size


@attrs.frozen
class Access:
    """A pointer that moves with the loops. Without a tensor it is just a counter.

    `tensor` is a position among the kernel's tensors, of which the last is its result.
    """

    tensor: int | None
    offset: Extent


@attrs.frozen
class Axis:
    """A loop, and how far each access moves in one of its steps."""

    extent: Extent
    strides: tuple[Extent, ...]


@attrs.frozen
class Bound:
    """Steps at which the counter `access` is outside ``range(extent)`` are skipped."""

    access: int
    extent: Extent


@attrs.frozen
class Read:
    """The element at an access, or the counter's value."""

    access: int


@attrs.frozen
class Lookup:
    """The element that lies `index` (an earlier step) times `stride` past an access."""

    access: int
    index: int
    stride: Extent


@attrs.frozen
class Literal:
    value: Scalar = attrs.field(eq=repr)  # -0.0 is not 0.0, and a NaN is itself.
    dtype: str


@attrs.frozen
class Accumulated:
    """The result of the kernel's reduction."""


@attrs.frozen
class Apply:
    """An elementwise primitive on the results of earlier steps."""

    op: Op
    operands: tuple[int, ...]
    attributes: tuple[tuple[str, Any], ...] = ()


Step: TypeAlias = Read | Lookup | Literal | Accumulated | Apply

# A straight-line program for one element. Its value is that of its last step.
Formula: TypeAlias = tuple[Step, ...]
