"""Time per run beside the peers, and time to compile beside stock TVM's route."""

from __future__ import annotations

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

import crossfx
from benchmarks import runners
from benchmarks.measuring import in_fresh_process, median_seconds, timed
from benchmarks.models import MAIN, MODELS, OTHERS, WIDER
from benchmarks.peak import Work
from benchmarks.tables import Options, Row, Table

_OURS, _PEERS = "crossfx", ("ONNX Runtime", "OpenVINO", "Paddle Inference")


def main_models(options: Options) -> Iterator[Table]:
    """Latency beside the other runtimes, and eager Torch and Paddle."""
    yield from _latency_tables(MAIN, options)


def other_models(options: Options) -> Iterator[Table]:
    """Latency of other kinds of network, beside the other runtimes."""
    yield from _latency_tables(OTHERS, options)


def wider_work(options: Options) -> Iterator[Table]:
    """Latency of speech, video, OCR, detection and a tiny model, beside the other runtimes."""
    yield from _latency_tables(WIDER, options)


def stock_route(options: Options) -> Iterator[Table]:
    """Compile time and latency beside stock TVM."""
    rows = [in_fresh_process(_beside_stock, name) for name in options.chosen(MAIN)]
    yield Table("Seconds from a model to a callable, and milliseconds for a run at batch 1", rows)


def _latency_tables(names: Iterable[str], options: Options) -> Iterator[Table]:
    results = {name: in_fresh_process(_latencies, name, options) for name in options.chosen(names)}
    for batch, threads in itertools.product(options.batches, options.threads):
        rows = [{"model": name, **result[batch, threads]} for name, result in results.items()]
        yield Table(f"Milliseconds at batch {batch} on {threads} thread{'s' * (threads > 1)}", rows)


def _latencies(name: str, options: Options) -> dict[tuple[int, int], Row]:
    model, results = MODELS[name], {}
    networks = {framework: model.build(framework) for framework in model.builders}
    network = networks[model.framework]
    for batch in options.batches:
        example, x = model.sample(batch), model.sample(batch, seed=2)
        expected = runners.eager(network, model.framework, max(options.threads))(x)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            traced = runners.traced(network, example)
            crossfx.compile(traced, check=False).export(library)
            peers = _peers(network, model.framework, example, Path(folder))
            for threads in options.threads:
                routes = {_OURS: crossfx.load(library, threads=threads)}
                routes |= {peer: open_on(threads) for peer, open_on in peers.items()}
                for route, run in routes.items():
                    runners.check(f"{name} by {route}", run(x), expected)
                for framework, twin in networks.items() if name in MAIN else ():
                    routes[framework.title()] = runners.eager(twin, framework, threads)
                row = _timings(routes, x, options.seconds)
                share = Work.of(traced).share_of_peak(row[_OURS] / 1e3, threads)
                results[batch, threads] = row | {"peak": share}
    return results


def _peers(
    network: object, framework: str, example: np.ndarray, folder: Path
) -> dict[str, Callable[[int], runners.Runner]]:
    """For each peer that takes the model, what loads it for a number of threads."""
    peers: dict[str, Callable[[int], runners.Runner]] = {}
    if isinstance(network, Path):  # paddle2onnx fails on these files, and OpenVINO reads them.
        source = network
    else:
        source = runners.export_onnx(network, framework, example, folder)
        peers["ONNX Runtime"] = functools.partial(runners.onnx_runtime, source)
    peers["OpenVINO"] = functools.partial(runners.openvino, source, example)
    if framework == "paddle":
        program = runners.paddle_program(network, example, folder)
        peers["Paddle Inference"] = functools.partial(runners.paddle_inference, program)
    return peers


def _timings(routes: dict[str, runners.Runner], x: np.ndarray, seconds: float) -> Row:
    calls = {route: functools.partial(run, x) for route, run in routes.items()}
    times = {route: 1e3 * time for route, time in median_seconds(calls, seconds).items()}
    peers = {peer: times.pop(peer, None) for peer in _PEERS}
    ours, fastest = times.pop(_OURS), min(filter(None, peers.values()))
    return {_OURS: ours, **peers, "ratio": ours / fastest, **times}


def _beside_stock(name: str) -> Row:
    """Stock TVM's kernels use one thread and take seconds, so each route is run just once."""
    model = MODELS[name]
    network, example, x = model.build(), model.sample(1), model.sample(1, seed=2)
    expected = runners.eager(network, model.framework, 1)(x)
    compiled, ours = timed(
        lambda: crossfx.compile(crossfx.trace(network, example), threads=1, check=False)
    )
    runners.check(name, compiled(x), expected)
    row: Row = {"model": name, "crossfx": ours, "stock TVM": None, "ratio": None}
    row |= {"crossfx run": 1e3 * timed(lambda: compiled(x))[1], "stock TVM run": "fails"}
    try:
        with tempfile.TemporaryDirectory() as folder:
            route = functools.partial(runners.stock_tvm, network, model.framework, example)
            run, theirs = timed(lambda: route(Path(folder)))
        result, seconds = timed(lambda: run(x))
        runners.check(f"{name} by stock TVM", result, expected)
    except Exception as error:  # The importers refuse models with errors of any class.
        print(f"Stock TVM fails on {name}: {str(error)[:200]}")
        return row
    return row | {"stock TVM": theirs, "ratio": ours / theirs, "stock TVM run": 1e3 * seconds}
