"""Turns a fused group of nodes into a formula, and the views that it reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from crossfx.backends.relax.cpu.fusion import Fusion, Role
from crossfx.backends.relax.cpu.kernels.template import (
    Accumulated,
    Apply,
    Formula,
    Literal,
    Lookup,
    Read,
    Step,
)
from crossfx.backends.relax.cpu.launch import KernelCall
from crossfx.backends.relax.cpu.views import Order, View, replaced
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import Op
from crossfx.ir.dims import Dim, Shape, SymDim
from crossfx.ir.node import Node, target_of


@attrs.define
class Expression:
    """What to compute at each point of `shape`. Its steps count accesses as positions in `views`.

    `guides` are the operands whose layout the result would do well to share. `anchor` is the
    product or reduction whose result is `Accumulated`.
    """

    shape: Shape
    dtype: str
    steps: list[Step] = attrs.Factory(list)
    views: list[View] = attrs.Factory(list)
    guides: list[View] = attrs.Factory(list)
    nodes: list[Node] = attrs.Factory(list)
    anchor: Node | None = None
    _lookup_strides: dict[int, Dim] = attrs.Factory(dict)

    @classmethod
    def copy_of(cls, view: View, dtype: str) -> Expression:
        expression = cls(view.shape, dtype)
        expression.read(view)
        return expression

    @classmethod
    def filled(cls, shape: Shape, value: Any, dtype: str) -> Expression:
        expression = cls(shape, dtype)
        expression.scalar(value, dtype)
        return expression

    def formula(self, call: KernelCall, first_access: int) -> Formula:
        """The steps, for a kernel among whose accesses `views` start at `first_access`."""

        def place(position: int, step: Step) -> Step:
            if isinstance(step, Lookup):
                stride = call.size(self._lookup_strides[position], fixed=[1])
                return Lookup(step.access + first_access, step.index, stride)
            return Read(step.access + first_access) if isinstance(step, Read) else step

        return tuple(place(position, step) for position, step in enumerate(self.steps))

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def read(self, view: View) -> int:
        view = view.broadcast(self.shape)
        self.views.append(view)
        if view.storage is not None and all(view.strides[axis] != 0 for axis in view.long_axes):
            self.guides.append(view)
        return self.add(Read(len(self.views) - 1))

    def scalar(self, value: Any, dtype: str) -> int:
        if not isinstance(value, SymDim):
            return self.add(Literal(dtypes.coerce(value, dtype), dtype))
        return self.argument(value, dtype)

    def argument(self, value: Dim, dtype: str) -> int:
        """A whole number that is passed to the kernel, and so is no part of its template."""
        size = self.read(View.counter((), {}, value))
        return size if dtype == "int64" else self.add(Apply(ops.cast, (size,), (("dtype", dtype),)))

    def take(self, source: View, index: View, axis: int) -> int:
        """The index is clamped, as the op promises."""
        trailing = len(source.shape) - axis - 1
        shape, strides = index.shape + (1,) * trailing, index.strides + (0,) * trailing
        position = self.read(attrs.evolve(index, shape=shape, strides=strides))
        last = self.argument(source.shape[axis] - 1, "int64")
        position = self.add(Apply(ops.minimum, (position, last)))
        position = self.add(Apply(ops.maximum, (position, self.scalar(0, "int64"))))
        rank, stride = len(index.shape), source.strides[axis]
        self.guides.append(View(None, self.shape, replaced(source.strides, axis, *[stride] * rank)))
        self.views.append(source.split(axis, index.shape, [0] * rank))
        step = self.add(Lookup(len(self.views) - 1, position, 0))
        self._lookup_strides[step] = stride
        return step


def preferred_order(guides: list[View], ndim: int) -> Order:
    """Row-major is what tensors start as, so any other layout was chosen for a reason."""
    for guide in guides:
        if [axis for axis in guide.order if guide.shape[axis] != 1] != guide.long_axes:
            return guide.order
    return tuple(range(ndim))


def gather(root: Node, fusion: Fusion, views: Mapping[Node, View]) -> Expression:
    """The expression for `root`, down to nodes that have `views`, and to at most one anchor."""
    expression = Expression(root.tensor_spec.shape, root.tensor_spec.dtype)
    positions: dict[Node, int] = {}

    def step_for(node: Node) -> int:
        if node not in positions:
            positions[node] = expression.read(views[node]) if node in views else compute(node)
        return positions[node]

    def compute(node: Node) -> int:
        if fusion.roles[node] is not Role.POINT:
            expression.anchor = node
            total = expression.add(Accumulated())
            if node.target is not ops.conv or node.args[2] is None:
                return total
            bias = views[node.args[2]]
            for _ in range(2, node.tensor_spec.ndim):
                bias = bias.unsqueezed(1)
            return expression.add(Apply(ops.add, (total, expression.read(bias))))
        expression.nodes.append(node)
        if node.target is ops.take:
            return expression.take(views[node.args[0]], views[node.args[1]], node.kwargs["axis"])
        return expression.add(_applied(node, expression, step_for))

    step_for(root)
    return expression


def _applied(node: Node, expression: Expression, step_for: Callable[[Node], int]) -> Apply:
    # Scalars take the dtype of the last tensor, which is never a condition alone.
    dtype = [used for used in node.args if isinstance(used, Node)][-1].tensor_spec.dtype

    def operand(used: Any) -> int:
        if isinstance(used, Node):
            return step_for(used)
        # The count by which a mean divides differs from layer to layer.
        if (
            node.target is ops.divide
            and isinstance(used, float)
            and used.is_integer()
            and 2 < used < 2**31
        ):
            return expression.argument(int(used), dtype)
        return expression.scalar(used, dtype)

    operands = tuple(map(operand, node.args))
    return Apply(target_of(node, Op), operands, tuple(node.kwargs.items()))
