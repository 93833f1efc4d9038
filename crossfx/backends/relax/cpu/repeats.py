"""Turns a loop whose body is all kernels into one kernel, so that a step allocates nothing."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import relax

from crossfx.backends.relax import loops
from crossfx.backends.relax.cpu import launch
from crossfx.backends.relax.cpu.kernels.repeat import Copy, InlineCall, Repeat
from crossfx.backends.relax.cpu.kernels.template import Extent, Size
from crossfx.backends.relax.emitter import Emitter
from crossfx.backends.relax.rules.loops import MOST_STEPS, require_an_end
from crossfx.backends.relax.table import PrivateOp
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.ops.control import Specs, Values
from crossfx.ir.specs import TensorSpec

# Beyond this, one function takes long to compile, and a step is too long for its calls to matter.
_MOST_KERNELS = 24


def inline_loops(graph: CanonicalGraph) -> CanonicalGraph:
    """`graph` must have been planned."""

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Values | None:
        return _as_kernel(args, **node.kwargs) if _can_inline(node) else None

    return rewrite(graph, visit) if any(map(_can_inline, graph.walk())) else graph


@PrivateOp.from_signature
def loop_kernel(*tensors: Value, template: Repeat, sizes: Shape, spec: Specs) -> None:
    """The tensors and the results are flat. The first result says whether the loop would go on."""


@launch.RULES.rule(loop_kernel)
def _call(
    emit: Emitter, *tensors: relax.Expr, template: Repeat, sizes: Shape, spec: Specs
) -> list[relax.Expr]:
    state = launch.call_template(emit, template, tensors, sizes)
    results = [relax.TupleGetItem(state, position) for position in range(len(spec))]
    require_an_end(emit, relax.op.reshape(results[0], ()))
    return results


def _can_inline(node: Node) -> bool:
    if node.target is not loops.repeat:
        return False
    body = node.kwargs["body"]
    calls = [inner.target for inner in body.nodes if inner.op == "call_function"]
    return (
        set(calls) <= {launch.kernel, ops.reshape, loops.store_row}
        and node.kwargs["carried"] > 1
        and calls.count(launch.kernel) <= _MOST_KERNELS
        and not any(given.tensor_spec.dtype in dtypes.HALVES for given in body.inputs)
    )


def _as_kernel(operands: Sequence[Value], *, body: CanonicalGraph, carried: int) -> Values:
    """The carries live in the results. A reshape is only another name for its operand."""
    program, carries = _Program(len(operands) + carried), operands[:carried]
    states = range(len(operands), len(operands) + carried)
    places = dict(zip(body.inputs, [*states, *range(carried, len(operands))], strict=True))
    for node in body.nodes:
        if node.op == "call_function":
            places[node] = program.add(node, [places[used] for used in node.args])
    program.assign([places[node] for node in body.outputs], states, [x.spec for x in carries])
    setup = [
        Copy(position, states[position], program.extent(x.size))
        for position, x in enumerate(carries)
        if x.node.target is not loops.allocate
    ]
    template = Repeat((*program.temporaries,), (*setup,), (*program.step,), states[0], MOST_STEPS)
    results = loop_kernel(
        *(ops.reshape(x, shape=[x.size]) for x in operands),
        template=template,
        sizes=program.sizes,
        spec=tuple(TensorSpec([x.size], x.dtype) for x in carries),
    )
    return tuple(ops.reshape(y, shape=x.shape) for y, x in zip(results, carries, strict=True))


class _Program:
    """The statements of one step, while they are gathered. Tensors are known by their numbers."""

    def __init__(self, parameter_count: int) -> None:
        self._parameter_count = parameter_count
        self.sizes: list[Dim] = []
        self.temporaries: list[tuple[str, Extent]] = []
        self.step: list[InlineCall | Copy] = []

    def extent(self, size: Dim) -> Extent:
        """A step is short, so it gains from having its fixed sizes in the code."""
        if isinstance(size, int):
            return size
        if size not in self.sizes:
            self.sizes.append(size)
        return Size(self.sizes.index(size))

    def add(self, node: Node, operands: Sequence[int]) -> int:
        """Add what `node` does, and return the tensor that holds its result."""
        if node.target is launch.kernel:
            result = self._temporary(node.tensor_spec)
            sizes = tuple(map(self.extent, node.kwargs["sizes"]))
            self.step.append(InlineCall(node.kwargs["template"], (*operands, result), sizes))
            return result
        if node.target is loops.store_row:
            rows, position, row = operands
            length = self.extent(dims.product(node.tensor_spec.shape[1:]))
            self.step.append(Copy(row, rows, length, position))
        return operands[0]

    def assign(
        self, sources: Sequence[int], targets: Sequence[int], specs: Sequence[TensorSpec]
    ) -> None:
        """All at once: a source that is itself to be overwritten is first put aside."""
        copies = []
        for source, target, spec in zip(sources, targets, specs, strict=True):
            if source == target:
                continue
            length, kept = self.extent(spec.size), source
            if source in targets:
                kept = self._temporary(spec)
                self.step.append(Copy(source, kept, length))
            copies.append(Copy(kept, target, length))
        self.step += copies

    def _temporary(self, spec: TensorSpec) -> int:
        self.temporaries.append((spec.dtype, self.extent(spec.size)))
        return self._parameter_count + len(self.temporaries) - 1
