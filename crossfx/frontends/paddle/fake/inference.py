"""The specs that no rule gives: those of ops without a lowering, and of opaque calls."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import paddle
from paddle.base import core

from crossfx.errors import INTERCEPT_REMEDY
from crossfx.frontends.common import scalars
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.fake.const_eval import NeedsData
from crossfx.frontends.paddle.trace import patches
from crossfx.ir import dims, nest
from crossfx.ir.canonical.rewrite import fix_sizes
from crossfx.ir.specs import Spec, TensorSpec, tensor_specs

_TIMEOUT_SECONDS = 60
_DEPENDS_ON_DATA = "depends on the data"
_inferred: dict[str, Spec] = {}


def kernel_spec(kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Spec:
    """Ask Paddle's static mode, which runs no kernel. The arguments hold specs for tensors.

    That mode belongs to the whole process, and crashes on arguments that it does not expect, so a
    child process asks. Raises ValueError if there is no answer.
    """
    key = f"{patches.kernel_name(kernel)}{args}{kwargs}"
    if key not in _inferred:
        _inferred[key] = _in_child(lambda: _infer_statically(kernel, args, kwargs))
    if _DEPENDS_ON_DATA in nest.leaves(_inferred[key], str):
        raise NeedsData(
            "the shape of a result depends on the data, which a trace does not have",
            f"Use paddle.where() to select values at a fixed shape.\n{INTERCEPT_REMEDY}",
        )
    return _inferred[key]


def _in_child(function: Callable[[], Any]) -> Any:
    if not hasattr(os, "fork"):
        raise ValueError("this platform cannot fork")
    reader, writer = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            writer.send(function())
        finally:
            os._exit(0)
    writer.close()
    try:
        if reader.poll(_TIMEOUT_SECONDS):
            with contextlib.suppress(EOFError):
                return reader.recv()
        raise ValueError("static mode gave no answer")
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        reader.close()


def _infer_statically(kernel: Callable[..., Any], args: Any, kwargs: Any) -> Spec:
    with patches.handled_by(None):
        paddle.enable_static()
        with paddle.static.program_guard(paddle.static.Program()):
            args, kwargs = nest.map_leaves(_declare, (tuple(args), dict(kwargs)), TensorSpec)
            return nest.map_leaves(_spec_of, kernel(*args, **kwargs), paddle.pir.Value)


def _declare(spec: TensorSpec) -> Any:
    return paddle._C_ops.data("x", list(spec.shape), bridge.paddle_dtype(spec.dtype), core.Place())


def _spec_of(value: Any) -> TensorSpec | str | None:
    if not value.initialized() or not value.is_dense_tensor_type():
        return None
    return _DEPENDS_ON_DATA if min(value.shape, default=0) < 0 else bridge.spec_of(value)


def at_any_size(infer: Callable[[Any], Spec], arguments: Any) -> Spec:
    """``infer(arguments)``, where `infer` takes only fixed sizes.

    A size of the result is taken to be one of the arguments' if it follows it through three sets
    of sizes. Failing that, the arguments' sizes are fixed by guards.
    """
    sizes = [size for spec in tensor_specs(arguments) for size in spec.shape]
    varying = list(dict.fromkeys(nest.leaves((sizes, arguments), dims.SymDim)))
    examples = dims.ShapeEnv.current().examples
    spec = infer(fix_sizes(arguments, examples))
    if not varying:
        return spec
    trials = [
        {name: size * (factor + index) for index, (name, size) in enumerate(examples.items())}
        for factor in (2, 3)
    ]
    try:
        others = [infer(fix_sizes(arguments, trial)) for trial in trials]
        return _generalise([spec, *others], [examples, *trials], varying)
    except (ValueError, RuntimeError, AssertionError, LookupError):
        for size in varying:
            scalars.specialise(size)
        return spec


def _generalise(
    specs: Sequence[Spec], trials: Sequence[Mapping[str, int]], candidates: Sequence[dims.Dim]
) -> Spec:
    by_values = {tuple(dims.evaluate(dim, sizes) for sizes in trials): dim for dim in candidates}
    outlines = {repr(nest.map_leaves(lambda s: s.dtype, spec, TensorSpec)) for spec in specs}
    if len(outlines) > 1:
        raise ValueError("the results differ in more than their shapes")
    shapes = [
        [
            seen[0] if len(set(seen)) == 1 else by_values[seen]
            for seen in zip(*(spec.shape for spec in versions), strict=True)
        ]
        for versions in zip(*map(tensor_specs, specs), strict=True)
    ]
    return nest.map_leaves(lambda s: TensorSpec(shapes.pop(0), s.dtype), specs[0], TensorSpec)
