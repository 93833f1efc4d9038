"""Counts the arithmetic of matrix products and convolutions, in which a multiply-add is 2.

Elementwise work, normalisation and pooling count as 0, as they do in the figures that papers give.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from crossfx.ir import dims, nest
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.op import Composite
from crossfx.ir.dims import Dim
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.node import Node
from crossfx.ir.ops.control import cond, scan
from crossfx.ir.ops.conv_pool import conv, conv_transpose
from crossfx.ir.ops.linalg import matmul

_MAY_MULTIPLY = re.compile("conv|mm|matmul|linear|einsum|attention|attn|rnn|lstm|gru|fused")


def count_flops(graph: CanonicalGraph) -> dict[Node, Dim | None]:
    """For each node, over one call of the graph. None where the graph does not tell."""
    with graph.shapes.copy().activate():
        return dict(_counts(graph, 1))


def _counts(graph: Graph, runs: Dim | None) -> Iterator[tuple[Node, Dim | None]]:
    for node in graph.nodes:
        once = _flops(node)
        yield node, once if once is None or once == 0 else None if runs is None else once * runs
        for body in subgraphs(node).values():
            steps = _steps(node)
            yield from _counts(body, None if runs is None or steps is None else runs * steps)


def _steps(node: Node) -> Dim | None:
    """How often a body runs. Both arms of a branch count."""
    if node.target is scan:
        return node.args[node.kwargs["carried"]].tensor_spec.shape[0]
    return 1 if node.target is cond else None


def _flops(node: Node) -> Dim | None:
    operands = nest.map_leaves(lambda used: used.spec, node.args, Node)
    if node.target is matmul:
        return 2 * node.tensor_spec.size * operands[0].shape[-1]
    if node.target is conv:
        return 2 * node.tensor_spec.size * dims.product(operands[1].shape[1:])
    if node.target is conv_transpose:
        # Its definition would count the zeros that it puts between the input's elements.
        return 2 * operands[0].size * dims.product(operands[1].shape[1:])
    if isinstance(node.target, Composite):
        counts = [count for _, count in _counts(node.target.definition(operands, node.kwargs), 1)]
        known = [count for count in counts if count is not None]
        return sum(known, 0) if len(known) == len(counts) else None
    if not isinstance(node.target, Opaque):
        return 0
    # An op without a lowering stands only in an unfinished graph, and has no subject.
    is_refused = node.target.subject is None and not getattr(node.graph, "frozen", True)
    return 0 if is_refused and not _MAY_MULTIPLY.search(node.target.name) else None
