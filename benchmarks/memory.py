"""Peak memory while running."""

from __future__ import annotations

import importlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np

import crossfx
from benchmarks import runners
from benchmarks.measuring import in_bare_process, in_fresh_process, peak_memory
from benchmarks.models import ATTENTION, MAIN, MODELS, WIDER
from benchmarks.tables import Options, Row, Table

_RUNS = 3
_LENGTHS = (2048, 4096, 8192)


def while_running(options: Options) -> Iterator[Table]:
    """Peak memory of loading and running an exported model, beside ONNX Runtime."""
    names = [*MAIN, *(name for name in WIDER if MODELS[name].framework == "torch")]
    rows = [
        {"model": name, "batch": batch} | _beside_peer(name, MODELS[name].shape, batch)
        for name in options.chosen(names)
        for batch in options.batches
    ]
    yield Table("Peak megabytes above the imports, to load a model and run it", rows)


def of_attention(options: Options) -> Iterator[Table]:
    """Peak memory of attention as its length grows, beside ONNX Runtime."""
    rows = [
        {"model": name, "length": length} | _beside_peer(name, (length, MODELS[name].shape[1]), 1)
        for name in options.chosen(ATTENTION)
        for length in _LENGTHS
    ]
    yield Table("Peak megabytes above the imports, for one layer of attention", rows)


def _beside_peer(name: str, shape: tuple[int, ...], batch: int) -> Row:
    x = attrs.evolve(MODELS[name], shape=shape).sample(batch)
    with tempfile.TemporaryDirectory() as folder:
        paths = in_fresh_process(_export, name, x, Path(folder))
        ours, theirs = (in_bare_process(_megabytes, path, x) for path in paths)
    return {"crossfx": ours, "ONNX Runtime": theirs, "ratio": ours / theirs}


def _export(name: str, example: np.ndarray, folder: Path) -> tuple[Path, Path]:
    model = MODELS[name]
    network, library = model.build(), folder / "model.so"
    runners.compile_model(network, example).export(library)
    return library, runners.export_onnx(network, model.framework, example, folder)


def _megabytes(path: Path, x: np.ndarray) -> float:
    is_onnx = path.suffix == ".onnx"
    sys.modules["torch"] = None  # type: ignore[assignment]  # TVM would import it for nothing.
    importlib.import_module("onnxruntime" if is_onnx else "crossfx.backends.relax")
    with peak_memory() as growth:
        run = runners.onnx_runtime(path, 1) if is_onnx else crossfx.load(path, threads=1)
        for _ in range(_RUNS):
            run(x)
    return growth.megabytes
