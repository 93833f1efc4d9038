"""Reads a `.pdiparams` file, which Paddle's own reader would take on trust.

It holds the tensors in the order of their names, and not the names. Each is a version, a count of
sequence levels with those levels, another version, a TensorDesc message and the elements.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from paddle.base import core
from paddle.base.proto.framework_pb2 import VarType
from paddle.pir.core import vartype_to_datatype

from crossfx.errors import FileFormatError
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.ir import dtypes
from crossfx.ir.specs import TensorSpec

_PAIR_REMEDY = "Use the .pdiparams file that was saved with this program."


def read_weights(path: Path, expected: Mapping[str, TensorSpec]) -> dict[str, np.ndarray]:
    if not path.is_file():
        if not expected:
            return {}
        raise FileFormatError(
            f"the weights are missing: there is no file {path}. Put it beside the program."
        )
    with path.open("rb") as file:
        reader = _TensorReader(file, path)
        arrays = {name: reader.tensor(name, expected[name]) for name in sorted(expected)}
        if reader.remaining:
            raise FileFormatError(
                f"{path} does not match the program: it has {reader.remaining} bytes more than the "
                f"program's {len(expected)} weights. {_PAIR_REMEDY}"
            )
    return arrays


def spec_of(description: VarType.TensorDesc) -> TensorSpec:
    dtype = vartype_to_datatype[core.VarDesc.VarType(description.data_type)]
    return TensorSpec(description.dims, dtype_name(dtype))


class _TensorReader:
    """Checks each length against the file's own before it reads."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self.remaining = path.stat().st_size

    def tensor(self, name: str, expected: TensorSpec) -> np.ndarray:
        version, levels = struct.unpack("<IQ", self._take(12, name))
        if version != 0:
            raise self._foreign()
        for _ in range(levels):
            self._take(int.from_bytes(self._take(8, name), "little"), name)
        version, length = struct.unpack("<II", self._take(8, name))
        try:
            spec = spec_of(VarType.TensorDesc.FromString(bytes(self._take(length, name))))
        except DecodeError:
            raise self._foreign() from None
        if spec != expected:
            raise FileFormatError(
                f"{self._path} does not match the program: it has {spec} for the weight {name}, "
                f"which is {expected}. {_PAIR_REMEDY}"
            )
        dtype, shape = dtypes.to_numpy(spec.dtype), [int(size) for size in spec.shape]
        data = self._take(math.prod(shape) * dtype.itemsize, name)
        return np.frombuffer(data, dtype).reshape(shape)

    def _take(self, count: int, name: str) -> bytes:
        if count > self.remaining:
            raise FileFormatError(
                f"{self._path} ends before the weight {name} does: it is cut short, or is for "
                f"another program. Copy it again. {_PAIR_REMEDY}"
            )
        self.remaining -= count
        return self._file.read(count)

    def _foreign(self) -> FileFormatError:
        return FileFormatError(
            f"{self._path} does not hold the weights of a saved program; a checkpoint (.pdparams) "
            f"or a Git LFS pointer will not do. {_PAIR_REMEDY}"
        )
