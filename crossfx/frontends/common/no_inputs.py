"""What both frontends do in a trace without inputs."""

from __future__ import annotations

import dis
import inspect
import itertools
import warnings
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TypeVar

from crossfx.errors import CrossfxWarning, InputError, TraceError

T = TypeVar("T")

NEEDS_INPUTS = "Pass example tensors or TensorSpecs: trace(model, inputs)."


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
