"""Proves a cause: changes it in one model's subgraph, and sees the other's result come out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossfx.comparison.explain.attributes import SettingChange, is_same, settings, with_setting
from crossfx.comparison.explain.wording import by_call
from crossfx.comparison.graph.flat import family
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.divergence import Divergence
from crossfx.comparison.numerics.layouts import find_layout
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import nest
from crossfx.ir.canonical.op import Composite, Family
from crossfx.ir.node import Node

_TRIALS, _CALLS_SKIPPED = 80, 8


class Repairs:
    """Tries changes to one subgraph, to see which makes it give the other's result."""

    def __init__(self, divergence: Divergence, tolerance: Tolerance) -> None:
        self._subgraphs, self._tolerance = divergence.subgraphs, tolerance
        self._bar = max(min(tolerance.loose, divergence.error / 8), tolerance.tight)

    def suffice(self, found: Sequence[SettingChange]) -> bool:
        return any(
            self._works(side, [(c.nodes[side], c.name, c.values[side.other]) for c in found])
            for side in reversed(Side)
        )

    def suffice_without(self, side: Side, neutral: Mapping[Node, np.ndarray]) -> bool:
        """Whether the subgraphs agree once weights that only one has are made to do nothing."""
        return bool(neutral) and self._works(side, [], neutral)

    def suffice_skipping(
        self, side: Side, nodes: Sequence[Node], changes: Sequence[SettingChange] = ()
    ) -> bool:
        """Whether they agree once these ops only pass on an operand, and `changes` are made."""
        edits = [(c.nodes[side], c.name, c.values[side.other]) for c in changes]
        flat = self._subgraphs[side].run.flat
        choices = {
            node: [x for x in node.all_input_nodes if x in flat.activations and x.spec == node.spec]
            for node in nodes
            if node in flat.activations
        }
        return (
            bool(choices)
            and all(choices.values())
            and any(
                self._works(side, edits, skipped={node: x[pick] for node, x in choices.items()})
                for pick in {0, -1 if any(len(x) > 1 for x in choices.values()) else 0}
            )
        )

    def superfluous_call(self, extra: Sequence[Sequence[Node]]) -> tuple[Side, list[Node]] | None:
        """One call that explains everything, if skipping it does. `extra` ops are tried first."""
        trials = [
            (side, nodes)
            for side, subgraph in zip(Side, self._subgraphs, strict=True)
            for nodes in by_call([x for x in subgraph.steps if x in subgraph.run.flat.activations])
        ]
        trials.sort(key=lambda trial: trial[1][0] not in extra[trial[0]])
        return next((x for x in trials[:_CALLS_SKIPPED] if self.suffice_skipping(*x)), None)

    def search(self) -> SettingChange | None:
        """One setting that explains everything, for subgraphs that are spelled differently."""
        shorter_first = sorted(
            (Side.RIGHT, Side.LEFT), key=lambda side: len(self._subgraphs[side].steps)
        )
        trials = (trial for side in shorter_first for trial in self._trials(side))
        for side, node, name, old, new, source in itertools.islice(trials, _TRIALS):
            if self._works(side, [(node, name, new)]):
                return SettingChange(
                    name, Both.sided(side, node, source), Both.sided(side, old, new)
                )
        return None

    def _trials(self, side: Side) -> Iterator[tuple[Side, Node, str, Any, Any, Node]]:
        subgraph, other = self._subgraphs[side], self._subgraphs[side.other]
        offered = {x: node for node in other.steps for x in _numbers_in(other.run, node)}
        for node in subgraph.steps if other.steps else ():
            for name, old in settings(subgraph.run, node).items():
                for new, source in _alternatives(node, name, old, offered, other.steps[-1]):
                    if not is_same(old, new):
                        yield side, node, name, old, new, source

    def _works(
        self,
        side: Side,
        edits: Sequence[tuple[Node, str, Any]],
        given: Mapping[Node, Any] | None = None,
        skipped: Mapping[Node, Node] | None = None,
    ) -> bool:
        subgraph, other = self._subgraphs[side], self._subgraphs[side.other]
        arguments: dict[Node, Any] = {}
        for node, name, value in edits:
            arguments[node] = with_setting(
                subgraph.run, node, arguments.get(node) or node.arguments, name, value
            )
        values = dict(given or {})
        for node in subgraph.nodes:
            if skipped and node in skipped:
                values[node] = values.get(skipped[node], subgraph.run[skipped[node]])
            elif node in arguments or not values.keys().isdisjoint(node.all_input_nodes):
                values[node] = subgraph.run.compute(node, arguments.get(node), values)
        wanted, found = other.run[other.end], values.get(subgraph.end)
        if wanted is None or found is None:
            return False
        return bool(
            find_layout(wanted, found, lambda a, b: self._tolerance.error(a, b) <= self._bar)
        )


def _alternatives(
    node: Node, name: str, old: Any, offered: Mapping[float, Node], fallback: Node
) -> Iterator[tuple[Any, Node]]:
    if isinstance(old, bool):
        yield not old, fallback
    elif name == "correction":
        yield int(not old), fallback
    elif name == "axis" or (name == "axes" and len(old) == 1):
        for axis in range(nest.leaves(node.args, Node)[0].tensor_spec.ndim):
            yield (axis if name == "axis" else (axis,)), fallback
    elif isinstance(old, float):
        yield from offered.items()


def _numbers_in(run: Run, node: Node) -> Iterator[float]:
    """Those of its definition too, where a port that spells it out may have mistyped one."""
    yield from (value for value in settings(run, node).values() if isinstance(value, float))
    if isinstance(node.target, Composite) and family(node) == Family.ACTIVATION:
        specs = nest.map_leaves(lambda used: used.spec, node.args, Node)
        for inner in node.target.definition(specs, node.kwargs).nodes:
            yield from nest.leaves(inner.args, float)
