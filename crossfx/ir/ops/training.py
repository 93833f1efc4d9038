"""Ops that return their operand in inference, and say what happens to it in training."""

from __future__ import annotations

from typing import Literal

from crossfx.ir import dtypes
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite

DropoutKind = Literal["element", "channel", "alpha", "channel_alpha"]


@composite
def dropout(x: Value, *, rate: float, kind: DropoutKind = "element") -> Value:
    """In training it zeroes a share `rate` of the elements or channels, and scales up the rest."""
    return x


@composite
def stop_gradient(x: Value) -> Value:
    return x


def maybe_dropout(x: Value, rate: float, kind: DropoutKind = "element") -> Value:
    """`dropout`, without a node where it does nothing in training either."""
    return dropout(x, rate=float(rate), kind=kind) if rate and x.dtype in dtypes.FLOATS else x


def detach(x: Value) -> Value:
    """`stop_gradient`, without a node where there is no gradient."""
    return stop_gradient(x) if x.dtype in dtypes.FLOATS else x
