"""Turns Paddle 2's spelling of control flow into Paddle 3's."""

from __future__ import annotations

import itertools
import math

import attrs

from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.saved.program import Operation, ProgramBlock, Variable

_NOT_YET_ASSIGNED = 1.77113e27


def modernise(block: ProgramBlock) -> None:
    producers: dict[Variable, Operation] = {}
    operations = []
    for mask, group in itertools.groupby(block.operations, _mask_of):
        run = list(group)
        for operation in run:
            _type_stand_in(operation)
            for inner in operation.blocks:
                modernise(inner)
            producers.update(dict.fromkeys(operation.defines, operation))
        operations += run if mask is None else [_as_branch(mask, run, producers)]
    block.operations = operations


def _mask_of(operation: Operation) -> Variable | None:
    is_choice = operation.name == "select_input" and len(operation.reads) == 3
    return operation.reads[0] if is_choice else None


def _as_branch(
    mask: Variable, choices: list[Operation], producers: dict[Variable, Operation]
) -> Operation:
    """Paddle 2 runs each arm as an `if` of its own, and picks each result by `select_input`."""
    cast = producers.get(mask)
    predicate = cast.reads[0] if cast and cast.name == "cast" else mask
    arms = []
    for side, is_negated in ((2, False), (1, True)):
        chosen = [choice.reads[side] for choice in choices]
        arm = ProgramBlock([], [], chosen)
        for source in dict.fromkeys(filter(None, map(producers.get, chosen))):
            if source.name == "if" and _tests(source, predicate, is_negated, producers):
                inner = dict(zip(source.defines, source.blocks[0].results, strict=True))
                arm.operations += _copy(source.blocks[0]).operations
                arm.results = [inner.get(variable, variable) for variable in arm.results]
        arms.append(arm)
    return attrs.evolve(
        choices[0],
        name="if",
        arguments={"operands": [predicate]},
        results=[choice.defines[0] for choice in choices],
        blocks=arms,
    )


def _tests(
    branch: Operation, predicate: Variable, is_negated: bool, producers: dict[Variable, Operation]
) -> bool:
    own = branch.reads[0]
    if not is_negated:
        return own is predicate
    negation = producers.get(own)
    return negation is not None and (negation.name, negation.reads) == ("logical_not", [predicate])


def _copy(block: ProgramBlock) -> ProgramBlock:
    """With the same variables, so that each copy can lose other dead code."""
    operations = [
        attrs.evolve(op, arguments=dict(op.arguments), blocks=list(map(_copy, op.blocks)))
        for op in block.operations
    ]
    return attrs.evolve(block, operations=operations)


def _type_stand_in(operation: Operation) -> None:
    """A variable that a loop is the first to assign starts as one number, whatever its type."""
    match operation:
        case Operation("assign_value", {"values": [float(value)]}, [Variable() as result]):
            is_stand_in = math.isclose(value, _NOT_YET_ASSIGNED, rel_tol=1e-6)
        case Operation("full", {"shape": []}, [Variable() as result]):
            is_stand_in = -1 in (result.shape or ())
        case _:
            return
    if is_stand_in and result.shape is not None:
        shape, dtype = list(map(abs, result.shape)), bridge.paddle_dtype(result.dtype)
        operation.name = "full"
        operation.arguments = {"shape": shape, "value": 0, "dtype": dtype, "place": None}
