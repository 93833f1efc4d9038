"""The version of the op set that a saved graph is written in, and the way up from earlier ones.

A file names ops and their attributes. An op, or an attribute with a default, can be added freely.
Before one is renamed, removed or given another meaning, append an upgrade here.
"""

from __future__ import annotations

from collections.abc import Callable

from crossfx.errors import FileFormatError
from crossfx.ir import dims
from crossfx.ir.nest import Nest
from crossfx.storage.values import Codec

# A graph as JSON, from `graph_codec.encode_graph`.
Document = dict[str, Nest]


def _forbid_empty_axes(document: Document) -> None:
    """Version 1 took each named size to be at least 1, without a guard to say so."""
    codec = Codec()
    guards = {dims.Condition(0, "<", dims.symbol(name)): "" for name in document["examples"]}
    document["guards"] = codec.encode(guards | codec.decode(document["guards"]))


# Each rewrites a document in place for the next version. The first takes version 1.
UPGRADES: list[Callable[[Document], None]] = [_forbid_empty_axes]


def current_version() -> int:
    return len(UPGRADES) + 1


def upgrade(document: Document) -> None:
    """Bring a document up to the current version. One that names no version is of the first."""
    version = document.get("opset", 1)
    if not 1 <= version <= current_version():
        raise FileFormatError(
            f"the graph uses op set {version}, and this crossfx reads up to {current_version()}. "
            "Upgrade crossfx."
        )
    for step in UPGRADES[version - 1 :]:
        step(document)
