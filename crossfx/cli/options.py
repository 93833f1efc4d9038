"""The options that several commands share, and the trace that they describe."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import os
import re
import warnings
from collections.abc import Mapping

import attrs

from crossfx.api.compiling import Compiled, Converters, interface_of
from crossfx.api.inputs import as_call, random_arrays
from crossfx.api.tracing import Traced, capture_of, trace
from crossfx.cli.importing import import_object
from crossfx.cli.inputs import InputChoice, add_input_arguments, default_sizes, parse_inputs
from crossfx.cli.targets import TARGET_HELP, add_target_arguments, load_target
from crossfx.errors import CrossfxError, CrossfxWarning, InputError, TraceError
from crossfx.ir import nest
from crossfx.ir.contract import CallContract
from crossfx.ir.nest import Arguments, Keywords

_BATCH = re.compile(r"batch\w*|bs|B|N")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="TARGET", help=TARGET_HELP)
    add_target_arguments(parser)
    add_input_arguments(parser)
    add_intercept_argument(parser)
    parser.add_argument(
        "--converters",
        metavar="MODULE:NAME",
        help="a dict of converters for the intercepted layers",
    )


def add_intercept_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--intercept",
        action="append",
        default=[],
        metavar="RULE",
        help="keep whole a class name, a module-path glob, or a class or function as module:name",
    )


def load_model(arguments: argparse.Namespace) -> object:
    """A model, a `Traced` or a `Compiled`."""
    return load_target(arguments.model, arguments.arg, arguments.checkpoint)


def choose_inputs(model: object, arguments: argparse.Namespace) -> InputChoice:
    contract = contract_of(model)
    known = default_sizes(contract.specs) if contract else ()
    return parse_inputs(arguments.input, arguments.size, known)


def contract_of(model: object) -> CallContract | None:
    """The inputs of a model that knows them."""
    if isinstance(model, Compiled):
        return interface_of(model).contract
    if not isinstance(model, Traced):
        return None
    capture = capture_of(model)
    if capture is None:
        return model.canonical.contract
    return capture.inputs.contract if capture.inputs else None


def parse_intercept(arguments: argparse.Namespace) -> list[object]:
    return [import_object(rule) if ":" in rule else rule for rule in arguments.intercept]


def parse_converters(arguments: argparse.Namespace) -> Converters | None:
    converters = import_object(arguments.converters) if arguments.converters else None
    if converters is not None and not isinstance(converters, Mapping):
        raise InputError(f"{arguments.converters} is not a dict. Name one of layer: converter.")
    return converters


def trace_target(model: object, arguments: argparse.Namespace) -> Traced:
    if isinstance(model, Compiled):
        raise InputError("an exported library holds no graph. Give the model or a saved graph.")
    choice = choose_inputs(model, arguments)
    if isinstance(model, Traced):
        if arguments.intercept:
            raise InputError(f"{arguments.model} is traced already. Leave out --intercept.")
        return model
    intercept = parse_intercept(arguments)
    # Checks run at the example's sizes, and `trace` would make a batch 64 large.
    batches = {name: 2 for name in default_sizes(choice.given) if _BATCH.fullmatch(name)}
    if batches.keys() - choice.sizes.keys():
        small = attrs.evolve(choice, sizes={**batches, **choice.sizes})
        with contextlib.suppress(CrossfxError):
            return trace(model, small.examples, intercept=intercept, dynamic=choice.dynamic)
    try:
        return trace(model, choice.examples, intercept=intercept, dynamic=choice.dynamic)
    except TraceError as error:
        if not inspect.isfunction(model):
            raise
        raise TraceError(
            f"{error}\n{arguments.model} was taken for the model itself. If it builds one, give "
            "its arguments with --arg NAME=VALUE."
        ) from error


def warn_about_unused_inputs(model: object, arguments: argparse.Namespace) -> None:
    """For the commands that use inputs only to trace."""
    if isinstance(model, Traced) and arguments.input:
        warnings.warn(
            f"{arguments.model} keeps the inputs that it was traced with, so --input has no "
            "effect. To change them, trace the model again.",
            CrossfxWarning,
            stacklevel=2,
        )


def require_inputs(traced: Traced, purpose: str) -> None:
    if contract_of(traced) is None:
        raise InputError(f"{purpose} needs the inputs' shapes. Add, say, --input 1x3x224x224.")


def check_folders(*paths: str | None) -> None:
    """Call it ahead of work that may take a while."""
    for path in filter(None, paths):
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise InputError(f"cannot write {path}: its folder does not exist. Create it first.")


def call_arguments(
    model: object, arguments: argparse.Namespace, sizes: Mapping[str, int] | None = None
) -> tuple[Arguments, Keywords]:
    """The user's own arrays where given, and otherwise random ones. `sizes` yield to --size."""
    choice, contract = choose_inputs(model, arguments), contract_of(model)
    choice = attrs.evolve(choice, sizes={**(sizes or {}), **choice.sizes})
    if choice.given:
        return as_call(choice.inputs)
    if contract is None:
        raise InputError("there are no inputs to run the model on. Add --input x.npy.")
    arrays = random_arrays(dict(contract.specs), {**default_sizes(contract.specs), **choice.sizes})
    return (), nest.unpack(arrays)
