"""Compare a model with its port.

Exits with 0 if they are the same, 1 if they differ, 2 on an error, and 3 if no values could be
compared.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator

import attrs

from crossfx.cli import options
from crossfx.cli.importing import import_object
from crossfx.cli.inputs import InputChoice, ModelInputs, add_input_arguments, parse_inputs
from crossfx.cli.targets import TARGET_HELP, add_target_arguments, load_target
from crossfx.comparison import Report, compare, transfer_weights
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.specs import TensorSpec
from crossfx.runtime import frameworks
from crossfx.storage.checkpoints import check_can_save, save_checkpoint
from crossfx.storage.files import replacing

DIFFERENT, INCONCLUSIVE = 1, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("left", metavar="LEFT", help=f"the original: {TARGET_HELP}")
    parser.add_argument("right", metavar="RIGHT", help="the port, given in the same way")
    add_target_arguments(parser, "left")
    add_target_arguments(parser, "right")
    add_input_arguments(parser)
    parser.add_argument(
        "--right-input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="RIGHT's own inputs, if it takes them under other names or in another layout",
    )
    parser.add_argument(
        "--outputs",
        action="append",
        default=[],
        metavar="PICK",
        help="compare a part of the result: a key or index such as logits or 0, or a function as "
        "module:name. Give it twice for LEFT and RIGHT apart, with . for the whole",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="GLOB",
        help="accept the differences in these modules",
    )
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
        help="write LEFT's weights as a checkpoint for RIGHT, in its framework's format or as "
        ".safetensors; implies --weights copy",
    )
    parser.add_argument(
        "--partial",
        action="store_true",
        help="with --save-weights, leave the weights that have no partner, such as a new head's",
    )
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show progress (the default for a long run on a terminal)",
    )


def run(arguments: argparse.Namespace) -> int:
    options.check_folders(arguments.json, arguments.html, arguments.save_weights)
    with _stdout_to_stderr() if arguments.json == "-" else contextlib.nullcontext():
        report = _compare(arguments)
    if arguments.json == "-":
        print(report.to_json())
    return 0 if report else INCONCLUSIVE if report.ok else DIFFERENT


def _compare(arguments: argparse.Namespace) -> Report:
    choice, hints = parse_inputs(arguments.input, arguments.size), _parse_hints(arguments.hint)
    if not choice.given:
        raise InputError("there are no inputs to run the models on. Add --input 1x3x224x224.")
    right_inputs = _right_inputs(arguments, choice)
    left = load_target(arguments.left, arguments.left_arg, arguments.left_checkpoint, "left")
    right = load_target(arguments.right, arguments.right_arg, arguments.right_checkpoint, "right")
    if arguments.save_weights:
        check_can_save(right, arguments.save_weights)
    inputs, intercept = choice.inputs, options.parse_intercept(arguments)
    report = compare(
        left,
        right,
        inputs,
        weights=arguments.weights or ("copy" if arguments.save_weights else "own"),
        gradients=arguments.gradients,
        intercept=intercept,
        hints=hints,
        rtol=arguments.rtol,
        atol=arguments.atol,
        progress=arguments.progress,
        right_inputs=right_inputs,
        outputs=_parse_outputs(arguments.outputs),
        ignore=arguments.ignore,
    )
    if arguments.json != "-":
        print(report)
    if arguments.json and arguments.json != "-":
        with replacing(arguments.json) as draft:
            draft.write_text(report.to_json() + "\n", encoding="utf-8")
    if arguments.html:
        report.save_html(arguments.html)
    if arguments.save_weights:
        mapping = transfer_weights(
            left,
            right,
            inputs,
            intercept=intercept,
            hints=hints,
            partial=arguments.partial,
            right_inputs=right_inputs,
        )
        if arguments.partial:
            print(mapping, file=sys.stderr)
        save_checkpoint(right, arguments.save_weights)
        print(f"saved {arguments.save_weights}", file=sys.stderr)
    return report


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Models print, from Python and from C++."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _right_inputs(arguments: argparse.Namespace, left: InputChoice) -> ModelInputs:
    """Random values are the same on both sides only if the shapes are, in the same order."""
    right = parse_inputs(arguments.right_input, [])
    shapes = [nest.leaves(dict(choice.given), TensorSpec) for choice in (left, right)]
    if right.given and shapes[0] != shapes[1]:
        raise InputError(
            "--input and --right-input would get different random values. Give both as .npy or "
            ".npz files, or as the same shapes in the same order."
        )
    return attrs.evolve(right, sizes=left.sizes).inputs


def _parse_outputs(texts: list[str]) -> list[Callable[[object], object]] | None:
    if len(texts) > 2:
        raise InputError("--outputs is given more than twice. Give it once, or once for each side.")
    return [_picker(text) for text in (texts * 2)[:2]] or None


def _picker(text: str) -> Callable[[object], object]:
    if ":" in text:
        function = import_object(text)
        if not callable(function):
            raise InputError(f"--outputs {text} is not a function. Name one of the model's result.")
        return function

    def pick(result: object) -> object:
        for key in filter(None, text.split(".")):
            items = dict(nest.children(nest.pack(result, frameworks.is_tensor)) or {})
            items = dict(enumerate(items.values())) | items
            choices = {str(name): item for name, item in items.items()}
            if key not in choices:
                has = f"has {', '.join(choices)}" if choices else "has no parts"
                raise InputError(f"--outputs {text} picks {key}, but the result {has}.")
            result = nest.unpack(choices[key])
        return result

    return pick


def _parse_hints(texts: list[str]) -> dict[str, str]:
    for text in texts:
        if text.count("=") != 1:
            raise InputError(f"--hint {text} is malformed. Write it as encoder.fc=enc.linear.")
    return {text.partition("=")[0]: text.partition("=")[2] for text in texts}
