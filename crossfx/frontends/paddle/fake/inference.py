"""The specs of kernels that have no rule, from Paddle's own shape inference."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs
import paddle
from paddle.base import core

from crossfx.frontends.common.opaque.shapes import (
    Shapes,
    Sizes,
    shapes_at_any_size,
    symbolic_sizes,
    trial_sizes,
)
from crossfx.frontends.paddle import bridge, routing
from crossfx.frontends.paddle.isolation import in_child
from crossfx.ir import nest
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.nest import Arguments, Function, Keywords, Nest
from crossfx.ir.specs import Spec, TensorSpec

_TIMEOUT_SECONDS = 60


def kernel_spec(kernel: Function, arguments: Nest) -> Spec:
    """For ``(args, kwargs)`` with specs and dims. Raises ValueError if Paddle cannot tell."""

    def infer(sizes: Sizes) -> Nest:
        return _infer(_Question(kernel, fix_sizes(arguments, sizes)))

    def shapes(sizes: Sizes) -> Shapes:
        return [result.shape for result in nest.leaves(infer(sizes), _Inferred)]

    results = infer(trial_sizes(symbolic_sizes(arguments), ())[0])
    found = zip(shapes_at_any_size(arguments, shapes), nest.leaves(results, _Inferred), strict=True)
    return nest.fill(results, [TensorSpec(shape, x.dtype) for shape, x in found], _Inferred)


@attrs.frozen
class _Question:
    kernel: Callable[..., Any]
    arguments: Nest = attrs.field(eq=repr)


@attrs.frozen
class _Inferred:
    """Like a TensorSpec, but with -1 for a size that depends on data."""

    shape: tuple[int, ...]
    dtype: str


@functools.lru_cache(maxsize=512)
def _infer(question: _Question) -> Nest:
    """Ask Paddle's static mode, which runs no kernel.

    That mode belongs to the whole process and crashes on arguments that it does not expect, as an
    eager kernel may on made-up data. So a child process asks.
    """
    try:
        return in_child(
            lambda: _infer_statically(question.kernel, *question.arguments), _TIMEOUT_SECONDS
        )
    except ChildProcessError as error:
        raise ValueError("static mode gave no answer") from error


def _infer_statically(kernel: Function, args: Arguments, kwargs: Keywords) -> Spec:
    with routing.handled_by(None):
        paddle.enable_static()
        with paddle.static.program_guard(paddle.static.Program()):
            args, kwargs = nest.map_leaves(_declare, (tuple(args), dict(kwargs)), TensorSpec)
            return nest.map_leaves(_spec_of, kernel(*args, **kwargs), paddle.pir.Value)


def _declare(spec: TensorSpec) -> Any:
    return paddle._C_ops.data("x", list(spec.shape), bridge.paddle_dtype(spec.dtype), core.Place())


def _spec_of(value: Any) -> _Inferred | None:
    if not value.initialized() or not value.is_dense_tensor_type():
        return None
    return _Inferred(tuple(value.shape), bridge.dtype_name(value.dtype))
