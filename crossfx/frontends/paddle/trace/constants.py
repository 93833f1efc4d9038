"""Gives real data to the constants that a Paddle model has cached while it was traced."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import attrs
import numpy as np

from crossfx.errors import CrossfxError
from crossfx.frontends.common.fingerprint import ancestors
from crossfx.frontends.common.leftovers import replace_leftovers
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.trace.proxies import TensorProxy
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.evaluate import Evaluator
from crossfx.ir.canonical.graph import Opaque, Weight, sizes_bound_by
from crossfx.ir.canonical.op import Op
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.graph import subgraphs
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of


def realise_constants(survivors: Mapping[int, TensorProxy], builder: Builder) -> None:
    """Paddle takes no stand-in outside a trace, so each holder of one gets a real tensor instead.

    One that depends on the inputs has no value, and stays to say so when it is used.
    """
    graph, nodes = builder.graph, {}
    for key in list(survivors):
        # A tensor may be gone by now, or lost to a write through a possible alias.
        with builder, contextlib.suppress(KeyError, CrossfxError):
            nodes[key] = survivors[key].symbolic.read().node

    def is_known(node: Node) -> bool:
        if node.op == "get_attr":
            return graph.weight_of(node).load is not None
        is_call = node.op == "call_function" and not isinstance(node.target, Opaque)
        return is_call and node.graph is graph and not subgraphs(node) and not sizes_bound_by(node)

    def real(proxy: object) -> object:
        node = nodes[id(proxy)]
        evaluator = _Ancestors(set(ancestors(node, (), {})), graph.shapes.examples)
        values = evaluator.values(graph, [np.empty(0)] * len(graph.inputs))
        return bridge.from_numpy(np.array(values[node]))

    constant = [key for key, node in nodes.items() if all(map(is_known, ancestors(node, (), {})))]
    replace_leftovers([survivors[key] for key in constant if key in survivors], real)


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
        return reference.evaluate(target_of(node, Op), *fix_sizes((args, kwargs), self.sizes))
