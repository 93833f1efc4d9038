"""Carries out one written call on the machine, for the tracer and for a replay alike."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
import paddle
from paddle.base.framework import EagerParamBase

from crossfx.errors import Unsupported
from crossfx.frontends.paddle import bridge
from crossfx.frontends.paddle.fake import inference, values
from crossfx.frontends.paddle.fake.evaluator import Machine
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.frontends.paddle.model import Members, layer_behind
from crossfx.frontends.paddle.trace import patches
from crossfx.frontends.paddle.trace.patches import Args, Kwargs
from crossfx.frontends.paddle.trace.state import SavedState
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.op import specs_of
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.specs import DimSpec, Spec, TensorSpec


@attrs.frozen
class PyLayerCall:
    """The target of a node that applies a PyLayer, and so keeps its backward."""

    py_layer: Any

    @property
    def __name__(self) -> str:
        return self.py_layer.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.py_layer.apply(*args, **kwargs)

    def __str__(self) -> str:
        return f"{self.py_layer.__name__}.apply"


def callee_of(op: str, target: Any, fetch: Callable[[str], Any]) -> Callable[..., Any]:
    """What a call_module, call_method or call_function node calls."""
    if op == "call_module":
        return fetch(target)
    if op == "call_method":
        return lambda receiver, *args, **kwargs: getattr(receiver, target)(*args, **kwargs)
    return patches.routed(target)


@attrs.frozen
class Behaviour:
    """What an intercepted call does, as far as its graph must know."""

    spec: Spec
    writes: bool = False
    returns_an_argument: bool = False


@attrs.define
class OpaqueCalls:
    """Adds intercepted calls to the canonical graph. A replay reuses what the trace found out."""

    _known: dict[tuple[Any, str], Behaviour] = attrs.Factory(dict)

    def add(self, machine: Machine, callee: Any, args: Args, kwargs: Kwargs) -> Any:
        subject = callee.py_layer if isinstance(callee, PyLayerCall) else callee
        arguments = machine.lift(values.pack((args, kwargs)))
        operands = values.canonical(arguments)
        key = subject, repr(specs_of(operands))
        if key not in self._known:
            self._known[key] = _observe(machine, callee, specs_of(operands))
        behaviour, builder = self._known[key], Builder.current()
        if behaviour.writes:
            remedy = "Make it return new tensors, or do not intercept it."
            name = getattr(subject, "__name__", type(subject).__name__)
            builder.refuse(f"intercepted {name}", Unsupported("it writes to an argument", remedy))
        result = machine.fresh(builder.opaque(subject, *operands, spec=behaviour.spec), arguments)
        if behaviour.returns_an_argument:
            machine.entangle(*nest.leaves((arguments, result), SymbolicTensor))
        return nest.unpack(result)


def _observe(machine: Machine, callee: Any, arguments: Any) -> Behaviour:
    """Without data if the body can be traced, and otherwise by running it on made-up data."""
    try:
        with _undisturbed(callee):
            return _observe_symbolically(machine, callee, arguments)
    except Exception:  # The body is free to do anything that only a real tensor allows.
        observed: list[Behaviour] = []

    def infer(fixed_arguments: Any) -> Spec:
        with _undisturbed(callee):
            observed.append(_observe_eagerly(callee, fixed_arguments))
        return observed[-1].spec

    weights = nest.leaves(Members(layer_behind(callee)).tensors, EagerParamBase)
    if not all(map(bridge.has_data, weights)):
        machine.refuse(
            "an intercepted layer that cannot be traced must be run, but its weights have no data",
            "Initialise that layer's weights.",
        )
    spec = inference.at_any_size(infer, arguments)
    return attrs.evolve(observed[0], spec=spec)


def _observe_symbolically(outer: Machine, callee: Any, arguments: Any) -> Behaviour:
    shapes = ShapeEnv.current()
    machine = Machine(Members(layer_behind(callee)), attrs.evolve(outer.place))
    with Builder(shapes) as builder, machine.running():
        inputs = machine.fresh(
            nest.map_leaves(lambda spec: builder.input("x", spec), arguments, TensorSpec)
        )
        cells = {tensor.cell for tensor in nest.leaves(inputs, SymbolicTensor)}
        args, kwargs = nest.unpack(inputs)
        result = machine.lift(values.pack(callee(*args, **kwargs)))
        if machine.place.refusal is not None:
            raise machine.place.refusal
    for guard in builder.graph.shapes.guards:
        shapes.require(guard)
    return Behaviour(
        nest.map_leaves(lambda spec: spec.size, values.spec_of(result), DimSpec),
        any(cell.is_mutated for cell in cells),
        any(tensor.cell.base in cells for tensor in nest.leaves(result, SymbolicTensor)),
    )


def _observe_eagerly(callee: Any, arguments: Any) -> Behaviour:
    generator = np.random.default_rng(0)

    def make(spec: TensorSpec) -> Any:
        low, high = (0.25, 1) if spec.dtype in dtypes.FLOATS else (0, 1)
        data = generator.uniform(low, high, [int(size) for size in spec.shape])
        return bridge.from_numpy(data.astype(dtypes.to_numpy(spec.dtype)))

    inputs = nest.map_leaves(make, arguments, TensorSpec)
    given = nest.leaves(inputs, paddle.Tensor)
    args, kwargs = nest.unpack(inputs)
    with patches.handled_by(None), paddle.no_grad():
        result = values.pack(callee(*args, **kwargs))
        returned = nest.leaves(result, paddle.Tensor)
        return Behaviour(
            nest.map_leaves(bridge.spec_of, result, paddle.Tensor),
            any(tensor.inplace_version for tensor in given),
            any(out._is_shared_buffer_with(tensor) for out in returned for tensor in given),
        )


@contextlib.contextmanager
def _undisturbed(callee: Any) -> Iterator[None]:
    """The body may draw random numbers, set attributes and update statistics, to no effect."""
    members = Members(layer_behind(callee))
    buffers = [
        (tensor, np.array(bridge.to_numpy(tensor)))
        for tensor in members.tensors
        if members.role_of(tensor) == "buffer" and bridge.has_data(tensor)
    ]
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with SavedState(members):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        for tensor, data in buffers:
            if bridge.to_numpy(tensor).tobytes() != data.tobytes():
                bridge.assign(tensor, data)
