"""Cuts a program into one block for each layer of the model that was saved."""

from __future__ import annotations

import itertools
import re
from collections import Counter

import attrs

from crossfx.frontends.paddle.saved.program import Operation, ProgramBlock, Variable

# The op that stands for a layer. Its one block takes the op's operands.
LAYER = "layer"
# Paddle names a weight after the layer that made it: conv2d_3.w_0.
_WEIGHT_NAME = re.compile(r"(?P<layer>[A-Za-z]\w*_\d+)\.(?P<key>[wb]_\d+)")
_TENSOR_NAME = re.compile(r"_?(eager_tmp|generated_tensor|generated_var|dygraph_tmp)_\d+")
_USUAL_NAMES = {"w_0": "weight", "b_0": "bias"}


def outline_layers(program: ProgramBlock) -> None:
    operations = [operation for block in program.walk() for operation in block.operations]
    if not any(operation.scope for operation in operations):
        for operation in operations:
            operation.scope = _scope_of_weights(operation)
    _outline(program, ())


def class_name(scope: str) -> str:
    """``Conv2D`` for ``Conv2D_1``, and for the ``conv2d_1`` of a weight's name."""
    stem = re.sub(r"_\d+$", "", scope)
    if not stem.islower():
        return stem
    return re.sub(r"(?<=\d)d", "D", "".join(word.capitalize() for word in stem.split("_")))


def attribute_name(weight: Variable, user: Operation) -> str:
    """What the layer of `user` calls the weight."""
    if statistic := _statistic(weight, user):
        return f"_{statistic}"
    match = _WEIGHT_NAME.match(weight.name)
    return _USUAL_NAMES.get(match["key"], match["key"]) if match else weight.name


def is_buffer(weight: Variable, user: Operation) -> bool:
    """A file has only parameters, among which a model's other tensors keep their made-up names."""
    return bool(_statistic(weight, user) or _TENSOR_NAME.match(weight.name))


def _statistic(weight: Variable, user: Operation) -> str | None:
    names = ("mean", "variance") if "batch_norm" in user.name else ()
    return next((name for name in names if user.arguments.get(name) is weight), None)


def _scope_of_weights(operation: Operation) -> tuple[str, ...]:
    """Paddle 2 stores no scopes, but the names of an op's weights tell its innermost layer."""
    names = [] if operation.blocks else [v.name for v in operation.reads if v.weight is not None]
    layers = {match["layer"] for match in map(_WEIGHT_NAME.match, names) if match}
    return tuple(layers) if len(layers) == 1 else ()


def _outline(block: ProgramBlock, scope: tuple[str, ...]) -> None:
    """Replace each run of ops that lie in one layer below `scope` by a `LAYER` op."""

    def child_of(operation: Operation) -> tuple[str, ...]:
        is_inside = operation.scope[: len(scope)] == scope
        return operation.scope[len(scope) : len(scope) + 1] if is_inside else ()

    uses = Counter([*(v for op in block.operations for v in op.reads), *block.results])
    operations = []
    for child, group in itertools.groupby(block.operations, child_of):
        run = list(group)
        if not child:
            for inner in (inner for operation in run for inner in operation.blocks):
                _outline(inner, scope)
            operations += run
            continue
        inside = Counter(variable for operation in run for variable in operation.reads)
        results = [v for operation in run for v in operation.defines if uses[v] > inside[v]]
        body = ProgramBlock([], run, results)
        body.parameters = [v for v in body.free_variables if v.weight is None]
        _outline(body, scope + child)
        arguments: dict[str, object] = {"operands": body.parameters}
        operations.append(
            attrs.evolve(
                run[0],
                name=LAYER,
                arguments=arguments,
                results=[*results],
                scope=scope + child,
                blocks=[body],
            )
        )
    block.operations = operations
