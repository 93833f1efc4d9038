"""What `port` costs, its proof included."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator

import crossfx
from benchmarks.measuring import in_fresh_process
from benchmarks.models import MODELS
from benchmarks.tables import Options, Row, Table
from crossfx.porting.generator import generate
from crossfx.porting.targets import TARGETS
from crossfx.runtime import frameworks

_DIRECTIONS = {"torch": "paddle", "paddle": "torch"}


def both_ways(options: Options) -> Iterator[Table]:
    """Time to port resnet50 and prove it, beside the time of one eager training step."""
    rows = [in_fresh_process(_port, source) for source in options.chosen(_DIRECTIONS)]
    yield Table("Porting resnet50 at 1x3x224x224, in CPU seconds", rows)


def _port(source: str) -> Row:
    model, x, to = (
        MODELS["resnet50"].build(source),
        MODELS["resnet50"].sample(1),
        _DIRECTIONS[source],
    )
    frameworks.named(to)
    traced = crossfx.trace(model, x)
    clock = [time.process_time()]
    ported = crossfx.port(traced, to)
    clock.append(time.process_time())
    generate(traced.canonical, TARGETS[to])
    clock.append(time.process_time())
    model(frameworks.named(source).from_numpy(x)).sum().backward()
    clock.append(time.process_time())
    if not ported.report:
        raise RuntimeError(f"the port was not proved: {ported.report}")
    whole, writing, step = (later - earlier for earlier, later in itertools.pairwise(clock))
    return {
        "from": source,
        "lines": len(ported.source.splitlines()),
        "port and proof": whole,
        "of which writing": writing,
        "one eager step": step,
    }
