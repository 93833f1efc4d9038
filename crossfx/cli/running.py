"""Calls a target on arrays, for the commands that need its results."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

import attrs
import numpy as np

from crossfx.api.inputs import as_call, random_arrays
from crossfx.api.tracing import Traced
from crossfx.cli import options
from crossfx.cli.importing import running_user_code
from crossfx.cli.inputs import default_sizes
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.nest import Arguments, Keywords
from crossfx.runtime import agreement, frameworks

_REMEDY = "Check the number of inputs, and their shapes and dtypes."


def call_arguments(
    model: object, arguments: argparse.Namespace, sizes: Mapping[str, int] | None = None
) -> tuple[Arguments, Keywords]:
    """The user's own arrays where given, and otherwise random ones. `sizes` yield to --size."""
    choice, contract = options.choose_inputs(model, arguments), options.contract_of(model)
    choice = attrs.evolve(choice, sizes={**(sizes or {}), **choice.sizes})
    if choice.given:
        return as_call(choice.inputs)
    if contract is None:
        raise InputError("there are no inputs to run the model on. Add --input x.npy.")
    arrays = random_arrays(dict(contract.specs), {**default_sizes(contract.specs), **choice.sizes})
    return (), nest.unpack(arrays)


def run_eagerly(model: object, args: Arguments, kwargs: Keywords) -> object:
    """In the model's own framework. It may be a trace that has one."""
    if isinstance(model, Traced):
        model = model.module()
    framework = frameworks.of_model(model)
    packed = agreement.as_arrays((args, dict(kwargs)))
    args, kwargs = nest.unpack(nest.map_leaves(framework.from_numpy, packed, np.ndarray))
    with running_user_code("running the model eagerly", _REMEDY):
        return framework.runnable(model)(*args, **kwargs)
