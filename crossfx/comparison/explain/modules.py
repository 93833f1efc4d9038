"""Whole modules that only one model has, such as one block more."""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.locate.divergence import Divergence, Subgraph
from crossfx.comparison.numerics.layouts import find_layout
from crossfx.comparison.numerics.tolerance import Tolerance
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir.node import Node
from crossfx.ir.source import path_parts


def lone_modules(alignment: Alignment) -> Both[set[str]]:
    """The paths of those with several layers, of which none has a partner."""

    def among(anchors: Sequence[Anchor]) -> set[str]:
        layers = [anchor for anchor in anchors if anchor.is_layer]
        counts = collections.Counter(path for x in layers for path in _enclosing(x.head))
        paired = {path for x in layers if x in alignment.partners for path in _enclosing(x.head)}
        return {path for path, count in counts.items() if count > 1} - paired

    return Both(among(alignment.left), among(alignment.right))


def superfluous_modules(
    divergence: Divergence, side: Side, lone: Collection[str], tolerance: Tolerance
) -> dict[str, list[Node]]:
    """The lone modules in one side of a divergence, with their nodes, if skipping them ends it."""
    own, other = divergence.subgraphs[side], divergence.subgraphs[side.other]
    modules = _modules_in(own, lone)
    run = own.run.fork() if modules else own.run
    for nodes in modules.values():
        inside, last = set(nodes), nodes[-1]
        given = (x for node in nodes for x in node.all_input_nodes if x not in inside)
        data = (x for x in given if x in run.flat.activations and x in run.flat.input_dependent)
        first = next((x for x in data if x.spec == last.spec), None)
        if first is None:
            return {}
        run.pin(last, run[first])
    wanted, found = other.run[other.end], run[own.end]
    is_mended = found is not None and find_layout(wanted, found, tolerance.is_close)
    return modules if modules and is_mended else {}


def _modules_in(subgraph: Subgraph, lone: Collection[str]) -> dict[str, list[Node]]:
    """The outermost ones. Their first ops may have matched by chance, and are looked up too."""
    flat = subgraph.run.flat
    outermost = (next((x for x in _enclosing(node) if x in lone), None) for node in subgraph.nodes)
    modules: dict[str, list[Node]] = {path: [] for path in outermost if path}
    for node in flat.in_order(flat.activations & flat.input_dependent) if modules else ():
        for path in modules.keys() & _enclosing(node):
            modules[path].append(node)
    return {path: nodes for path, nodes in modules.items() if nodes}


def _enclosing(node: Node) -> list[str]:
    """The paths of the modules that a node runs in, outermost first."""
    parts = path_parts(node.module_path)
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
