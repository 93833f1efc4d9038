"""The files of a port, and how they are written: all of them or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np
import safetensors.numpy

from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.node import Node
from crossfx.porting.emission.module import WEIGHTS_FILE, formatted
from crossfx.porting.examples import Sample
from crossfx.porting.syntax.names import is_identifier
from crossfx.porting.targets import Target
from crossfx.storage import files

MODEL_FILE, TEST_FILE, EXAMPLE_FILE = "model.py", "test_model.py", "example.safetensors"
FILES = (MODEL_FILE, WEIGHTS_FILE, TEST_FILE, EXAMPLE_FILE)

Contents = Mapping[str, str | Mapping[str, np.ndarray]]

_TEST = '''\
"""Checks model.py against what the original gave. Run it with pytest, or with python."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import {framework}
{import_load_file}

HERE = Path(__file__).parent
TOLERANCE = {tolerance:.0e}  # Of each output's largest value.


def tensors_in(result):
    if isinstance(result, {framework}.Tensor):
        return [result]
    if isinstance(result, SimpleNamespace):
        result = vars(result)
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return [tensor for part in result for tensor in tensors_in(part)]
    return []


def test_matches_the_original():
    model = runpy.run_path(str(HERE / "{model_file}"))["load"]()
    recorded = load_file(HERE / "{example_file}")
    with {framework}.no_grad():
        outputs = tensors_in(model({arguments}))
    assert len(outputs) == {count}
    for position, actual in enumerate(outputs):
        expected = recorded[f"output_{{position}}"]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if 0 in expected.shape:
            continue
        share = TOLERANCE if expected.is_floating_point() else 0.0
        actual, expected = actual.double(), expected.double()
        largest = float(expected.nan_to_num(0.0, 0.0, 0.0).abs().max())
        close = {framework}.allclose(actual, expected, 0.0, share * largest, equal_nan=True)
        assert close, f"output {{position}} is off by {{float((actual - expected).abs().max())}}"


if __name__ == "__main__":
    test_matches_the_original()
'''


def check_is_free(folder: files.PathLike, overwrite: bool) -> Path:
    if not isinstance(folder, str | os.PathLike) or not str(folder) or "\0" in str(folder):
        raise InputError(f"{folder!r} is not a path. Give a folder, as a string or a pathlib.Path.")
    path = Path(folder).expanduser()
    if path.exists() and not path.is_dir():
        raise InputError(f"cannot write to {path}: it is a file. Give a folder.")
    existing = [name for name in FILES if os.path.lexists(path / name)]
    if existing and not overwrite:
        raise InputError(
            f"{path} already has {', '.join(existing)}. Choose another folder, or replace them "
            "with overwrite=True (--overwrite)."
        )
    return path


def write(folder: Path, contents: Contents) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder}: {error.strerror}. Choose another.") from error
    with contextlib.ExitStack() as drafts:
        for name, content in contents.items():
            draft = drafts.enter_context(files.replacing(folder / name))
            if isinstance(content, str):
                draft.write_text(content, encoding="utf-8")
            else:
                write_arrays(content, draft)


def write_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(dict(arrays), path)
    except safetensors.SafetensorError as error:
        raise InputError(f"cannot write {path}: {error}. Check the room left there.") from error
    # safetensors makes its files private, whatever the umask.
    path.chmod(mode)


def test_files(
    sample: Sample, outputs: Sequence[np.ndarray], target: Target, tolerance: float
) -> Contents:
    """The test of a port, and the inputs and outputs that it reads."""
    graph = sample.graph
    recorded = {f"input_{position}": array for position, array in enumerate(sample.arrays)}
    recorded |= {f"output_{position}": array for position, array in enumerate(outputs)}
    reads = (_Code(f"recorded['input_{at}']") for at in range(len(graph.inputs)))
    values = nest.fill(dict(graph.signature.arguments), reads, Node)
    passed = [_code(value) for value in values.values()]
    keywords = dict(list(zip(values, passed, strict=True))[graph.signature.positional :])
    arguments = [*map(repr, passed[: graph.signature.positional])]
    arguments += [
        f"{name}={value!r}" if is_identifier(name) else f"**{ ({name: value})!r}"
        for name, value in keywords.items()
    ]
    text = _TEST.format(
        framework=target.name,
        import_load_file=target.imports["load_file"],
        tolerance=tolerance,
        model_file=MODEL_FILE,
        example_file=EXAMPLE_FILE,
        arguments=", ".join(arguments),
        count=len(outputs),
    )
    return {TEST_FILE: formatted(text), EXAMPLE_FILE: recorded}


@attrs.frozen(repr=False)
class _Code:
    text: str

    def __repr__(self) -> str:
        return self.text


def _code(value: object) -> object:
    """An argument whose repr is Python that makes it."""
    parts = {key: _code(part) for key, part in (nest.children(value) or {}).items()}
    form = value.form if isinstance(value, nest.Record) else ""
    if form == "object":
        return _Code(f"SimpleNamespace(**{parts!r})")
    if form == "mapping" or isinstance(value, dict):
        return parts
    if form == "tuple" or isinstance(value, list | tuple):
        return list(parts.values()) if isinstance(value, list) else tuple(parts.values())
    if isinstance(value, float) and not np.isfinite(value):
        return _Code(f"float('{value}')")
    return value if type(value) in (_Code, bool, int, float, str, bytes) else None
