"""The `kernel` op: a template, with the tensors and sizes of one call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import attrs
from tvm import relax, tirx

from crossfx.backends.relax.codegen import SCHEDULED
from crossfx.backends.relax.cpu.kernels.code import KernelWriter
from crossfx.backends.relax.cpu.kernels.template import Access, Axis, Extent, Size, Template
from crossfx.backends.relax.cpu.views import View, typical
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.table import PrivateOp, RuleSet
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.specs import TensorSpec, tensor_specs

RULES = RuleSet()

# Below this many element operations, waking other threads costs more than it saves.
_PARALLEL_WORK = 2**14
# A loop that is no longer than this is worth a kernel of its own, in which it is unrolled.
_SHORT_LOOP = 7


@PrivateOp.from_signature
def kernel(*tensors: Value, template: Template, sizes: Shape, spec: TensorSpec) -> None:
    """The tensors and the result are flat."""


@RULES.rule(kernel)
def _call(
    emit: Emitter, *tensors: relax.Expr, template: Template, sizes: Shape, spec: TensorSpec
) -> relax.Expr:
    return call_template(emit, template, tensors, sizes)


def call_template(
    emit: Emitter, template: Template, tensors: Sequence[relax.Expr], sizes: Shape
) -> relax.Expr:
    """The kernel's results are those of the node that is being lowered."""
    results = tensor_specs(emit.node.spec)
    dtypes = tuple(spec.dtype for spec in (*emit.operands, *results))
    function = _function(template, dtypes, len(sizes), len(results))
    return emit.call(function, tensors, sizes, name=template.name)


@functools.lru_cache(maxsize=1024)
def _function(
    template: Template, dtypes: tuple[str, ...], size_count: int, result_count: int
) -> tirx.PrimFunc:
    code = KernelWriter(dtypes, size_count, result_count)
    template.write(code)
    return code.finish().with_attr({SCHEDULED: True, "tirx.noalias": True})


@attrs.frozen
class DimAxis:
    """An `Axis` whose sizes are still dims."""

    extent: Dim
    strides: Shape


def loops_over(views: Sequence[View], shape: Shape, axes: Iterable[int]) -> list[DimAxis]:
    """The fewest loops that walk these axes of `shape`."""
    loops: list[DimAxis] = []
    for axis in axes:
        extent = shape[axis]
        strides = tuple(view.stride_along(axis) for view in views)
        if extent == 1:
            continue
        if loops and loops[-1].strides == tuple(stride * extent for stride in strides):
            extent = extent * loops.pop().extent
        loops.append(DimAxis(extent, strides))
    return loops


def loop_over(views: Sequence[View], shape: Shape, axis: int) -> DimAxis:
    return next(iter(loops_over(views, shape, [axis])), single_step(views))


def single_step(views: Sequence[View]) -> DimAxis:
    return DimAxis(1, (0,) * len(views))


def is_worth_threads(*sizes: Dim) -> bool:
    return typical(dims.product(sizes)) >= _PARALLEL_WORK


class KernelCall:
    """Gathers the arguments of a kernel while its template is put together."""

    def __init__(self) -> None:
        self._tensors: list[Value] = []
        self._sizes: list[Dim] = []

    def size(self, dim: Dim, fixed: Sequence[int] = ()) -> Extent:
        """`dim` as an argument, unless it is one of the `fixed` values."""
        if isinstance(dim, int) and dim in fixed:
            return dim
        self._sizes.append(dim)
        return Size(len(self._sizes) - 1)

    def extent(self, dim: Dim, fixed: Sequence[int] = ()) -> Extent:
        """The length of a loop."""
        size = self.size(dim, fixed)
        is_positive = dims.bounds(dim)[0] >= 1
        return attrs.evolve(size, positive=is_positive) if isinstance(size, Size) else size

    def access(self, view: View) -> Access:
        if view.storage is None:
            return Access(None, self.size(view.offset))
        self._tensors.append(view.storage)
        return Access(len(self._tensors) - 1, self.size(view.offset, fixed=[0]))

    def accesses(self, views: Sequence[View]) -> tuple[Access, ...]:
        """The first view is the result, whose storage does not exist yet."""
        result, *operands = views
        return (Access(-1, self.size(result.offset, fixed=[0])), *map(self.access, operands))

    def axis(self, loop: DimAxis, *, unroll: bool = False) -> Axis:
        extent = self.extent(loop.extent, fixed=range(1, _SHORT_LOOP + 1) if unroll else [1])
        return Axis(extent, tuple(self.size(stride, fixed=[0, 1]) for stride in loop.strides))

    def axes(self, loops: Sequence[DimAxis], *, unroll_last: bool = False) -> tuple[Axis, ...]:
        last = len(loops) - 1
        return tuple(
            self.axis(loop, unroll=unroll_last and i == last) for i, loop in enumerate(loops)
        )

    def launch(self, template: Template, result: View, dtype: str) -> View:
        """Add the call to the graph, and return `result` with its storage."""
        spec = TensorSpec([dims.product(result.shape)], dtype)
        tensors = [ops.reshape(tensor, shape=[tensor.size]) for tensor in self._tensors]
        storage = kernel(*tensors, template=template, sizes=self._sizes, spec=spec)
        return attrs.evolve(result, storage=storage)
