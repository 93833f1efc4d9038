"""The ``--input`` and ``--size`` options."""

from __future__ import annotations

import argparse
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from crossfx.api.inputs import random_arrays
from crossfx.errors import InputError
from crossfx.ir import dims, nest
from crossfx.ir.specs import TensorSpec

_SHAPE_FORM = (
    "Write it as 1x3x224x224, 1x128:int64 or batchx3x48xwidth, or give a .npy or .npz file."
)


@attrs.frozen
class InputChoice:
    """What the options describe: for each position or keyword, a TensorSpec or an array."""

    given: Mapping[int | str, TensorSpec | np.ndarray]
    sizes: Mapping[str, int]

    @property
    def examples(self) -> tuple[Any, ...] | dict[str, Any] | None:
        """For `trace`, without allocating anything. Use it with `dynamic`."""
        return self._as_inputs(nest.map_leaves(self._sized, dict(self.given), TensorSpec))

    @property
    def inputs(self) -> tuple[Any, ...] | dict[str, Any] | None:
        """Arrays: those from files, and random ones for the shapes."""
        return self._as_inputs(random_arrays(dict(self.given), self.sizes))

    @property
    def dynamic(self) -> dict[int | str, dict[int, str]] | None:
        axes = {
            key: {axis: str(size) for axis, size in enumerate(x.shape) if dims.symbol_name(size)}
            for key, x in self.given.items()
        }
        return {key: named for key, named in axes.items() if named} or None

    def _sized(self, spec: TensorSpec) -> TensorSpec:
        return attrs.evolve(spec, shape=[self.sizes.get(str(size), size) for size in spec.shape])

    def _as_inputs(self, values: dict[Any, Any]) -> tuple[Any, ...] | dict[str, Any] | None:
        return tuple(values.values()) if 0 in values else values or None


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]SHAPE[:DTYPE]",
        help="one for each input: 1x3x224x224, mask=1x128:int64, batchx3x48xwidth (or with "
        "commas, for a name with an x), scalar, or a .npy or .npz file",
    )
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="NAME=N",
        help="the example value of a named size, such as batch=4",
    )


def parse_inputs(arguments: argparse.Namespace) -> InputChoice:
    entries = [entry for text in arguments.input for entry in _parse_input(text)]
    names = [name for name, _ in entries if name]
    if names and len(set(names)) != len(entries):
        raise InputError("some inputs have no name, or the same one. Name each once, or name none.")
    sizes = {}
    for text in arguments.size:
        match = re.fullmatch(r"(\w+)=([1-9][0-9]*)", text)
        if not match:
            raise InputError(f"--size {text} is malformed. Write it as batch=4.")
        sizes[match[1]] = int(match[2])
    return InputChoice({name or index: x for index, (name, x) in enumerate(entries)}, sizes)


def _parse_input(text: str) -> list[tuple[str, TensorSpec | np.ndarray]]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        name, value = "", text
    if value.endswith((".npy", ".npz")):
        return _read_arrays(name, value)
    shape, _, dtype = value.partition(":")
    parts = [] if shape == "scalar" else shape.rstrip(",").split("," if "," in shape else "x")
    if not all(re.fullmatch(r"[0-9]+|[A-Za-z_]\w*", part) for part in parts):
        raise InputError(f"--input {text} is not a shape. {_SHAPE_FORM}")
    sizes = tuple(int(part) if part.isdigit() else part for part in parts)
    return [(name, TensorSpec(sizes, dtype or "float32"))]


def _read_arrays(name: str, path: str) -> list[tuple[str, TensorSpec | np.ndarray]]:
    """An .npz file gives keywords, or positions if it was saved without names."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [(name, loaded)]
        with loaded:
            return [("" if re.fullmatch(r"arr_\d+", key) else key, loaded[key]) for key in loaded]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot read {path}: {error}. Write it with numpy.save or numpy.savez."
        ) from error
