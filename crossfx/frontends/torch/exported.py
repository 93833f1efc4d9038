"""Exported programs, which hold only for the shapes and constants that they were exported with."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from crossfx.ir import dims, dtypes
from crossfx.ir.dims import Dim
from crossfx.ir.errors import InputError
from crossfx.ir.specs import TensorSpec


def module_of(program: ExportedProgram) -> fx.GraphModule:
    """The program with its weights as attributes, which it shares."""
    return program.module(check_guards=False)


def check_inputs(program: ExportedProgram, module: fx.GraphModule, leaves: list[Any]) -> None:
    """`leaves` has a spec or a constant for each placeholder. Symbolic sizes get guards."""
    sizes: dict[Any, Dim] = {}
    for node, given in zip(module.graph.find_nodes(op="placeholder"), leaves, strict=True):
        exported = node.meta.get("val")
        if isinstance(exported, torch.Tensor):
            fits = _fits(program, exported, given, sizes)
            exported = f"{dtypes.name_of(exported.dtype)}{list(exported.shape)}"
        else:
            fits = isinstance(exported, torch.SymInt) or exported == given
        if not fits:
            raise InputError(
                f"{node.name} is {given}, but the program was exported for {exported}. "
                "Pass such an input, or export it again with dynamic_shapes."
            )


def _fits(program: ExportedProgram, exported: Any, given: Any, sizes: dict[Any, Dim]) -> bool:
    if not isinstance(given, TensorSpec):
        return False
    if (given.ndim, given.dtype) != (exported.ndim, dtypes.name_of(exported.dtype)):
        return False
    for size, wanted in zip(given.shape, exported.shape, strict=True):
        expression = getattr(getattr(wanted, "node", None), "expr", wanted)
        if not getattr(expression, "free_symbols", None):
            fits = size == int(expression)
        else:
            fits = dims.equal(size, sizes.setdefault(expression, size))
            fits = fits and _is_within(size, program.range_constraints.get(expression))
        if not fits:
            return False
    return True


def _is_within(size: Dim, bounds: Any) -> bool:
    """Torch states a least size of 2 for a program that also holds for 1."""
    if bounds is None:
        return True
    is_above = bounds.lower <= 2 or size >= int(bounds.lower)
    return bool(is_above and (bounds.upper > 2**62 or size <= int(bounds.upper)))
