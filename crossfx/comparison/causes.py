"""Says what a divergence comes from, in the user's terms."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison import attributes, wiring
from crossfx.comparison.anchors import Anchor, lone_slots
from crossfx.comparison.attributes import CONSTANT, Change
from crossfx.comparison.divergence import Divergence, Region
from crossfx.comparison.flow import Flow, family, op_name, viewed
from crossfx.comparison.meetings import MeetingRun
from crossfx.comparison.places import counterpart
from crossfx.comparison.report import Finding, Place
from crossfx.comparison.wording import Sides, describe, label, sentences, shown
from crossfx.ir.node import Node

_PADDED = ("conv", "conv_transpose", "max_pool", "avg_pool")


@attrs.frozen
class Comparison:
    """The steps of two regions: those that correspond, and what is left over on each side."""

    pairs: list[tuple[Node, Node]]
    extra: tuple[list[Node], list[Node]]


@attrs.frozen
class _Lone:
    """Ops that only one side has at some place."""

    side: int
    nodes: list[Node]
    divergence: Divergence

    @property
    def region(self) -> Region:
        return (self.divergence.left, self.divergence.right)[self.side]

    def has_moved_to(self, later: _Lone) -> bool:
        """Whether the other side has the same ops just one step further on."""
        if self.side == later.side or [*map(op_name, self.nodes)] != [*map(op_name, later.nodes)]:
            return False
        gap = viewed((self.divergence.left, self.divergence.right)[later.side].end)
        nearby = [viewed(node) for node in later.region.boundary]
        for _ in range(2):
            nearby += [viewed(used) for node in nearby for used in node.all_input_nodes]
        return gap in nearby


class Explainer:
    def __init__(self, right: MeetingRun, sides: Sides) -> None:
        self._right, self._sides = right, sides
        self._runs = (right.left, right)
        self._flows = (right.left.flow, right.flow)
        self._ratios: set[float] = set()
        self._lone: dict[Finding, _Lone] = {}
        self.restructured: set[Node] = set()

    def explain(self, divergence: Divergence) -> tuple[list[Finding], list[Finding]]:
        """Its findings, and its notes."""
        steps = self._compare_steps(divergence)
        found = [c for pair in steps.pairs for c in attributes.changes(self._runs, *pair)]
        if any(region.run[region.end] is None for region in (divergence.left, divergence.right)):
            return self._by_structure_alone(divergence, steps, found)
        tolerance = self._right.tolerance
        found = [c for c in found if attributes.has_effect(self._runs[0], c, tolerance)]
        repairs = attributes.Repairs(divergence.left, divergence.right, tolerance, divergence.error)
        regrouping = wiring.regrouping(self._right, steps.pairs, self._sides)
        if regrouping:
            return [regrouping], []
        if found and repairs.suffice(found):
            return self._attributes(found), []
        if any(repairs.suffice_without(side, _neutral(divergence, side)) for side in (0, 1)):
            return [], []
        if all(steps.extra) or (found and any(steps.extra)):
            change = repairs.search()
            if change is not None:
                return self._attributes([change]), []
        findings = self._resized(divergence) or self._described(divergence, steps, found)
        if divergence.error <= tolerance.loose:
            # Constants that were worked out in float32 differ this much, and so do black boxes.
            return [], [] if all(steps.extra) else findings
        if not findings and not self._is_inherited(divergence):
            findings = self._unexplained(divergence, steps)
        return findings, []

    def merged(self, findings: Sequence[Finding]) -> list[Finding]:
        """With an op that is missing at one place and added at the next as one finding."""
        result: list[Finding] = []
        for finding in findings:
            first, second = self._lone.get(result[-1]) if result else None, self._lone.get(finding)
            if first and second and first.has_moved_to(second):
                result[-1] = self._moved(first, second)
            else:
                result.append(finding)
        return result

    def _moved(self, early: _Lone, late: _Lone) -> Finding:
        flow, names = self._flows[late.side], self._sides.names
        passed = describe(flow, [viewed(late.region.boundary[-1])])
        message = (
            f"the order differs: {describe(flow, late.nodes)} comes before {passed} in "
            f"{names[early.side]} and after it in {names[late.side]}"
        )
        places = [Place.of(lone.nodes[0]) for lone in sorted((early, late), key=lambda x: x.side)]
        return Finding("structure", message, *places)

    def _compare_steps(self, divergence: Divergence) -> Comparison:
        regions = (divergence.left, divergence.right)
        steps = [region.steps for region in regions]
        pairs = []
        layers = divergence.layers
        if layers and layers[0].is_layer:
            heads = [layer.head for layer in layers]
            if layers[0].kind in ("matrix", "table") or op_name(heads[0]) == op_name(heads[1]):
                own = [_own_nodes(*item) for item in zip(regions, layers, strict=True)]
                if layers[0].kind != "vector" or all(family(head) == "norm" for head in heads):
                    steps = [[n for n in side if n not in own[i]] for i, side in enumerate(steps)]
                    pairs.append((heads[0], heads[1]))
        kinds = [
            [attributes.kind_of(run, node) for node in side]
            for run, side in zip(self._runs, steps, strict=True)
        ]
        blocks = difflib.SequenceMatcher(None, *kinds, autojunk=False).get_matching_blocks()
        matched = [(steps[0][a + i], steps[1][b + i]) for a, b, size in blocks for i in range(size)]
        taken = {node for pair in matched for node in pair}
        extra = [[node for node in side if node not in taken] for side in steps]
        matched += _pair_moved_scales(self._runs, extra)
        return Comparison([*matched, *pairs], (extra[0], extra[1]))

    def _by_structure_alone(
        self, divergence: Divergence, steps: Comparison, found: list[Change]
    ) -> tuple[list[Finding], list[Finding]]:
        """Without values nothing can be proved, so only plain differences are findings."""
        found = [change for change in found if change.name not in attributes.QUIRKS]
        found = [
            c
            for c in found
            if not (
                family(c.nodes[0]) in ("shape", "creation", "resize")
                and c.name in ("size", "start", "shape")
                and _has_other_input(c)
            )
        ]
        regrouping = wiring.regrouping(self._right, steps.pairs, self._sides)
        findings = self._resized(divergence) or ([regrouping] if regrouping else [])
        findings = findings or self._described(divergence, steps, found)
        counts = sorted(map(len, steps.extra))
        is_plain = counts[1] <= 1 or (
            counts[0] == 0 and all(family(n) != "shape" for side in steps.extra for n in side)
        )
        if is_plain:
            return findings, []
        sure = self._attributes(
            [
                c
                for c in found
                if c.name != CONSTANT and family(c.nodes[0]) not in ("shape", "reduction")
            ]
        )
        return sure, [
            attrs.evolve(
                f,
                message=sentences(
                    f.message, "Without values, whether that is the same cannot be told."
                ),
            )
            for f in findings
            if f.kind == "structure"
        ]

    def _described(
        self, divergence: Divergence, steps: Comparison, found: list[Change]
    ) -> list[Finding]:
        merged = self._padding(steps, found) or self._scale(steps, found)
        if merged:
            return merged
        if all(steps.extra):
            # Ops that pair up by chance in two different formulas say nothing.
            found = [c for c in found if family(c.nodes[0]) not in ("elementwise", "shape")]
        findings = self._attributes(found)
        if any(steps.extra):
            findings.append(self._structure(divergence, steps))
        return findings

    def _attributes(self, found: Sequence[Change]) -> list[Finding]:
        by_op: dict[tuple[Node, Node], list[Change]] = {}
        for change in found:
            by_op.setdefault(change.nodes, []).append(change)
        return [attribute_finding(changes, self._sides) for changes in by_op.values()]

    def _structure(self, divergence: Divergence, steps: Comparison) -> Finding:
        names, regions = self._sides.names, (divergence.left, divergence.right)
        self.restructured.update(*steps.extra)
        if all(steps.extra):
            words = [
                describe(flow, side) for flow, side in zip(self._flows, steps.extra, strict=True)
            ]
            message = f"{words[0]} in {names[0]} is replaced by {words[1]} in {names[1]}"
            return Finding("structure", message, *(Place.of(side[0]) for side in steps.extra))
        side = 0 if steps.extra[0] else 1
        nodes = steps.extra[side]
        words = describe(self._flows[side], nodes)
        verb = "are" if " and " in words.rpartition(")")[2] else "is"
        message = f"{words} {verb} added in {names[1]} and absent from {names[0]}"
        if side == 0:
            message = f"{words} {verb} in {names[0]} but missing from {names[1]}"
        places = [Place.of(nodes[0]), counterpart(nodes[0], regions[side], regions[1 - side])]
        message = sentences(message, self._sides.habit(side, nodes))
        finding = Finding("structure", message, *(places[::-1] if side else places))
        self._lone[finding] = _Lone(side, nodes, divergence)
        return finding

    def _padding(self, steps: Comparison, found: Sequence[Change]) -> list[Finding]:
        """One side pads in a step of its own, and the other inside its convolution or pool."""
        extra = [*steps.extra[0], *steps.extra[1]]
        padded = [change for change in found if change.name == "padding"]
        if len(extra) != 1 or op_name(extra[0]) not in ("pad", "pad_edges") or len(padded) != 1:
            return []
        side, change = (0 if steps.extra[0] else 1), padded[0]
        own, inner = extra[0].kwargs, change.values[side]
        widths = zip(own["widths"][-len(inner) :], inner, strict=True)
        total = tuple((a[0] + b[0], a[1] + b[1]) for a, b in widths)
        values = [f"{shown(value)} with zeros" for value in change.values]
        filling = own.get("mode") or own["value"] or "zeros"
        values[side] = f"{shown(total)} {'in mode' if 'mode' in own else 'with'} {shown(filling)}"
        others = [other for other in found if other is not change]
        return self._attributes([attrs.evolve(change, values=(values[0], values[1])), *others])

    def _scale(self, steps: Comparison, found: Sequence[Change]) -> list[Finding]:
        """One side applies its factor in two steps, as to both queries and keys."""
        if len(found) != 1 or attributes.kind_of(self._runs[0], found[0].nodes[0]) != "multiply":
            return []
        totals = list(found[0].values)
        for side, nodes in enumerate(steps.extra):
            for node in nodes:
                factor = attributes.settings(self._runs[side], node).get(CONSTANT)
                if factor is None or attributes.kind_of(self._runs[side], node) != "multiply":
                    return []
                totals[side] *= factor
        change = attrs.evolve(found[0], values=(totals[0], totals[1]))
        return [] if attributes.is_same(*totals) else self._attributes([change])

    def _resized(self, divergence: Divergence) -> list[Finding]:
        """A layer of another size, unless that only follows from an earlier one."""
        layers = divergence.layers
        if layers is None or not layers[0].slots or not layers[1].slots:
            return []
        heads = [layer.head for layer in layers]
        shapes = [next(iter(layer.slots.values())).shape for layer in layers]
        if layers[0].key == layers[1].key or layers[0].kind == "opaque":
            return []
        if layers[0].kind == "recurrent" and op_name(heads[0]) != op_name(heads[1]):
            return []
        widths = [_width(layer) for layer in layers]
        ratio = widths[1] / max(widths[0], 1)
        is_inherited = self._is_inherited(divergence)
        if ratio != 1 and not (
            is_inherited and (ratio in self._ratios or layers[0].kind == "vector")
        ):
            self._ratios.add(ratio)
            message = self._sides.contrast("the number of output features", *widths)
        elif is_inherited or op_name(heads[0]) == op_name(heads[1]) in _PADDED:
            return []
        else:
            message = self._sides.contrast("the weight's shape", *map(list, shapes))
        return [Finding("attribute", message, *map(Place.of, heads))]

    def _is_inherited(self, divergence: Divergence) -> bool:
        """Whether the layers were traced on tensors of different sizes, or have lone weights."""
        layers = divergence.layers
        if layers is None or not layers[0].is_layer:
            return False
        sizes = [
            [used.spec.size for used in flow.operands(layer.head) if used in flow.dynamic][:1]
            for flow, layer in zip(self._flows, layers, strict=True)
        ]
        return sizes[0] != sizes[1]

    def _unexplained(self, divergence: Divergence, steps: Comparison) -> list[Finding]:
        """The ops and their attributes are the same, so their operands or their insides differ."""
        layers, tolerance = divergence.layers, self._right.tolerance
        if layers and (lone_slots(*layers) or lone_slots(*layers[::-1])):
            return []
        for left, right in steps.pairs:
            if attributes.constants_differ(self._runs, left, right, tolerance):
                message = (
                    f"{describe(self._flows[0], [left])} takes a constant tensor with other values"
                )
                return [Finding("attribute", message, Place.of(left), Place.of(right))]
        miswired = wiring.explain(self._right, divergence, steps.pairs, self._sides)
        if miswired:
            return [miswired]
        ends = (
            steps.pairs[0]
            if steps.pairs
            else [viewed(r.end) for r in (divergence.left, divergence.right)]
        )
        subject = describe(self._flows[0], [ends[0]])
        if ends[0] not in self._flows[0].dynamic:
            return [
                Finding("attribute", "a constant tensor has other values", *map(Place.of, ends))
            ]
        amount = "" if math.isinf(divergence.error) else f", by {divergence.error:.1e}"
        message = f"{subject} gives different results from the same inputs and weights{amount}"
        return [Finding("value", message, *map(Place.of, ends))]


def attribute_finding(changes: Sequence[Change], sides: Sides) -> Finding:
    """The differences of one op."""
    clauses = [
        sides.contrast(_constant_of(change), *change.values)
        if change.name == CONSTANT
        else sides.attribute(change.name, *change.values)
        for change in changes
    ]
    advice = [sides.advice(change.name, *change.values) for change in changes]
    places = map(Place.of, changes[0].nodes)
    return Finding("attribute", sentences("; ".join(clauses), *advice), *places)


def _constant_of(change: Change) -> str:
    node = change.nodes[0]
    if op_name(node) in ("multiply", "divide"):
        return "the constant scale factor"
    is_epsilon = op_name(node) == "add" and any(
        op_name(user) in ("sqrt", "rsqrt") for user in node.users
    )
    return (
        "the constant epsilon" if is_epsilon else f"the constant of {label(node) or op_name(node)}"
    )


def _neutral(divergence: Divergence, side: int) -> dict[Node, np.ndarray]:
    """A zero for a bias, or a one for a scale, that only this side's layer has."""
    layers = divergence.layers
    slots = lone_slots(layers[side], layers[1 - side]) if layers else {}
    return {
        slot.node: np.full(slot.node.spec.shape, float(role == "weight"))
        for role, slot in slots.items()
        if role == "weight" or role.endswith("bias")
    }


def _has_other_input(change: Change) -> bool:
    shapes = [[used.spec.shape for used in node.all_input_nodes] for node in change.nodes]
    return shapes[0] != shapes[1]


def _own_nodes(region: Region, layer: Anchor) -> set[Node]:
    """Its members, and the slices that take its share of a packed layer."""
    flow: Flow = region.run.flow
    return {node for node in region.nodes if flow.leads_to(layer.head, node)} | set(layer.members)


def _width(layer: Anchor) -> int:
    slot = next(iter(layer.slots.values()))
    if layer.kind in ("vector",) or not slot.shape:
        return slot.size
    if op_name(layer.head) == "conv_transpose":
        return layer.head.spec.shape[1]
    return slot.shape[-1 if layer.kind == "table" else 0]


def _pair_moved_scales(
    runs: Sequence[object], extra: list[list[Node]]
) -> Iterator[tuple[Node, Node]]:
    """A constant factor commutes with much, so it pairs up wherever it stands."""
    scales = [
        [
            node
            for node in nodes
            if attributes.kind_of(run, node) in ("multiply", "matmul")
            and (op_name(node) == "matmul" or CONSTANT in attributes.settings(run, node))
        ]
        for run, nodes in zip(runs, extra, strict=True)
    ]
    for ours, theirs in zip(*scales, strict=False):
        if (op_name(ours) == "matmul") == (op_name(theirs) == "matmul"):
            extra[0].remove(ours)
            extra[1].remove(theirs)
            yield ours, theirs
