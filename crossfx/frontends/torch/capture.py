"""A traced Torch model: its graph, the module rebuilt from that, and its canonical form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import fx, nn

from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Capture, Framework, Inputs
from crossfx.frontends.torch import bridge
from crossfx.frontends.torch.fx.exporter import export_module
from crossfx.frontends.torch.replay import Lowering
from crossfx.frontends.torch.trace import patches
from crossfx.frontends.torch.tracing import Trace, retrace
from crossfx.ir import nest
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.interception import Interception
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec


class TorchCapture(Capture):
    """`check`, if given, is run on the arguments of each call of the rebuilt module."""

    def __init__(self, framework: Framework, trace: Trace, check: CallCheck | None = None) -> None:
        self.framework, self.graph, self.inputs = framework, trace.graph, trace.inputs
        self._trace, self._check = trace, check
        self.graph.resolve, self.graph.mutates = self.fetch, _mutates
        for node in self.graph.walk():
            node.graph.resolve, node.graph.mutates = self.fetch, _mutates

    def fetch(self, path: str) -> Any:
        return self._trace.model.fetch(path)

    def module(self) -> fx.GraphModule:
        self._trace.model.reindex()
        module = export_module(self.graph, self._trace.model)
        if self._check and [n.target for n in self.graph.placeholders] == list(
            self._check.inputs.specs
        ):
            module.register_forward_pre_hook(self._check, with_kwargs=True)
        return module

    def canonicalize(self) -> CanonicalGraph:
        if self.inputs is None:
            raise InputError("the model was traced without inputs. Pass some to trace().")
        lowering = Lowering(self._trace.model, self.inputs, self._trace.overwrites)
        return lowering.canonicalize(self.graph)


@attrs.define
class CallCheck:
    """Refuses arguments for which the model would have been traced differently.

    Branches and loops on shapes leave no sign in a graph. So for arguments unlike the traced ones,
    `is_same_trace` traces the model again, once, and compares.
    """

    inputs: Inputs
    is_same_trace: Callable[[Inputs], bool] = lambda inputs: False
    _admitted: list[Any] = attrs.Factory(list)

    @classmethod
    def by_retracing(cls, trace: Trace, inputs: Inputs, interception: Interception) -> CallCheck:
        original = trace.fingerprint

        def is_same_trace(other: Inputs) -> bool:
            again = retrace(trace.model.subject, other, interception)
            return again is not None and again.fingerprint == original

        return cls(inputs, is_same_trace)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        is_traced = patches.ACTIVE.get() is not None or torch.compiler.is_compiling()
        if is_traced or nest.leaves((args, kwargs), fx.Proxy):
            return
        contract = self.inputs.contract
        examples = nest.pack(contract.bind(args, kwargs), torch.is_tensor)
        specs = nest.map_leaves(bridge.spec_of, examples, torch.Tensor)
        if specs in self._admitted:
            return
        try:
            contract.match(contract.bind(args, kwargs), _spec_if_tensor)
        except InputError:
            other = Inputs(specs, self.inputs.positional, ShapeEnv(), examples)
            if not self.is_same_trace(other):
                raise
        self._admitted.append(specs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module holds for the traced inputs alone, without the model."""
        inputs = attrs.evolve(self.inputs, examples=self.inputs.specs)
        return CallCheck, (attrs.evolve(inputs, shapes=inputs.shapes.copy()),)


def _spec_if_tensor(value: Any) -> TensorSpec | None:
    return bridge.spec_of(value) if isinstance(value, torch.Tensor) else None


def _mutates(node: Node) -> bool:
    """Calls that write or switch a mode, though their names do not say so."""
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    name = getattr(node.target, "__name__", "")
    if name in ("batch_norm", "instance_norm"):
        return bool(node.kwargs.get("training") or node.kwargs.get("use_input_stats"))
    return name in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")
