"""A traced Torch model: its graph, the module rebuilt from that, and its canonical form."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TypeVar

from torch import fx

from crossfx.errors import CrossfxError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.frontends.common.recording import Parameters
from crossfx.frontends.common.scalars import NeedsSymbolicShapes
from crossfx.frontends.common.tracing import Trace, record
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.call_check import CallCheck
from crossfx.frontends.torch.fx.exporter import export_module
from crossfx.frontends.torch.fx.importer import Importer
from crossfx.frontends.torch.model import TorchModel
from crossfx.frontends.torch.replay import SpecPropagation, TorchCanonicalizer
from crossfx.frontends.torch.trace.no_inputs import SymbolicRecorder
from crossfx.frontends.torch.trace.opaque import OpaqueCalls
from crossfx.frontends.torch.trace.recorder import Recorder
from crossfx.frontends.torch.trace.session import Session
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node

T = TypeVar("T")


class TorchCapture(Capture):
    """The rebuilt module checks its arguments, unless the graph `holds_for_any_input`."""

    index: TorchModel
    holds_for_any_input = False

    @classmethod
    def of_fx(
        cls,
        framework: Framework,
        module: fx.GraphModule,
        inputs: Inputs | None,
        rules: Interception,
    ) -> TorchCapture:
        model = TorchModel(module)
        graph = Importer(model, rules).convert(module, inputs)
        calls = OpaqueCalls()

        def annotate(given: Inputs, builder: Builder | None) -> Inputs:
            return SpecPropagation(Session(model, builder), calls).annotate(graph, given)

        inputs = inputs and _with_builder_if_needed(annotate, inputs)
        canonicalizer = functools.partial(TorchCanonicalizer, model, calls)
        return cls(framework, Trace(model, graph, inputs, canonicalizer), None)

    def module(self) -> fx.GraphModule:
        self.index.reindex()
        module = export_module(self.graph, self.index)
        names = [node.target for node in self.graph.placeholders]
        if self.inputs and not self.holds_for_any_input and names == list(self.inputs.specs):
            check = CallCheck(self.inputs, self.traces_alike)
            module.register_forward_pre_hook(check, with_kwargs=True)
        return module

    @staticmethod
    def mutates(node: Node) -> bool:
        if isinstance(node.target, internals.OpOverload):
            return bool(node.target._schema.is_mutable)
        name = getattr(node.target, "__name__", "")
        if name in ("batch_norm", "instance_norm"):
            return bool(node.kwargs.get("training") or node.kwargs.get("use_input_stats"))
        return name in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast", "manual_seed")


def trace_code(subject: object, rules: Interception, given: Inputs | Parameters) -> Trace:
    if not isinstance(given, Inputs):
        return _record(SymbolicRecorder(TorchModel(subject), None, rules), given)

    def attempt(inputs: Inputs, builder: Builder | None) -> Trace:
        recorder = Recorder(TorchModel(subject), builder, rules)
        try:
            return _record(recorder, inputs)
        except CrossfxError:
            if not recorder.has_leaked:
                raise
        builder = builder and Builder(inputs.shapes)
        return _record(Recorder(TorchModel(subject), builder, rules, opens_hooked=True), inputs)

    return _with_builder_if_needed(attempt, given)


def _record(recorder: Recorder, given: Inputs | Parameters) -> Trace:
    replay = functools.partial(TorchCanonicalizer, recorder.model, recorder.opaque_calls)
    return record(recorder, given, replay)


def _with_builder_if_needed(run: Callable[[Inputs, Builder | None], T], inputs: Inputs) -> T:
    """Symbolic shapes come from the canonical ops, so those are then built and thrown away."""
    if not inputs.shapes.examples:
        with contextlib.suppress(NeedsSymbolicShapes):
            return run(inputs, None)
    return run(inputs, Builder(inputs.shapes))
