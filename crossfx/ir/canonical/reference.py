"""Runs a canonical graph in NumPy: slow, simple, and the definition of every op."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from crossfx.errors import InputError, Refusal, UnsupportedOpError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.op import Composite, Op
from crossfx.ir.canonical.rewrite import specialise
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec

RunOpaque = Callable[[Node, tuple[Any, ...], dict[str, Any]], Any]


def run(
    graph: CanonicalGraph, inputs: Sequence[np.ndarray], run_opaque: RunOpaque | None = None
) -> list[np.ndarray]:
    """`graph.outputs` for `graph.inputs`. `run_opaque` stands in for intercepted layers."""
    sizes = {
        name: size
        for node, array in zip(graph.inputs, inputs, strict=True)
        for dim, size in zip(node.spec.shape, array.shape, strict=True)
        if (name := dims.symbol_name(dim))
    }
    if sizes:
        graph = specialise(graph, sizes)
    nodes = graph.nodes
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    last_user = {used: node for node in nodes for used in node.all_input_nodes}
    for node in nodes:
        if node.op == "get_attr":
            values[node] = graph.weights[node.target].array()
        elif node.op == "call_function":
            args, kwargs = nest.map_leaves(values.__getitem__, node.arguments, Node)
            values[node] = _call(node, args, kwargs, run_opaque)
            for used in node.all_input_nodes:
                if last_user[used] is node:
                    del values[used]
    return [values[node] for node in graph.outputs]


def evaluate(op: Op, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """One op on arrays, whose specs decide the result's. Attributes hold no symbolic dims."""
    specs = nest.map_leaves(lambda x: TensorSpec(x.shape, x.dtype), tuple(operands), np.ndarray)
    if isinstance(op, Composite):
        definition = op.definition(specs, attributes)
        results = run(definition, nest.leaves(tuple(operands), np.ndarray))
        return nest.fill(definition.result, results, Node)
    spec = op.infer(*specs, **attributes)
    with np.errstate(all="ignore"):
        result = op.numpy(*operands, **attributes)  # type: ignore[attr-defined]
        if not isinstance(spec, TensorSpec):
            return result
        return np.asarray(result).astype(dtypes.to_numpy(spec.dtype), copy=False)


def _call(
    node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], run_opaque: RunOpaque | None
) -> Any:
    if node.target is operator.getitem:
        return (nest.children(args[0]) or {})[args[1]]
    if isinstance(node.target, Opaque):
        if run_opaque is None:
            remedy = "Trace without intercepting it."
            refusal = Refusal(str(node.target), "", node.module_path, node.source, remedy)
            raise UnsupportedOpError([refusal])
        return run_opaque(node, args, kwargs)
    try:
        return evaluate(node.target, args, kwargs)
    except InputError as error:
        raise InputError(f"{error}\n  {node.place}") if node.origins else error from None
