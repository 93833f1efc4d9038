"""The example call that a model is traced with, and what a trace does without one."""

from __future__ import annotations

import dis
import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

import attrs

from crossfx.errors import CrossfxWarning, InputError, TraceError
from crossfx.ir.contract import CallContract
from crossfx.ir.convention import Convention
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.nest import Arguments, Keywords

T = TypeVar("T")

NEEDS_INPUTS = "Pass example tensors or TensorSpecs: trace(model, inputs)."


@attrs.frozen
class Inputs:
    """The example call, bound to the model's parameters.

    `specs` has one entry for each placeholder, in the order of the signature: a nest of
    TensorSpecs and Python constants. The first `positional` entries are passed by position, and
    the others by keyword. `examples` holds the same nests with the tensors or arrays that the user
    gave, for running an intercepted layer that cannot be traced; a leaf may still be a TensorSpec.
    Every symbol in `specs` has an example size in `shapes`, where the trace records its guards.
    """

    specs: Mapping[str, Any]
    positional: int
    shapes: ShapeEnv
    examples: Mapping[str, Any]
    convention: Convention = attrs.Factory(Convention)

    @property
    def contract(self) -> CallContract:
        return CallContract(self.specs, self.shapes.guards, self.convention)

    def as_call(self, values: Mapping[str, Any]) -> tuple[Arguments, Keywords]:
        """One value for each placeholder, as ``(args, kwargs)`` for the model."""
        names = list(self.specs)
        return (
            tuple(values[name] for name in names[: self.positional]),
            {name: values[name] for name in names[self.positional :]},
        )


def with_placeholders(
    signature: inspect.Signature, trace: Callable[[Sequence[inspect.Parameter]], T]
) -> T:
    """``trace(parameters)``, for those that a call needs and the numbers that follow them."""
    parameters = list(signature.parameters.values())
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named and any(p.kind is p.VAR_POSITIONAL for p in parameters):
        raise InputError(f"the model takes any number of arguments. {NEEDS_INPUTS}")
    required = [p for p in named if p.default is p.empty] or named[:1]
    rest = itertools.dropwhile(lambda p: p in required and p.kind is not p.KEYWORD_ONLY, named)
    numbers = list(itertools.takewhile(is_number, rest))
    try:
        return trace([p for p in named if p in required or p in numbers])
    except TraceError as error:
        if not numbers:
            raise
        cause = str(error).splitlines()[0]
    result = trace(required)
    warnings.warn(
        f"the graph has {', '.join(map(str, numbers))} built in, because {cause}. "
        "To trace another value, pass inputs.",
        CrossfxWarning,
        stacklevel=2,
    )
    return result


def is_number(parameter: inspect.Parameter) -> bool:
    return type(parameter.default) in (int, float)


def unpacked_length(caller: FrameType) -> int | None:
    """How many items ``a, b = value`` asks for, if that is what `caller` is running."""
    steps = dis.get_instructions(caller.f_code)
    step = next(step for step in steps if step.offset >= caller.f_lasti)
    return step.argval if step.opname == "UNPACK_SEQUENCE" else None


def lacks_value(action: str, node: object, remedy: str) -> tuple[str, str]:
    """The cause and the remedy of a refusal."""
    cause = f"{action} needs the data of `{node}`, which a trace without inputs lacks"
    return cause, f"{NEEDS_INPUTS} If it depends on data: {remedy}"
