"""An exported library: a shared object with a trailer, which the dynamic loader passes over."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crossfx.ir.contract import CallContract
from crossfx.runtime.interface import Interface
from crossfx.storage import files
from crossfx.storage.files import PathLike
from crossfx.storage.values import MAX_JSON_BYTES, Codec, dump_json, parse_json

MAGIC = b"crossfx.library\n"
VERSION = 1
# The checksum of all that comes before, the length of the JSON, the version and the magic.
_FOOTER = struct.Struct("<32sQI16s")
_SHARED_OBJECT_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ\x90\x00")


def save_library(export: Callable[[str], Any], interface: Interface, path: PathLike) -> None:
    """`export` writes the shared object, and returns what its backend needs to load it again."""
    encode = Codec().encode
    with files.replacing(path) as draft, tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        document = {
            "backend": export(str(library)),
            "arguments": encode(dict(interface.contract.specs)),
            "guards": encode(dict(interface.contract.guards)),
            "result": encode(interface.result),
            "writes": encode(interface.writes),
            "layouts": encode(dict(interface.layouts)),
        }
        text = dump_json(document).encode()
        shutil.copyfile(library, draft)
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
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        with files.reading(path) as original, library.open("w+b") as copy:
            size = max(original.seek(0, os.SEEK_END) - _FOOTER.size, 0)
            original.seek(size)
            footer = original.read()
            if len(footer) != _FOOTER.size or not footer.endswith(MAGIC):
                raise files.foreign(path)
            checksum, length, version, _ = _FOOTER.unpack(footer)
            files.check_version(path, version, VERSION)
            original.seek(0)
            shutil.copyfileobj(original, copy)
            copy.truncate(size)
            copy.seek(0)
            is_intact = hashlib.file_digest(copy, "sha256").digest() == checksum
            if not is_intact or length > min(size, MAX_JSON_BYTES):
                raise files.damaged(path, "it has been altered, since its checksum does not match")
            copy.seek(size - length)
            text = copy.read()
        with files.parsing(path):
            document, decode = parse_json(text.decode()), Codec().decode
            contract = CallContract(decode(document["arguments"]), decode(document["guards"]))
            interface = Interface(
                contract, *(decode(document[k]) for k in ("result", "writes", "layouts"))
            )
            description = document["backend"]
        yield str(library), description, interface
