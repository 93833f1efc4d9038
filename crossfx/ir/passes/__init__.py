"""Optimisations of the canonical graph that suit any backend. Origins carry through them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.op import Composite, HigherOrder, Op
from crossfx.ir.canonical.rewrite import inline, rewrite
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.passes import constants
from crossfx.ir.passes.branches import merge_branches
from crossfx.ir.passes.duplicates import SeenCalls
from crossfx.ir.passes.scales import fold_scales

__all__ = ["fold_scales", "merge_branches", "simplify"]


def simplify(
    graph: CanonicalGraph, redefine: Callable[[Node], Op | None] = lambda node: None
) -> CanonicalGraph:
    """Expand composites, compute what depends on weights alone, and merge equal calls.

    `redefine` may name a composite to expand in place of a node's own op. All this is one sweep,
    so each step profits from the others at once; dead code goes at its end.
    """
    seen = SeenCalls()

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Any:
        if not isinstance(node.target, Op) or isinstance(node.target, HigherOrder):
            return None
        op = redefine(node) or node.target
        if isinstance(op, Composite):
            return inline(op, args, kwargs, visit)

        def make() -> Any:
            folded = constants.fold(node, args, kwargs)
            return Builder.current().emit(op, args, kwargs, node.spec) if folded is None else folded

        return seen.first_of(op, args, kwargs, make)

    return rewrite(graph, visit)
