"""One run of Paddle code on tensors without data, for a trace or for a replay."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import paddle

from crossfx.errors import TraceError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.patching import Patches
from crossfx.frontends.paddle import routing
from crossfx.frontends.paddle.fake.evaluator import HANDLED_FUNCTIONS, SymbolicEvaluator
from crossfx.frontends.paddle.trace import patches
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.nest import Function, Nest


@contextlib.contextmanager
def session(
    evaluator: SymbolicEvaluator,
    builder: Builder,
    remedy: str,
    functions: Iterable[Function] = (),
) -> Iterator[None]:
    """Patches Paddle and `functions`, enters `builder`, and gives any error its place."""
    if not paddle.in_dynamic_mode():
        raise TraceError("Paddle is in static mode. Call paddle.disable_static() first.")
    with (
        routing.handled_by(None),
        paddle.enable_grad(),
        Patches(patches.entry_points([*HANDLED_FUNCTIONS, *functions])),
        builder,
        evaluator.place.explaining_failures(remedy),
    ):
        builder.graph.shapes.place = evaluator.place.__str__
        yield


def declare(evaluator: SymbolicEvaluator, inputs: Inputs) -> dict[str, Nest]:
    """Each argument as a nest of symbolic tensors."""
    arguments = Builder.current().declare_inputs(inputs.specs, inputs.positional)
    return nest.map_leaves(evaluator.external, arguments, Value)
