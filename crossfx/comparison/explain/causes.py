"""Says what a divergence comes from, in the user's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from crossfx.comparison.align.anchors import lone_slots
from crossfx.comparison.explain import attention, attributes, static, wiring
from crossfx.comparison.explain.attention import Attention
from crossfx.comparison.explain.attributes import CONSTANT, SettingChange, Steps
from crossfx.comparison.explain.modules import superfluous_modules
from crossfx.comparison.explain.repairs import Repairs
from crossfx.comparison.explain.structure import Sizes, Structure, is_inherited
from crossfx.comparison.explain.tables import TablePair, table_finding
from crossfx.comparison.explain.wording import Labels, by_call, describe, label, sentences, shown
from crossfx.comparison.graph.flat import family, is_tensor, op_name, shape_of, size_of, viewed
from crossfx.comparison.locate.divergence import Divergence
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.report.findings import Finding, Place
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import ops
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

_FEW_CALLS = 2
_UNDECIDED = "Without values, whether that comes to the same cannot be told."


@attrs.frozen
class Explanation:
    """What to report of a divergence. It `is_proved` if mending that alone was seen to end it."""

    findings: list[Finding] = attrs.Factory(list)
    notes: list[Finding] = attrs.Factory(list)
    is_proved: bool = False


class Explainer:
    """Turns divergences into findings, and remembers what it has said so as to say it once."""

    def __init__(self, right: MatchedRun, labels: Labels) -> None:
        self.structure, self.wiring = Structure(labels), wiring.Wiring(right, labels)
        self._right, self._labels, self._sizes = right, labels, Sizes(labels)
        self._bar = right.tolerance.loose
        self._told: set[tuple[object, ...]] = set()

    def explain(self, divergence: Divergence) -> Explanation:
        if not divergence.is_known:
            return self._without_values(divergence, Steps.of(divergence))
        steps = self._effective_steps(divergence)
        if heads := self.wiring.other_heads(steps.pairs):
            return Explanation([heads], is_proved=True)
        proof, is_slight = self._proof(divergence, steps), divergence.error <= self._bar
        if proof is not None:
            findings = self._findings_on(divergence, proof)
            matters = proof.changes or not is_slight or _has_layers(divergence, proof)
            return Explanation(findings, is_proved=True) if matters else Explanation(notes=findings)
        if resized := self._sizes.finding(divergence):
            return Explanation([resized], is_proved=True)
        steps = _with_one_padding(steps) or _with_one_factor(divergence, steps) or steps
        is_evident = _is_evident(divergence, steps)
        if is_slight:
            # Constants that were worked out in float32 differ this much, and so do black boxes.
            is_telling = is_evident and not all(steps.extra)
            return Explanation(notes=self._findings_on(divergence, steps) if is_telling else [])
        if is_evident and (findings := self._findings_on(divergence, steps)):
            return Explanation(findings, is_proved=True)
        if is_inherited(divergence) or any(_lone_weights(divergence)):
            return Explanation(self._findings_on(divergence, steps))
        if steps.changes or any(steps.extra):
            return Explanation([self.structure.unknown_cause(divergence, steps)])
        return Explanation(self._same_ops(divergence, steps))

    def has_one_cause(self, divergence: Divergence) -> bool:
        """Whether a single setting or call accounts for all of it, however many ops that spans."""
        if not divergence.is_known:
            return False
        steps = self._effective_steps(divergence)
        if self.wiring.other_heads(steps.pairs):
            return True
        proof = self._proof(divergence, steps) or Steps([], [], ([], []))
        calls = [nodes for side in proof.extra for nodes in by_call(side)]
        return len({change.nodes for change in proof.changes}) + len(calls) == 1

    def other_tables(self, pairs: Sequence[TablePair]) -> Explanation:
        shared = [table.node for table in pairs[0].tables]
        return self._once([table_finding(pairs, self._labels)], shared)

    def lone_modules(self, divergence: Divergence, lone: Both[set[str]]) -> Finding | None:
        for side in Side if divergence.is_known else ():
            if modules := superfluous_modules(divergence, side, lone[side], self._right.tolerance):
                return self.structure.lone_modules(divergence, side, modules)
        return None

    def other_grouping(self, both: Both[Attention]) -> Finding | None:
        heads = self.wiring.other_heads([(both.left.product, both.right.product)])
        return heads or attention.other_axis(both, self._labels, self._bar)

    def other_scores(self, both: Both[Attention]) -> Explanation | None:
        scale, mask = attention.other_scores(both, self._labels, self._bar)
        told = self._once([mask] if mask else [], [x for side in both for _, x in side.masks])
        findings = [scale, *told.findings] if scale else told.findings
        return Explanation(findings, is_proved=True) if scale or mask else None

    def _once(self, findings: Sequence[Finding], tensors: Sequence[Node]) -> Explanation:
        """A table or a mask that is made once and goes to every block is one fault."""
        fresh = []
        for finding in findings:
            lines = [place and place.source for place in (finding.left, finding.right)]
            keys = {(finding.message, *lines, _made_from(node)) for node in tensors}
            fresh += [finding] if self._told.isdisjoint(keys) else []
            self._told |= keys
        return Explanation(fresh, is_proved=True)

    def _effective_steps(self, divergence: Divergence) -> Steps:
        steps, run, tolerance = Steps.of(divergence), divergence.left.run, self._right.tolerance
        effective = [c for c in steps.changes if attributes.has_effect(run, c, tolerance)]
        return attrs.evolve(steps, changes=effective)

    def _proof(self, divergence: Divergence, steps: Steps) -> Steps | None:
        """The differences whose repair ends the divergence. Lone weights are reported elsewhere."""
        repairs = Repairs(divergence, self._right.tolerance)
        if steps.changes and repairs.suffice(steps.changes):
            return attrs.evolve(steps, extra=([], []))
        if any(map(repairs.suffice_without, Side, _lone_weights(divergence))):
            return Steps(steps.pairs, [], ([], []))
        if any(steps.extra) and not all(steps.extra):
            side = steps.longer
            if repairs.suffice_skipping(side, steps.extra[side], steps.changes):
                return steps
        if all(len(nodes) == 1 for nodes in steps.extra):
            return None

        is_respelled = all(steps.extra) or (steps.changes and any(steps.extra))
        is_relaid = any(attributes.changes(divergence.runs, *x, True) for x in steps.pairs)
        is_respelled = is_respelled or (is_relaid and not steps.changes)
        if is_respelled and (change := repairs.search()):
            return Steps(steps.pairs, [change], ([], []))
        if all(steps.extra) and (call := repairs.superfluous_call(steps.extra)):
            return Steps(steps.pairs, [], Both.sided(*call, []))
        return None

    def _findings_on(self, divergence: Divergence, steps: Steps) -> list[Finding]:
        found = steps.changes
        if all(steps.extra):
            # Ops that pair up by chance in two different formulas say nothing.
            found = [
                c for c in found if family(c.nodes[0]) not in (Family.ELEMENTWISE, Family.SHAPE)
            ]
        leftover = [self.structure.finding(divergence, steps)] if any(steps.extra) else []
        return [*self._attribute_findings(found), *leftover]

    def _without_values(self, divergence: Divergence, steps: Steps) -> Explanation:
        if plain := self._sizes.finding(divergence) or self.wiring.other_heads(steps.pairs):
            return Explanation([plain])
        steps = _with_one_padding(steps) or _with_one_factor(divergence, steps) or steps
        findings = self._attribute_findings(static.certain_changes(divergence, steps))
        if not any(steps.extra):
            return Explanation(findings)
        leftover = self.structure.finding(divergence, steps)
        if static.is_certainly_other(steps):
            return Explanation([*findings, leftover])
        doubt = attrs.evolve(leftover, message=sentences(leftover.message, _UNDECIDED))
        return Explanation(findings, [doubt])

    def _attribute_findings(self, found: Sequence[SettingChange]) -> list[Finding]:
        by_op: dict[tuple[Node, Node], list[SettingChange]] = {}
        for change in found:
            by_op.setdefault(change.nodes, []).append(change)
        return [attribute_finding(changes, self._labels) for changes in by_op.values()]

    def _same_ops(self, divergence: Divergence, steps: Steps) -> list[Finding]:
        """The ops and their attributes are the same, so their operands or their insides differ."""
        runs, flat = divergence.runs, divergence.left.run.flat
        for pair in steps.pairs:
            if lone := self.structure.lone_operands(divergence, pair):
                return [lone]
            if attributes.constants_differ(runs, *pair, self._right.tolerance):
                message = f"{describe(flat, pair[:1])} takes a constant tensor with other values"
                return [Finding("attribute", message, *map(Place.of, pair))]
        miswired = self.wiring.findings(divergence, steps.pairs)
        if miswired is not None:
            return miswired
        unsure = (c for x in steps.pairs for c in attributes.changes(runs, *x, any_layout=True))
        for change in unsure:
            if attributes.has_effect(runs[0], change, self._right.tolerance):
                return self._attribute_findings([change])
        ends = steps.pairs[0] if steps.pairs else [viewed(x.end) for x in divergence.subgraphs]
        places = map(Place.of, ends)
        if ends[0] not in flat.input_dependent:
            return [Finding("attribute", "a constant tensor has other values", *places)]
        amount = "" if math.isinf(divergence.error) else f", by {divergence.error:.1e}"
        if len(steps.pairs) > 1:
            return [self.structure.unknown_cause(divergence, steps)]
        message = "gives different results from the same inputs and weights"
        return [Finding("value", f"{describe(flat, ends[:1])} {message}{amount}", *places)]


def attribute_finding(changes: Sequence[SettingChange], labels: Labels) -> Finding:
    """The differences of one op."""
    clauses = [
        labels.attribute(_constant_of(c.nodes[0]) if c.name == CONSTANT else c.name, *c.values)
        for c in changes
    ]
    advice = [labels.advice(change.name, *change.values) for change in changes]
    places = map(Place.of, changes[0].nodes)
    return Finding("attribute", sentences("; ".join(clauses), *advice), *places)


def _is_evident(divergence: Divergence, steps: Steps) -> bool:
    """Whether what differs on the face of it must be the cause, since there is nothing else.

    That is so where each side applies one formula to one tensor, where a side has no op beyond
    the paired layer, where only settings differ, and where whole layers have no partner.
    """
    if not any(steps.extra):
        return True
    head = divergence.layers and divergence.layers[0].head
    others = [pair for pair in steps.pairs if pair[0] is not head]
    is_formula = all(len(x.data_inputs) <= 1 and not x.has_products for x in divergence.subgraphs)
    is_alone = not all(steps.extra) or max(map(len, map(by_call, steps.extra))) <= _FEW_CALLS
    return is_formula or _has_layers(divergence, steps) or (is_alone and not others)


def _has_layers(divergence: Divergence, steps: Steps) -> bool:
    """Whether any of the extra ops applies weights."""
    sides = zip(divergence.runs, steps.extra, strict=True)
    return any(run.flat.weight_only & {*x.all_input_nodes} for run, nodes in sides for x in nodes)


def _made_from(node: Node) -> Node:
    """The tensor that `node` comes from through ops that take no other."""
    operands = [x for x in node.all_input_nodes if is_tensor(x) and size_of(x) > 1]
    return _made_from(operands[0]) if len(operands) == 1 else node


def _constant_of(node: Node) -> str:
    if node.target in (ops.multiply, ops.divide):
        return "the constant scale factor"
    if node.target is ops.add and any(user.target in (ops.sqrt, ops.rsqrt) for user in node.users):
        return "the constant epsilon"
    return f"the constant of {label(node) or op_name(node)}"


def _lone_weights(divergence: Divergence) -> list[dict[Node, np.ndarray]]:
    """For each side, a zero for a bias and a one for a scale that only its layer has."""
    layers = divergence.layers
    lone = [lone_slots(layers[x], layers[x.other]) if layers else {} for x in Side]
    ones = ("weight", "variance")
    return [
        {x.node: np.full(shape_of(x.node), float(role in ones)) for role, x in slots.items()}
        for slots in lone
    ]


def _with_one_padding(steps: Steps) -> Steps | None:
    """Where one side pads in a step of its own, and the other inside its convolution or pool."""
    extra = [*steps.extra[0], *steps.extra[1]]
    padded = [change for change in steps.changes if change.name == "padding"]
    if len(extra) != 1 or extra[0].target not in (ops.pad, ops.pad_edges) or len(padded) != 1:
        return None
    side, change, own = steps.longer, padded[0], extra[0].kwargs
    widths = zip(own["widths"][-len(change.values[side]) :], change.values[side], strict=False)
    total = tuple((a[0] + b[0], a[1] + b[1]) for a, b in widths)
    filling = f"with {shown(own.get('value') or 'zeros')}"
    padding = f"{shown(total)} {'in mode ' + own['mode'] if 'mode' in own else filling}"
    ours, theirs = Both.sided(side, padding, f"{shown(change.values[side.other])} with zeros")
    found = [attrs.evolve(change, values=(ours, theirs))] if ours != theirs else []
    return Steps(steps.pairs, found + [c for c in steps.changes if c is not change], ([], []))


def _with_one_factor(divergence: Divergence, steps: Steps) -> Steps | None:
    """Where one side applies its factor in two steps, as to both queries and keys."""
    if len(steps.changes) != 1 or steps.changes[0].name != CONSTANT:
        return None
    (change,), totals = steps.changes, [1.0, 1.0]
    for side, run in zip(Side, divergence.runs, strict=True):
        for node in (change.nodes[side], *steps.extra[side]):
            factor = attributes.settings(run, node).get(CONSTANT)
            if factor is None or attributes.kind_of(run, node) is not ops.multiply:
                return None
            totals[side] *= factor
    found = [] if attributes.is_same(*totals) else [attrs.evolve(change, values=Both(*totals))]
    return Steps(steps.pairs, found, ([], []))
