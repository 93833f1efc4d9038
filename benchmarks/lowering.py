"""What it costs to trace and to lower: beside other routes, at depth, and without weights."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import crossfx
from benchmarks import runners
from benchmarks.measuring import in_fresh_process, peak_memory, timed
from benchmarks.models import MODELS, STACK_WIDTH, residual_stack, tensor_of
from benchmarks.tables import Options, Row, Table

_FRAMEWORKS = ("torch", "paddle")
_ROUNDS = 5
_LAYERS = (500, 5000)
_LLAMA_7B = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "use_cache": False,
}


def beside_importers(options: Options) -> Iterator[Table]:
    """Time from a model to Relax beside TVM's importers, and to trace beside to_static."""
    lowering, tracing = [], []
    for name in options.chosen(["resnet50", "mobilenet_v3_small"]):
        for framework in _FRAMEWORKS:
            row = _compared(name, framework, _to_relax, _by_importer, "TVM's importer")
            lowering.append({"model": name, "framework": framework, **row})
        tracing.append(
            {"model": name, **_compared(name, "paddle", crossfx.trace, _to_static, "to_static")}
        )
    yield Table("Seconds from a model to a Relax module", lowering)
    yield Table("Seconds to trace a Paddle model", tracing)


def at_depth(options: Options) -> Iterator[Table]:
    """Time and memory to trace and lower ten times the layers."""
    rows = []
    for framework in options.chosen(_FRAMEWORKS):
        small, large = (in_fresh_process(_deep, framework, layers) for layers in _LAYERS)
        for cost in small:
            row: Row = {"framework": framework, "measure": cost}
            row |= {
                f"{n} layers": run[cost] for n, run in zip(_LAYERS, (small, large), strict=True)
            }
            rows.append(row | {"growth": large[cost] / small[cost]})
    yield Table("Tracing and lowering a deep model", rows)


def without_weights(options: Options) -> Iterator[Table]:
    """Time and memory to trace and lower a Llama of 7 billion parameters that has no data."""
    rows = [in_fresh_process(_llama, framework) for framework in options.chosen(_FRAMEWORKS)]
    yield Table("Tracing and lowering Llama 7B with no weights, at 128 tokens", rows)


def _compared(
    name: str, framework: str, ours: Callable[..., Any], theirs: Callable[..., Any], peer: str
) -> Row:
    rounds = [
        [in_fresh_process(_seconds, route, name, framework) for route in (ours, theirs)]
        for _ in range(_ROUNDS)
    ]
    times = np.min(rounds, axis=0).tolist()
    return {"crossfx": times[0], peer: times[1], "ratio": times[0] / times[1]}


def _seconds(route: Callable[..., Any], name: str, framework: str) -> float:
    """A small model goes first, so that no route is charged for its imports."""
    route(residual_stack(framework, 1), tensor_of(np.ones((1, STACK_WIDTH), "float32"), framework))
    model = MODELS[name]
    network, x = model.build(framework), tensor_of(model.sample(1), framework)
    return timed(lambda: route(network, x))[1]


def _to_relax(network: Any, x: Any) -> Any:
    return crossfx.to_relax(crossfx.trace(network, x))


def _by_importer(network: Any, x: Any) -> Any:
    framework = type(x).__module__.partition(".")[0]
    with tempfile.TemporaryDirectory() as folder:
        return runners.stock_relax(network, framework, x.numpy(), Path(folder))


def _to_static(network: Any, x: Any) -> Any:
    import paddle

    spec = paddle.static.InputSpec.from_tensor(x, "x")
    return paddle.jit.to_static(network, [spec], full_graph=True).forward.concrete_program


def _deep(framework: str, layers: int) -> dict[str, float]:
    x = np.ones((1, STACK_WIDTH), "float32")
    _to_relax(residual_stack(framework, 1), x)
    return _costs(residual_stack(framework, layers), x, params="constants")


def _llama(framework: str) -> Row:
    _to_relax(residual_stack(framework, 1), np.ones((1, STACK_WIDTH), "float32"))
    if framework == "torch":
        import torch
        import transformers

        with torch.device("meta"):
            network = transformers.LlamaForCausalLM(transformers.LlamaConfig(**_LLAMA_7B))
    else:
        from tests.support import paddle_zoo

        network = paddle_zoo.llama_without_weights(**_LLAMA_7B)
    network.eval()
    billions = sum(np.prod(parameter.shape) for parameter in network.parameters()) / 1e9
    costs = _costs(network, crossfx.TensorSpec((1, 128), "int64"), params="inputs")
    return {"framework": framework, "billion parameters": float(billions), **costs}


def _costs(network: Any, x: Any, params: Any) -> dict[str, float]:
    with peak_memory() as growth:
        start = time.thread_time()
        traced = crossfx.trace(network, x)
        crossfx.to_relax(traced, params=params)
        seconds = time.thread_time() - start
    return {"nodes": len(traced.graph.nodes), "CPU seconds": seconds, "megabytes": growth.megabytes}
