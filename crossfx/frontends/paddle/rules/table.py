"""The tables of rules, and what their rules have in common.

A rule takes Values for tensors and dims for symbolic sizes. It names every argument of its op, so a
call with any other is refused. One that cannot change the result gets a leading underscore.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np
from paddle.base import core

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.fake.const_eval import as_ints, as_number
from crossfx.frontends.paddle.fake.numbers import SymbolicFloat
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import family_of, normalise_axis, require
from crossfx.ir.dims import SymDim

Function = TypeVar("Function", bound=Callable[..., Any])

# The operators that Paddle implements wholly in C++ also take Torch's names for their arguments.
_SYNONYMS = {"input": "x", "other": "y", "mat2": "y", "tensor": "y", "dim": "axis", "dims": "axis"}
_SYNONYMS |= {"dim1": "axis1", "dim2": "axis2", "values": "value"}


class Aliasing(enum.Enum):
    """How a result shares memory with the first operand in eager mode."""

    FRESH = enum.auto()
    VIEW = enum.auto()
    VIEW_IF_STRIDES_ALLOW = enum.auto()


@attrs.frozen
class Rule:
    function: Callable[..., Any]
    family: str
    memory: Aliasing
    signature: inspect.Signature

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        own = self.signature.parameters

        def spelled(name: str) -> str:
            return next(
                (n for n in (name, f"_{name}", _SYNONYMS.get(name, name)) if n in own), name
            )

        # Those written wholly in C++ take a name last.
        if len(args) == len(own) + 1 and isinstance(args[-1], str | None):
            args = args[:-1]
        try:
            return self.signature.bind(*args, **{spelled(k): v for k, v in kwargs.items()})
        except TypeError as error:
            raise Unsupported(f"these arguments are not supported ({error})") from None


class Table(dict[Any, Rule]):
    def rule(
        self, *keys: Any, memory: Aliasing = Aliasing.FRESH, family: str | None = None
    ) -> Callable[[Function], Function]:
        """Register the decorated function, by default under its own name."""

        def register(function: Function) -> Function:
            rule = Rule(
                function, family or family_of(function), memory, inspect.signature(function)
            )
            for key in keys or [function.__name__.removesuffix("_")]:
                # Paddle's decorators come first, and translate the synonyms.
                self[inspect.unwrap(key) if callable(key) else key] = rule
            return function

        return register


# By name in `paddle._C_ops`, with the arguments in its order. ``add`` also serves ``add_``.
KERNELS = Table()
# By name, for the methods of `paddle.Tensor` that are written in C++.
METHODS = Table()
# By Python function, for the few whose own code would take a composite apart or fix a symbolic
# size. Arguments come by name. On NotImplemented the function's own code runs after all.
FUNCTIONS = Table()


def optional_dtype(dtype: Any, default: str) -> str:
    is_absent = dtype is None or (isinstance(dtype, core.DataType) and dtype.name == "UNDEFINED")
    return default if is_absent else dtype_name(dtype)


def as_float(x: Value) -> Value:
    return x if x.dtype in dtypes.FLOATS else ops.cast(x, dtype="float32")


def scalar_for(number: Any, dtype: str) -> Any:
    """A scalar argument, which may be a tensor of one element, as an operand beside `dtype`."""
    if isinstance(number, SymbolicFloat):
        number = number.as_value()
    if isinstance(number, Value):
        return ops.cast(ops.reshape(number, shape=()), dtype=dtype)
    if isinstance(number, SymDim):
        return number
    number = float(number) if isinstance(number, str) else as_number(number)
    require(isinstance(number, dtypes.Scalar), f"{number!r} is not a real number")
    require(dtype in dtypes.FLOATS or np.isfinite(float(number)), f"{number} cannot be {dtype}")
    return dtypes.coerce(number, dtype)


def filled(shape: Sequence[Any], number: Any, dtype: str) -> Value:
    value = scalar_for(number, dtype)
    if isinstance(value, Value):
        return ops.broadcast_to(value, shape=shape)
    return ops.full(shape=shape, value=value, dtype=dtype)


def axis_of(x: Value, axis: Any) -> int:
    """A tensor of no dimensions has the axes 0 and -1 all the same."""
    (axis,) = as_ints(axis)
    return normalise_axis(axis, max(x.ndim, 1))


def along_axis(x: Value, axis: Any, function: Callable[[Value, int], Any]) -> Any:
    """``function(x, axis)``, also for a tensor of no dimensions, whose results have none either."""
    if x.ndim:
        return function(x, axis_of(x, axis))
    result = function(ops.flatten(x), axis_of(x, axis))
    if isinstance(result, Value):
        return ops.reshape(result, shape=())
    return tuple(ops.reshape(part, shape=()) for part in result)


def channels_first(x: Value, data_format: str, function: Callable[[Value], Value]) -> Value:
    """Apply a function of [batch, channels, ...] to a tensor in either layout."""
    if data_format.upper().startswith(("NC", "ANY")):
        return function(x)
    return ops.move_axis(function(ops.move_axis(x, -1, 1)), 1, -1)
