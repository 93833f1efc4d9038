"""Decides which nodes the CPU kernels take, and which of those are never stored."""

from __future__ import annotations

import enum

import attrs

from crossfx.backends.relax.cpu.definitions import attend, overlap_add
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import Op
from crossfx.ir.graph import Graph
from crossfx.ir.node import Node, target_of

# A longer formula would gain nothing, spill registers and compile slowly.
_MOST_FUSED = 48
# Half precision needs passes that these kernels skip.
_DTYPES = tuple(dtype for dtype in dtypes.ALL if dtype not in dtypes.HALVES)


class Role(enum.Enum):
    VIEW = "moves no data"
    POINT = "computes each element by itself, so it fuses with its neighbours"
    PRODUCT = "a kernel that takes pointwise nodes after it, and for attention its scores too"
    REDUCTION = "a kernel that takes pointwise nodes before and after it"
    ASSEMBLY = "a kernel that takes pointwise nodes before it"
    SORT = "a kernel that takes no other node"
    OTHER = "left to the plain Relax rules"


_ROLES: dict[object, Role] = {
    **dict.fromkeys([ops.reshape, ops.transpose, ops.broadcast_to, ops.slice], Role.VIEW),
    **dict.fromkeys([ops.flip, ops.windows, ops.iota, ops.full], Role.VIEW),
    **dict.fromkeys([ops.cast, ops.bitcast, ops.take], Role.POINT),
    **dict.fromkeys([ops.matmul, ops.conv, overlap_add, attend], Role.PRODUCT),
    **dict.fromkeys([ops.sum, ops.prod, ops.max, ops.min], Role.REDUCTION),
    **dict.fromkeys([ops.concat, ops.pad], Role.ASSEMBLY),
    ops.argsort: Role.SORT,
}
_DTYPES_OF_ROLE = {
    Role.PRODUCT: ("float32", "float64"),
    Role.SORT: tuple(dtype for dtype in _DTYPES if dtype != "bool"),
}


def identity_of(reduction: Op, dtype: str) -> dtypes.Scalar:
    if reduction in (ops.sum, ops.prod):
        return dtypes.coerce(reduction is ops.prod, dtype)
    return dtypes.lowest(dtype) if reduction is ops.max else dtypes.highest(dtype)


@attrs.define(eq=False)
class _Formula:
    """The nodes that one kernel evaluates together. One of them may be the kernel's anchor."""

    takes_anchor: bool
    only_anchor: Op | None = None
    length: int = 0

    def takes(self, anchor: object) -> bool:
        return self.takes_anchor and (self.only_anchor is None or self.only_anchor is anchor)


class Fusion:
    """`inlined` nodes are computed inside their users' kernel, and `skipped_pads` not at all.

    `row_major` nodes must be stored so in the end. Upstream that is cheaper, as before a resize.
    """

    def __init__(self, graph: Graph) -> None:
        self.roles = {node: _role(node) for node in graph.nodes}
        self.inlined: set[Node] = set()
        self.skipped_pads: set[Node] = set()
        self.row_major: set[Node] = set()
        # For each node, the formula into which its operands can go.
        self._intakes: dict[Node, _Formula] = {}
        for node in reversed(graph.nodes):
            self._place(node)
            if self.escapes(node) or all(
                self.roles[user] is Role.POINT and user in self.row_major for user in node.users
            ):
                self.row_major.add(node)

    def escapes(self, node: Node) -> bool:
        """Whether something besides the CPU kernels needs `node`, as an ordinary tensor."""
        return any(self.roles[user] is Role.OTHER for user in node.users)

    def _place(self, node: Node) -> None:
        role = self.roles[node]
        if role in (Role.VIEW, Role.SORT, Role.OTHER):
            return
        if node.target is ops.pad and self._only_fills_windows(node):
            self.skipped_pads.add(node)
            return
        if role is not Role.ASSEMBLY:
            formula = self._shared_intake(node)
            if formula is not None and (role is Role.POINT or formula.takes(node.target)):
                self.inlined.add(node)
            else:
                formula = _Formula(takes_anchor=True)
            formula.length += 1
            formula.takes_anchor &= role is Role.POINT
        if role is Role.POINT and node.target is not ops.take:
            self._intakes[node] = formula  # type: ignore[assignment]
        elif role in (Role.REDUCTION, Role.ASSEMBLY):
            self._intakes[node] = _Formula(takes_anchor=False)
        elif node.target is attend:
            self._intakes[node] = _Formula(takes_anchor=True, only_anchor=ops.matmul)

    def _shared_intake(self, node: Node) -> _Formula | None:
        """The formula that holds every use of `node`. A broadcast would repeat its work."""

        def intake(user: Node) -> _Formula | None:
            if self.roles[user] is Role.POINT and user.tensor_spec.shape != node.tensor_spec.shape:
                return None
            is_weighed = user.target is attend and node is user.args[1]
            return None if is_weighed else self._intakes.get(user)

        found = set(map(intake, node.users))
        formula = found.pop() if len(found) == 1 else None
        return formula if formula is not None and formula.length < _MOST_FUSED else None

    def _only_fills_windows(self, pad: Node) -> bool:
        """Whether `pad` feeds just a pooling, to which the filling makes no difference."""
        node, window_axes = pad, 0
        while len(node.users) == 1:
            (node,) = node.users
            if self.roles[node] is Role.REDUCTION:
                identity = identity_of(target_of(node, Op), pad.tensor_spec.dtype)
                return window_axes > 0 and pad.kwargs["value"] == identity
            if node.target is not ops.windows or self.roles[node] is Role.OTHER:
                break
            window_axes += 1
        return False


def _role(node: Node) -> Role:
    if node.op != "call_function":
        return Role.OTHER
    is_elementwise = isinstance(node.target, ops.Elementwise)
    role = Role.POINT if is_elementwise else _ROLES.get(node.target, Role.OTHER)
    if role is Role.OTHER or (
        node.target is ops.power and node.tensor_spec.dtype in dtypes.INTEGERS
    ):
        return Role.OTHER
    specs = [node.tensor_spec, *(used.tensor_spec for used in node.all_input_nodes)]
    allowed = _DTYPES_OF_ROLE.get(role, _DTYPES)
    fits = all(spec.dtype in allowed and 0 not in spec.shape for spec in specs)
    return role if fits else Role.OTHER
