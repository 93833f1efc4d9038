"""Finds the attributes and constants in which two regions differ, and proves that they matter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.comparison.divergence import Region
from crossfx.comparison.evaluation import Run
from crossfx.comparison.flow import Flow, family, is_tensor, op_name
from crossfx.comparison.layouts import find_layout
from crossfx.comparison.tolerance import Tolerance, relative_error
from crossfx.ir import nest
from crossfx.ir.node import Node
from crossfx.ir.op import Composite

CONSTANT = "constant"
# A constant that is typed with five digits, such as 0.79788, is still that constant.
_DIGITS = 1e-4
_TRIALS = 80
_BY_LAYOUT = ("axis", "axes", "widths", "keepdims")
# Quirks of one framework's kernels, which no argument changes.
QUIRKS = ("keeps_nan", "floor")
_SAME_OPS = {"divide": "multiply", "subtract": "add"}


@attrs.frozen
class Change:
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


def changes(runs: Sequence[Run], left: Node, right: Node) -> list[Change]:
    """How two ops of one kind differ. An axis counts only where both have one layout."""
    ours, theirs = settings(runs[0], left), settings(runs[1], right)
    is_comparable = _have_one_layout(runs, left, right)
    return [
        Change(name, (left, right), (value, theirs[name]))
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


def has_effect(run: Run, change: Change, tolerance: Tolerance) -> bool:
    """Whether the left op would give another result with the right one's value."""
    node = change.nodes[0]
    arguments = _with(run, node, node.arguments, change.name, change.values[1])
    before, after = run[node], arguments and run.compute(node, arguments)
    if not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        return True
    return before.shape != after.shape or not tolerance.agree(before, after)


class Repairs:
    """Tries changes to one region, to see which makes it give the other's result."""

    def __init__(self, left: Region, right: Region, tolerance: Tolerance, error: float) -> None:
        self._regions = (left, right)
        self._tolerance = tolerance
        self._bar = max(min(tolerance.loose, error / 8), tolerance.tight)

    def suffice(self, found: Sequence[Change]) -> bool:
        return any(
            self._works(side, [(c.nodes[side], c.name, c.values[1 - side]) for c in found])
            for side in (1, 0)
        )

    def suffice_without(self, side: int, neutral: Mapping[Node, np.ndarray]) -> bool:
        """Whether the regions agree once weights that only one has are made to do nothing."""
        return bool(neutral) and self._works(side, [], neutral)

    def search(self) -> Change | None:
        """One setting that explains everything, for regions that are spelled differently."""
        shorter_first = sorted((1, 0), key=lambda side: len(self._regions[side].steps))
        trials = (trial for side in shorter_first for trial in self._trials(side))
        for side, node, name, old, new, source in itertools.islice(trials, _TRIALS):
            if self._works(side, [(node, name, new)]):
                if side:
                    return Change(name, (source, node), (new, old))
                return Change(name, (node, source), (old, new))
        return None

    def _trials(self, side: int) -> Iterator[tuple[int, Node, str, Any, Any, Node]]:
        region, other = self._regions[side], self._regions[1 - side]
        offered = dict(
            (value, node) for node in other.steps for value in _numbers_in(other.run, node)
        )
        for node in region.steps if other.steps else ():
            for name, old in settings(region.run, node).items():
                for new, source in _alternatives(node, name, old, offered, other.steps[-1]):
                    if not is_same(old, new):
                        yield side, node, name, old, new, source

    def _works(
        self,
        side: int,
        edits: Sequence[tuple[Node, str, Any]],
        given: Mapping[Node, Any] | None = None,
    ) -> bool:
        region, other = self._regions[side], self._regions[1 - side]
        arguments: dict[Node, Any] = {}
        for node, name, value in edits:
            arguments[node] = _with(
                region.run, node, arguments.get(node) or node.arguments, name, value
            )
        values = dict(given or {})
        for node in region.nodes:
            if node in arguments or not values.keys().isdisjoint(node.all_input_nodes):
                values[node] = region.run.compute(node, arguments.get(node), values)
        wanted, found = other.run[other.end], values.get(region.end)
        if wanted is None or found is None:
            return False
        return bool(
            find_layout(wanted, found, lambda a, b: self._tolerance.error(a, b) <= self._bar)
        )


def constant_operands(flow: Flow, node: Node) -> list[Node]:
    return [x for x in flow.operands(node) if x not in flow.dynamic and is_tensor(x)]


def constants_differ(runs: Sequence[Run], left: Node, right: Node, tolerance: Tolerance) -> bool:
    """Whether two ops take constant tensors of one size and other contents."""
    operands = [
        [run[used] for used in constant_operands(run.flow, node)]
        for run, node in zip(runs, (left, right), strict=True)
    ]
    return any(
        ours is not None
        and theirs is not None
        and ours.size == theirs.size > 1
        and not find_layout(ours, theirs, lambda a, b: relative_error(a, b) <= tolerance.loose)
        for ours, theirs in zip(*operands, strict=False)
    )


def _alternatives(
    node: Node, name: str, old: Any, offered: Mapping[float, Node], fallback: Node
) -> Iterator[tuple[Any, Node]]:
    if isinstance(old, bool):
        yield not old, fallback
    elif name == "correction":
        yield int(not old), fallback
    elif name == "axis" or (name == "axes" and len(old) == 1):
        for axis in range(nest.leaves(node.args, Node)[0].spec.ndim):
            yield (axis if name == "axis" else (axis,)), fallback
    elif isinstance(old, float):
        yield from offered.items()


def _numbers_in(run: Run, node: Node) -> Iterator[float]:
    """Those of its definition too, where a port that spells it out may have mistyped one."""
    yield from (value for value in settings(run, node).values() if isinstance(value, float))
    if isinstance(node.target, Composite) and family(node) == "activation":
        specs = nest.map_leaves(lambda used: used.spec, node.args, Node)
        for inner in node.target.definition(specs, node.kwargs).nodes:
            yield from nest.leaves(inner.args, float)


def _with(run: Run, node: Node, arguments: Any, name: str, value: Any) -> Any:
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
    if operand in run.flow.dynamic or operand in run.flow.stored:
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
    layout = find_layout(ours, theirs, lambda a, b: relative_error(a, b) < _DIGITS)
    return layout is None or layout.is_plain
