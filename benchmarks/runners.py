"""The routes from a model to something that runs: crossfx's, and those of its peers."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import crossfx
from benchmarks.models import tensor_of

Runner = Callable[[np.ndarray], np.ndarray]

# Of the largest output. The peers differ among themselves by up to a tenth of this.
_TOLERANCE = 1e-3


def check(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= _TOLERANCE:
        raise RuntimeError(f"{name} is off by {error:.1e} of the largest output.")


def traced(network: Any, example: np.ndarray, **options: Any) -> crossfx.Traced:
    return (crossfx.load if isinstance(network, Path) else crossfx.trace)(
        network, example, **options
    )


def compile_model(network: Any, example: np.ndarray, **options: Any) -> crossfx.Compiled:
    return crossfx.compile(traced(network, example, **options), check=False)


def eager(network: Any, framework: str, threads: int) -> Runner:
    if isinstance(network, Path):
        from tests.support import saving

        return saving.predictor(network)
    if framework == "torch":
        import torch

        set_threads, without_gradients = torch.set_num_threads, torch.inference_mode
    else:
        import paddle

        set_threads, without_gradients = paddle.base.core.set_num_threads, paddle.no_grad

    def run(x: np.ndarray) -> np.ndarray:
        set_threads(threads)
        with without_gradients():
            return network(tensor_of(x, framework)).numpy()

    return run


def onnx_session(path: Path, threads: int) -> Callable[..., list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    names = [given.name for given in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def onnx_runtime(path: Path, threads: int) -> Runner:
    run = onnx_session(path, threads)
    return lambda x: run(x)[0]


def openvino(path: Path, example: np.ndarray, threads: int) -> Runner:
    """`path` is an ONNX file or a .pdmodel. It is compiled for the example's size alone."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It sends usage reports.
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(example.shape))
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


def paddle_inference(program: Path, threads: int) -> Runner:
    from paddle import inference

    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(threads)
    config.disable_glog_info()
    with _silenced():
        engine = inference.create_predictor(config)
    source = engine.get_input_handle(engine.get_input_names()[0])

    def run(x: np.ndarray) -> np.ndarray:
        source.copy_from_cpu(x)
        engine.run()
        return engine.get_output_handle(engine.get_output_names()[0]).copy_to_cpu()

    return run


def paddle_program(network: Any, example: np.ndarray, folder: Path) -> Path:
    """The file of a saved program. `network` may be one already."""
    if isinstance(network, Path):
        return network
    import paddle

    spec = paddle.static.InputSpec(example.shape, example.dtype.name, "x")
    paddle.jit.save(network, str(folder / "model"), [spec])
    return folder / "model.json"


def export_onnx(network: Any, framework: str, example: np.ndarray, folder: Path) -> Path:
    path = folder / "model.onnx"
    if framework == "torch":
        import torch

        arguments = (tensor_of(example, framework),)
        # The older exporter takes a tenth of the time, but knows fewer operators.
        try:
            with _silenced(), torch.no_grad():
                torch.onnx.export(network, arguments, path, dynamo=False, opset_version=20)
        except (torch.onnx.errors.UnsupportedOperatorError, AssertionError):
            torch.onnx.export(network, arguments, path, verbose=False, external_data=False)
        return path
    import paddle2onnx

    program = paddle_program(network, example, folder)
    files = map(str, (program, program.with_suffix(".pdiparams")))
    with _silenced():
        paddle2onnx.export(*files, str(path), opset_version=17, optimize_tool="None")
    return path


def stock_relax(network: Any, framework: str, example: np.ndarray, folder: Path) -> Any:
    """A Relax module by TVM's own importers. A Paddle model has to go through ONNX."""
    if framework == "torch":
        import torch
        from tvm.relax.frontend.torch import from_exported_program

        with torch.no_grad():
            exported = torch.export.export(network, (tensor_of(example, framework),))
            return from_exported_program(exported)
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    return from_onnx(onnx.load(export_onnx(network, framework, example, folder)))


def stock_tvm(network: Any, framework: str, example: np.ndarray, folder: Path) -> Runner:
    import tvm

    module = stock_relax(network, framework, example, folder)
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    machine = tvm.relax.VirtualMachine(tvm.compile(module, tvm.target.Target(target)), tvm.cpu())

    def run(x: np.ndarray) -> np.ndarray:
        result = machine["main"](tvm.runtime.tensor(x))
        return (result if isinstance(result, tvm.runtime.Tensor) else result[0]).numpy()

    return run


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporters print from C++, onto the stream that the tables go to."""
    sys.stdout.flush()
    kept = os.dup(1)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 1)
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(kept, 1)
            os.close(kept)
