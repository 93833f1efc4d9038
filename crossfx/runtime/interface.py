"""The step between a call as the user makes it and the flat arrays that a graph runs on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Framework
from crossfx.ir import dims, nest
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.contract import CallContract
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec, named_sizes
from crossfx.runtime import frameworks

Run = Callable[[list[np.ndarray]], Sequence[np.ndarray]]

_PLAIN = (type(None), bool, int, float, str)
_PLANS_KEPT = 256


@attrs.frozen
class Interface:
    """All that a caller needs of a graph.

    `result` is the model's result with a TensorSpec for each tensor. `writes` gives, for each
    further output, the position of the input that it overwrites. `layouts` has the order in memory
    of the axes of each input, by position, where the result depends on it.
    """

    contract: CallContract
    result: Nest
    writes: tuple[int, ...]
    layouts: Mapping[int, tuple[int, ...]]
    _plans: dict[Hashable, _Plan] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    @classmethod
    def of(cls, graph: CanonicalGraph) -> Interface:
        names = [node.name for node in graph.inputs]
        result = nest.map_leaves(lambda node: node.spec, graph.result, Node)
        layouts = {names.index(name): order for name, order in graph.layouts.items()}
        return cls(graph.contract, result, tuple(map(names.index, graph.writes)), layouts)

    def match(
        self, args: Sequence[Nest], kwargs: Mapping[str, Nest]
    ) -> tuple[list[Nest], dict[str, int]]:
        """The call's tensors in the order of the graph's inputs, and the size of each symbol."""
        return self.contract.match(self.contract.bind(args, kwargs), frameworks.spec_of)

    def call(self, run: Run, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> Nest:
        """Check the call, `run` it on arrays, and return the kind of tensor that was given."""
        if len(args) == 1 and type(x := args[0]) is np.ndarray and not kwargs:
            # The commonest call, whose key takes as long to make in general as a tiny model runs.
            plan = self._plans.get(((np.ndarray, x.dtype, x.shape), None))
            if plan is not None and plan.order is None and not (self.writes or self.layouts):
                return plan.result_from(run([x]))
        call = _FlatCall(args, kwargs)
        plan = self._plans.get(call.key)
        if plan is None:
            tensors, plan = self._plan(call, args, kwargs)
            arrays = [frameworks.to_numpy(tensor) for tensor in tensors]
        elif plan.order is None:
            tensors, arrays = call.tensors, call.arrays
        else:
            tensors = [call.tensors[place] for place in plan.order]
            arrays = [call.arrays[place] for place in plan.order]
        if not (self.writes or self.layouts):
            return plan.result_from(run(arrays))
        for position in self.writes:
            _check_writable(position, tensors, arrays)
        for position, order in self.layouts.items():
            _check_layout(position, arrays[position], order)
        results = run(arrays)
        if self.writes:
            # An output that is an input must not change when that input is written to.
            results = [array.copy() for array in results]
            for position, array in zip(self.writes, results[-len(self.writes) :], strict=True):
                _assign(tensors[position], array)
        return plan.result_from(results)

    def _plan(
        self, call: _FlatCall, args: Sequence[Nest], kwargs: Mapping[str, Nest]
    ) -> tuple[list[Nest], _Plan]:
        tensors, sizes = self.match(args, kwargs)
        places = {id(tensor): place for place, tensor in enumerate(call.tensors)}
        order = [places[id(tensor)] for tensor in tensors if id(tensor) in places]
        is_in_order = order == [*range(len(call.tensors))]
        result = _with_sizes(self.result, sizes)
        plan = _Plan(None if is_in_order else order, frameworks.of_tensors(tensors), result)
        # A constant that the call leaves out may change unseen, unless it is a plain one.
        if call.key is not None and len(order) == len(tensors) and self._has_plain_constants:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            self._plans[call.key] = plan
        return tensors, plan

    @functools.cached_property
    def _has_plain_constants(self) -> bool:
        leaves = nest.leaves(dict(self.contract.specs))
        return all(type(leaf) in (*_PLAIN, TensorSpec) for leaf in leaves)


class _FlatCall:
    """A call's tensors and their arrays, with a `key` that is equal for calls that check alike.

    The key holds all that the contract looks at: the nesting, the keys and their order, constants,
    shapes, dtypes, and which tensors are one. It is None for a call that holds any other object.
    """

    __slots__ = ("_places", "arrays", "key", "tensors")

    def __init__(self, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> None:
        self.tensors: list[Nest] = []
        self.arrays: list[np.ndarray] = []
        self._places: dict[int, int] = {}
        try:
            self.key: Hashable = (
                *map(self._key_of, args),
                self._key_of(kwargs) if kwargs else None,
            )
        except (InputError, RecursionError):
            self.key = None

    def _key_of(self, value: Nest) -> Hashable:
        kind: type = type(value)
        if to_numpy := frameworks.converter_for(kind):
            place = self._places.setdefault(id(value), len(self.tensors))
            if place < len(self.tensors):
                return place
            array = value if kind is np.ndarray and value.dtype.isnative else to_numpy(value)
            self.tensors.append(value)
            self.arrays.append(array)
            return kind, array.dtype, array.shape
        if kind in _PLAIN:
            return repr(value)  # Which tells 1 from 1.0 and True, and 0.0 from -0.0.
        if kind is tuple or kind is list:
            return kind, *map(self._key_of, value)
        if kind is dict:
            return kind, tuple(value), *map(self._key_of, value.values())
        raise InputError("only the contract can tell")


@attrs.frozen
class _Plan:
    """What checking a call has found: its inputs' places among its tensors, and what to return.

    `order` is None where the inputs are just those tensors.
    """

    order: list[int] | None
    framework: Framework | None
    result: Nest

    def result_from(self, arrays: Sequence[np.ndarray]) -> Nest:
        if type(self.result) is TensorSpec:
            return self.framework.from_numpy(arrays[0]) if self.framework else arrays[0]
        values = map(self.framework.from_numpy, arrays) if self.framework else iter(arrays)
        result = self.result
        if self._returns_counts:
            result = _with_sizes(result, named_sizes(result, list(arrays)))
        return nest.unpack(nest.fill(result, values, TensorSpec))

    @functools.cached_property
    def _returns_counts(self) -> bool:
        """Whether the result holds a size that depends on the data, and so on an output's axis."""
        return bool(nest.leaves(self.result, dims.SymDim))


def _with_sizes(result: Nest, sizes: Mapping[str, int]) -> Nest:
    return nest.map_leaves(lambda dim: dims.substitute(dim, sizes), result, dims.SymDim)


def _check_writable(position: int, tensors: Sequence[Nest], arrays: Sequence[np.ndarray]) -> None:
    written = arrays[position]
    fault = None
    if isinstance(tensors[position], np.ndarray) and not written.flags.writeable:
        fault = "is read-only"
    elif any(
        step == 0 and size > 1 for step, size in zip(written.strides, written.shape, strict=True)
    ):
        fault = "is broadcast" if written.size else None
    elif any(
        np.may_share_memory(written, other) for i, other in enumerate(arrays) if i != position
    ):
        fault = "shares memory with another input"
    if fault:
        raise InputError(
            f"the model writes to input tensor {position}, which {fault}. Pass a copy."
        )


def _check_layout(position: int, array: np.ndarray, order: tuple[int, ...]) -> None:
    if not array.transpose(order).flags.c_contiguous:
        raise InputError(
            f"input tensor {position} has other strides than were traced, and they decide what the "
            f"model's in-place writes reach. Pass it dense, with its axes in the order {order}."
        )


def _assign(tensor: Nest, array: np.ndarray) -> None:
    framework = frameworks.of_tensor(tensor)
    if framework:
        framework.assign(tensor, array)
    else:
        tensor[...] = array
