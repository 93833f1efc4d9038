"""A traced Paddle model: its graph, the layer rebuilt from that, and its canonical form."""

from __future__ import annotations

import functools

from crossfx.frontends.common.guards import admit_small_sizes
from crossfx.frontends.common.inputs import Inputs, with_placeholders
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.frontends.common.recording import Parameters
from crossfx.frontends.common.tracing import Trace, record
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.module import GraphLayer
from crossfx.frontends.paddle.trace.constants import realise_constants
from crossfx.frontends.paddle.trace.recorder import Recorder
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node, target_name


class PaddleCapture(Capture):
    index: PaddleModel

    def __init__(
        self, framework: Framework, model: object, inputs: Inputs | None, interception: Interception
    ) -> None:
        tracing = functools.partial(_trace, model, interception)
        if inputs is None:
            trace = with_placeholders(framework.signature(model), tracing)
        else:
            trace = admit_small_sizes(tracing(inputs), tracing)
        super().__init__(framework, trace, tracing)

    def module(self) -> GraphLayer:
        return GraphLayer(self.graph.copy(), self.index, self.inputs, self._trace.reads_sizes)

    @staticmethod
    def mutates(node: Node) -> bool:
        name = target_name(node.target)
        has_output = len(node.args) > 1 or node.kwargs.get("output") is not None
        always = ("set_value", "increment", "contiguous", "seed", "while_loop")
        return name in always or (name == "assign" and has_output)


def _trace(model: object, interception: Interception, given: Inputs | Parameters) -> Trace:
    known = given if isinstance(given, Inputs) else None
    recorder = Recorder(PaddleModel(model), known, interception)
    try:
        return record(recorder, given)
    finally:
        realise_constants(recorder.proxies, recorder.builder)
