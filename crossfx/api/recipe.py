"""What a compiled model was built from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from crossfx.api.tracing import Traced
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.runtime.extras import load_part

if TYPE_CHECKING:
    from crossfx.backends.relax import Executable

Converters = Mapping[Any, Callable[[Any], Any]]


@attrs.frozen
class Recipe:
    """A trace with the options of `compile`, so that it can be built again with more outputs.

    The graph's weights are live, and `checksums` tell which have changed since.
    """

    traced: Traced
    graph: CanonicalGraph
    target: object
    converters: Converters | None
    threads: int | None
    checksums: Mapping[str, int]

    def build(self, graph: CanonicalGraph) -> Executable:
        return load_part("tvm").build(
            graph, target=self.target, converters=self.converters, threads=self.threads
        )
