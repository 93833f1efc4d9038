"""Compare a model with its port. Exits with 0 if they are the same, 1 if not, and 2 on an error."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from crossfx.api.compiling import Compiled
from crossfx.api.tracing import Traced
from crossfx.cli import options
from crossfx.cli.inputs import add_input_arguments, parse_inputs
from crossfx.cli.targets import TARGET_HELP, load_target
from crossfx.comparison import compare, transfer_weights
from crossfx.errors import InputError
from crossfx.runtime import frameworks
from crossfx.storage.files import replacing

DIFFERENT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("left", metavar="LEFT", help=f"the original: {TARGET_HELP}")
    parser.add_argument("right", metavar="RIGHT", help="the port, given in the same way")
    add_input_arguments(parser)
    parser.add_argument(
        "--weights",
        choices=("own", "copy"),
        help="compare each model with its own weights (the default), or as if LEFT's were copied",
    )
    parser.add_argument("--gradients", action="store_true", help="compare the gradients too")
    options.add_intercept_argument(parser)
    parser.add_argument(
        "--hint",
        action="append",
        default=[],
        metavar="PATH=PATH",
        help="pair a module of LEFT with one of RIGHT",
    )
    parser.add_argument("--rtol", type=float, help="allowed difference, over the largest output")
    parser.add_argument("--atol", type=float, help="allowed difference on top of that")
    parser.add_argument("--json", metavar="FILE", help="write the report as JSON; - for stdout")
    parser.add_argument("--html", metavar="FILE", help="write the report as one web page")
    parser.add_argument(
        "--save-weights",
        metavar="FILE",
        help="write LEFT's weights as a checkpoint for RIGHT, in its framework's format; "
        "implies --weights copy",
    )
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show progress (the default for a long run on a terminal)",
    )


def run(arguments: argparse.Namespace) -> int:
    choice = parse_inputs(arguments)
    pairing: dict[str, Any] = {
        "hints": _parse_hints(arguments.hint),
        "intercept": options.parse_intercept(arguments),
    }
    _check_folders(arguments.json, arguments.html, arguments.save_weights)
    if not choice.given:
        raise InputError("there are no inputs to run the models on. Add --input 1x3x224x224.")
    left, right = load_target(arguments.left), load_target(arguments.right)
    if arguments.save_weights and not _has_checkpoint(right):
        raise InputError("--save-weights needs a module or layer as RIGHT. Give the model itself.")
    inputs = choice.inputs
    report = compare(
        left,
        right,
        inputs,
        weights=arguments.weights or ("copy" if arguments.save_weights else "own"),
        gradients=arguments.gradients,
        rtol=arguments.rtol,
        atol=arguments.atol,
        progress=arguments.progress,
        **pairing,
    )
    print(report.to_json() if arguments.json == "-" else report)
    if arguments.json and arguments.json != "-":
        with replacing(arguments.json) as draft:
            draft.write_text(report.to_json() + "\n", encoding="utf-8")
    if arguments.html:
        report.save_html(arguments.html)
    if arguments.save_weights:
        transfer_weights(left, right, inputs, **pairing)
        with replacing(arguments.save_weights) as draft:
            frameworks.of_model(right).training.save(right, draft)
        print(f"saved {arguments.save_weights}", file=sys.stderr)
    return 0 if report.ok else DIFFERENT


def _parse_hints(texts: list[str]) -> dict[str, str]:
    for text in texts:
        if text.count("=") != 1:
            raise InputError(f"--hint {text} is malformed. Write it as encoder.fc=enc.linear.")
    return {text.partition("=")[0]: text.partition("=")[2] for text in texts}


def _check_folders(*paths: str | None) -> None:
    """Before the comparison, which may take a while."""
    for path in filter(None, paths):
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise InputError(f"cannot write {path}: its folder does not exist. Create it first.")


def _has_checkpoint(model: Any) -> bool:
    if isinstance(model, Traced | Compiled):
        return False
    return bool(frameworks.of_model(model).training.state(model))
