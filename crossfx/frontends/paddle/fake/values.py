"""Nests of the values that symbolic code computes with."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from crossfx.frontends.common import scalars
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.frontends.paddle.numbers import SymbolicScalar
from crossfx.ir import nest
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Nest
from crossfx.ir.proxy import Proxy
from crossfx.ir.specs import DimSpec, Spec

Symbolic = SymbolicTensor | SymbolicScalar
_LEAVES = (SymbolicTensor, SymbolicScalar, Proxy, paddle.Tensor, np.ndarray, paddle.dtype)


def pack(value: object) -> Nest:
    return nest.pack(value, lambda leaf: isinstance(leaf, _LEAVES))


def spec_of(value: object) -> Spec:
    def describe(leaf: Symbolic) -> Spec:
        if isinstance(leaf, SymbolicTensor):
            return leaf.spec
        return DimSpec(leaf.number) if isinstance(leaf.number, SymDim) else None

    return nest.map_leaves(describe, value, Symbolic)


def canonical(value: object) -> Nest:
    """A nest as a canonical graph holds it: Values, dims and constants."""

    def convert(leaf: Symbolic) -> Any:
        if isinstance(leaf, SymbolicTensor):
            return leaf.read()
        return scalars.dim_or_plain(leaf.number)

    return nest.map_leaves(convert, value, Symbolic)
