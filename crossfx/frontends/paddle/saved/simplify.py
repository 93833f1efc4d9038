"""Undoes what static mode spells out, so that a program reads like the eager code behind it."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from crossfx.frontends.paddle.saved import kernels, legacy
from crossfx.frontends.paddle.saved.dead_code import drop_dead_code
from crossfx.frontends.paddle.saved.program import Operation, ProgramBlock, Variable
from crossfx.ir import dtypes, nest

Producers = dict[Variable, Operation]

_CONVOLUTIONS = (
    *("conv2d", "conv3d", "depthwise_conv2d"),
    *("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose"),
)
# Longer lists of equal numbers are data, and no attribute.
_LONGEST_LITERAL = 16


def simplify(program: ProgramBlock) -> None:
    legacy.modernise(program)
    blocks = list(program.walk())
    producers = {v: op for block in blocks for op in block.operations for v in op.defines}
    for block in blocks:
        for operation in block.operations:
            _note_literal(operation)
            _inline_literals(operation, producers)
    drop_dead_code(program)
    uses = Counter(variable for block in blocks for variable in _direct_uses(block))
    for block in blocks:
        _fuse_biases(block, uses, producers)
    drop_dead_code(program)


def _note_literal(operation: Operation) -> None:
    if operation.name not in ("full", "full_int_array"):
        return
    (result,), value = operation.defines, operation.arguments["value"]
    shape = result.shape or ()
    count = math.prod(shape)
    if result.dtype in dtypes.ALL and -1 not in shape and count <= _LONGEST_LITERAL:
        elements = value if isinstance(value, list) else [value] * count
        result.literal = np.array(elements).astype(dtypes.to_numpy(result.dtype)).tolist()


def _inline_literals(operation: Operation, producers: Producers) -> None:
    """Static mode passes sizes, axes and scalars as tensors, where eager code has numbers."""
    is_double = any(v.dtype == "float64" for v in (*operation.reads, *operation.defines))
    for parameter in kernels.parameters_of(operation.name):
        value = operation.arguments.get(parameter.name)
        if parameter.kind == "IntArray" and isinstance(value, Variable):
            value = _as_list(value, producers.get(value))
        if parameter.kind in ("IntArray", "Scalar"):
            value = nest.map_leaves(_number, value, Variable)
        if value is not None:
            value = value if is_double else nest.map_leaves(_as_typed, value, float)
            operation.arguments[parameter.name] = value


def _as_list(sizes: Variable, producer: Operation | None) -> object:
    if sizes.literal is not None:
        return [int(size) for size in sizes.literal]
    is_stacked = producer and producer.name == "stack" and len(sizes.shape or ()) == 1
    return producer.arguments["x"] if producer and is_stacked else sizes


def _number(variable: Variable) -> Variable | float:
    return variable.literal[0] if variable.literal and len(variable.literal) == 1 else variable


def _as_typed(number: float) -> float:
    """The file holds 1e-05 as a float32, which reads back as 9.999999747378752e-06."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
    return float(str(single)) if float(single) == number and not number.is_integer() else number


def _direct_uses(block: ProgramBlock) -> list[Variable]:
    arguments = [operation.arguments for operation in block.operations]
    return [*nest.leaves(arguments, Variable), *block.results]


def _fuse_biases(block: ProgramBlock, uses: Counter[Variable], producers: Producers) -> None:
    """Static mode adds the bias of a Linear or a convolution in an op of its own."""
    for add in block.operations:
        if add.name != "add":
            continue
        product, term = add.reads
        main = producers.get(product)
        if main is None or uses[product] > 1 or main.scope != add.scope:
            continue
        if main.name == "matmul" and _is_linear(main, term):
            x, weight = main.reads
            add.name, add.arguments = "linear", {"x": x, "weight": weight, "bias": term}
        elif main.name in _CONVOLUTIONS and (bias := _channel_bias(main, producers.get(term))):
            add.name = "biased_conv_transpose" if "transpose" in main.name else "biased_conv"
            add.arguments = {**main.arguments, "bias": bias}
        else:
            continue
        add.position, add.saved_as = main.position, main.saved_as


def _is_linear(matmul: Operation, bias: Variable) -> bool:
    (x, weight), options = matmul.reads, matmul.arguments
    return (
        not (options["transpose_x"] or options["transpose_y"])
        and weight.weight is not None
        and bias.weight is not None
        and len(x.shape or ()) > 1
        and len(weight.shape or ()) == 2
        and bias.shape == (weight.shape or ())[1:]
        and x.dtype == weight.dtype == bias.dtype
    )


def _channel_bias(conv: Operation, reshape: Operation | None) -> Variable | None:
    """The weight that `reshape` lays along the channels of the convolution's result, if it does."""
    if reshape is None or reshape.name != "reshape":
        return None
    bias, (result,) = reshape.reads[0], conv.defines
    if bias.weight is None or bias.dtype != result.dtype or not bias.shape or not result.shape:
        return None
    axis = len(result.shape) - 1 if str(conv.arguments["data_format"]).endswith("C") else 1
    along = tuple(size if each == axis else 1 for each, size in enumerate(result.shape))
    return bias if reshape.defines[0].shape == along and bias.shape == (along[axis],) else None
