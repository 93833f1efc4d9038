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
_LLAMA = {
    "num_hidden_layers": 8,
    "hidden_size": 256,
    "intermediate_size": 688,
    "max_position_embeddings": 32,
    "initializer_range": 0.05,
}
_LLAMA_FAULTS: dict[str, dict[str, object]] = {
    "none": {},
    "rope_theta": {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
    "epsilon": {"rms_norm_eps": 1e-3},
    "activation": {"hidden_act": "gelu"},
}


def of_ports(options: Options) -> Iterator[Table]:
    """Time and memory to compare real pairs, and time to align ten times the nodes."""
    rows = [in_fresh_process(_pair, case) for case in options.chosen(["correct", "broken"])]
    yield Table("Comparing torchvision's resnet50 with paddle.vision's, at 1x3x224x224", rows)
    rows = [in_fresh_process(_llamas, fault) for fault in options.chosen(list(_LLAMA_FAULTS))]
    ratios = [{"over the first": row["CPU seconds"] / rows[0]["CPU seconds"]} for row in rows]
    title = "Comparing transformers' Llama with PaddleNLP's: 8 layers of width 256, 2x32 tokens"
    yield Table(title, [a | b for a, b in zip(rows, ratios, strict=True)])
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


def _llamas(fault: str) -> Row:
    from tests.comparison.real_pairs import PAIRS, VOCABULARY

    *models, _ = PAIRS["llama"](_LLAMA | _LLAMA_FAULTS[fault], _LLAMA)
    for model in models:
        model.eval()
    ids = np.random.default_rng(0).integers(3, VOCABULARY, (2, 32))
    start = time.process_time()
    report = crossfx.compare(models[0], models[1], (ids, np.ones_like(ids)), weights="copy")
    if report.ok != (fault == "none"):
        raise RuntimeError(f"the pair with the fault {fault!r} was misjudged: {report}")
    return {"fault": fault, "CPU seconds": time.process_time() - start}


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
