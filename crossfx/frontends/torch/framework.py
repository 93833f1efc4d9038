"""Torch, as the rest of crossfx sees it."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.frontends.torch import bridge
from crossfx.frontends.torch.call_check import CallCheck, within_guards
from crossfx.frontends.torch.capture import TorchCapture, trace_code
from crossfx.frontends.torch.fast_path import without_fast_path
from crossfx.frontends.torch.fx import exported
from crossfx.frontends.torch.fx.modules import DIALECT
from crossfx.frontends.torch.model import TorchModel
from crossfx.frontends.torch.rules.table import supported_ops
from crossfx.frontends.torch.training import TorchTraining
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Function, Keywords


class Torch(Framework):
    name = "torch"
    index_type = TorchModel
    training = TorchTraining()
    dialect = DIALECT

    is_tensor = staticmethod(torch.is_tensor)
    spec_of = staticmethod(bridge.spec_of)
    to_numpy = staticmethod(bridge.to_numpy)
    from_numpy = staticmethod(bridge.from_numpy)
    assign = staticmethod(TorchModel.assign)
    supported_ops = staticmethod(supported_ops)

    def capture(self, model: object, inputs: Inputs | None, interception: Interception) -> Capture:
        if isinstance(model, ExportedProgram):
            module = exported.module_of(model)
            inputs = inputs and exported.checked_inputs(model, module, inputs)
            return TorchCapture.of_fx(self, module, inputs, interception)
        if not isinstance(model, fx.GraphModule) or _has_foreign_hooks(model):
            tracing = functools.partial(trace_code, model, interception)
            return TorchCapture.of_code(self, model, inputs, tracing)
        checks = [hook for hook in model._forward_pre_hooks.values() if isinstance(hook, CallCheck)]
        for check in checks:
            inputs = inputs and within_guards(check, inputs)
        capture = TorchCapture.of_fx(self, model, inputs, interception)
        capture.holds_for_any_input = not checks
        return capture

    def signature(self, model: Any) -> inspect.Signature:
        model = _callable(model)
        while isinstance(model, nn.Module) and "_orig_mod" in model._modules:
            model = model._orig_mod
        try:
            return inspect.signature(model.forward if isinstance(model, nn.Module) else model)
        except ValueError:  # Torch's built-in functions have no signature, and take anything.
            return inspect.signature(lambda *args, **kwargs: None)

    def example_call(self, model: object) -> tuple[Arguments, Keywords] | None:
        return exported.example_call(model) if isinstance(model, ExportedProgram) else None

    def runnable(self, model: object) -> Function:
        function = _callable(model)

        def run(*args: object, **kwargs: object) -> Any:
            is_grad_enabled = torch.is_grad_enabled()
            with without_fast_path(lambda: is_grad_enabled), torch.no_grad():
                return function(*args, **kwargs)

        return run


def _callable(model: object) -> Any:
    return exported.module_of(model) if isinstance(model, ExportedProgram) else model


def _has_foreign_hooks(module: fx.GraphModule) -> bool:
    """A hook on a GraphModule is no part of its graph, so such a module is traced as code."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return any(not hook.__module__.startswith(("crossfx.", "torch.")) for hook in hooks)
