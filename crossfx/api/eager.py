"""Runs a traced model in its own framework, on copies, and leaves it as it was."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping, MutableSequence, MutableSet

import numpy as np

from crossfx.errors import InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Capture, Framework
from crossfx.ir import nest
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec
from crossfx.runtime.agreement import as_arrays

# Each argument by name, as a nest with an array for each tensor.
ArrayCall = Mapping[str, Nest]


def example_of(inputs: Inputs) -> ArrayCall | None:
    """The call that was traced, with no array in it twice. None if a part of it has no data."""
    if nest.leaves(dict(inputs.examples), TensorSpec):
        return None
    try:
        return nest.map_leaves(np.ndarray.view, as_arrays(dict(inputs.examples)), np.ndarray)
    except InputError:
        return None


def outcome(
    function: Callable[..., Nest],
    call: ArrayCall,
    convert: Callable[[np.ndarray], object] = np.array,
) -> dict[str, Nest]:
    """All that a call by keyword does: its result, and what its input tensors then hold.

    `convert` makes each tensor anew. An array that is in the call twice becomes one tensor.
    """
    arrays = {id(array): array for array in nest.leaves(dict(call), np.ndarray)}
    tensors = {key: convert(array) for key, array in arrays.items()}
    packed = nest.map_leaves(lambda array: tensors[id(array)], dict(call), np.ndarray)
    result = function(**nest.unpack(packed))
    paths = (path for path, leaf in nest.paths(dict(call)) if isinstance(leaf, np.ndarray))
    given = (tensors[id(array)] for array in nest.leaves(dict(call), np.ndarray))
    after = dict(sorted(zip(paths, given, strict=True), key=lambda pair: repr(pair[0])))
    # A result may be the model's own memory, which is about to be put back.
    return nest.map_leaves(np.array, as_arrays({"result": result, "input": after}), np.ndarray)


def run_eagerly(capture: Capture, call: ArrayCall, model: object) -> dict[str, Nest]:
    """The `outcome` of `model`, which takes its arguments as the traced one does."""
    framework, inputs = capture.framework, capture.inputs
    assert inputs is not None

    def by_name(**arguments: Nest) -> Nest:
        args, kwargs = inputs.as_call(arguments)
        in_order = {name: kwargs[name] for name in arguments if name in kwargs}
        return framework.runnable(model)(*args, **in_order)

    with capture.preserved():
        call = nest.map_leaves(_own_copy, dict(call))
        return outcome(by_name, call, lambda array: to_tensor(framework, array))


def _own_copy(leaf: object) -> object:
    """The model may change an object that it is given, as it does a cache that starts empty."""
    has_state = getattr(leaf, "__dict__", None) or isinstance(leaf, MutableSet | MutableSequence)
    if has_state and not callable(leaf):
        with contextlib.suppress(TypeError, RuntimeError, copy.Error):
            return copy.deepcopy(leaf)
    return leaf


def to_tensor(framework: Framework, array: np.ndarray) -> Nest:
    """A copy, with its axes in the same order in memory."""
    if array.flags.c_contiguous:
        return framework.from_numpy(np.array(array))
    order = np.argsort([-abs(step) for step in array.strides], kind="stable")
    dense = framework.from_numpy(np.array(array.transpose(order), order="C"))
    return dense.permute(np.argsort(order).tolist())
