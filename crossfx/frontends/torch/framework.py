"""Torch, as the rest of crossfx sees it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from crossfx.frontends.common.protocol import Capture, Framework, Inputs
from crossfx.frontends.torch import bridge, tracing
from crossfx.frontends.torch.capture import CallCheck, TorchCapture
from crossfx.frontends.torch.coverage import supported_ops
from crossfx.frontends.torch.fx import exported
from crossfx.frontends.torch.training import TorchTraining
from crossfx.ir.interception import Interception
from crossfx.ir.specs import TensorSpec


class Torch(Framework):
    name = "torch"
    training = TorchTraining()

    def capture(self, model: Any, inputs: Inputs | None, interception: Interception) -> Capture:
        if isinstance(model, ExportedProgram):
            return self._capture_exported(model, inputs, interception)
        if isinstance(model, fx.GraphModule) and not _has_foreign_hooks(model):
            return TorchCapture(self, tracing.trace_fx(model, inputs, interception))
        if inputs is None:
            return TorchCapture(self, tracing.trace_without_inputs(model, interception))
        trace = tracing.admit_size_one(
            tracing.trace_code(model, inputs, interception), interception
        )
        return TorchCapture(
            self, trace, CallCheck.by_retracing(trace, trace.inputs or inputs, interception)
        )

    def signature(self, model: Any) -> inspect.Signature:
        return tracing.signature_of(_callable(model))

    def example_call(self, model: Any) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        return exported.example_call(model) if isinstance(model, ExportedProgram) else None

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def spec_of(self, tensor: Any) -> TensorSpec:
        return bridge.spec_of(tensor)

    def to_numpy(self, tensor: Any) -> np.ndarray:
        return bridge.to_numpy(tensor)

    def from_numpy(self, array: np.ndarray) -> Any:
        return bridge.from_numpy(array)

    def assign(self, tensor: Any, array: np.ndarray) -> None:
        with torch.no_grad(), torch.inference_mode(tensor.is_inference()):
            tensor.detach().copy_(bridge.from_numpy(array))

    def runnable(self, model: Any) -> Callable[..., Any]:
        function = _callable(model)

        def run(*args: Any, **kwargs: Any) -> Any:
            # The fast path of a TransformerEncoder zeroes padded positions, and no other path does.
            is_fast = torch.backends.mha.get_fastpath_enabled()
            torch.backends.mha.set_fastpath_enabled(False)
            try:
                with torch.no_grad():
                    return function(*args, **kwargs)
            finally:
                torch.backends.mha.set_fastpath_enabled(is_fast)

        return run

    def supported_ops(self) -> Mapping[str, str]:
        return supported_ops()

    def _capture_exported(
        self, program: ExportedProgram, inputs: Inputs | None, interception: Interception
    ) -> Capture:
        module = exported.module_of(program)
        if inputs is not None:
            inputs = exported.checked_inputs(program, module, inputs)
        trace = tracing.trace_fx(module, inputs, interception)
        return TorchCapture(self, trace, CallCheck(trace.inputs) if trace.inputs else None)


def _callable(model: Any) -> Any:
    return exported.module_of(model) if isinstance(model, ExportedProgram) else model


def _has_foreign_hooks(module: fx.GraphModule) -> bool:
    """A hook on a GraphModule is no part of its graph, so such a module is traced as code."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return any(not hook.__module__.startswith(("crossfx.", "torch.")) for hook in hooks)
