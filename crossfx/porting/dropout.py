"""Dropout that a trace in eval mode does not show, since the model's own code switches it off.

That inside attention is found in a second trace, in training mode. Any other is reported.
"""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping

from crossfx.api.tracing import Traced, capture_of, trace
from crossfx.comparison.report.findings import listed
from crossfx.errors import CrossfxError
from crossfx.frontends.common.protocol import Capture
from crossfx.ir import ops
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.node import Node
from crossfx.porting.examples import Sample

_RATE = re.compile(r"p|\w*drop\w*")
_RATE_POSITION = 4


def attention_rates(traced: Traced, sample: Sample) -> dict[str, float]:
    """For the path of each layer that calls attention, the rate that it passes in training."""
    capture = capture_of(traced)
    paths = {node.module_path for node in sample.graph.walk() if node.target is ops.attention}
    if capture is None or not paths or not any(_rates_of_layers(capture)):
        return {}
    rates = {
        path: rate
        for path, layer, rate in _rates_of_layers(capture)
        if path in paths and type(layer).__name__ == "MultiheadAttention"
    }
    with contextlib.suppress(CrossfxError), capture.preserved(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _, layer in capture.named_layers():
            vars(layer)["training"] = True
        for node in trace(capture.model, sample.inputs).graph.walk():
            if rate := _passed_rate(node):
                rates[node.module_path] = rate
    return rates


def _passed_rate(node: Node) -> float:
    if getattr(node.target, "__name__", "") != "scaled_dot_product_attention":
        return 0.0
    rate = node.kwargs.get("dropout_p", *node.args[_RATE_POSITION:][:1])
    return rate if isinstance(rate, float) and node.kwargs.get("training", True) else 0.0


def losses(traced: Traced, graph: CanonicalGraph, attention: Mapping[str, float]) -> list[str]:
    """A warning if a layer has a rate of dropout that the port has nowhere in it."""
    capture = capture_of(traced)
    if capture is None:
        return []
    kept = [
        *(
            (node.module_path, node.kwargs["rate"])
            for node in graph.walk()
            if node.target is ops.dropout
        ),
        *attention.items(),
    ]

    def is_kept(path: str, rate: float) -> bool:
        """An attention takes its rate from a Dropout of its own, which it never calls."""
        inside = (r for at, r in kept if f"{at}.".startswith(f"{path}." if path else ""))
        return rate in inside or attention.get(path.rpartition(".")[0]) == rate

    lost = [
        f"{path or 'the model'} ({type(layer).__name__}, {rate:.2g})"
        for path, layer, rate in _rates_of_layers(capture)
        if not is_kept(path, rate)
    ]
    message = (
        f"the port lacks what {listed(lost, 3)} may drop in training, since a trace in eval mode "
        "does not show it. Add it by hand if you train the port."
    )
    return [message] if lost else []


def _rates_of_layers(capture: Capture) -> Iterator[tuple[str, object, float]]:
    for path, layer in capture.named_layers():
        for name, value in vars(layer).items():
            is_dropping = name != "p" or re.search("Drop|Stochastic", type(layer).__name__)
            if _RATE.fullmatch(name) and is_dropping and isinstance(value, float) and 0 < value < 1:
                yield path, layer, value
