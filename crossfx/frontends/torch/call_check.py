"""The hook by which a rebuilt module checks its arguments."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import torch
from torch import fx, nn

from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Inputs
from crossfx.frontends.torch import bridge
from crossfx.frontends.torch.trace import patches
from crossfx.ir import nest
from crossfx.ir.constants import digest
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.specs import TensorSpec


@attrs.define
class CallCheck:
    """Refuses arguments for which the model would have been traced differently.

    Branches and loops on shapes leave no sign in a graph. So for arguments unlike the traced ones,
    `is_same_trace` traces the model again, once, and compares.
    """

    inputs: Inputs
    is_same_trace: Callable[[Inputs], bool] = lambda inputs: False
    _admitted: set[str] = attrs.Factory(set)

    def __call__(
        self, module: nn.Module, args: Arguments, kwargs: Keywords
    ) -> tuple[Arguments, Keywords] | None:
        """Returns the call as the generated code takes it: one value for each placeholder."""
        is_traced = patches.current() is not None or torch.compiler.is_compiling()
        if is_traced or nest.leaves((args, kwargs), fx.Proxy):
            return None
        contract = self.inputs.contract
        arguments = contract.bind(args, kwargs)
        try:
            contract.match(arguments, _spec_if_tensor)
        except InputError:
            if not self._admits(arguments):
                raise
        return tuple(arguments.values()), {}

    def _admits(self, arguments: Keywords) -> bool:
        examples = nest.pack(arguments, torch.is_tensor)
        specs = nest.map_leaves(bridge.spec_of, examples, torch.Tensor)
        convention = attrs.evolve(self.inputs.convention, constants={})
        other = Inputs(specs, self.inputs.positional, ShapeEnv(), examples, convention)
        # A trace cannot see that two inputs are one tensor.
        other.contract.match(arguments, _spec_if_tensor)
        key = digest(specs)
        if key not in self._admitted and self.is_same_trace(other):
            self._admitted.add(key)
        return key in self._admitted

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of the module holds for the traced inputs alone, without the model."""
        inputs = attrs.evolve(self.inputs, examples=self.inputs.specs)
        return CallCheck, (attrs.evolve(inputs, shapes=inputs.shapes.copy()),)


def _spec_if_tensor(value: object) -> TensorSpec | None:
    return bridge.spec_of(value) if isinstance(value, torch.Tensor) else None
