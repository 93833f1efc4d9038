"""Runs a canonical graph in NumPy: slow, simple, and the definition of every op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from crossfx.errors import InputError, Refusal, UnsupportedOpError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.evaluate import Evaluator
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Weight, sizes_bound_by
from crossfx.ir.canonical.op import Composite, HigherOrder, Op, Primitive
from crossfx.ir.canonical.rewrite import fix_sizes, specialise
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec, named_sizes

RunOpaque = Callable[[Node, Arguments, Keywords], Nest]


def run(
    graph: CanonicalGraph, inputs: Sequence[np.ndarray], run_opaque: RunOpaque | None = None
) -> list[np.ndarray]:
    """`graph.outputs` for `graph.inputs`. `run_opaque` stands in for intercepted layers."""
    sizes = named_sizes([node.spec for node in graph.inputs], list(inputs))
    return NumpyEvaluator(run_opaque).outputs(specialise(graph, sizes) if sizes else graph, inputs)


def evaluate(op: Op, operands: Sequence[Nest], attributes: Mapping[str, Nest]) -> Nest:
    """One op on arrays, whose specs decide the result's. Attributes hold no symbolic dims."""
    if isinstance(op, HigherOrder):
        bodies = nest.map_leaves(NumpyEvaluator().body, dict(attributes), CanonicalGraph)
        return op.numpy(*operands, **bodies)
    specs = nest.map_leaves(lambda x: TensorSpec(x.shape, x.dtype), tuple(operands), np.ndarray)
    if isinstance(op, Composite):
        arrays = nest.leaves(tuple(operands), np.ndarray)
        return NumpyEvaluator().result(op.definition(specs, attributes), arrays)
    assert isinstance(op, Primitive)
    spec = op.infer(*specs, **attributes)
    with np.errstate(all="ignore"):
        result = op.numpy(*operands, **attributes)
        if not isinstance(spec, TensorSpec):
            return result
        return np.asarray(result).astype(dtypes.to_numpy(spec.dtype), copy=False)


@attrs.frozen
class NumpyEvaluator(Evaluator[np.ndarray]):
    """`sizes` has the value of each symbol, and gains those that depend on data."""

    run_opaque: RunOpaque | None = None
    sizes: dict[str, int] = attrs.Factory(dict)
    keeps_values = False

    def weight(self, node: Node, weight: Weight) -> np.ndarray:
        return weight.array()

    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        bound = sizes_bound_by(node)
        result = self._run(node, args, kwargs)
        if bound:
            sizes = named_sizes(node.spec, result)
            self.sizes.update({name: sizes[name] for name in bound})
        return result

    def _run(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if isinstance(condition := kwargs.get("condition"), dims.Condition):
            if not condition.holds(self.sizes):
                raise InputError(f"{dims.failure_message(condition)}\n  {node.place}")
            return None
        args, kwargs = fix_sizes((args, kwargs), self.sizes)
        if isinstance(node.target, Opaque):
            if self.run_opaque is None:
                remedy = "Trace without intercepting it."
                refusal = Refusal(str(node.target), "", node.module_path, node.source, remedy)
                raise UnsupportedOpError([refusal])
            return self.run_opaque(node, args, kwargs)
        try:
            return evaluate(target_of(node, Op), args, kwargs)
        except InputError as error:
            raise InputError(f"{error}\n  {node.place}") if node.origins else error from None
