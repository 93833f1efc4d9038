"""Drops the ops, the results of an `if` and the values of a `while` that nothing needs.

Static mode carries every variable that a block assigns, starting from a stand-in of any shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from crossfx.frontends.paddle.saved.program import Operation, ProgramBlock, Variable
from crossfx.ir import nest

T = TypeVar("T")

_HAVE_EFFECTS = ("write_back", "assert")


def drop_dead_code(block: ProgramBlock) -> None:
    live, kept = set(block.results), []
    for operation in reversed(block.operations):
        if not _is_needed(operation, live):
            continue
        used = [index for index, result in enumerate(operation.defines) if result in live]
        if operation.name == "if":
            _keep_results(operation, used)
        elif operation.name == "while":
            _keep_carried(operation, used)
        else:
            operation.results = [_if_used(result, live) for result in operation.results]
        for inner in operation.blocks:
            drop_dead_code(inner)
        live.update(operation.reads)
        kept.append(operation)
    block.operations = kept[::-1]


def _if_used(result: T, live: set[Variable]) -> T | None:
    return None if live.isdisjoint(nest.leaves(result, Variable)) else result


def _keep_results(branch: Operation, used: list[int]) -> None:
    branch.results = _pick(branch.results, used)
    for arm in branch.blocks:
        arm.results = _pick(arm.results, used)


def _keep_carried(loop: Operation, used: list[int]) -> None:
    """The operands and the body's results both start with the condition."""
    (body,), known = loop.blocks, None
    while used != known:
        known, places = used, [0, *(index + 1 for index in used)]
        needed = _needed_for(_pick(body.results, places), body)
        used = [i for i, carried in enumerate(body.parameters) if carried in needed or i in known]
    loop.arguments = {"operands": _pick(nest.leaves(loop.arguments, Variable), places)}
    loop.results, body.parameters = _pick(loop.results, used), _pick(body.parameters, used)
    body.results = _pick(body.results, places)


def _needed_for(results: Iterable[Variable], block: ProgramBlock) -> set[Variable]:
    live = set(results)
    for operation in reversed(block.operations):
        if _is_needed(operation, live):
            live.update(operation.reads)
    return live


def _is_needed(operation: Operation, live: set[Variable]) -> bool:
    nested = (op for block in operation.blocks for inner in block.walk() for op in inner.operations)
    has_effect = any(op.name in _HAVE_EFFECTS for op in (operation, *nested))
    return has_effect or not live.isdisjoint(operation.defines)


def _pick(items: Sequence[T], places: list[int]) -> list[T]:
    return [items[place] for place in places]
