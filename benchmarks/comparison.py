"""What `compare` costs: on a real pair, and to align ever deeper models."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np

import crossfx
from benchmarks.measuring import in_fresh_process, peak_memory, resident_megabytes, timed
from benchmarks.models import MODELS, STACK_WIDTH, residual_stack
from benchmarks.tables import Options, Row, Table
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.example import Example
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both

_FRAMEWORKS = ("torch", "paddle")
_LAYERS = (100, 1000)


def of_ports(options: Options) -> Iterator[Table]:
    """Time and memory to compare the two resnet50s, and time to align ten times the nodes."""
    rows = [in_fresh_process(_pair, case) for case in options.chosen(["correct", "broken"])]
    yield Table("Comparing torchvision's resnet50 with paddle.vision's, at 1x3x224x224", rows)
    rows = [in_fresh_process(_alignment, layers) for layers in _LAYERS]
    growths = [{"growth": row["CPU seconds"] / rows[0]["CPU seconds"]} for row in rows]
    yield Table("Aligning two deep models", [a | b for a, b in zip(rows, growths, strict=True)])


def _pair(case: str) -> Row:
    model = MODELS["resnet50"]
    (original, port), x = map(model.build, _FRAMEWORKS), model.sample(1)
    crossfx.transfer_weights(original, port, x)
    if case == "broken":
        port.layer2[1].bn1._epsilon = 1e-3
    floor = resident_megabytes()
    with peak_memory() as growth:
        report, seconds = timed(lambda: crossfx.compare(original, port, x))
    if len(report.findings) != (case == "broken"):
        raise RuntimeError(f"the {case} port was misjudged: {report}")
    return {"port": case, "seconds": seconds, "peak megabytes": floor + growth.megabytes}


def _alignment(layers: int) -> Row:
    models = [residual_stack(framework, layers) for framework in _FRAMEWORKS]
    example = Example.of(np.ones((1, STACK_WIDTH), "float32"), models)
    left, right = (BoundModel(model, example, "benchmarked") for model in models)
    start = time.thread_time()
    alignment = ModelPair.of(Both(left, right), Both(*_FRAMEWORKS), None, Progress(False)).align()
    seconds = time.thread_time() - start
    if len(alignment.layer_pairs) != 3 * layers:
        raise RuntimeError(f"only {len(alignment.layer_pairs)} layers were paired.")
    return {"nodes": len(left.graph.nodes), "CPU seconds": seconds}
