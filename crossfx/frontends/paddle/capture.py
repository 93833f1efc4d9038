"""A traced Paddle model: its graph, the layer rebuilt from that, and its canonical form."""

from __future__ import annotations

import functools

from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.frontends.common.recording import Parameters
from crossfx.frontends.common.tracing import Trace, record
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.module import GraphLayer
from crossfx.frontends.paddle.replay import PaddleCanonicalizer
from crossfx.frontends.paddle.trace.constants import realise_constants
from crossfx.frontends.paddle.trace.recorder import Recorder
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node, target_name


class PaddleCapture(Capture):
    index: PaddleModel

    def module(self) -> GraphLayer:
        return GraphLayer(self.graph.copy(), self.index, self.inputs, self._trace.reads_sizes)

    @staticmethod
    def mutates(node: Node) -> bool:
        name = target_name(node.target)
        has_output = len(node.args) > 1 or node.kwargs.get("output") is not None
        always = ("set_value", "increment", "contiguous", "seed", "while_loop")
        return name in always or (name == "assign" and has_output)


def capture_code(
    framework: Framework, model: object, inputs: Inputs | None, rules: Interception
) -> PaddleCapture:
    return PaddleCapture.of_code(framework, model, inputs, functools.partial(_trace, model, rules))


def _trace(model: object, interception: Interception, given: Inputs | Parameters) -> Trace:
    index, known = PaddleModel(model), given if isinstance(given, Inputs) else None
    recorder = Recorder(index, known, interception)
    replay = functools.partial(
        PaddleCanonicalizer, index, recorder.opaque_calls, recorder.default_dtype
    )
    try:
        return record(recorder, given, replay)
    finally:
        realise_constants(recorder.proxies, recorder.builder)
