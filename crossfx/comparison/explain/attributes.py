"""Lines up the ops of a divergence, and finds the attributes and constants in which they differ."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.graph.flat import FlatGraph, family, is_tensor, shape_of, size_of, viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.divergence import Divergence, Subgraph
from crossfx.comparison.numerics.layouts import find_layout
from crossfx.comparison.numerics.tolerance import Tolerance, relative_difference
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import nest, ops
from crossfx.ir.canonical.graph import Opaque
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

CONSTANT = "constant"
# A constant that is typed with five digits, such as 0.79788, is still that constant.
_DIGITS = 1e-4
_HUGE = 9e18
_BY_LAYOUT = ("axis", "axes", "widths", "keepdims")
# Quirks of one framework's kernels, which no argument changes.
QUIRKS = ("keeps_nan", "floor", "wrap")
# These change nothing in inference.
FOR_TRAINING = ("momentum", "padding_idx")
# With a constant operand, each of these is another op with the inverse constant.
_INVERSES = {ops.divide: ops.multiply, ops.subtract: ops.add}


@attrs.frozen
class SettingChange:
    """An attribute, or a `CONSTANT` operand, with its node and value in each model."""

    name: str
    nodes: tuple[Node, Node]
    values: tuple[Any, Any]


def kind_of(run: Run, node: Node) -> Hashable:
    """Equal for ops that are the same but for their attributes."""
    op = node.target
    if op in _INVERSES and _number(run, node.args[1]) is not None:
        return _INVERSES[op]
    return Opaque if isinstance(op, Opaque) else ops.pad if op is ops.pad_edges else op


def settings(run: Run, node: Node) -> dict[str, Any]:
    """Its attributes, and its constant: x / 4 has the same one as x * 0.25."""
    op = node.target
    if isinstance(op, Opaque):
        given = itertools.chain(enumerate(node.args, 1), node.kwargs.items())
        return {f"argument {key}": x for key, x in given if not nest.leaves(x, Node)}
    found = dict(node.kwargs)
    if op in (ops.conv, ops.conv_transpose):
        found["kernel"] = shape_of(node.args[1])[2:]
    if op is ops.avg_pool and set(found["padding"]) == {(0, 0)}:
        found["count_include_pad"] = True
    if op is ops.clip:
        found |= {end: None for end in ("low", "high") if _is_no_bound(found[end])}
    if op is ops.pad:
        found["mode"] = "constant"
    if family(node) == Family.ELEMENTWISE:
        numbers = [_number(run, operand) for operand in node.args]
        for number in numbers[op is ops.where :]:
            if number is not None:
                is_inverse = op in _INVERSES and numbers[1] is not None
                found[CONSTANT] = _inverse(node, number) if is_inverse else number
    return found


def _is_no_bound(bound: object) -> bool:
    """Paddle takes the end of the dtype's range for a bound that is not given."""
    return isinstance(bound, int | float) and abs(bound) > _HUGE


def changes(
    runs: Sequence[Run], left: Node, right: Node, any_layout: bool = False
) -> list[SettingChange]:
    """How two ops of one kind differ. An axis counts only where both have one layout."""
    ours, theirs = settings(runs[0], left), settings(runs[1], right)
    return [
        SettingChange(name, (left, right), (value, theirs[name]))
        for name, value in ours.items()
        if name in theirs
        and not is_same(value, theirs[name])
        and name != "keepdims"
        # In eval mode Torch passes 0 for a momentum of None.
        and not (name == "momentum" and not (value and theirs[name]))
        and (any_layout or name not in _BY_LAYOUT or _have_one_layout(runs, left, right))
    ]


def is_same(left: Any, right: Any) -> bool:
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(is_same, left, right))
    if isinstance(left, float) or isinstance(right, float):
        are_numbers = isinstance(left, int | float) and isinstance(right, int | float)
        return are_numbers and (
            math.isclose(left, right, rel_tol=_DIGITS) or repr(left) == repr(right)
        )
    return left is right or repr(left) == repr(right)


def has_effect(run: Run, change: SettingChange, tolerance: Tolerance) -> bool:
    """Whether the left op would give another result with the right one's value."""
    node = change.nodes[0]
    if change.name in FOR_TRAINING:
        return False
    arguments = with_setting(run, node, node.arguments, change.name, change.values[1])
    before, after = run[node], arguments and run.compute(node, arguments)
    if not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        return True
    return before.shape != after.shape or not tolerance.agree(before, after)


def constant_operands(flat: FlatGraph, node: Node) -> list[Node]:
    return [x for x in flat.operands(node) if x not in flat.input_dependent and is_tensor(x)]


def constants_differ(runs: Sequence[Run], left: Node, right: Node, tolerance: Tolerance) -> bool:
    """Whether two ops take constant tensors of one size and other contents."""
    operands = [
        [run[used] for used in constant_operands(run.flat, node)]
        for run, node in zip(runs, (left, right), strict=True)
    ]
    return any(
        ours is not None
        and theirs is not None
        and ours.size == theirs.size > 1
        and not find_layout(ours, theirs, lambda a, b: relative_difference(a, b) <= tolerance.loose)
        for ours, theirs in zip(*operands, strict=False)
    )


def with_setting(run: Run, node: Node, arguments: Any, name: str, value: Any) -> Any:
    """`arguments` with one setting changed, or None if it is not theirs to change."""
    args, kwargs = arguments
    if name in kwargs:
        return args, {**kwargs, name: value}
    if name != CONSTANT:
        return None
    at = max(at for at, operand in enumerate(args) if _number(run, operand) is not None)
    if len(nest.leaves(args, Node)) == 1 and isinstance(args[at], Node):
        return None
    value = _inverse(node, value) if node.target in _INVERSES and at else value
    return (*args[:at], value, *args[at + 1 :]), kwargs


def _inverse(node: Node, number: float) -> float:
    if node.target is ops.subtract:
        return -number
    return 1 / number if number else math.inf


def _number(run: Run, operand: Any) -> float | None:
    """The value of a scalar, be it a Python number or a constant tensor of one element."""
    if not isinstance(operand, Node):
        return operand if isinstance(operand, int | float) else None
    if operand in run.flat.input_dependent or operand in run.flat.weight_only:
        return None
    if operand.target is ops.full:
        return operand.kwargs["value"]
    value = run[operand] if is_tensor(operand) and size_of(operand) == 1 else None
    return None if value is None else value.item()


def _have_one_layout(runs: Sequence[Run], left: Node, right: Node) -> bool:
    firsts = [next(iter(nest.leaves(node.args, Node)), None) for node in (left, right)]
    if firsts[0] is None or firsts[1] is None:
        return True
    ours, theirs = runs[0].operand(left, firsts[0]), runs[1].operand(right, firsts[1])
    if ours is None or theirs is None:
        return shape_of(firsts[0]) == shape_of(firsts[1])
    if ours.shape != theirs.shape:
        return False
    layout = find_layout(ours, theirs, lambda a, b: relative_difference(a, b) < _DIGITS)
    return layout is None or layout.is_plain


@attrs.frozen
class Steps:
    """Two subgraphs lined up: `pairs` of one kind, their `changes`, and the `extra` ops of each."""

    pairs: list[tuple[Node, Node]]
    changes: list[SettingChange]
    extra: tuple[list[Node], list[Node]]

    @property
    def longer(self) -> Side:
        """The side with extra ops, where only one has any."""
        return Side.LEFT if self.extra[0] else Side.RIGHT

    @classmethod
    def of(cls, divergence: Divergence) -> Steps:
        subgraphs, layers = divergence.subgraphs, divergence.layers
        ours, theirs = (subgraph.steps for subgraph in subgraphs)
        heads = []
        if layers and _are_one_op(*layers):
            ours, theirs = map(_ahead_of, subgraphs, layers)
            heads.append((layers[0].head, layers[1].head))
        runs = divergence.runs
        kinds = [kind_of(runs[0], x) for x in ours], [kind_of(runs[1], x) for x in theirs]
        blocks = difflib.SequenceMatcher(None, *kinds, autojunk=False).get_matching_blocks()
        pairs = [(ours[a + i], theirs[b + i]) for a, b, size in blocks for i in range(size)]
        # A constant factor commutes with a product, so both pair up wherever they stand.
        for kind in (ops.matmul, ops.multiply):
            movable = [
                [x for x in _unpaired(nodes, pairs) if _commutes(subgraph, x, kind)]
                for subgraph, nodes in zip(subgraphs, (ours, theirs), strict=True)
            ]
            pairs += zip(*movable, strict=False)
        pairs += heads
        for side, nodes in zip(Side, (ours, theirs), strict=True):
            idle = _idle_ops(subgraphs[side.other])
            for node in _unpaired(nodes, pairs):
                if twin := idle.pop(kind_of(runs[side], node), None):
                    pairs.append(Both.sided(side, node, twin))
        found = [change for pair in pairs for change in changes(runs, *pair)]
        return cls(pairs, found, (_unpaired(ours, pairs), _unpaired(theirs, pairs)))


def _are_one_op(left: Anchor, right: Anchor) -> bool:
    """Whether two paired layers count as the same op, as a linear and a matmul with a bias do."""
    if not left.is_layer:
        return False
    if left.kind in ("matrix", "opaque") or ops.embedding in (left.head.target, right.head.target):
        return True
    return left.head.target is right.head.target and family(left.head) != Family.ELEMENTWISE


def _ahead_of(subgraph: Subgraph, layer: Anchor) -> list[Node]:
    """The steps that are not the layer's own, nor slices that take its share of a packed one."""
    return [node for node in subgraph.steps if not subgraph.run.flat.leads_to(layer.head, node)]


def _idle_ops(subgraph: Subgraph) -> dict[Hashable, Node]:
    """Ops just ahead of it whose constant is too small to show, as an epsilon may be, by kind."""
    run, found = subgraph.run, {}
    for node in map(viewed, subgraph.boundary):
        operands = [run[x] for x in node.all_input_nodes if x in run.flat.input_dependent]
        if len(operands) != 1 or operands[0] is None or CONSTANT not in settings(run, node):
            continue
        if np.shape(run[node]) == operands[0].shape and np.allclose(
            run[node], operands[0], 1e-5, 0
        ):
            found[kind_of(run, node)] = node
    return found


def _commutes(subgraph: Subgraph, node: Node, kind: object) -> bool:
    if kind_of(subgraph.run, node) != kind:
        return False
    return kind is ops.matmul or CONSTANT in settings(subgraph.run, node)


def _unpaired(nodes: list[Node], pairs: list[tuple[Node, Node]]) -> list[Node]:
    taken = {node for pair in pairs for node in pair}
    return [node for node in nodes if node not in taken]
