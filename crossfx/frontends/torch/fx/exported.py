"""Exported programs, which hold only for the shapes and constants that they were exported with."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

import attrs
import torch
from torch import fx
from torch.export import ExportedProgram

from crossfx.errors import FileFormatError, InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.torch.fx.importer import flatten_arguments
from crossfx.frontends.torch.internals import load_pt2, pytree
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.dims import Dim, ShapeEnv
from crossfx.ir.specs import TensorSpec


def open_program(path: Path) -> ExportedProgram:
    """The program in a `.pt2` file. Torch unpickles and evaluates parts, which can run code."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except zipfile.BadZipFile:
        members = []
    if "version" in members:  # The layout of Torch 2.7 and before.
        return torch.export.load(path)
    if not any(member.endswith("/models/model.json") for member in members):
        raise FileFormatError(
            f"{path} is cut short, or holds no exported program; a checkpoint or an AOTInductor "
            "package will not do. Copy it again, or write it with torch.export.save."
        )
    try:
        # `torch.export.load` would log the cause of a failure, and raise without it.
        with path.open("rb") as file:
            return load_pt2(file).exported_programs["model"]
    except (RuntimeError, ValueError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FileFormatError(
            f"Torch {torch.__version__} cannot read {path}: {cause}\nUpgrade Torch if a newer one "
            "saved it, import the packages that define its custom ops, or copy it again."
        ) from error


def module_of(program: ExportedProgram) -> fx.GraphModule:
    """The program with its weights as attributes, which it shares."""
    return program.module(check_guards=bool(program._guards_code))


def example_call(program: ExportedProgram) -> Any:
    """The program's inputs, with a spec for each tensor whose sizes may vary."""

    def example(given: object, exported: Any) -> Any:
        if not torch.is_tensor(exported) or not any(map(_varies, exported.shape)):
            return given
        shape = [_name(size) if _varies(size) else int(size) for size in exported.shape]
        return TensorSpec(shape, exported.dtype)

    if program.example_inputs is None:
        return None
    leaves, structure = pytree.tree_flatten(program.example_inputs)
    return pytree.tree_unflatten(map(example, leaves, _exported_inputs(program)), structure)


def checked_inputs(program: ExportedProgram, module: fx.GraphModule, inputs: Inputs) -> Inputs:
    """`inputs`, with guards for what the program asks of its sizes."""
    exported = _exported_inputs(program)
    varying = [size for x in exported if torch.is_tensor(x) for size in x.shape if _varies(size)]
    hints = {_name(size): size.node.hint for size in varying}
    shapes = ShapeEnv({name: hints.get(name, n) for name, n in inputs.shapes.examples.items()})
    given = flatten_arguments(module, nest.unpack(dict(inputs.specs)))
    symbols: dict[Any, Dim] = {}
    for node, value, wanted in zip(
        module.graph.find_nodes(op="placeholder"), given, exported, strict=True
    ):
        with shapes.activate():
            if torch.is_tensor(wanted):
                fits = _fits(program, value, wanted, symbols)
                wanted = f"{dtypes.name_of(wanted.dtype)}{list(wanted.shape)}"
            else:
                fits = isinstance(wanted, torch.SymInt) or wanted == value
        if not fits:
            raise InputError(
                f"{node.name} is {value}, but the program was exported for {wanted}. "
                "Pass such an input, or export it again with dynamic_shapes."
            )
    return attrs.evolve(inputs, shapes=shapes)


def _exported_inputs(program: ExportedProgram) -> list[Any]:
    pairs = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    return [node.meta.get("val") for node, spec in pairs if spec.kind.name == "USER_INPUT"]


def _varies(size: object) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


def _name(size: torch.SymInt) -> str:
    return "".join(c if c.isalnum() else "_" for c in f"size {size}".replace("size s", "s"))


def _fits(program: ExportedProgram, given: Any, exported: Any, symbols: dict[Any, Dim]) -> bool:
    if not isinstance(given, TensorSpec):
        return False
    if (given.ndim, given.dtype) != (exported.ndim, dtypes.name_of(exported.dtype)):
        return False
    return all(
        _size_fits(program, size, wanted.node.expr, symbols)
        if _varies(wanted)
        else size == int(wanted)
        for size, wanted in zip(given.shape, exported.shape, strict=True)
    )


def _size_fits(program: ExportedProgram, size: Dim, wanted: Any, symbols: dict[Any, Dim]) -> bool:
    """An exported size is a multiple of one symbol, plus a constant."""
    symbol, *others = wanted.free_symbols
    factor, offset = wanted.coeff(symbol), wanted.subs(symbol, 0)
    if others or not factor.is_Integer or wanted != factor * symbol + offset:
        raise InputError(f"an input was exported with the size {wanted}. Give it a Dim of its own.")
    value = symbols.setdefault(symbol, (size - int(offset)) // int(factor))
    if not dims.equal(size, value * int(factor) + int(offset)):
        return False
    bounds = program.range_constraints.get(symbol)
    # Torch states a least size of 2 for a program that also holds for 1.
    is_above = bounds is None or bounds.lower <= 2 or value >= int(bounds.lower)
    return bool(is_above and (bounds is None or bounds.upper > 2**62 or value <= int(bounds.upper)))
