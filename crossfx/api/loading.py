"""`load`, for both kinds of file."""

from __future__ import annotations

import os
from typing import Any

from crossfx.api.compiling import Compiled
from crossfx.api.tracing import Traced
from crossfx.runtime.extras import load_part
from crossfx.storage import graph_file, library_file


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Any:
    """A `Traced` from a saved graph, or a `Compiled` from an exported library.

    A saved graph is only data. A library is machine code: load only those that you trust.

    Args:
        threads: For a library, as for `compile`.
    """
    if not library_file.is_library(path):
        return Traced(graph_file.load_graph(path))
    with library_file.open_library(path) as (library, description, interface):
        executable = load_part("tvm").load_library(library, description, threads=threads)
    return Compiled(executable, interface)
