"""Opens the files of a saved program. Paddle's readers check little, and crash on the rest."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import paddle
from google.protobuf.message import DecodeError
from paddle import pir
from paddle.base import core
from paddle.base.dygraph.base import switch_to_static_graph
from paddle.base.framework import EagerParamBase
from paddle.base.proto import framework_pb2
from paddle.jit.pir_translated_layer import PirTranslatedLayer, _PirProgramHolder

from crossfx.errors import FileFormatError
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.isolation import CAN_FORK, in_child
from crossfx.frontends.paddle.saved import kernels, weights
from crossfx.frontends.paddle.saved.layers import SavedModel
from crossfx.ir.specs import TensorSpec

_AGAIN = "Copy it again, or export the model again."
_CONTROL_OPS = ("if", "while", "pylayer", "assert", "has_elements")
# Paddle translates these, though it lists them as unregistered.
_LEGACY_CONTROL_OPS = {"conditional_block", "select_input", "select_output", "while"}
_TIMEOUT_SECONDS = 120


def open_program(path: Path) -> SavedModel:
    """The model in a `.json` or `.pdmodel` file, with the weights of the `.pdiparams` beside it."""
    parse = _parse_legacy if path.suffix.lower() == ".pdmodel" else _parse_json
    _try_in_child(lambda: _model(parse(path)[0], {}, path), path)
    program, specs = parse(path)
    return _model(program, weights.read_weights(path.with_suffix(".pdiparams"), specs), path)


def _model(program: pir.Program, arrays: dict[str, np.ndarray], path: Path) -> SavedModel:
    """As `paddle.jit.load`, which opens no `.pdmodel`. Weights may be left without data."""
    tensors = {}
    # In static mode the model is made all the same, and the trace says what to do.
    eager = contextlib.nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard()
    with eager, paddle.utils.unique_name.guard():
        holder = _PirProgramHolder(program, True)
        for value in holder.persistable_vars:
            name = holder._suffix_varname_dict[value.name]
            tensor = tensors[name] = EagerParamBase(value.shape, value.dtype, name=value.name)
            tensor.stop_gradient = value.stop_gradient
            if name in arrays:
                bridge.from_numpy(arrays.pop(name))._share_underline_tensor_to(tensor)
        loaded = PirTranslatedLayer({"forward": holder}, tensors)
        loaded.eval()
        model = SavedModel(loaded, "forward", str(path))
    for buffer in model.buffers():
        buffer.stop_gradient = True  # Paddle 2 does not store this.
    return model


def _parse_json(path: Path) -> tuple[pir.Program, dict[str, TensorSpec]]:
    """Paddle 3's format. Returns the program and the spec of each weight in the weights file."""
    names = set()

    def note_op(entry: dict[str, object]) -> dict[str, object]:
        if "I" in entry and "O" in entry:
            names.add(str(entry["#"]))
        return entry

    try:
        document = json.loads(path.read_bytes(), object_hook=note_op)
    except ValueError as error:
        raise FileFormatError(f"{path} is cut short, or is not JSON ({error}). {_AGAIN}") from None
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise FileFormatError(f"{path} is not a Paddle program. Give one from paddle.jit.save.")
    if header["version"] > _newest_json_version():
        raise _too_new(path, f"has format version {header['version']}")
    # Dialect 0 is builtin, 1 is pd_op, and 2 is control flow.
    ops = {name.removeprefix("1.") for name in names if not name.startswith(("0.", "2."))}
    _check_known(path, (name for name in ops if not _is_known(name)))
    program = pir.Program()
    core.deserialize_pir_program(str(path), program)
    parameters, others = paddle.static.pir_io.get_pir_parameters(program)
    stored = (value for value in parameters + others if value.persistable)
    return program, {v.name: TensorSpec(v.shape, bridge.dtype_name(v.dtype)) for v in stored}


def _is_known(op: str) -> bool:
    return op in _CONTROL_OPS or hasattr(core.pir.ops, op) or kernels.can_run(op)


@functools.cache
def _newest_json_version() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "empty.json")
        core.serialize_pir_program(pir.Program(), str(path))
        return int(json.loads(path.read_bytes())["base_code"]["version"])


def _parse_legacy(path: Path) -> tuple[pir.Program, dict[str, TensorSpec]]:
    """Paddle 2's format, which Paddle translates to today's ops."""
    data = path.read_bytes()
    try:
        message = framework_pb2.ProgramDesc.FromString(data)
    except DecodeError:
        message = framework_pb2.ProgramDesc()
    if not any(op.type == "fetch" for block in message.blocks[:1] for op in block.ops):
        raise FileFormatError(f"{path} is cut short, or is not a Paddle program. {_AGAIN}")
    major, minor = divmod(message.version.version // 1000, 1000)
    if (major, minor) > (int(paddle.version.major), int(paddle.version.minor)) > (0, 0):
        raise _too_new(path, f"was saved by Paddle {major}.{minor}")
    description = core.ProgramDesc(data)
    ops = {op.type for block in message.blocks for op in block.ops}
    _check_known(path, ops - {*core._get_all_register_op_kernels(), *core.get_all_op_names()})
    _check_known(path, set(pir.check_unregistered_ops(description)) - _LEGACY_CONTROL_OPS)
    program = pir.translate_to_pir(description)
    _declare_feeds(program)
    specs = {
        variable.name: weights.spec_of(variable.type.dense_tensor.tensor)
        for block in message.blocks
        for variable in block.vars
        if variable.persistable and variable.type.type == framework_pb2.VarType.DENSE_TENSOR
    }
    return program, specs


@switch_to_static_graph
def _declare_feeds(program: pir.Program) -> None:
    """Paddle 2 has `feed` ops, in any order, where Paddle 3 has `data` ops in that of the call."""
    block = program.global_block()
    feeds = [op for op in block.ops if op.name() == "pd_op.feed"]
    with block:
        for feed in sorted(feeds, key=lambda op: op.attrs()["col"]):
            fed = feed.result(0)
            data = core.pir.ops.data(feed.attrs()["name"], fed.shape, fed.dtype, core.Place())
            data.get_defining_op().move_before(feeds[0])
            fed.replace_all_uses_with(data)
    for feed in feeds:
        block.remove_op(feed)


def _check_known(path: Path, unknown: Iterable[str]) -> None:
    if names := sorted(set(unknown)):
        raise FileFormatError(
            f"{path} has ops that Paddle {paddle.__version__} does not know: {', '.join(names)}. "
            "Upgrade Paddle if a newer one saved the model, or export it without custom or "
            "device-specific ops."
        )


def _too_new(path: Path, fact: str) -> FileFormatError:
    return FileFormatError(
        f"{path} {fact}, which is newer than Paddle {paddle.__version__} reads. Upgrade Paddle."
    )


def _try_in_child(read: Callable[[], object], path: Path) -> None:
    """Raise if reading fails. Even to free a program that is half read can end the process."""

    def complain() -> str:
        try:
            gc.freeze()
            read()
            gc.collect()
        except FileFormatError as error:
            return str(error)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            return f"Paddle cannot read {path}: {cause}. {_AGAIN}"
        return ""

    try:
        complaint = in_child(complain, _TIMEOUT_SECONDS) if CAN_FORK else ""
    except ChildProcessError:
        complaint = f"{path} is damaged: Paddle's reader crashes on it. {_AGAIN}"
    if complaint:
        raise FileFormatError(complaint)
