"""Walks a graph of primitives, and replaces what it can by views and fused kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import attrs

from crossfx.backends.relax.cpu import (
    attention,
    convolutions,
    definitions,
    expressions,
    nests,
    products,
    sorting,
)
from crossfx.backends.relax.cpu.expressions import Expression, preferred_order
from crossfx.backends.relax.cpu.fusion import Fusion, Role
from crossfx.backends.relax.cpu.geometry import Geometry
from crossfx.backends.relax.cpu.kernels.attention import Softmax
from crossfx.backends.relax.cpu.memory import LayoutCache
from crossfx.backends.relax.cpu.views import Order, View, replaced
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import Op
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.dims import Dim, SymDim
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node, target_of

# What a node becomes when no ordinary tensor is made for it.
_NOT_STORED = object()
# More pieces than this are joined in stages, whose kernels are alike and so compiled once.
_MOST_PIECES = 8


def plan(graph: CanonicalGraph, memory: LayoutCache) -> CanonicalGraph:
    planners: dict[Graph, _Planner] = {}

    def visit(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if node.graph not in planners:  # Each arm of a cond is a graph.
            planners[node.graph] = _Planner(Fusion(node.graph), memory)
        return planners[node.graph].visit(node, args)

    return rewrite(graph, visit)


@attrs.define
class _Planner:
    fusion: Fusion
    memory: LayoutCache
    views: dict[Node, View] = attrs.Factory(dict)
    # For a view that overhangs its storage: counters that say where it does not.
    bounds: dict[Node, list[tuple[View, Dim]]] = attrs.Factory(dict)
    joined: dict[tuple[int, tuple[Node, ...]], Node] = attrs.Factory(dict)

    def visit(self, node: Node, args: tuple[Any, ...]) -> Any:
        role = self.fusion.roles[node]
        if role is Role.OTHER:
            return None
        for old, new in zip(nest.leaves(node.args), nest.leaves(args), strict=True):
            if isinstance(new, Value) and old not in self.views:
                self.views[old] = self.memory.view_of(new)
        if node in self.fusion.inlined:
            return _NOT_STORED
        if role is Role.VIEW:
            view = self._view(node)
        elif role is Role.ASSEMBLY:
            view = self._pad(node) if node.target is ops.pad else self._concat(node)
        elif role is Role.SORT:
            x = self.memory.value_of(self.views[node.args[0]])
            view = sorting.argsort(node, x, self.fusion)
        else:
            view = self._compute(node)
        self.views[node] = view
        return self.memory.value_of(view) if self.fusion.escapes(node) else _NOT_STORED

    def _gather(self, node: Node) -> Expression:
        """The expression for `node`, whose origins go to the kernels made from here on."""
        expression = expressions.gather(node, self.fusion, self.views)
        _add_origins(reversed(expression.nodes))
        _add_origins([expression.anchor] if expression.anchor else [], first=True)
        return expression

    def _order(self, node: Node, guides: list[View]) -> Order:
        return preferred_order(
            [] if node in self.fusion.row_major else guides, node.tensor_spec.ndim
        )

    def _view(self, node: Node) -> View:
        op, shape, attributes = node.target, node.tensor_spec.shape, node.kwargs
        if op is ops.iota:
            return View.counter(shape, {0: 1})
        if op is ops.full:
            return self._scalar(attributes["value"], node.tensor_spec.dtype).broadcast(shape)
        source = self.views[node.args[0]]
        if op is ops.reshape:
            view = source.reshaped(shape)
            return view or self.memory.copied(source, source.order_for_reshape(shape)).reshaped(
                shape
            )  # type: ignore[return-value]
        if op is ops.transpose:
            return source.transposed(attributes["permutation"])
        if op is ops.broadcast_to:
            return source.broadcast(shape)
        if op is ops.flip:
            for axis in attributes["axes"]:
                source = source.sliced(axis, shape[axis] - 1, shape[axis], -1)
            return source
        axis, size, step = attributes["axis"], attributes["size"], attributes["step"]
        if op is ops.slice:
            return source.sliced(axis, attributes["start"], size, step)
        geometry = (axis, shape[axis], size, step, attributes["dilation"])
        bounds = self.bounds.get(node.args[0], [])
        self.bounds[node] = [(counter.windows(*geometry), length) for counter, length in bounds]
        return source.windows(*geometry)

    def _scalar(self, value: Any, dtype: str) -> View:
        if isinstance(value, SymDim):
            return nests.compute(Expression.filled((), value, dtype), (), self.memory.processor)
        return self.memory.view_of(ops.constant(dtypes.coerce(value, dtype), dtype))

    def _pad(self, node: Node) -> View:
        source, widths = node.args[0], node.kwargs["widths"]
        if node in self.fusion.skipped_pads:
            view = self.views[source]
            axes = [axis for axis, pair in enumerate(widths) if pair != (0, 0)]
            # Vectors cannot skip single lanes, so the innermost axis is padded for real.
            if not any(view.strides[axis] == 1 for axis in axes):
                view, self.bounds[node] = view.overhanging(widths, axes)
                return view
        inside = self._gather(source)
        order = self._order(node, inside.guides)
        return self.memory.padded(inside, widths, node.kwargs["value"], order)

    def _concat(self, node: Node) -> View:
        pieces, axis = node.args[0], node.kwargs["axis"]
        # A dense block joins the same pieces again and again, with one more each time.
        earlier = self.joined.get((axis, pieces[:-1]))
        self.joined[axis, pieces] = node
        parts = [self._gather(piece) for piece in ((earlier, pieces[-1]) if earlier else pieces)]
        order = self._order(node, [guide for part in parts for guide in part.guides])
        while len(parts) > _MOST_PIECES:
            groups = [parts[i : i + _MOST_PIECES] for i in range(0, len(parts), _MOST_PIECES)]
            stored = [self._join(group, axis, order) for group in groups]
            parts = [Expression.copy_of(view, node.tensor_spec.dtype) for view in stored]
        return self._join(parts, axis, order)

    def _join(self, parts: list[Expression], axis: int, order: Order) -> View:
        *starts, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
        result = View.dense(None, replaced(parts[0].shape, axis, total), order)
        pieces = [
            (result.sliced(axis, start, part.shape[axis]), part)
            for start, part in zip(starts, parts, strict=True)
        ]
        return nests.write(pieces, result, self.memory.processor)

    def _compute(self, node: Node) -> View:
        expression = self._gather(node)
        anchor, memory = expression.anchor, self.memory
        if anchor is None:
            return nests.compute(expression, self._order(node, expression.guides), memory.processor)
        if self.fusion.roles[anchor] is Role.REDUCTION:
            return self._reduce(anchor, expression)
        if anchor.target is definitions.attend:
            return self._attend(anchor, expression)
        operands = [self.views[used] for used in anchor.args if used is not None]
        if anchor.target is ops.matmul:
            return products.matmul(operands[0], operands[1], expression, memory)
        if anchor.target is not ops.conv:
            return convolutions.overlap_add(operands[0], expression, memory)
        geometry = Geometry(**anchor.kwargs)
        return convolutions.convolve(operands[0], operands[1], geometry, expression, memory)

    def _attend(self, anchor: Node, epilogue: Expression) -> View:
        scores, value = self._gather(anchor.args[0]), self.views[anchor.args[1]]
        factors = [self.views[used] for used in scores.anchor.args] if scores.anchor else []
        softmax = Softmax(*(anchor.kwargs[key] for key in ("floor", "causal", "masks")))
        return attention.attend(scores, factors, softmax, value, epilogue, self.memory)

    def _reduce(self, anchor: Node, epilogue: Expression) -> View:
        source, axes = anchor.args[0], anchor.kwargs["axes"]
        term = self._gather(source)
        kept = [axis for axis in range(len(term.shape)) if axis not in axes]

        def folded_last(view: View) -> View:
            view = view.transposed([*kept, *axes])
            if anchor.kwargs["keepdims"]:
                for axis in axes:
                    view = view.unsqueezed(axis)
            return view

        term.shape = (*epilogue.shape, *(term.shape[axis] for axis in axes))
        term.views, term.guides = (
            [*map(folded_last, views)] for views in (term.views, term.guides)
        )
        bounds = [(folded_last(counter), length) for counter, length in self.bounds.get(source, [])]
        guide_order = term.guides[0].order if term.guides else range(len(term.shape))
        order = tuple(axis for axis in guide_order if axis < len(epilogue.shape))
        reduction = nests.Reduction(target_of(anchor, Op), term, bounds)
        return nests.compute(epilogue, order, self.memory.processor, reduction)


def _add_origins(nodes: Iterable[Node], first: bool = False) -> None:
    builder = Builder.current()
    added = tuple(origin for node in nodes for origin in node.origins)
    builder.origins = tuple(
        dict.fromkeys(added + builder.origins if first else builder.origins + added)
    )
