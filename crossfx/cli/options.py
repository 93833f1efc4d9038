"""The options that several commands share, and the trace that they describe."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

from crossfx.api.tracing import Traced, capture_of, trace
from crossfx.cli.inputs import add_input_arguments, parse_inputs
from crossfx.cli.targets import TARGET_HELP, import_object
from crossfx.errors import InputError


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="TARGET", help=TARGET_HELP)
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


def parse_intercept(arguments: argparse.Namespace) -> list[Any]:
    return [import_object(rule) if ":" in rule else rule for rule in arguments.intercept]


def parse_converters(arguments: argparse.Namespace) -> Mapping[Any, Any] | None:
    return import_object(arguments.converters) if arguments.converters else None


def trace_target(model: Any, arguments: argparse.Namespace) -> Traced:
    if isinstance(model, Traced):
        if arguments.intercept:
            raise InputError(f"{arguments.model} is traced already. Leave out --intercept.")
        return model
    choice = parse_inputs(arguments)
    return trace(
        model, choice.examples, intercept=parse_intercept(arguments), dynamic=choice.dynamic
    )


def require_inputs(traced: Traced, purpose: str) -> None:
    capture = capture_of(traced)
    if capture is not None and capture.inputs is None:
        raise InputError(f"{purpose} needs the inputs' shapes. Add, say, --input 1x3x224x224.")
