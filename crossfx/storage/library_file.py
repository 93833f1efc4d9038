"""An exported library: a shared object with a trailer, which the dynamic loader passes over."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import struct
from collections.abc import Callable, Iterator
from typing import Any

from crossfx.ir import dims, nest
from crossfx.ir.contract import CallContract
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec
from crossfx.runtime.interface import Interface
from crossfx.storage import files
from crossfx.storage.files import PathLike
from crossfx.storage.values import (
    MAX_JSON_BYTES,
    Codec,
    decode_convention,
    dump_json,
    encode_convention,
    parse_json,
)

MAGIC = b"crossfx.library\n"
VERSION = 2
# The checksum of all that comes before, the length of the JSON, the version and the magic.
_FOOTER = struct.Struct("<32sQI16s")
_SHARED_OBJECT_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ\x90\x00")


def save_library(export: Callable[[str], Any], interface: Interface, path: PathLike) -> None:
    """`export` writes the shared object, and returns what its backend needs to load it again."""
    encode = Codec().encode
    with files.replacing(path) as draft:
        document = {
            "backend": export(str(draft)),
            "arguments": encode(dict(interface.contract.specs)),
            "guards": encode(dict(interface.contract.guards)),
            "convention": encode_convention(interface.contract.convention),
            "result": encode(interface.result),
            "writes": encode(interface.writes),
            "layouts": encode(dict(interface.layouts)),
        }
        text = dump_json(document).encode()
        with draft.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(text)
            file.seek(0)
            checksum = hashlib.file_digest(file, "sha256").digest()
            file.write(_FOOTER.pack(checksum, len(text), VERSION, MAGIC))


def is_library(path: PathLike) -> bool:
    with files.reading(path) as file:
        start = file.read(9)
    # A saved graph starts with a length, which could be any bytes, and then a brace.
    return start.startswith(_SHARED_OBJECT_MAGICS) and not start.endswith(b"{")


@contextlib.contextmanager
def open_library(path: PathLike) -> Iterator[tuple[str, Any, Interface]]:
    """Yields the path of a verified copy, the backend's description, and the interface.

    The loader knows a library by its path, and would give the old code for a file written anew.
    """
    with files.reading(path) as file:
        size = max(file.seek(0, os.SEEK_END) - _FOOTER.size, 0)
        file.seek(size)
        footer = file.read()
    if len(footer) != _FOOTER.size or not footer.endswith(MAGIC):
        raise files.foreign(path)
    checksum, length, version, _ = _FOOTER.unpack(footer)
    files.check_version(path, version, VERSION)
    if length > min(size, MAX_JSON_BYTES):
        limit = f"the file's size or the limit of {MAX_JSON_BYTES // 2**20} MiB"
        raise files.damaged(path, f"it has been altered to claim a description past {limit}")
    with files.scratch_folder() as folder:
        library = folder / "library.so"
        shutil.copyfile(path, library)
        with library.open("r+b") as copy:
            copy.truncate(size)
            if hashlib.file_digest(copy, "sha256").digest() != checksum:
                raise files.damaged(path, "it has been altered, since its checksum does not match")
            copy.seek(size - length)
            text = copy.read()
        with files.parsing(path):
            document = parse_json(text.decode())
            interface, description = _decode_interface(document, version), document["backend"]
        yield str(library), description, interface


def _decode_interface(document: Nest, version: int) -> Interface:
    decode = Codec().decode
    specs, guards = decode(document["arguments"]), decode(document["guards"])
    if version == 1:
        # Its code was built for named sizes of at least 1.
        for spec in nest.leaves(specs, TensorSpec):
            guards |= {dims.Condition(0, "<", n): "" for n in spec.shape if dims.symbol_name(n)}
    contract = CallContract(specs, guards, decode_convention(document.get("convention")))
    return Interface(contract, *(decode(document[k]) for k in ("result", "writes", "layouts")))
