"""The hook by which a rebuilt module checks its arguments."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import attrs
import torch
from torch import fx, nn

from crossfx.errors import InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.torch import bridge, internals
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.trace import patches
from crossfx.ir import dims, nest
from crossfx.ir.constants import digest
from crossfx.ir.contract import CallContract
from crossfx.ir.dims import Dim, ShapeEnv
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.proxy import Proxy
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
        has_no_specs = nest.leaves((args, kwargs), fx.Proxy | Proxy)
        if has_no_specs or (torch.compiler.is_compiling() and patches.current() is None):
            return None
        contract = self.inputs.contract
        arguments = contract.bind(args, kwargs)
        # Matching a symbolic size with a fixed one would fix it in the enclosing trace.
        is_symbolic = patches.current() is not None and not all(
            spec.is_static for spec in nest.leaves(_specs_of(arguments), TensorSpec)
        )
        try:
            if not (is_symbolic and self._admits(arguments)):
                contract.match(arguments, _spec_if_tensor)
        except InputError:
            if not self._admits(arguments):
                raise
        return tuple(arguments.values()), {}

    def _admits(self, arguments: Keywords) -> bool:
        specs, examples = _specs_of(arguments), nest.pack(arguments, torch.is_tensor)
        convention = attrs.evolve(self.inputs.convention, constants={})
        # A trace cannot see that two inputs are one tensor.
        CallContract(specs, {}, convention).match(arguments, _spec_if_tensor)
        key = digest(specs)
        if key in self._admitted:
            return True
        if patches.current() is None:
            other = Inputs(specs, self.inputs.positional, ShapeEnv(), examples, convention)
            is_same = self.is_same_trace(other)
        else:
            shapes = ShapeEnv(dict(ShapeEnv.current().examples))
            other = Inputs(specs, self.inputs.positional, shapes, specs, convention)
            with ThreadPoolExecutor(1) as outside:
                is_same = outside.submit(self.is_same_trace, other).result() and not shapes.guards
        if is_same:
            self._admitted.add(key)
        return is_same

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of the module holds for the traced inputs alone, without the model."""
        inputs = attrs.evolve(self.inputs, examples=self.inputs.specs)
        return CallCheck, (attrs.evolve(inputs, shapes=inputs.shapes.copy()),)


def _specs_of(arguments: Keywords) -> Keywords:
    packed = nest.pack(arguments, torch.is_tensor)
    return nest.map_leaves(_spec_if_tensor, packed, torch.Tensor)


def _spec_if_tensor(value: object) -> TensorSpec | None:
    if isinstance(value, Fake):
        return value.spec
    with internals.DisableTorchFunction():
        return bridge.spec_of(value) if isinstance(value, torch.Tensor) else None


def within_guards(check: CallCheck, inputs: Inputs) -> Inputs:
    """`inputs` for a module that `Traced.module` made, with the guards of the trace behind it."""
    traced = check.inputs
    if inputs.specs != traced.specs and check.is_same_trace(inputs):
        return inputs
    sizes: dict[str, Dim] = {}
    wanted = nest.leaves(dict(traced.specs), TensorSpec)
    given = nest.leaves(traced.contract.bind(*inputs.as_call(inputs.specs)), TensorSpec)
    with inputs.shapes.copy().activate() as shapes:
        examples = nest.map_leaves(
            lambda spec: TensorSpec(map(shapes.example, spec.shape), spec.dtype),
            dict(inputs.specs),
            TensorSpec,
        )
        arguments = traced.contract.bind(*inputs.as_call(nest.unpack(examples)))
        traced.contract.match(arguments, lambda x: x if isinstance(x, TensorSpec) else None)
        for ours, theirs in zip(wanted, given, strict=True):
            for dim, size in zip(ours.shape, theirs.shape, strict=True):
                name = dims.symbol_name(dim)
                dims.equal(size, sizes.setdefault(name, size) if name else dim)
        for guard in traced.shapes.guards:
            left, right = (dims.evaluate(side, sizes) for side in (guard.left, guard.right))
            shapes.require(attrs.evolve(guard, left=left, right=right))
    return attrs.evolve(inputs, shapes=shapes)
