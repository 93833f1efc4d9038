"""What is known of a value without computing it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.dims import Dim, Shape, SymDim


def _to_dim(size: object) -> Dim:
    if isinstance(size, SymDim):
        return size
    if isinstance(size, str) and size.isidentifier():
        return dims.symbol(size)
    if hasattr(size, "__index__") and operator.index(size) >= 0:
        return operator.index(size)
    raise InputError(
        f"{size!r} is not a size. Give a whole number, or a name such as 'batch' if it varies."
    )


def _to_shape(sizes: Iterable[Any]) -> Shape:
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise InputError(f"{sizes!r} is not a shape. Give a tuple such as (1, 3, 224, 224).")
    return tuple([size if type(size) is int and size >= 0 else _to_dim(size) for size in sizes])


def _to_dtype(dtype: object) -> str:
    if type(dtype) is str and dtype in dtypes.ALL:
        return dtype
    name = dtypes.name_of(dtype)
    # Tables show the types that have no canonical ops, too.
    if not name.startswith(("float4", "float8", "complex", "uint")) and name not in dtypes.ALL:
        raise InputError(f"{dtype!r} is not a dtype. Use one of {', '.join(dtypes.ALL)}.")
    return name


@attrs.frozen(cache_hash=True)
class TensorSpec:
    """A tensor's shape and dtype. A string in the shape names a size that varies."""

    shape: Shape = attrs.field(converter=_to_shape)
    dtype: str = attrs.field(default="float32", converter=_to_dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@attrs.frozen
class DimSpec:
    """A value that is a size, such as ``x.shape[0]``."""

    size: Dim


class Shaped(Protocol):
    """What a shape rule may ask of an operand. A TensorSpec has it, and so has a Value."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> str: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> Dim: ...


# What is known of a node's value: a nest has constants among its specs. None is nothing known.
Spec: TypeAlias = (
    "TensorSpec | DimSpec | Sequence[Spec] | Mapping[Any, Spec] | nest.Record | float | None"
)


def tensor_specs(spec: Spec) -> list[TensorSpec]:
    return nest.leaves(spec, TensorSpec)


def named_sizes(specs: Spec, arrays: nest.Nest) -> dict[str, int]:
    """The size of each symbol that is an axis of one of `specs`, in a like nest of `arrays`."""
    return {
        name: size
        for spec, array in zip(tensor_specs(specs), nest.leaves(arrays, np.ndarray), strict=False)
        for dim, size in zip(spec.shape, array.shape, strict=True)
        if (name := dims.symbol_name(dim))
    }
