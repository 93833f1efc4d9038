"""Nests, dims, specs and guards as JSON. Decoding builds only crossfx's own records."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import re
import types
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

import attrs
import numpy as np

from crossfx.errors import FileFormatError
from crossfx.ir import dims, nest
from crossfx.ir.convention import VARIATIONS, Convention
from crossfx.ir.nest import Nest
from crossfx.ir.specs import DimSpec, TensorSpec
from crossfx.ir.tables import describe_value

MAX_JSON_BYTES = 96 * 2**20
MAX_NESTING = 128
MAX_RANK = 64
MAX_DIM_FACTORS = 256
_PLAIN = (type(None), bool, int, float, str)


def dump_json(document: object) -> str:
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

    def encode(self, value: object) -> Any:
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
                extra = [dict(value.aliases)] if value.form != "tuple" and value.aliases else []
                return {"record": self.encode([value.name, value.form, value.fields, *extra])}
            case bytes():
                return {"bytes": value.hex()}
            case complex():
                return {"complex": self.encode([value.real, value.imag])}
            case set() | frozenset() if all(type(item) in _PLAIN for item in value):
                return {"set": self.encode(sorted(value, key=repr))}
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
        return self.encode_other(value) or self._describe(value)

    def _describe(self, value: object) -> dict[str, object]:
        text, attributes = describe_value(value), _plain_attributes(value)
        return {"described": self.encode([text, attributes]) if attributes else text}

    def decode(self, data: object) -> Any:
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
            case "record", [str(name), "mapping" | "object" as form, dict(fields), dict(extra)]:
                kind = nest.ClassName(name)
                kind.aliases = extra
                return nest.Record(kind, form, fields)
            case "bytes", str(digits):
                return bytes.fromhex(digits)
            case "complex", [float(real), float(imaginary)]:
                return complex(real, imaginary)
            case "set", list(items):
                return frozenset(items)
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
            case "described", [str(text), dict(attributes)]:
                return nest.Described(text, attributes)
        raise ValueError(f"a malformed {tag!r}")


def encode_convention(convention: Convention) -> object:
    if convention.signature is None:
        return None
    return {
        "parameters": [
            [p.name, p.kind.name.lower(), None if p.default is p.empty else p.default]
            for p in convention.signature.parameters.values()
        ],
        "constants": dict(convention.constants),
        "optional": sorted(convention.optional or ()),
        "ignores": [variation for variation in VARIATIONS if convention.ignores(variation)],
    }


def decode_convention(data: Nest) -> Convention:
    """Files of format version 1 have none."""
    if data is None:
        return Convention()
    parameters = [
        Parameter(name, getattr(Parameter, kind.upper()), default=default or Parameter.empty)
        for name, kind, default in data["parameters"]
    ]
    return Convention(
        Signature(parameters),
        dict(data["constants"]),
        frozenset(data["optional"]),
        {variation: variation in data["ignores"] for variation in VARIATIONS},
    )


def _plain_attributes(value: object) -> dict[str, Nest]:
    """Only of what is plain data by its class: other objects may hold paths, keys and tokens."""
    if isinstance(value, nest.Described):
        return dict(value.attributes)
    if isinstance(value, enum.Enum):
        found = {"name": value.name, "value": value.value}
    elif isinstance(value, types.SimpleNamespace):
        found = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        found = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value) if f.repr}
    else:
        return {}
    return {
        name: item
        for name, item in found.items()
        if all(type(leaf) in _PLAIN for leaf in nest.leaves(item))
    }


def _dim(value: object) -> dims.Dim:
    if isinstance(value, dims.SymDim) or (type(value) is int and abs(value) < 2**63):
        return value
    raise ValueError(f"{value!r} is not a size")


def _atom(data: Any) -> dims.Dim:
    if isinstance(data, str) and (data.isidentifier() or re.fullmatch(r"#[0-9]+", data)):
        return dims.symbol(data)
    function, left, right = data
    atom = dims.FUNCTIONS[function](_dim(left), _dim(right))
    # A product of sums would multiply out, and could grow without bound.
    if isinstance(atom, int) or len(atom.terms) != 1:
        raise ValueError("a size is not in normal form")
    return atom
