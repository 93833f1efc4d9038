"""Where to point when one model has nothing at the spot, or a weight belongs to an inner layer."""

from __future__ import annotations

import attrs

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.graph.flat import viewed
from crossfx.comparison.locate.divergence import Subgraph
from crossfx.comparison.report.findings import Place
from crossfx.ir.node import Node
from crossfx.ir.source import path_parts, shared_depth

_STEM = 7


def counterpart(missing: Node, ours: Subgraph, theirs: Subgraph, path: str = "") -> Place | None:
    """Where the other model would have the op that only ours has, or its module at `path`.

    That is a call of the same name that does nothing, as dropout does, or an Identity. Or else it
    is beside the neighbour that is closest to it in our model, and as many modules further up.
    """
    stems = (Place.of(missing).label.lower()[:_STEM] or "identity", "identity")
    for place in theirs.run.flat.idle.get(viewed(theirs.end), ()):
        if place.label.lower().startswith(stems):
            return place
    before = [viewed(subgraph.boundary[-1]) for subgraph in (ours, theirs) if subgraph.boundary]
    after = list(filter(None, map(_next_step, (ours, theirs))))
    neighbours = [x for x in (before, after) if len(x) == 2 and x[0].origins and x[1].origins]
    if not neighbours:
        return None
    path = path or missing.module_path
    near, far = max(neighbours, key=lambda pair: shared_depth(path, pair[0].module_path))
    levels = len(path_parts(near.module_path)) - shared_depth(path, near.module_path)
    kept = path_parts(far.module_path)
    return Place(".".join(kept[: max(len(kept) - levels, 0)]), far.source)


def place_of_layer(layer: Anchor) -> Place:
    """The module that holds its weights, if that lies inside the one that uses them."""
    place = Place.of(layer.head)
    owners = {name.rpartition(".")[0] for name in layer.names}
    if len(owners) == 1 and layer.kind != "opaque":
        (owner,) = owners
        if path_parts(owner)[: len(path_parts(place.module_path))] == path_parts(place.module_path):
            return attrs.evolve(place, module_path=owner)
    return place


def _next_step(subgraph: Subgraph) -> Node | None:
    """What takes the region's result, or the result itself if it is a layer's."""
    return next(iter(subgraph.run.flat.users(subgraph.end)), None)
