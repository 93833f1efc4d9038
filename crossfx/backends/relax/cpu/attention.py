"""The schedule for attention, and the rewriting that hands it each head's keys only once."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.backends.relax.cpu import products
from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.kernels.attention import EPILOGUE, TiledAttention
from crossfx.backends.relax.cpu.launch import KernelCall, loop_over, loops_over
from crossfx.backends.relax.cpu.memory import LayoutCache
from crossfx.backends.relax.cpu.views import View
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node


def attend(
    operands: Sequence[View], scale: float, causal: bool, epilogue: Expression, memory: LayoutCache
) -> View:
    """The operands are the query, key and value, and perhaps a mask to add to the scores."""
    query, key, value, *masks = operands
    *batch, length, columns = epilogue.shape
    rank, keys, depth = len(batch), key.shape[-2], key.shape[-1]
    # Laid out as the query is, the result needs no copy to have its heads merged.
    order = (
        *(axis for axis in query.broadcast((*batch, length, depth)).order if axis <= rank),
        rank + 1,
    )
    result = View.dense(None, epilogue.shape, order)
    shape = (*batch, length, keys, depth, columns)

    def spread(view: View, first: int, second: int) -> View:
        """`view` over `shape`, where its last two axes are the given ones after the batch."""
        view = view.broadcast((*batch, shape[rank + first], shape[rank + second]))
        steps = dict(zip((first, second), view.strides[rank:], strict=True))
        strides = (*view.strides[:rank], *(steps.get(axis, 0) for axis in range(4)))
        return View(view.storage, shape, strides, view.offset)

    key, value = spread(key, 1, 2), spread(value, 1, 3)
    views = [
        spread(result, 0, 3),
        spread(query, 0, 2),
        key,
        value,
        spread(masks[0], 0, 1) if masks else View.counter(shape, {}),
        View.counter(shape, {rank: 1}) if causal else View.counter(shape, {}, keys),
        *(spread(view, 0, 3) for view in epilogue.views),
    ]
    rows = [axis for axis in range(rank + 1) if key.strides[axis] == value.strides[axis] == 0]
    height = dims.product(shape[axis] for axis in rows)
    call = KernelCall()
    template = TiledAttention(
        accesses=call.accesses(views),
        batch=call.axes(loops_over(views, shape, [a for a in range(rank) if a not in rows])),
        queries=call.axes(loops_over(views, shape, rows)),
        keys=call.axis(loop_over(views, shape, rank + 1)),
        depth=call.axis(loop_over(views, shape, rank + 2)),
        columns=call.axis(loop_over(views, shape, rank + 3)),
        scale=scale,
        is_masked=bool(masks),
        epilogue=epilogue.formula(call, EPILOGUE),
        tile=products.choose_tile(height, columns, depth, "float32", memory.processor),
    )
    return call.launch(template, result, epilogue.dtype)


def share_heads(graph: CanonicalGraph) -> CanonicalGraph:
    """Attention reads keys and values with fewer heads directly, so drop the model's repeats."""

    def applies(node: Node) -> bool:
        if node.target is not ops.attention:
            return False
        return all(map(_repeated_heads, node.args[1:3]))

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Value | None:
        if not applies(node):
            return None
        query, key, value, mask = args
        return ops.attention(query, _without_repeats(key), _without_repeats(value), mask, **kwargs)

    return rewrite(graph, visit) if any(map(applies, graph.walk())) else graph


def _repeated_heads(node: Node) -> Node | None:
    """The [batch, heads, 1, length, depth] tensor, if `node` is each of its heads repeated."""
    spread = node.args[0] if node.target is ops.reshape else None
    if spread is None or spread.target is not ops.broadcast_to:
        return None
    match spread.args[0].tensor_spec.shape, spread.tensor_spec.shape:
        case (batch, heads, 1, *rest), (_, _, copies, *_) as shape if shape == (
            batch,
            heads,
            copies,
            *rest,
        ):
            is_merged = node.tensor_spec.shape == (batch, heads * copies, *rest) and len(rest) == 2
            return spread.args[0] if is_merged else None
    return None


def _without_repeats(x: Value) -> Value:
    source = _repeated_heads(x.node)
    return (
        ops.reshape(Value(source), shape=ops.replaced(source.tensor_spec.shape, 2)) if source else x
    )
