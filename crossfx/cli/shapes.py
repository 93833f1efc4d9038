"""Shapes and dtypes as people type them, or paste them from a framework's output."""

from __future__ import annotations

import re

from crossfx.errors import InputError
from crossfx.ir import dtypes
from crossfx.ir.specs import TensorSpec

_FORM = "Write it as 1x3x224x224, 1x128:int64 or batchx3x48xwidth, or give a .npy or .npz file."
_UNNAMED = ("-1", "?", "None", "none", "null")
_BRACKETED = re.compile(
    r"(?:torch\.Size|paddle\.Size|(?P<dtype>\w+))?\s*[\[(]+(?P<sizes>.*?)[\])]+"
)
# An x beside an underscore, or at either end, is part of a name such as max_length.
_LOWER_X = r"(?<=\d)x|(?<=[^_])x(?=[^_])"
# A capital X is too, as in MAX, unless it stands next to a number or between single letters.
_USES_CAPITAL_X = re.compile(r"(^|[xX])(-?\d+|\?|None)X.|.X(-?\d+|\?|None)($|[xX])|^\w(X\w)+$")
_DTYPE_ALIASES = {
    "half": "float16",
    "float": "float32",
    "single": "float32",
    "double": "float64",
    "byte": "uint8",
    "short": "int16",
    "long": "int64",
    "boolean": "bool",
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "bf16": "bfloat16",
    "u8": "uint8",
}


def parse_shape(text: str) -> tuple[list[int | str | None], str]:
    """The sizes and dtype in ``SHAPE[:DTYPE]``. None is a size that varies and has no name."""
    shape, _, dtype = (part.strip() for part in text.partition(":"))
    if bracketed := _BRACKETED.fullmatch(shape):
        shape, dtype = bracketed["sizes"].strip() or "scalar", dtype or bracketed["dtype"]
    sizes: list[int | str | None] = []
    for part in [] if shape == "scalar" else _split(shape):
        if part in _UNNAMED:
            sizes.append(None)
        elif re.fullmatch(r"[0-9]+", part):
            sizes.append(int(part))
        elif part.isidentifier():
            sizes.append(part)
        else:
            raise InputError(f"--input {text} is not a shape. {_FORM}")
    return sizes, parse_dtype(dtype or "float32")


def parse_dtype(text: str) -> str:
    name = dtypes.name_of(text.strip())
    if name == "int":
        raise InputError("int is int32 in Torch and int64 in NumPy. Write int32 or int64.")
    return TensorSpec((), _DTYPE_ALIASES.get(name, name)).dtype


def _split(shape: str) -> list[str]:
    if "," in shape:
        parts = shape.removesuffix(",").split(",")
    elif re.search(r"\s", shape):
        parts = re.split(r"\s*[*\u00d7]\s*|\s+[xX]\s+|(?<=\d)[xX]\s+|\s+", shape)
    elif re.search(r"[*\u00d7]", shape):
        parts = re.split(r"[*\u00d7]", shape)
    else:
        parts = re.split(_LOWER_X + "|X" * bool(_USES_CAPITAL_X.search(shape)), shape)
    return [part.strip().strip("'\"") for part in parts]
