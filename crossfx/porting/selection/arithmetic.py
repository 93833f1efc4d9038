"""Idioms for ranges, masks and arithmetic with numbers."""

from __future__ import annotations

import numpy as np

from crossfx.ir import dims, dtypes, ops
from crossfx.ir.canonical.graph import Opaque
from crossfx.ir.canonical.op import OPS
from crossfx.ir.node import Node
from crossfx.ir.specs import tensor_specs
from crossfx.porting.selection.matches import (
    Match,
    fill_of,
    identity,
    idiom,
    inner,
    op_of,
    same_call,
    same_layer,
    shape_of,
)

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}
_NEUTRAL_TRUTH = {"bitwise_and": True, "bitwise_or": False}
_ELEMENTWISE = [name for name, op in OPS.items() if isinstance(op, ops.Elementwise)]


@idiom("check")
def unchecked(node: Node) -> Match:
    """The target's own kernels complain of a bad index or divisor."""
    return identity(node.args[0])


@idiom("stop_gradient")
def needless_detach(node: Node) -> Match | None:
    """Torch detaches whatever its factory functions make."""
    pending, seen = [node.args[0]], {node}
    while pending:
        source = pending.pop()
        kinds = {spec.dtype for spec in tensor_specs(source.spec)}
        if source not in seen and not kinds.isdisjoint(dtypes.FLOATS):
            is_opaque = isinstance(source.target, Opaque)
            if source.op == "placeholder" or source.role == "parameter" or is_opaque:
                return None
            seen.add(source)
            pending += source.all_input_nodes
    return identity(node.args[0])


@idiom("iota", "cast", "add", "multiply")
def arange(node: Node) -> Match | None:
    """``ops.arange`` casts an iota, scales it, shifts it and casts it again."""
    found: dict[str, object] = {"add": 0, "multiply": 1}
    step = node
    for op in ("cast", "add", "multiply", "cast"):
        if op_of(step) == op and isinstance(step.args[0], Node) and same_call(step.args[0], node):
            found[op], step = step.args[-1], step.args[0]
    start, stride = _whole(found["add"]), _whole(found["multiply"])
    if op_of(step) != "iota" or start is None or stride is None or stride == 0:
        return None
    stop = start + step.kwargs["size"] * stride
    dtype = node.tensor_spec.dtype
    return Match("arange", (), {"start": start, "stop": stop, "step": stride, "dtype": dtype})


def _whole(number: object) -> dims.Dim | None:
    if isinstance(number, float) and number.is_integer():
        return int(number)
    return number if isinstance(number, int | dims.SymDim) else None


@idiom("where")
def triangle(node: Node) -> Match | None:
    condition, x, zero = node.args
    test = inner(node, condition, "less_equal", "greater_equal")
    offsets = test and inner(test, test.args[0], "subtract")
    if not test or not offsets or isinstance(test.args[1], Node) or not isinstance(x, Node):
        return None
    if isinstance(zero, Node) or zero != 0 or x.spec != node.spec or len(shape_of(x)) < 2:
        return None
    rows, columns = shape_of(x)[-2:]
    planes = [
        shape_of(part) if op_of(part) == "reshape" and op_of(part.args[0]) == "iota" else None
        for part in offsets.args
    ]
    if planes != [(1, columns), (rows, 1)]:
        return None
    return Match("tril" if op_of(test) == "less_equal" else "triu", (x,), {"offset": test.args[1]})


@idiom("where", general=True)
def masked_fill(node: Node) -> Match | None:
    mask, value, x = node.args
    value = _number(value, node, is_spanned=True)
    if isinstance(value, Node) or not isinstance(x, Node) or x.spec != node.spec:
        return None
    return Match("masked_fill", (x, mask), {"value": value})


@idiom("not_equal")
def is_nan(node: Node) -> Match | None:
    is_float = node.args[0] is node.args[1] and node.args[0].tensor_spec.dtype in dtypes.FLOATS
    return Match("isnan", node.args[:1]) if is_float else None


@idiom(*_ELEMENTWISE, "remainder", "floor_divide", general=True)
def with_numbers(node: Node) -> Match:
    """A tensor that holds one known number becomes that number."""
    op, operands = op_of(node), list(node.args)
    first = int(op == "where")
    for position in reversed(range(first, len(operands))):
        others = [x for at, x in enumerate(operands) if at >= first and at != position]
        if any(isinstance(other, Node) for other in others):
            rest = [x for at, x in enumerate(operands) if at != position and isinstance(x, Node)]
            is_spanned = any(shape_of(x) == shape_of(node) for x in rest)
            operands[position] = _number(operands[position], node, is_spanned)
    if op in _NEUTRAL and not isinstance(operands[1], Node) and operands[1] == _NEUTRAL[op]:
        return identity(operands[0])
    if op == "multiply" and not isinstance(operands[0], Node) and operands[0] == 1:
        return identity(operands[1])
    if op in _NEUTRAL_TRUTH and node.tensor_spec.dtype == "bool":
        for truth, other in (operands, operands[::-1]):
            if truth is _NEUTRAL_TRUTH[op]:
                return identity(other)
    return Match(op, tuple(operands))


def _number(operand: object, user: Node, is_spanned: bool) -> object:
    """`operand`, as the shortest number that gives the same result if it is a known one.

    If the result's shape `is_spanned` by another operand, this one's shape does not matter.
    """
    if isinstance(operand, Node):
        is_number = shape_of(operand) == () or (is_spanned and same_layer(operand, user))
        value = fill_of(operand) if is_number else None
        if value is None:
            return operand
        operand = value
    kinds = {used.tensor_spec.dtype for used in user.all_input_nodes}
    if isinstance(operand, float) and "float64" not in kinds and abs(operand) < 1e38:
        return float(str(np.float32(operand)))
    return operand
