"""Paddle, as the rest of crossfx sees it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import paddle

from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.capture import capture_code
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.module import DIALECT, GraphLayer
from crossfx.frontends.paddle.rules import KERNELS
from crossfx.frontends.paddle.saved.capture import capture_saved
from crossfx.frontends.paddle.saved.layers import as_saved_model, saved_inputs, signature_of
from crossfx.frontends.paddle.saved.sizes import declared_specs
from crossfx.frontends.paddle.training import PaddleTraining
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Function, Keywords


class PaddleFramework(Framework):
    name = "paddle"
    index_type = PaddleModel
    training = PaddleTraining()
    dialect = DIALECT

    is_tensor = staticmethod(bridge.is_real)
    spec_of = staticmethod(bridge.spec_of)
    to_numpy = staticmethod(bridge.to_numpy)
    from_numpy = staticmethod(bridge.from_numpy)
    assign = staticmethod(bridge.assign)

    def capture(self, model: object, inputs: Inputs | None, interception: Interception) -> Capture:
        if inputs is not None and (saved := as_saved_model(model)):
            return capture_saved(self, saved, inputs, interception)
        return capture_code(self, model, inputs, interception)

    def example_call(self, model: object) -> tuple[Arguments, Keywords] | None:
        declared = saved_inputs(model)
        return None if declared is None else (tuple(declared_specs(declared).values()), {})

    def signature(self, model: Any) -> inspect.Signature:
        if (declared := saved_inputs(model)) is not None:
            return signature_of(declared)
        if isinstance(model, GraphLayer):
            return model.call_signature()
        function = model.forward if isinstance(model, paddle.nn.Layer) else model
        return inspect.signature(getattr(function, "dygraph_function", function))

    def runnable(self, model: Any) -> Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            with paddle.no_grad():
                return model(*args, **kwargs)

        return run

    def supported_ops(self) -> Mapping[str, str]:
        return {f"pd_op.{name}": rule.family for name, rule in KERNELS.items()}
