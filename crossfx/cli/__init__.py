"""The ``crossfx`` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import TextIO

from crossfx.cli.importing import separate_projects
from crossfx.cli.inputs import suggesting_a_cast
from crossfx.errors import CrossfxError, CrossfxWarning

COMMANDS = {
    "trace": "print a model's graph, or save it",
    "compile": "compile a model with TVM, check it against eager, and export it",
    "compare": "find where a model and its port differ, and why",
    "port": "write a model as source code in Torch or Paddle, and check it against the original",
    "run": "run a model, and write its outputs to an .npz file",
    "ops": "list the operations that are supported",
}
ERROR = 2


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crossfx", description="Trace, compare and compile PyTorch and PaddlePaddle models."
    )
    parser.add_argument("--version", action="version", version=_version())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        module = importlib.import_module(f"crossfx.cli.{name}")
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(_join_shapes(sys.argv[1:] if argv is None else argv))
    try:
        with (
            warnings.catch_warnings(),
            separate_projects(),
            suggesting_a_cast(getattr(arguments, "input", [])),
        ):
            _show_our_warnings_plainly()
            status = arguments.run(arguments)
        sys.stdout.flush()
    except CrossfxError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return ERROR
    except BrokenPipeError:
        # The reader has seen enough, as with `head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception:
        # Python's own status for this is 1, which here means that results differ.
        traceback.print_exc()
        return ERROR
    return status


def _join_shapes(argv: Sequence[str]) -> list[str]:
    """Mend what the shell and argparse make of ``--input [1, 3]`` and ``--input -1x3``."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"-i|--(right-)?input", words[-1]) and not word.startswith("--"):
            words[-1] += f"={word}"
        elif (
            words
            and re.fullmatch(r"(-i|--(right-)?input)=.*,", words[-1])
            and (re.search(r"[\[(][^\])]*$", words[-1]) or re.match(r"-?\d", word))
        ):
            words[-1] += word
        else:
            words.append(word)
    return words


def _show_our_warnings_plainly() -> None:
    show = warnings.showwarning

    def show_plainly(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if issubclass(category, CrossfxWarning):
            print(f"warning: {message}", file=sys.stderr)
        else:
            show(message, category, filename, lineno, file, line)

    warnings.showwarning = show_plainly


def _version() -> str:
    try:
        return f"crossfx {importlib.metadata.version('crossfx')}"
    except importlib.metadata.PackageNotFoundError:
        return "crossfx (not installed)"
