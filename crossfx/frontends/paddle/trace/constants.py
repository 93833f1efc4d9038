"""Gives real data to the constants that a Paddle model has cached while it was traced."""

from __future__ import annotations

import attrs
import numpy as np

from crossfx.frontends.common.fingerprint import ancestors
from crossfx.frontends.common.leftovers import replace_leftovers
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.trace.proxies import TensorProxy
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.evaluate import Evaluator
from crossfx.ir.canonical.graph import Opaque, Weight
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node


def realise_constants(survivors: list[TensorProxy], builder: Builder) -> None:
    """Paddle takes no stand-in outside a trace, so each holder gets a real tensor instead.

    One that depends on the inputs has no value, and stays to say so when it is used.
    """
    with builder:
        nodes = {id(proxy): proxy.symbolic.read().node for proxy in survivors}
    graph, needs = builder.graph, {key: ancestors(node, (), {}) for key, node in nodes.items()}

    def is_known(node: Node) -> bool:
        if node.op == "get_attr":
            return graph.weights[node.target].load is not None
        return node.op != "placeholder" and not isinstance(node.target, Opaque)

    def real(proxy: object) -> object:
        evaluator = _Ancestors(set(needs[id(proxy)]), graph.shapes.examples)
        values = evaluator.values(graph, [np.empty(0)] * len(graph.inputs))
        return bridge.from_numpy(np.array(values[nodes[id(proxy)]]))

    constants: list[object] = [p for p in survivors if all(map(is_known, needs[id(p)]))]
    survivors.clear()
    replace_leftovers(constants, real)


@attrs.frozen
class _Ancestors(Evaluator[np.ndarray]):
    """Computes only the `needed` nodes of a graph, at the given sizes."""

    needed: set[Node]
    sizes: dict[str, int]

    def weight(self, node: Node, weight: Weight) -> np.ndarray:
        return weight.array() if node in self.needed else np.empty(0)

    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if node not in self.needed:
            return node.spec
        return reference.evaluate(node.target, *fix_sizes((args, dict(node.kwargs)), self.sizes))
