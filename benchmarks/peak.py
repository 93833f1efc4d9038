"""What one core can do at most, and how near to that a model comes."""

from __future__ import annotations

import functools
import timeit

import attrs
import numpy as np

import crossfx
from crossfx.ir.passes.flops import count_flops

# Far more than the last cache holds.
_STREAMED_BYTES = 2**28


@attrs.frozen
class Work:
    """The least that a run must do: its arithmetic, and one read of each weight but the tables."""

    flops: int
    weight_bytes: int

    @classmethod
    def of(cls, traced: crossfx.Traced) -> Work:
        graph = traced.canonical
        flops = sum(count for count in count_flops(graph).values() if isinstance(count, int))
        read_whole = [
            graph.weights[node.target]
            for node in graph.nodes
            if node.op == "get_attr" and any(str(user.target) != "embedding" for user in node.users)
        ]
        return cls(flops, sum(weight.array().nbytes for weight in read_whole))

    def share_of_peak(self, seconds: float, threads: int) -> str:
        """Of arithmetic or of bandwidth, whichever it is nearer to. Winograd can pass 100%."""
        arithmetic, bandwidth = _peaks()
        shares = {
            "arithmetic": self.flops / (arithmetic * threads * seconds),
            "bandwidth": self.weight_bytes / (bandwidth * threads * seconds),
        }
        limit = max(shares, key=shares.__getitem__)
        return f"{shares[limit]:.0%} of {limit}"


@functools.cache
def _peaks() -> tuple[float, float]:
    """Operations and bytes a second: of a product within the cache, and of one that streams."""
    import torch

    def seconds_for(rows: int, depth: int, columns: int, runs: int) -> float:
        x, layer = np.ones((rows, depth), "float32"), torch.nn.Linear(depth, columns)
        run = crossfx.compile(crossfx.trace(layer, x), threads=1)
        return min(timeit.repeat(lambda: run(x), number=1, repeat=runs))

    streamed = seconds_for(1, 4096, _STREAMED_BYTES // (4 * 4096), runs=10)
    return 2 * 480 * 1024 * 512 / seconds_for(480, 1024, 512, runs=200), _STREAMED_BYTES / streamed
