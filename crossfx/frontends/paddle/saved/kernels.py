"""Runs one op of a saved program by the eager call that does the same.

For nearly all that is the kernel of the same name in `paddle._C_ops`. The file names an op's
arguments and the kernel takes them by position, so their order is read from Paddle's C++ header.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs
import paddle
from paddle import _C_ops

from crossfx.frontends.paddle.saved.static_ops import STATIC_OPS, as_sizes


@attrs.frozen
class KernelParameter:
    """One parameter of a kernel, with the last word of its C++ type: Tensor, IntArray, float."""

    name: str
    kind: str


@functools.cache
def _declarations() -> Mapping[str, str]:
    header = Path(paddle.sysconfig.get_include(), "paddle/phi/api/include/api.h").read_text()
    return dict(re.findall(r"PADDLE_API .*? (\w+)\((.*)\);", header))


def pure_name(op: str) -> str:
    """A `ProgramBlock` has no writes, so ``add_`` runs as ``add``."""
    pure = op.removesuffix("_")
    is_own = op not in STATIC_OPS and (pure in STATIC_OPS or pure in _declarations())
    return pure if is_own else op


@functools.cache
def parameters_of(op: str) -> Sequence[KernelParameter]:
    declaration = _declarations().get(pure_name(op), "")
    bare = re.sub(r"\{.*?\}|paddle::optional<[^&]*> predefined_out", "", declaration)
    found = re.findall(r"(\w+)[>&]* (\w+)(?= =|,|$)", bare)
    return [KernelParameter(name, kind) for kind, name in found]


def can_run(op: str) -> bool:
    name = pure_name(op)
    return name in STATIC_OPS or (name in _declarations() and hasattr(_C_ops, name))


def run(op: str, arguments: Mapping[str, object]) -> Sequence[object]:
    """One value for each of the op's results, less those that serve only its gradient."""
    name = pure_name(op)
    if name in STATIC_OPS:
        result = STATIC_OPS[name](**arguments)
    else:
        kernel: Callable[..., object] = getattr(_C_ops, name)
        result = kernel(*(_as_taken(p, arguments[p.name]) for p in parameters_of(name)))
    return result if isinstance(result, tuple) else (result,)


def _as_taken(parameter: KernelParameter, value: object) -> object:
    if parameter.kind == "Place":
        # The file names the device on which it was saved.
        return paddle.framework._current_expected_place()
    return as_sizes(value) if parameter.kind == "IntArray" else value
