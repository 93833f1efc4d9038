"""Evaluates a formula for neighbouring elements at once.

A value is a vector, or a scalar where it is the same for all of them. The usual ops have a vector
form here. Any other goes lane by lane through the backend's scalar definition.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.cpu.kernels import vector_math
from crossfx.backends.relax.cpu.kernels.code import (
    TRUTH,
    Cursor,
    Expr,
    KernelWriter,
    cast,
    element_type,
    lanes_of,
    magnitude,
    number,
    splat,
)
from crossfx.backends.relax.cpu.kernels.template import (
    RESULT,
    Accumulated,
    Apply,
    Axis,
    Formula,
    Literal,
    Lookup,
    Read,
)
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import Op


def write(formula: Formula, cursor: Cursor, axis: Axis, lanes: int, total: Expr = None) -> None:
    """Store the formula's value for `lanes` steps along `axis`."""
    value = splat(evaluate(formula, cursor, axis, lanes, total), lanes)
    cursor.code.store(cursor.tensor(RESULT), cursor.position(RESULT, axis, lanes), value)


def evaluate(formula: Formula, cursor: Cursor, axis: Axis, lanes: int, total: Expr = None) -> Expr:
    code = cursor.code
    values: list[Expr] = []
    for step in formula:
        match step:
            case Read(access):
                value = cursor.read(access, axis, lanes)
            case Lookup(access, index, stride):
                picked = values[index] * splat(code.size(stride), lanes_of(values[index]))
                value = cursor.read(access, axis, lanes, ahead=picked)
            case Literal():
                value = literal(step)
            case Accumulated():
                value = total
            case Apply(op, operands, attributes):
                value = apply(code, op, *(values[i] for i in operands), **dict(attributes))
        values.append(code.let(value))
    return values[-1]


def literal(step: Literal) -> Expr:
    if step.dtype == "bool":
        return tirx.const(int(step.value), TRUTH)
    with np.errstate(over="ignore"):
        return tirx.const(dtypes.to_numpy(step.dtype).type(step.value).item(), step.dtype)


def apply(code: KernelWriter, op: Op, *operands: Expr, **attributes: Any) -> Expr:
    lanes, dtype = max(map(lanes_of, operands)), element_type(operands[-1])
    vectors = [splat(operand, lanes) for operand in operands]
    if op is ops.where:
        return tirx.Select(_holds(vectors[0]), *vectors[1:])
    if op is ops.cast and attributes["dtype"] in dtypes.FLOATS:
        return cast(operands[0], attributes["dtype"])
    if dtype == "float32" and op in vector_math.FUNCTIONS:
        return vector_math.FUNCTIONS[op](code, *vectors)
    table = _ON_FLOATS if dtype in dtypes.FLOATS else _ON_TRUTHS if dtype == TRUTH else _ON_INTEGERS
    if op in table:
        return table[op](*vectors)
    return _lane_by_lane(code, lambda *xs: scalar.apply(op, *xs, **attributes), operands)


def _lane_by_lane(
    code: KernelWriter, function: Callable[..., Expr], operands: tuple[Expr, ...]
) -> Expr:
    lanes = max(map(lanes_of, operands))
    spilled = [code.spill(splat(operand, lanes)) for operand in operands]
    with code.loop(lanes) as lane:
        elements = [code.let(buffer[lane]) for buffer in spilled]
        result = function(*(_holds(x) if element_type(x) == TRUTH else x for x in elements))
        result = cast(result, TRUTH) if element_type(result) == "bool" else result
        results = code.scratch(lanes, element_type(result))
        code.store(results, lane, result)
    return code.load(results, 0, lanes)


def _holds(truth: Expr) -> Expr:
    return tirx.NE(truth, number(0, truth))


def _truth(test: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda x, y: cast(test(x, y), TRUTH)


def _extreme(prefers_y: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """No comparison with NaN holds, so one in `x` is kept without asking."""
    return lambda x, y: tirx.Select(tirx.EQ(y, y), tirx.Select(prefers_y(x, y), y, x), y)


def _wrapping(node: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """TVM tells LLVM that integers never overflow. In 128 bits that is so, and LLVM narrows it."""
    return lambda x, y: cast(node(cast(x, "int128"), cast(y, "int128")), element_type(x))


def _rounded_product(x: Expr, y: Expr) -> Expr:
    """LLVM would fuse it with a later addition, after which ``x*x - y*y`` is not 0 for x == y."""
    return tirx.call_llvm_pure_intrin(x.ty, "llvm.arithmetic.fence", tirx.Mul(x, y))


def _intrinsic(name: str) -> Callable[[Expr], Expr]:
    return lambda x: tirx.call_intrin(x.ty, f"tirx.{name}", x)


_COMPARISONS: dict[Op, Callable[..., Expr]] = {
    ops.equal: _truth(tirx.EQ),
    ops.not_equal: _truth(lambda x, y: tirx.Not(tirx.EQ(x, y))),
    ops.less: _truth(tirx.LT),
    ops.less_equal: _truth(tirx.LE),
    ops.greater: _truth(tirx.GT),
    ops.greater_equal: _truth(tirx.GE),
}
_ON_FLOATS: dict[Op, Callable[..., Expr]] = {
    **_COMPARISONS,
    ops.add: tirx.Add,
    ops.subtract: tirx.Sub,
    ops.multiply: _rounded_product,
    ops.divide: tirx.Div,
    ops.negative: lambda x: tirx.Mul(x, number(-1, x)),
    ops.maximum: _extreme(tirx.LT),
    ops.minimum: _extreme(tirx.GT),
    ops.abs: magnitude,
    ops.sqrt: _intrinsic("sqrt"),
    ops.floor: _intrinsic("floor"),
}
_ON_INTEGERS: dict[Op, Callable[..., Expr]] = {
    **_COMPARISONS,
    ops.add: _wrapping(tirx.Add),
    ops.subtract: _wrapping(tirx.Sub),
    ops.multiply: _wrapping(tirx.Mul),
    ops.maximum: tirx.Max,
    ops.minimum: tirx.Min,
}
_ON_TRUTHS: dict[Op, Callable[..., Expr]] = {
    **_ON_INTEGERS,
    ops.bitwise_and: tirx.Min,
    ops.bitwise_or: tirx.Max,
    ops.bitwise_not: lambda x: tirx.Sub(number(1, x), x),
}
