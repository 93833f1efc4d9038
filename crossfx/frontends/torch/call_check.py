"""The hook by which a rebuilt module checks its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import fx, nn

from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.torch import bridge
from crossfx.frontends.torch.trace import patches
from crossfx.ir import nest
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.specs import TensorSpec


@attrs.define
class CallCheck:
    """Refuses arguments for which the model would have been traced differently.

    Branches and loops on shapes leave no sign in a graph. So for arguments unlike the traced ones,
    `is_same_trace` traces the model again, once, and compares.
    """

    inputs: Inputs
    is_same_trace: Callable[[Inputs], bool] = lambda inputs: False
    _admitted: list[Any] = attrs.Factory(list)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        is_traced = patches.current() is not None or torch.compiler.is_compiling()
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
