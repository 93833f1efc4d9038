"""Calls a target on arrays, for the commands that need its results."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

import attrs
import numpy as np

from crossfx.api.inputs import as_call, random_arrays
from crossfx.api.tracing import Traced, capture_of
from crossfx.cli import options
from crossfx.cli.importing import running_user_code
from crossfx.cli.inputs import default_sizes
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.runtime import agreement, frameworks


def call_arguments(
    model: object, arguments: argparse.Namespace, sizes: Mapping[str, int] | None = None
) -> tuple[tuple[object, ...], dict[str, object]]:
    """The user's own arrays where given, and otherwise random ones. `sizes` yield to --size."""
    choice, contract = options.choose_inputs(model, arguments), options.contract_of(model)
    choice = attrs.evolve(choice, sizes={**(sizes or {}), **choice.sizes})
    if choice.given:
        return as_call(choice.inputs)
    if contract is None:
        raise InputError("there are no inputs to run the model on. Add --input x.npy.")
    arrays = random_arrays(dict(contract.specs), {**default_sizes(contract.specs), **choice.sizes})
    return (), nest.unpack(arrays)


def run_eagerly(
    model: object, args: tuple[object, ...], kwargs: Mapping[str, object], remedy: str
) -> object:
    """In the model's own framework. It may be a trace that has one."""
    if isinstance(model, Traced):
        capture = capture_of(model)
        assert capture is not None
        if capture.inputs is not None:
            args, kwargs = capture.inputs.as_call(capture.inputs.contract.bind(args, kwargs))
        model = model.module()
    framework = frameworks.of_model(model)
    packed = agreement.as_arrays((args, dict(kwargs)))
    args, kwargs = nest.unpack(nest.map_leaves(framework.from_numpy, packed, np.ndarray))
    with running_user_code("running the model eagerly", remedy):
        return framework.runnable(model)(*args, **kwargs)
