"""The ``--input`` and ``--size`` options."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np

from crossfx.api.inputs import fresh_size_names, random_arrays, small_size
from crossfx.cli.shapes import parse_dtype, parse_shape
from crossfx.errors import INTERCEPT_REMEDY, CrossfxError, InputError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.specs import TensorSpec
from crossfx.storage.files import reading

Input: TypeAlias = TensorSpec | np.ndarray
# As `trace` and `compare` take them: by position, by keyword, or not at all.
ModelInputs: TypeAlias = tuple[Input, ...] | dict[str, Input] | None

_ARRAY_FILE = re.compile(r"(?P<path>.+\.np[yz])(?::(?P<dtype>[\w.]+))?", re.IGNORECASE)


@attrs.frozen
class InputChoice:
    """What the options describe: a TensorSpec or an array for each position or keyword."""

    given: Mapping[int | str, Input]
    sizes: Mapping[str, int]

    @property
    def examples(self) -> ModelInputs:
        """For `trace`, without allocating anything. Use it with `dynamic`."""
        return _as_arguments(nest.map_leaves(self._sized, dict(self.given), TensorSpec))

    @property
    def inputs(self) -> ModelInputs:
        """Arrays: those from files, and random ones for the shapes."""
        sizes = {**default_sizes(self.given), **self.sizes}
        return _as_arguments(random_arrays(dict(self.given), sizes))

    @property
    def dynamic(self) -> dict[int | str, dict[int, str]] | None:
        axes = {
            key: {axis: str(size) for axis, size in enumerate(x.shape) if dims.symbol_name(size)}
            for key, x in self.given.items()
        }
        return {key: named for key, named in axes.items() if named} or None

    def _sized(self, spec: TensorSpec) -> TensorSpec:
        return attrs.evolve(spec, shape=[self.sizes.get(str(size), size) for size in spec.shape])


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]SHAPE[:DTYPE]",
        help="one for each input: 1x3x224x224, mask=1x128:int64, batchx3x48xwidth, -1,3,?,? "
        "(each size its own), scalar, or a .npy or .npz file",
    )
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="NAME=N",
        help="the example value of a size that varies, such as batch=4",
    )


def parse_inputs(
    texts: list[str], size_texts: list[str], other_sizes: Iterable[str] = ()
) -> InputChoice:
    """`other_sizes` are names that --size may give besides those in `texts`."""
    fresh_names = fresh_size_names()
    entries = [entry for text in texts for entry in _parse_input(text, fresh_names)]
    names = [name for name, _ in entries if name]
    if names and len(set(names)) != len(entries):
        raise InputError("some inputs have no name, or the same one. Name each once, or name none.")
    given = {name or index: x for index, (name, x) in enumerate(entries)}
    return InputChoice(given, _parse_sizes(size_texts, [*default_sizes(given), *other_sizes]))


def default_sizes(inputs: Mapping[int | str, object] | Mapping[str, object]) -> dict[str, int]:
    """A small value for each size that varies."""
    sizes: dict[str, int] = {}
    for spec in nest.leaves(dict(inputs), TensorSpec):
        for axis, size in enumerate(spec.shape):
            if name := dims.symbol_name(size):
                sizes.setdefault(name, small_size(axis))
    return sizes


@contextlib.contextmanager
def suggesting_a_cast(texts: list[str]) -> Iterator[None]:
    """NumPy saves float64 unless told otherwise, and few models take it."""
    try:
        yield
    except CrossfxError as error:
        files = [text for text in texts if text.lower().endswith((".npy", ".npz"))]
        if not files or not re.search("float64|[Dd]ouble", str(error)):
            raise
        arrays = {text: [x for _, x in _parse_input(text, iter(()))] for text in files}
        wide = [text for text in files if any(x.dtype == "float64" for x in arrays[text])]
        if not wide:
            raise
        cause = str(error).replace(INTERCEPT_REMEDY, "").strip()
        raise InputError(
            f"{cause}\n{wide[0]} holds float64. To cast it, write --input {wide[0]}:float32."
        ) from error


def _as_arguments(values: Mapping[int | str, Input]) -> ModelInputs:
    if 0 in values:
        return tuple(values.values())
    return {str(name): value for name, value in values.items()} or None


def _parse_sizes(texts: list[str], known: list[str]) -> dict[str, int]:
    sizes = {}
    for text in ",".join(texts).split(",") if texts else ():
        match = re.fullmatch(r"\s*(\w+)\s*=\s*([1-9][0-9]*)\s*", text)
        if not match:
            raise InputError(f"--size {text} is malformed. Write it as batch=4.")
        name = match[1]
        if name not in known:
            remedy = f"Choose from {', '.join(dict.fromkeys(known))}."
            raise InputError(
                f"--size names {name}, but no input has a size of that name. "
                + (remedy if known else f"Name an axis, as in --input {name},3,224,224.")
            )
        sizes[name] = int(match[2])
    return sizes


def _parse_input(text: str, fresh_names: Iterator[str]) -> list[tuple[str, Input]]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name.isidentifier() or os.path.isfile(text):
        name, value = "", text.strip()
    if file := _ARRAY_FILE.fullmatch(value):
        arrays = _read_arrays(name, os.path.expanduser(file["path"]))
        return [(key, _cast(x, file["dtype"], len(arrays) > 1)) for key, x in arrays]
    sizes, dtype = parse_shape(value)
    return [(name, TensorSpec([next(fresh_names) if n is None else n for n in sizes], dtype))]


def _cast(array: np.ndarray, dtype: str | None, is_one_of_many: bool) -> np.ndarray:
    """Among several arrays, a float dtype is meant for the floats, and another for the rest."""
    if dtype is None:
        return array
    dtype = parse_dtype(dtype)
    if is_one_of_many and (array.dtype.name in dtypes.FLOATS) != (dtype in dtypes.FLOATS):
        return array
    return array.astype(dtypes.to_numpy(dtype))


def _read_arrays(name: str, path: str) -> list[tuple[str, np.ndarray]]:
    """An .npz file gives keywords, or positions if it was saved without names."""
    with reading(path) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # NumPy evaluates the header, so any error can come of it.
            cause = re.split(r"[.:] ", str(error))[0] or type(error).__name__
            raise InputError(
                f"cannot read {path}: it is damaged, or is not a NumPy file of numbers ({cause}). "
                "Write it again with numpy.save or numpy.savez."
            ) from error
    if name and len(arrays) == 1:
        arrays = {name: next(iter(arrays.values()))}
    for array in arrays.values():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufc":
            raise InputError(f"{path} holds something other than numbers. Save plain arrays.")
    return [
        ("" if re.fullmatch(r"arr_\d+", key) else key, x.astype(x.dtype.newbyteorder("="), "C"))
        for key, x in arrays.items()
    ]
