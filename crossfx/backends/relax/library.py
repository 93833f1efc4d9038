"""The exported file: a shared library, then the raw weights.

The weights stay out of the library's own sections, which are slow to make and end at 2 GB.
"""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import attrs
import numpy as np
import tvm
import tvm_ffi

from crossfx.backends.relax import tensors
from crossfx.errors import CrossfxError, FileFormatError
from crossfx.ir import dtypes

_COMPILERS = ("cc", "gcc", "clang", "c++", "g++", "clang++")
_LINKERS = ("ld.lld", "ld", "ld.gold")
_ROOM_FOR_BYTECODE = 2**20


@attrs.frozen
class VMCode:
    """A module for the virtual machine. One that was loaded keeps the bytes it came from."""

    module: tvm.runtime.Module
    linked: bytes | None = None

    @functools.cached_property
    def runnable(self) -> tvm.runtime.Module:
        """The target "c" gives source, which is compiled here."""
        return self.module if self.linked else tvm.runtime.Executable(self.module).jit()


@attrs.frozen
class FileLayout:
    """The length of the library, and the shape and dtype of each weight that follows it."""

    code_bytes: int
    weights: list[tuple[list[int], str]]


def write(
    path: str | os.PathLike[str], code: VMCode, weights: Sequence[tvm.runtime.Tensor]
) -> FileLayout:
    linked = code.linked or _link(code.module)
    with open(path, "wb") as file:
        file.write(linked)
        for weight in weights:
            file.write(_bytes_of(weight.numpy()))
    return FileLayout(len(linked), [(list(weight.shape), str(weight.dtype)) for weight in weights])


def read(
    path: str | os.PathLike[str], layout: FileLayout
) -> tuple[VMCode, list[tvm.runtime.Tensor]]:
    with open(path, "rb") as file:
        linked = _read_array(file, [layout.code_bytes], "uint8").tobytes()
        weights = [tensors.copy(_read_array(file, *entry)) for entry in layout.weights]
    return VMCode(_load(linked, path), linked), weights


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _read_array(file: BinaryIO, shape: Sequence[int], dtype: str) -> np.ndarray:
    element = dtypes.to_numpy(dtype)
    size = element.itemsize * int(np.prod(shape, dtype=object))
    if size > os.fstat(file.fileno()).st_size - file.tell():
        raise FileFormatError(f"{file.name} ends too soon. Export the model again.")
    return np.frombuffer(file.read(size), element).reshape(shape)


def _load(linked: bytes, path: str | os.PathLike[str]) -> tvm.runtime.Module:
    # The system's loader knows a library by its path, and would answer with the old code for a
    # file that has been exported over. It would also crash if the file changed while in use.
    with tempfile.TemporaryDirectory(prefix="crossfx-", ignore_cleanup_errors=True) as folder:
        private = Path(folder, "model.so")
        private.write_bytes(linked)
        try:
            return tvm_ffi.load_module(private)
        except (RuntimeError, ValueError) as error:
            raise FileFormatError(
                f"{path} cannot be loaded on this system: {error}\nExport the model again here, "
                "and see that TMPDIR names a folder from which programs may run."
            ) from error


def _link(module: tvm.runtime.Module) -> bytes:
    command = _link_command()

    def link(output: str, objects: list[str], options: Sequence[str] = ()) -> None:
        try:
            subprocess.run(
                [*command, "-o", output, *objects, *options],
                check=True,
                capture_output=True,
                text=True,
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise CrossfxError(
                f"linking with {command[0]} failed: {getattr(error, 'stderr', None) or error}\n"
                "Set CC to a C compiler for the target's system."
            ) from error

    with tempfile.TemporaryDirectory(prefix="crossfx-") as folder:
        output = Path(folder, "model.so")
        _require_room(output, module)
        module.export_library(str(output), fcompile=link, workspace_dir=folder)
        return output.read_bytes()


def _require_room(path: Path, module: tvm.runtime.Module) -> None:
    """LLVM ends the process if it cannot write an object file, which its IR outweighs."""
    sources = [part.inspect_source() for part in module.imports if part.kind == "llvm"]
    try:
        path.write_bytes(bytes(sum(map(len, sources)) + _ROOM_FOR_BYTECODE))
        path.unlink()
    except OSError as error:
        raise CrossfxError(
            f"cannot write temporary files in {path.parents[1]}: {error.strerror}. "
            "Set TMPDIR to a writable folder that has room."
        ) from error


def _link_command() -> list[str]:
    """LLVM makes the object files, so a bare linker will do where there is no compiler."""
    options = ["-shared"] + (["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])
    if os.environ.get("CC"):
        return shlex.split(os.environ["CC"]) + options
    for program in _COMPILERS + _LINKERS:
        if shutil.which(program):
            return [program, *options]
    raise CrossfxError(
        "exporting needs a linker, and none is on the PATH. Install binutils, gcc or clang, or "
        "set CC. Without one, Traced.save writes a file that crossfx.load can compile."
    )
