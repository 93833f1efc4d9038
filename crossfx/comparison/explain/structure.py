"""Findings on ops that are missing, added, replaced or moved, and on layers of other sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.explain.attributes import Steps
from crossfx.comparison.explain.places import counterpart
from crossfx.comparison.explain.wording import Labels, by_call, describe, sentences
from crossfx.comparison.graph.flat import op_name, shape_of, size_of, viewed
from crossfx.comparison.locate.divergence import Divergence, Subgraph
from crossfx.comparison.report.findings import Finding, Place, listed
from crossfx.comparison.report.sides import Side
from crossfx.ir import ops
from crossfx.ir.node import Node


@attrs.frozen
class _Lone:
    """Ops that only one side has at some place."""

    side: Side
    nodes: list[Node]
    divergence: Divergence

    def has_moved_to(self, later: _Lone) -> bool:
        """Whether the other side has the same ops just one step further on."""
        if self.side == later.side or [*map(op_name, self.nodes)] != [*map(op_name, later.nodes)]:
            return False
        nearby = [viewed(node) for node in later.divergence.subgraphs[later.side].boundary]
        for _ in range(2):
            nearby += [viewed(used) for node in nearby for used in node.all_input_nodes]
        return viewed(self.divergence.subgraphs[later.side].end) in nearby


class Structure:
    """Words the ops that only one side has. `named` collects the nodes of its findings so far."""

    def __init__(self, labels: Labels) -> None:
        self.named: set[Node] = set()
        self._labels = labels
        self._lone: dict[Finding, _Lone] = {}

    def finding(self, divergence: Divergence, steps: Steps) -> Finding:
        """On the ops that are left over."""
        names, subgraphs = self._labels.names, divergence.subgraphs
        self.named.update(*steps.extra)
        ours, theirs = map(
            _with_their_tables, subgraphs, _without_auxiliary_ops(divergence, steps).extra
        )
        steps = attrs.evolve(steps, extra=(ours, theirs))
        self.named.update(*steps.extra)
        words = [describe(run.flat, x) for run, x in zip(divergence.runs, steps.extra, strict=True)]
        if all(steps.extra):
            message = f"{words[0]} in {names[0]} is replaced by {words[1]} in {names[1]}"
            return Finding("structure", message, *(Place.of(nodes[0]) for nodes in steps.extra))
        side = steps.longer
        nodes = steps.extra[side]
        if window := self._labels.last_window(side, nodes):
            places = Place.of(nodes[0]), Place.of(viewed(subgraphs[side.other].end))
            return Finding.sided("attribute", window, side, *places)
        subject = f"{words[side]} {'are' if len(by_call(nodes)) > 1 else 'is'}"
        message = sentences(self._only_in(side, subject), self._labels.framework_note(side, nodes))
        other = counterpart(nodes[0], subgraphs[side], subgraphs[side.other])
        finding = Finding.sided("structure", message, side, Place.of(nodes[0]), other)
        self._lone[finding] = _Lone(side, nodes, divergence)
        return finding

    def lone_modules(
        self, divergence: Divergence, side: Side, modules: Mapping[str, list[Node]]
    ) -> Finding:
        paths, (first, *_) = list(modules), next(iter(modules.values()))
        self.named.update(*modules.values())
        subject = (
            f"the module {paths[0]} is" if len(paths) == 1 else f"the modules {listed(paths)} are"
        )
        subgraphs = divergence.subgraphs
        other = counterpart(first, subgraphs[side], subgraphs[side.other], paths[0])
        return Finding.sided(
            "structure", self._only_in(side, subject), side, Place(paths[0], first.source), other
        )

    def _only_in(self, side: Side, subject: str) -> str:
        left, right = self._labels.names
        if side is Side.LEFT:
            return f"{subject} in {left} but missing from {right}"
        return f"{subject} added in {right}, and missing from {left}"

    def unknown_cause(self, divergence: Divergence, steps: Steps) -> Finding:
        """Where the values part, when no single repair brings them together."""
        self.named.update(*steps.extra)
        shown = _without_auxiliary_ops(divergence, steps).extra
        parts = [
            [x for x in part.steps if x in part.run.flat.activations]
            or part.steps
            or [viewed(part.end)]
            for part in divergence.subgraphs
        ]
        words = [
            describe(run.flat, nodes) for run, nodes in zip(divergence.runs, parts, strict=True)
        ]
        names = self._labels.names
        message = (
            f"the values part here, and the cause is not known. From equal inputs, {names[0]} "
            f"computes {words[0]}; {names[1]} computes {words[1]}."
        )
        return Finding(
            "value", message, *(Place.of((x or y)[0]) for x, y in zip(shown, parts, strict=True))
        )

    def lone_operands(self, divergence: Divergence, pair: tuple[Node, Node]) -> Finding | None:
        """On an op that is given an optional operand, such as a mask, on one side only."""
        given = [_given_operands(node) for node in pair]
        if pair[0].target is not pair[1].target or given[0].keys() == given[1].keys():
            return None
        side = Side(bool(given[1].keys() - given[0].keys()))
        lone = {name: x for name, x in given[side].items() if name not in given[side.other]}
        flat, names = divergence.subgraphs[side].run.flat, self._labels.names
        subject = f"the {listed(list(lone))} of {describe(flat, [pair[side]])} in {names[side]}"
        subject += " is" if len(lone) == 1 else " are"
        self.named.update(pair)
        if statistics := self._labels.batch_statistics(pair):
            return statistics
        if flat.weight_only.isdisjoint(lone.values()):
            return Finding(
                "structure", f"{subject} missing from {names[side.other]}", *map(Place.of, pair)
            )
        message = f"{subject} unmatched: {names[side.other]} has no such weights"
        return Finding(
            "weight", sentences(message, self._labels.affine(pair[0])), *map(Place.of, pair)
        )

    def with_moves(self, findings: Sequence[Finding]) -> list[Finding]:
        """An op that is missing at one place and added at the next makes one finding."""
        merged: list[Finding] = []
        for finding in findings:
            early = self._lone.get(merged[-1]) if merged else None
            late = self._lone.get(finding)
            if early and late and early.has_moved_to(late):
                merged[-1] = self._moved(early, late)
            else:
                merged.append(finding)
        return merged

    def _moved(self, early: _Lone, late: _Lone) -> Finding:
        subgraph, names = late.divergence.subgraphs[late.side], self._labels.names
        passed = describe(subgraph.run.flat, [viewed(subgraph.boundary[-1])])
        moved = describe(subgraph.run.flat, late.nodes)
        message = (
            f"the order differs: {moved} comes before {passed} in {names[early.side]} and after it "
            f"in {names[late.side]}"
        )
        places = Place.of(early.nodes[0]), Place.of(late.nodes[0])
        return Finding.sided("structure", message, early.side, *places)


def _without_auxiliary_ops(divergence: Divergence, steps: Steps) -> Steps:
    """Ops on the data, if there are any, and not those that make their masks and positions."""
    ours, theirs = (
        [x for x in nodes if x in run.flat.activations]
        for run, nodes in zip(divergence.runs, steps.extra, strict=True)
    )
    return attrs.evolve(steps, extra=(ours, theirs)) if ours or theirs else steps


def _with_their_tables(subgraph: Subgraph, nodes: list[Node]) -> list[Node]:
    """With the layers that feed these ops and take no input, such as a position embedding."""
    flat = subgraph.run.flat
    tables = [
        node
        for node in subgraph.nodes
        if node not in flat.input_dependent
        and not flat.weight_only.isdisjoint(node.all_input_nodes)
        and any(flat.leads_to(node, user) for user in nodes)
    ]
    return list(dict.fromkeys([*tables, *nodes]))


def _given_operands(node: Node) -> dict[str, Any]:
    names = node.target.signature.parameters if hasattr(node.target, "signature") else ()
    return {name: x for name, x in zip(names, node.args, strict=False) if x is not None}


class Sizes:
    """Words a change of width, and remembers its ratio to know the layers that inherit it."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._ratios: set[float] = set()

    def finding(self, divergence: Divergence) -> Finding | None:
        layers = divergence.layers
        if layers is None or layers[0].key == layers[1].key:
            return None
        heads = {layer.head.target for layer in layers}
        if layers[0].kind == "recurrent" and len(heads) > 1:
            return None
        widths, inherited = [_width(layer) for layer in layers], is_inherited(divergence)
        ratio = widths[1] / max(widths[0], 1)
        is_old = inherited and (ratio in self._ratios or layers[0].kind == "vector")
        if ratio != 1 and not is_old:
            self._ratios.add(ratio)
            subject = (
                "hidden_size" if layers[0].kind == "recurrent" else "the number of output features"
            )
            message = self._labels.contrast(subject, *widths)
        elif inherited or heads <= {ops.conv, ops.conv_transpose}:
            return None
        else:
            shapes = [list(layer.main_slot.shape) for layer in layers]
            message = self._labels.contrast("the weight's shape", *shapes)
        return Finding("attribute", message, *(Place.of(layer.head) for layer in layers))


def is_inherited(divergence: Divergence) -> bool:
    """Whether its layers were traced on tensors of different sizes, after an earlier fault."""
    if divergence.layers is None or not divergence.layers[0].is_layer:
        return False
    sizes = [
        [size_of(x) for x in layer.head.all_input_nodes if x in subgraph.run.flat.input_dependent][
            :1
        ]
        for subgraph, layer in zip(divergence.subgraphs, divergence.layers, strict=True)
    ]
    return sizes[0] != sizes[1]


def _width(layer: Anchor) -> int:
    slot = layer.main_slot
    if layer.kind == "recurrent":
        return shape_of(layer.head.args[1])[-1]
    if layer.head.target is ops.conv_transpose:
        return shape_of(layer.head)[1]
    if layer.kind == "vector" or not slot.shape:
        return slot.size
    return slot.shape[-1 if layer.kind == "table" else 0]
