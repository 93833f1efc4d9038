"""The example call that a model is traced with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from crossfx.ir.contract import CallContract
from crossfx.ir.convention import Convention
from crossfx.ir.dims import ShapeEnv


@attrs.frozen
class Inputs:
    """The example call, bound to the model's parameters.

    `specs` has one entry for each placeholder, in the order of the signature: a nest of
    TensorSpecs and Python constants. The first `positional` entries are passed by position, and
    the others by keyword. `examples` holds the same nests with the tensors or arrays that the user
    gave, for running an intercepted layer that cannot be traced; a leaf may still be a TensorSpec.
    Every symbol in `specs` has an example size in `shapes`, where the trace records its guards.
    """

    specs: Mapping[str, Any]
    positional: int
    shapes: ShapeEnv
    examples: Mapping[str, Any]
    convention: Convention = attrs.Factory(Convention)

    @property
    def contract(self) -> CallContract:
        return CallContract(self.specs, self.shapes.guards, self.convention)

    def as_call(self, values: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """One value for each placeholder, as ``(args, kwargs)`` for the model."""
        names = list(self.specs)
        return (
            tuple(values[name] for name in names[: self.positional]),
            {name: values[name] for name in names[self.positional :]},
        )
