"""The schedule for attention, and the rewriting that finds it in what a model spells out."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.backends.relax.cpu import definitions, products
from crossfx.backends.relax.cpu.expressions import Expression
from crossfx.backends.relax.cpu.kernels.attention import FORMULAS, Softmax, TiledAttention
from crossfx.backends.relax.cpu.launch import KernelCall, loop_over, loops_over
from crossfx.backends.relax.cpu.memory import LayoutCache
from crossfx.backends.relax.cpu.views import View
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node


def attend(
    scores: Expression,
    factors: Sequence[View],
    softmax: Softmax,
    value: View,
    epilogue: Expression,
    memory: LayoutCache,
) -> View:
    """`factors` are the queries and the transposed keys, if `scores` starts from their product."""
    *batch, length, columns = epilogue.shape
    rank, keys = len(batch), scores.shape[-1]
    query, key = factors or [View.counter((1, 1), {})] * 2
    depth = query.shape[-1]
    # Laid out as the query is, the result needs no copy to have its heads merged.
    layout = query.broadcast((*batch, length, depth)).order
    result = View.dense(None, epilogue.shape, (*(a for a in layout if a <= rank), rank + 1))
    shape = (*batch, length, keys, depth, columns)

    def spread(view: View, first: int, second: int) -> View:
        """`view` over `shape`, where its last two axes are the given ones after the batch."""
        view = view.broadcast((*batch, shape[rank + first], shape[rank + second]))
        steps = dict(zip((first, second), view.strides[rank:], strict=True))
        strides = (*view.strides[:rank], *(steps.get(axis, 0) for axis in range(4)))
        return View(view.storage, shape, strides, view.offset)

    key, value = spread(key, 2, 1), spread(value, 1, 3)
    views = [
        spread(result, 0, 3),
        spread(query, 0, 2),
        key,
        value,
        View.counter(shape, {rank: 1}) if softmax.is_causal else View.counter(shape, {}, keys),
        *(spread(view, 0, 1) for view in scores.views),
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
        depth=call.axis(loop_over(views, shape, rank + 2)) if factors else None,
        columns=call.axis(loop_over(views, shape, rank + 3)),
        score=scores.formula(call, FORMULAS),
        softmax=softmax,
        epilogue=epilogue.formula(call, FORMULAS + len(scores.views)),
        tile=products.choose_tile(height, columns, keys, "float32", memory.processor, whole=True),
    )
    return call.launch(template, result, epilogue.dtype)


def recognise(graph: CanonicalGraph) -> CanonicalGraph:
    """Joins a softmax to the product after it, and drops the repeats of grouped keys and values."""

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Value | None:
        if _repeats_heads(node):
            query, key, value, mask = args
            key, value = _without_repeats(key), _without_repeats(value)
            return ops.attention(query, key, value, mask, **kwargs)
        if not _weighs_by_softmax(node):
            return None
        softmax, builder = args[0].node, Builder.current()
        with builder.at(*dict.fromkeys(builder.origins + softmax.origins)):
            options = {"floor": softmax.kwargs["floor"], "causal": False, "masks": False}
            return definitions.attend(Value(softmax.args[0]), args[1], spec=node.spec, **options)

    applies = any(_repeats_heads(node) or _weighs_by_softmax(node) for node in graph.walk())
    return rewrite(graph, visit) if applies else graph


def _weighs_by_softmax(node: Node) -> bool:
    if node.target is not ops.matmul or node.args[0].target is not ops.softmax:
        return False
    softmax, value = node.args
    scores = softmax.tensor_spec
    return (
        softmax.kwargs["axis"] == scores.ndim - 1
        and len(softmax.users) == 1
        and value is not softmax
        and value.op != "get_attr"  # A weight is better packed ahead of time.
        and scores.dtype == "float32"
        and 0 not in (*scores.shape, *node.tensor_spec.shape)
        and definitions.suits_tiles(scores.shape, value.tensor_spec)
    )


def _repeats_heads(node: Node) -> bool:
    return node.target is ops.attention and all(map(_repeated_heads, node.args[1:3]))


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
