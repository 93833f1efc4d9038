"""The attributes and constants in which two ops differ."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.comparison.graph.flat import FlatGraph, family, is_tensor, op_name
from crossfx.comparison.graph.run import Run
from crossfx.comparison.numerics.layouts import find_layout
from crossfx.comparison.numerics.tolerance import Tolerance, relative_difference
from crossfx.ir import nest
from crossfx.ir.node import Node

CONSTANT = "constant"
# A constant that is typed with five digits, such as 0.79788, is still that constant.
_DIGITS = 1e-4
_BY_LAYOUT = ("axis", "axes", "widths", "keepdims")
# Quirks of one framework's kernels, which no argument changes.
QUIRKS = ("keeps_nan", "floor")
_SAME_OPS = {"divide": "multiply", "subtract": "add"}


@attrs.frozen
class SettingChange:
    """An attribute, or a `CONSTANT` operand, with its node and value in each model."""

    name: str
    nodes: tuple[Node, Node]
    values: tuple[Any, Any]


def kind_of(run: Run, node: Node) -> str:
    """Equal for ops that are the same but for their attributes."""
    name = op_name(node)
    if name in _SAME_OPS and _number(run, node.args[1]) is not None:
        return _SAME_OPS[name]
    return "pad" if name == "pad_edges" else name


def settings(run: Run, node: Node) -> dict[str, Any]:
    """Its attributes, and its constant: x / 4 has the same one as x * 0.25."""
    name = op_name(node)
    if name == "opaque":
        given = itertools.chain(enumerate(node.args, 1), node.kwargs.items())
        return {f"argument {key}": x for key, x in given if not nest.leaves(x, Node)}
    found = dict(node.kwargs)
    if name in ("conv", "conv_transpose"):
        found["kernel"] = node.args[1].spec.shape[2:]
    if name == "pad":
        found["mode"] = "constant"
    if family(node) == "elementwise":
        numbers = [_number(run, operand) for operand in node.args]
        for number in numbers[name == "where" :]:
            if number is not None:
                is_inverse = name in _SAME_OPS and numbers[1] is not None
                found[CONSTANT] = _inverse(name, number) if is_inverse else number
    return found


def changes(
    runs: Sequence[Run], left: Node, right: Node, any_layout: bool = False
) -> list[SettingChange]:
    """How two ops of one kind differ. An axis counts only where both have one layout."""
    ours, theirs = settings(runs[0], left), settings(runs[1], right)
    is_comparable = any_layout or _have_one_layout(runs, left, right)
    return [
        SettingChange(name, (left, right), (value, theirs[name]))
        for name, value in ours.items()
        if name in theirs
        and not is_same(value, theirs[name])
        and name != "keepdims"
        and (is_comparable or name not in _BY_LAYOUT)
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
    value = _inverse(op_name(node), value) if op_name(node) in _SAME_OPS and at else value
    return (*args[:at], value, *args[at + 1 :]), kwargs


def _inverse(name: str, number: float) -> float:
    if name == "subtract":
        return -number
    return 1 / number if number else math.inf


def _number(run: Run, operand: Any) -> float | None:
    """The value of a scalar, be it a Python number or a constant tensor of one element."""
    if not isinstance(operand, Node):
        return operand if isinstance(operand, int | float) else None
    if operand in run.flat.input_dependent or operand in run.flat.weight_only:
        return None
    if op_name(operand) == "full":
        return operand.kwargs["value"]
    value = run[operand] if is_tensor(operand) and operand.spec.size == 1 else None
    return None if value is None else value.item()


def _have_one_layout(runs: Sequence[Run], left: Node, right: Node) -> bool:
    firsts = [next(iter(nest.leaves(node.args, Node)), None) for node in (left, right)]
    if firsts[0] is None or firsts[1] is None:
        return True
    ours, theirs = runs[0].operand(left, firsts[0]), runs[1].operand(right, firsts[1])
    if ours is None or theirs is None:
        return firsts[0].spec.shape == firsts[1].spec.shape
    if ours.shape != theirs.shape:
        return False
    layout = find_layout(ours, theirs, lambda a, b: relative_difference(a, b) < _DIGITS)
    return layout is None or layout.is_plain
