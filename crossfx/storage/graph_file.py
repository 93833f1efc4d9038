"""A saved graph: a safetensors file with the graph and a checksum in its metadata."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping

import numpy as np
import safetensors
import safetensors.numpy

from crossfx.errors import FileFormatError, InputError
from crossfx.ir import dtypes
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.storage import files
from crossfx.storage.files import PathLike
from crossfx.storage.graph_codec import decode_graph, encode_graph
from crossfx.storage.values import dump_json, parse_json

FORMAT = "crossfx.graph"
VERSION = 2
_RESERVED_NAME = "__metadata__"


def save_graph(graph: CanonicalGraph, path: PathLike) -> None:
    text = dump_json(encode_graph(graph))
    arrays = {
        name: np.asarray(weight.array(), order="C")
        for name, weight in graph.weights.items()
        if weight.load is not None
    }
    if _RESERVED_NAME in arrays:
        raise FileFormatError(
            f"a weight is named {_RESERVED_NAME}, as the file's header is. Rename it."
        )
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "graph": text,
        "sha256": checksum(text, arrays),
    }
    with files.replacing(path) as draft:
        mode = draft.stat().st_mode
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise InputError(f"cannot write {path}: {error}. Check the room left there.") from error
        # safetensors makes its files private, whatever the umask.
        draft.chmod(mode)


def load_graph(path: PathLike) -> CanonicalGraph:
    _check_header(path)
    with files.parsing(path):
        try:
            with safetensors.safe_open(os.fspath(path), "numpy") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != FORMAT:
                    raise files.foreign(path)
                files.check_version(path, int(metadata["version"]), VERSION)
                dtypes.to_numpy("bfloat16")  # Makes the type known to NumPy.
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise files.damaged(path, f"it is truncated or altered ({error})") from error
        if checksum(metadata["graph"], arrays) != metadata["sha256"]:
            raise files.damaged(path, "it has been altered, since its checksum does not match")
        return decode_graph(parse_json(metadata["graph"]), arrays)


def _check_header(path: PathLike) -> None:
    with files.reading(path) as file:
        length, opening = int.from_bytes(file.read(8), "little"), file.read(1)
    if opening != b"{":
        raise files.foreign(path)
    if length > 100_000_000:
        raise FileFormatError(
            f"{path} claims a header of {length} bytes, past the limit of 100 MB. "
            "Copy it again, or write it anew."
        )


def checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
