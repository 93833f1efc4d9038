"""Intercepted calls: what one does to its tensors, and its node in a canonical graph.

A frontend first runs the body on its fake tensors. If that fails, `trials` runs it for real.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import attrs

from crossfx.errors import Unsupported
from crossfx.frontends.common.location import TraceLocation
from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import data_symbols_in
from crossfx.ir.canonical.mutation import Cell, mark_may_alias
from crossfx.ir.dims import Dim, ShapeEnv, SymDim
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec, tensor_specs

Tensor = TypeVar("Tensor")

_HIDDEN_WRITE = Unsupported(
    "it writes to an argument that it does not return",
    "Return that tensor from it, or trace through it.",
)


@attrs.frozen
class Behaviour:
    """What an intercepted call does, as far as a graph must know.

    `spec` is its result, with dims and constants beside the tensors' specs. Tensors are numbered
    through the operands and on through the results. `identical` maps a result to the operand that
    it is, and `shared` pairs those that may share memory in any other way. With `is_checked` the
    sizes in `spec` are only expected, and each run must check them. It `is_irregular` if some
    trial gave a result of another structure.
    """

    operands: tuple[TensorSpec, ...]
    spec: Nest
    written: frozenset[int]
    identical: Mapping[int, int]
    shared: frozenset[tuple[int, int]]
    is_checked: bool = False
    is_irregular: bool = False

    @classmethod
    def of(
        cls,
        operands: Sequence[TensorSpec],
        spec: Nest,
        tensors: Sequence[Tensor],
        written: Sequence[bool],
        share_memory: Callable[[Tensor, Tensor], bool],
    ) -> Behaviour:
        """From one run, whose operands and results are `tensors`."""
        identical, shared, count = {}, set(), len(operands)
        for (i, first), (j, second) in itertools.combinations(enumerate(tensors), 2):
            if first is second and i < count <= j:
                identical[j] = i
            elif j >= count and share_memory(first, second):
                shared.add((i, j))
        changed = frozenset(itertools.compress(range(count), written))
        return cls(tuple(operands), spec, changed, identical, frozenset(shared))

    def emit(self, subject: object, call: Nest, cells: Sequence[Cell]) -> Nest:
        """Add the node, and return its result with a Cell for each tensor.

        `call` is ``(args, kwargs)`` with Values and dims, and `cells` are those of its tensors.
        """
        builder, operands = Builder.current(), [cell.initial.spec for cell in cells]
        name = f"intercepted {getattr(subject, '__name__', type(subject).__name__)}"
        if self.written - set(self.identical.values()):
            builder.refuse(name, _HIDDEN_WRITE)
        spec = self._with_fresh_sizes(operands)
        is_checked = self.is_checked and bool(tensor_specs(spec))
        result = builder.opaque(subject, *call, spec=spec, is_checked=is_checked)
        tensors = list(cells)
        for value in nest.leaves(result, Value):
            operand = self.identical.get(len(tensors))
            if operand is None or value.ndim != operands[operand].ndim:
                tensors.append(Cell(value))
                continue
            if operand in self.written:
                cells[operand].write(value)
            tensors.append(cells[operand].view(lambda x: x, value))
        for first, second in self.shared:
            mark_may_alias(tensors[first], tensors[second])
        return nest.fill(result, tensors[len(cells) :], Value)

    def _with_fresh_sizes(self, operands: Sequence[TensorSpec]) -> Nest:
        """A size that depends on data is one of the operands', or else is bound by the result."""
        renamed = dict(zip(axes_of(self.operands), axes_of(operands), strict=False))

        def rename(leaf: TensorSpec | Dim) -> TensorSpec | Dim:
            if isinstance(leaf, TensorSpec):
                return TensorSpec(nest.map_leaves(rename, leaf.shape, SymDim), leaf.dtype)
            if leaf not in renamed:
                is_new = dims.is_data_dependent(leaf)
                renamed[leaf] = Builder.current().fresh_size() if is_new else leaf
            return renamed[leaf]

        return nest.map_leaves(rename, self.spec, TensorSpec | SymDim)


@attrs.frozen
class CallKey:
    """Equal for calls of one subject with like arguments, whatever their symbols' numbers."""

    subject: object = attrs.field(eq=id)
    arguments: Nest = attrs.field(eq=lambda arguments: dims.renumbered(repr(arguments), {}))


@attrs.define
class Attempt:
    """How tracing a body went. It `assumes` something if a size in it is only expected."""

    has_succeeded: bool = False
    assumes: bool = False


@contextlib.contextmanager
def attempt(place: TraceLocation) -> Iterator[Attempt]:
    """Trace a body in this block. If it cannot be traced, that leaves no refusal and no guard."""
    shapes, outcome, refusal = ShapeEnv.current(), Attempt(), place.refusal
    guards, asserted = dict(shapes.guards), shapes.asserted
    # The body is free to do what only a real tensor allows, and so to fail in any way. An error
    # of its own shows again when it runs for real.
    with contextlib.suppress(Exception):
        yield outcome
        outcome.has_succeeded = place.refusal is refusal
    outcome.assumes |= shapes.asserted != asserted
    if not outcome.has_succeeded:
        shapes.guards.clear()
        shapes.guards.update(guards)
    place.refusal, shapes.asserted = refusal, asserted


def hides_sizes(spec: Nest) -> bool:
    """Whether a result has a number that depends on data, and that is no axis of its tensors."""
    return bool(data_symbols_in([*set(nest.leaves(spec, SymDim)) - set(axes_of(spec))]))


def axes_of(specs: Nest) -> list[Dim]:
    return [size for spec in tensor_specs(specs) for size in spec.shape]
