"""Warns of dropout that a port lacks, since the model's own code switches it off in eval mode."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from crossfx.api.tracing import Traced, capture_of
from crossfx.comparison.report.findings import listed
from crossfx.frontends.common.protocol import Capture
from crossfx.ir import ops
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.node import Node
from crossfx.porting.selection.matches import Match

_RATE = re.compile(r"p|\w*drop\w*")


def lost_dropout(traced: Traced, graph: CanonicalGraph, live: Mapping[Node, Match]) -> list[str]:
    """A warning if a layer has a rate of dropout that the port has nowhere in it."""
    capture = capture_of(traced)
    if capture is None:
        return []
    attention = {(node.module_path, it.attributes.get("dropout")) for node, it in live.items()}
    dropouts = (node for node in graph.walk() if node.target is ops.dropout)
    kept = attention | {(node.module_path, node.kwargs["rate"]) for node in dropouts}

    def is_kept(path: str, rate: float) -> bool:
        """An attention takes its rate from a Dropout of its own, which it never calls."""
        inside = (r for at, r in kept if f"{at}.".startswith(f"{path}." if path else ""))
        return rate in inside or (path.rpartition(".")[0], rate) in attention

    lost = [
        f"{path or 'the model'} ({type(layer).__name__}, {rate:.2g})"
        for path, layer, rate in rates_of_layers(capture)
        if not is_kept(path, rate)
    ]
    message = (
        f"the port lacks what {listed(lost, 3)} may drop in training, since a trace in eval mode "
        "does not show it. Add it by hand if you train the port."
    )
    return [message] if lost else []


def rates_of_layers(capture: Capture) -> Iterator[tuple[str, object, float]]:
    for path, layer in capture.named_layers():
        for name, value in vars(layer).items():
            is_dropping = name != "p" or re.search("Drop|Stochastic", type(layer).__name__)
            if _RATE.fullmatch(name) and is_dropping and isinstance(value, float) and 0 < value < 1:
                yield path, layer, value
