"""What an ATen op is made of, when it has no rule of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from crossfx.frontends.torch import internals
from crossfx.frontends.torch.internals import DispatchKey, OpOverload, decomposition_table


@functools.cache
def definition_of(op: OpOverload) -> Callable[..., Any] | None:
    """The other ops that Torch itself runs for `op`, if it has no kernel."""
    if internals.has_kernel(op, DispatchKey.CompositeImplicitAutograd):
        return functools.partial(op._op_dk, DispatchKey.CompositeImplicitAutograd)
    return op.impl_aten if op.namespace == "prims" and hasattr(op, "impl_aten") else None


def fallback_for(op: OpOverload) -> Callable[..., Any] | None:
    """Torch's description of a kernel in other ops."""
    return decomposition_table.get(op)


@functools.cache
def written_arguments(op: OpOverload) -> list[str]:
    return [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]


@functools.cache
def functional_variant(op: OpOverload) -> Any:
    """``add`` for ``add_`` and for ``add.out``. None if there is none."""
    name = op.overloadpacket.__name__
    is_out = any(argument.is_out for argument in op._schema.arguments)
    if name.startswith("__i"):
        name = f"__{name[3:]}"
    elif not is_out:
        name = name.removesuffix("_") if name.endswith("_") else ""
    packet = getattr(getattr(torch.ops, op.namespace), name, None) if name else None
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    matching = (other for other in overloads if _inputs(other) == _inputs(op))
    return next((other for other in matching if not written_arguments(other)), None)


def _inputs(op: OpOverload) -> list[tuple[str, str]]:
    """``dropout_`` calls its tensor `self`, and ``dropout`` calls it `input`."""
    arguments = [a for a in op._schema.arguments if not a.is_out]
    return [("self" if a.name == "input" else a.name, str(a.type)) for a in arguments]
