"""Peak memory while running."""

from __future__ import annotations

import importlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import crossfx
from benchmarks import runners
from benchmarks.measuring import in_bare_process, in_fresh_process, peak_memory
from benchmarks.models import MAIN, MODELS
from benchmarks.tables import Options, Row, Table

_RUNS = 3


def while_running(options: Options) -> Iterator[Table]:
    """Peak memory of loading and running an exported model, beside ONNX Runtime."""
    rows = []
    for name in options.chosen(MAIN):
        for batch in options.batches:
            with tempfile.TemporaryDirectory() as folder:
                paths = in_fresh_process(_export, name, batch, Path(folder))
                x = MODELS[name].sample(batch)
                ours, theirs = (in_bare_process(_megabytes, path, x) for path in paths)
            row: Row = {"model": name, "batch": batch, "crossfx": ours, "ONNX Runtime": theirs}
            rows.append(row | {"ratio": ours / theirs})
    yield Table("Peak megabytes above the imports, to load a model and run it", rows)


def _export(name: str, batch: int, folder: Path) -> tuple[Path, Path]:
    model = MODELS[name]
    network, example, library = model.build(), model.sample(batch), folder / "model.so"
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
