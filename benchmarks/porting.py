"""What `port` costs, its proof included."""

from __future__ import annotations

import time
from collections.abc import Iterator

import crossfx
from benchmarks.measuring import in_fresh_process, timed
from benchmarks.models import MODELS
from benchmarks.tables import Options, Row, Table
from crossfx.porting.generator import generate
from crossfx.porting.targets import TARGETS
from crossfx.runtime import frameworks

_DIRECTIONS = {"torch": "paddle", "paddle": "torch"}


def both_ways(options: Options) -> Iterator[Table]:
    """Time to port resnet50 and prove it, beside the time of one eager training step."""
    rows = [in_fresh_process(_port, source) for source in options.chosen(_DIRECTIONS)]
    yield Table("Porting resnet50 at 1x3x224x224, in seconds", rows)


def _port(source: str) -> Row:
    model, x = MODELS["resnet50"].build(source), MODELS["resnet50"].sample(1)
    to = _DIRECTIONS[source]
    frameworks.named(to)
    traced, cpu_start = crossfx.trace(model, x), time.process_time()
    ported, whole = timed(lambda: crossfx.port(traced, to))
    cpu_seconds = time.process_time() - cpu_start
    if not ported.report:
        raise RuntimeError(f"the port was not proved: {ported.report}")
    tensor = frameworks.named(source).from_numpy(x)
    return {
        "from": source,
        "lines": len(ported.source.splitlines()),
        "port and proof": whole,
        "CPU time": cpu_seconds,
        "writing alone": timed(lambda: generate(traced.canonical, TARGETS[to]))[1],
        "one eager step": timed(lambda: model(tensor).sum().backward())[1],
    }
