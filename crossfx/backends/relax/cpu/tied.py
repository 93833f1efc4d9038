"""Keeps one copy of a table that is also a product's weight, as in a language model's head."""

from __future__ import annotations

from crossfx.backends.relax.cpu import products
from crossfx.backends.relax.cpu.memory import LayoutCache, identity_of_array
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.passes.constants import array_of, is_known

# A second copy of a smaller table costs less than the kernels that find its rows.
_FEWEST_ELEMENTS = 2**14


def look_up_in_panels(graph: CanonicalGraph, memory: LayoutCache) -> CanonicalGraph:
    """Makes each lookup in such a table read the panels that the product will have packed."""

    def identity(node: Node, transposed: bool) -> object:
        spec = node.tensor_spec
        if not (is_known(Value(node)) and spec.ndim == 2 and spec.size >= _FEWEST_ELEMENTS):
            return None
        array = graph.weight_of(node).array()
        return identity_of_array(array.T if transposed else array)

    lookups = [node for node in graph.walk() if node.target is ops.take and not node.kwargs["axis"]]
    tables = {node: key for node in lookups if (key := identity(node.args[0], False))}
    heads = {
        key: node
        for node in (graph.nodes if tables else ())
        if node.target is ops.matmul and (key := identity(node.args[1], True)) in tables.values()
    }

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Value | None:
        head = heads.get(tables.get(node))
        return _take_rows(*args, head=head, memory=memory) if head else None

    return rewrite(graph, visit) if heads else graph


def _take_rows(table: Value, index: Value, *, head: Node, memory: LayoutCache) -> Value | None:
    rows, depth = table.shape
    height = dims.product(head.tensor_spec.shape[:-1])
    width = products.choose_tile(height, rows, depth, table.dtype, memory.processor).columns
    matrix = memory.view_of_array(array_of(table).T)
    half = memory.half_dtype_for(matrix)
    panels = memory.packed(matrix, 0, width, half).storage
    if panels is None or rows < width or table.dtype not in ("float32", "float64"):
        return None
    row = ops.clip.expand(ops.unsqueeze(index, -1), low=0, high=int(rows) - 1)
    panel = ops.trunc_divide(row, width)
    member = row - ops.minimum(panel * width, rows - width)  # The last panel overlaps.
    offsets = panel * (depth * width) + member + ops.iota(size=depth) * width
    found = ops.take(panels, offsets, axis=0)
    return ops.cast(ops.bitcast(found, dtype=half), dtype=table.dtype) if half else found
