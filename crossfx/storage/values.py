"""Nests, dims, specs and guards as JSON. Decoding builds only crossfx's own records."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from crossfx.errors import FileFormatError
from crossfx.ir import dims, nest
from crossfx.ir.specs import DimSpec, TensorSpec
from crossfx.ir.tables import describe_value

MAX_JSON_BYTES = 96 * 2**20
MAX_NESTING = 128
MAX_RANK = 64
MAX_DIM_FACTORS = 256


def dump_json(document: Any) -> str:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    _check_limits(text)
    return text


def parse_json(text: str) -> Any:
    _check_limits(text)
    return json.loads(text)


def _check_limits(text: str) -> None:
    if len(text) > MAX_JSON_BYTES:
        raise _past_limit(f"{MAX_JSON_BYTES // 2**20} MiB for the description of a graph")
    # Measured without parsing, since a parser recurses.
    plain = text.replace("\\\\", "").replace('\\"', "")
    structure = np.frombuffer("".join(plain.split('"')[::2]).encode(), np.uint8)
    steps = np.isin(structure, list(b"[{")).astype(np.int8) - np.isin(structure, list(b"]}"))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise _past_limit(f"{MAX_NESTING} levels of nesting")


def _past_limit(limit: str) -> FileFormatError:
    return FileFormatError(f"the file format has a limit of {limit}. Save the model in parts.")


@attrs.frozen
class Codec:
    """Anything but a list or a JSON scalar is an object with one key, its tag.

    `encode_other` may return the encoding of a value that is not known here. `decoders` takes the
    tags that it uses.
    """

    encode_other: Callable[[Any], Any] = lambda value: None
    decoders: Mapping[str, Callable[[Any], Any]] = attrs.Factory(dict)

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating):
            value = value.item()
        match value:
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case dict():
                return {"dict": [self.encode(list(pair)) for pair in value.items()]}
            case slice():
                return {"slice": self.encode([value.start, value.stop, value.step])}
            case nest.Record():
                return {"record": self.encode([value.name, value.form, value.fields])}
            case TensorSpec():
                return {"tensor": self.encode([value.dtype, *value.shape])}
            case DimSpec():
                return {"size": self.encode(value.size)}
            case dims.SymDim():
                return {"dim": [self.encode([factor, *atoms]) for atoms, factor in value.terms]}
            case dims.Symbol():
                return value.name
            case dims.Applied():
                return self.encode([value.function, value.left, value.right])
            case dims.Condition():
                return {"condition": self.encode([value.left, value.relation, value.right])}
        return self.encode_other(value) or {"described": describe_value(value)}

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((tag, content),) = data.items()
        if tag in self.decoders:
            return self.decoders[tag](content)
        match tag, self.decode(content):
            case "float", "inf" | "-inf" | "nan" as text:
                return float(text)
            case "tuple", list(items):
                return tuple(items)
            case "dict", list(pairs):
                return dict(pairs)
            case "slice", [start, stop, step]:
                return slice(start, stop, step)
            case "record", [str(name), "tuple" | "mapping" | "object" as form, dict(fields)]:
                return nest.Record(name, form, fields)
            case "tensor", [str(dtype), *shape] if len(shape) <= MAX_RANK:
                return TensorSpec(tuple(map(_dim, shape)), dtype)
            case "size", size:
                return DimSpec(_dim(size))
            case "dim", list(terms) if len(nest.leaves(terms)) <= MAX_DIM_FACTORS:
                return sum(math.prod(map(_atom, atoms), start=_dim(c)) for c, *atoms in terms)
            case "condition", [left, relation, right]:
                return dims.Condition(_dim(left), relation, _dim(right))
            case "described", str(text):
                return nest.Described(text)
        raise ValueError(f"a malformed {tag!r}")


def _dim(value: Any) -> dims.Dim:
    if isinstance(value, dims.SymDim) or (type(value) is int and abs(value) < 2**63):
        return value
    raise ValueError(f"{value!r} is not a size")


def _atom(data: Any) -> dims.Dim:
    if isinstance(data, str) and data.isidentifier():
        return dims.symbol(data)
    function, left, right = data
    atom = dims.FUNCTIONS[function](_dim(left), _dim(right))
    # A product of sums would multiply out, and could grow without bound.
    if isinstance(atom, int) or len(atom.terms) != 1:
        raise ValueError("a size is not in normal form")
    return atom
