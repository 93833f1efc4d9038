"""The elements of tensors that follow from sizes and literals alone.

Paddle code passes sizes around as tensors (``paddle.shape(x)[2] // 2``) and reads them back.
"""

from __future__ import annotations

import contextlib
import math
import operator
import warnings
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from crossfx.errors import CrossfxError, CrossfxWarning
from crossfx.frontends.common import scalars
from crossfx.frontends.paddle import numbers
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.evaluate import Evaluator
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Weight
from crossfx.ir.canonical.op import Op, Primitive, Trait, has_trait
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.proxy import VALUE_REMEDY
from crossfx.ir.specs import TensorSpec

# A size times a multiple of one over this is exact in float32.
_EXACT_IN_FLOAT32 = 256
_MOST_ITEMS = 4096
_READABLE_ROLES = ("constant", "buffer")


class NeedsData(CrossfxError):
    """A Python value, or a shape, depends on a tensor's data. The evaluator adds the place."""

    def __init__(self, purpose: str, remedy: str = VALUE_REMEDY) -> None:
        super().__init__(f"{purpose} needs the data of a tensor, which a trace does not have")
        self.remedy = remedy


def elements(value: Value, purpose: str, remedy: str = VALUE_REMEDY) -> np.ndarray:
    """The tensor's elements: an array of objects if any of them depends on a symbolic dim."""
    ancestors = known_ancestors(value.node, _READABLE_ROLES)
    if ancestors is None:
        raise NeedsData(purpose, remedy)
    return _Elements().value_of(Builder.current().graph, ancestors)


def fixed_elements(value: Value, purpose: str) -> np.ndarray:
    return _fixed(elements(value, purpose), value.dtype)


def is_literal(value: Value, roles: tuple[str, ...] = ("constant",)) -> bool:
    """Whether the elements follow from weights of those roles alone, at any sizes."""
    ancestors = known_ancestors(value.node, roles)
    return ancestors is not None and not nest.leaves([n.arguments for n in ancestors], SymDim)


def constant_elements(value: Value) -> np.ndarray | None:
    """The elements, if they are the same in every call."""
    return elements(value, "") if is_literal(value, _READABLE_ROLES) else None


def items(value: Value, purpose: str) -> np.ndarray:
    """Like `elements`, but with a symbolic number for each element that depends on data."""
    with contextlib.suppress(NeedsData):
        return elements(value, purpose)
    shape = [scalars.specialise(size) for size in value.shape]
    if value.dtype == "bool" or math.prod(shape) > _MOST_ITEMS:
        raise NeedsData(purpose)
    node = value.node
    operands = [Value(used) for used in node.all_input_nodes]
    # A shape may be joined from parts of which only some depend on data.
    is_joined = all(x.spec.is_static and x.size <= len(operands) * value.size for x in operands)
    if is_joined and has_trait(node, Trait.MOVES_DATA) and not nest.leaves(node.arguments, SymDim):
        parts = nest.map_leaves(lambda used: items(Value(used), purpose), node.args, Node)
        return target_of(node, Primitive).numpy(*parts, **node.kwargs)

    def item(position: int) -> Any:
        kind = float if value.dtype in dtypes.FLOATS else int
        element = ops.select(ops.flatten(value), 0, position)
        return numbers.wrap(scalars.TensorItem(kind, lambda: element))

    found = Builder.current().once((items, node), lambda: [*map(item, range(math.prod(shape)))])
    return np.array(found, object).reshape(shape)


def as_number(number: Any) -> Any:
    """A scalar argument as a plain number."""
    if isinstance(number, Value):
        number = fixed_elements(number, "a scalar argument")
    if isinstance(number, np.ndarray | np.generic):
        return number.item()
    return scalars.specialise(numbers.unwrap(number))


def known_ancestors(
    last: Node, roles: tuple[str, ...], unknown: Container[Node] = ()
) -> list[Node] | None:
    """The nodes that `last` is computed from, in order, unless one has data that is not known."""
    order: dict[Node, None] = {}
    pending = [(last, False)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            if node in unknown or node.op == "placeholder" or isinstance(node.target, Opaque):
                return None
            if node.op == "get_attr" and node.role not in roles:
                return None
            pending += [(node, True), *((used, False) for used in node.all_input_nodes)]
    return list(order)


class _Elements(Evaluator[np.ndarray]):
    """Keeps sizes symbolic through the ops that allow it, and specialises them for any other."""

    def weight(self, node: Node, weight: Weight) -> np.ndarray:
        if node.role == "buffer":
            warnings.warn(
                f"the model reads the buffer {node.target!r} as a Python value, so the graph holds "
                "that value as it is now. Trace again if the buffer changes.",
                CrossfxWarning,
                stacklevel=2,
            )
        return weight.array()

    def body(self, graph: CanonicalGraph) -> CanonicalGraph:
        return graph

    def call(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if symbolic := _symbolic_numbers((args, kwargs)):
            needs_data = any(map(scalars.depends_on_data, symbolic))
            # To compare such a size here would decide the comparison for every run.
            is_truth = needs_data and getattr(node.spec, "dtype", None) == "bool"
            result = None if is_truth else _evaluate_symbolically(node, args, kwargs)
            if result is not None:
                return _settled(result, node.tensor_spec.dtype)
            if needs_data:
                raise NeedsData("a Python value that follows from the size of a selection")
        specs = iter([used.tensor_spec for used in nest.leaves(node.args, Node)])
        args = nest.map_leaves(lambda array: _fixed(array, next(specs).dtype), args, np.ndarray)
        args, kwargs = nest.map_leaves(scalars.specialise, (args, kwargs), SymDim)
        return reference.evaluate(target_of(node, Op), args, kwargs)


def _symbolic_numbers(arguments: nest.Nest) -> list[scalars.Number]:
    arrays = [array for array in nest.leaves(arguments, np.ndarray) if array.dtype == object]
    inside = [numbers.unwrap(element) for array in arrays for element in array.flat]
    return nest.leaves((arguments, inside), scalars.Symbolic)


def _evaluate_symbolically(node: Node, args: Arguments, kwargs: Keywords) -> Any:
    op, spec = target_of(node, Op), node.spec
    if not isinstance(spec, TensorSpec) or not spec.is_static:
        return None
    if has_trait(node, Trait.MOVES_DATA) and not nest.leaves(kwargs, SymDim):
        return target_of(node, Primitive).numpy(*args, **kwargs)
    if op is ops.stop_gradient or (op is ops.check and args[1].all()):
        return args[0]
    if op is ops.full:
        args = (kwargs["value"],)
    function = _CONVERSIONS.get(spec.dtype) if op in (ops.full, ops.cast) else _ELEMENTWISE.get(op)
    if function is None:
        return None
    operands = [np.array(numbers.wrap(x), object) for x in args]
    result = np.array(np.frompyfunc(function, len(args), 1)(*operands), object)
    # Without a ratio a float32 would be rounded otherwise than Paddle rounds it.
    symbolic = [x.number for x in result.flat if isinstance(x, numbers.SymbolicScalar)]
    if not all(scalars.exact_ratio(number, _EXACT_IN_FLOAT32) for number in symbolic):
        return None
    return np.broadcast_to(result, [*map(int, spec.shape)])


def _settled(array: np.ndarray, dtype: str) -> np.ndarray:
    is_symbolic = any(isinstance(x, numbers.SymbolicScalar) for x in array.flat)
    return array if is_symbolic else array.astype(dtypes.to_numpy(dtype))


def _fixed(array: np.ndarray, dtype: str) -> np.ndarray:
    if array.dtype != object:
        return array
    plain = [as_number(x) for x in array.flat]
    return np.array(plain, dtypes.to_numpy(dtype)).reshape(array.shape)


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    **dict.fromkeys(("int32", "int64"), math.trunc),
    **dict.fromkeys(("float32", "float64"), lambda x: x * 1.0),
}
_ELEMENTWISE: dict[object, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.floor_divide: operator.floordiv,
    ops.remainder: operator.mod,
    ops.negative: operator.neg,
    ops.floor: lambda x: math.floor(x) * 1.0,
    ops.ceil: lambda x: math.ceil(x) * 1.0,
    ops.maximum: numbers.maximum,
    ops.minimum: numbers.minimum,
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
}
