"""What symbolic dims cost at run time."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import attrs

import crossfx
from benchmarks import runners
from benchmarks.measuring import in_fresh_process, median_seconds
from benchmarks.models import MODELS
from benchmarks.tables import Options, Row, Table

# For each model: its symbolic axes, and the shapes at which it is run.
_CASES = {
    "resnet18": ({0: "batch"}, [(1, 3, 224, 224), (3, 3, 224, 224)]),
    "bert_medium": ({0: "batch", 1: "length"}, [(1, 16), (3, 77)]),
    "llama_small": ({0: "batch", 1: "length"}, [(1, 1), (3, 77)]),
    "pp_ocrv5_rec": ({3: "width"}, [(1, 3, 48, 64), (1, 3, 48, 500)]),
    "lraspp": ({2: "height", 3: "width"}, [(1, 3, 97, 75), (1, 3, 384, 512)]),
}


def beside_static(options: Options) -> Iterator[Table]:
    """Latency of one compile for every size, beside a compile for each."""
    rows = [
        row for name in options.chosen(_CASES) for row in in_fresh_process(_rows, name, options)
    ]
    yield Table(
        f"Milliseconds with symbolic and with fixed sizes, threads={max(options.threads)}", rows
    )


def _rows(name: str, options: Options) -> list[Row]:
    model, (axes, shapes), rows = MODELS[name], _CASES[name], []
    network, threads = model.build(), max(options.threads)
    traced = crossfx.trace(network, model.sample(2 if 0 in axes else 1), dynamic={0: axes})
    symbolic = crossfx.compile(traced, threads=threads)
    for batch, *shape in shapes:
        x = attrs.evolve(model, shape=tuple(shape)).sample(batch, seed=2)
        fixed = crossfx.compile(crossfx.trace(network, x), threads=threads)
        runners.check(name, symbolic(x), runners.eager(network, model.framework, threads)(x))
        calls = {"symbolic": functools.partial(symbolic, x), "fixed": functools.partial(fixed, x)}
        times = {key: 1e3 * time for key, time in median_seconds(calls, options.seconds).items()}
        row = {
            "model": name,
            "varies": ", ".join(axes.values()),
            "input": "x".join(map(str, x.shape)),
        }
        rows.append(row | times | {"ratio": times["symbolic"] / times["fixed"]})
    return rows
