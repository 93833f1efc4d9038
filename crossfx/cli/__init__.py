"""The ``crossfx`` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from crossfx.errors import CrossfxError, CrossfxWarning

COMMANDS = {
    "trace": "print a model's graph, or save it",
    "compile": "compile a model with TVM, check it against eager, and export it",
    "compare": "find where a model and its port differ, and why",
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
    arguments = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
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


def _show_our_warnings_plainly() -> None:
    show = warnings.showwarning

    def show_plainly(message: Any, category: type[Warning], *place: Any, **options: Any) -> None:
        if issubclass(category, CrossfxWarning):
            print(f"warning: {message}", file=sys.stderr)
        else:
            show(message, category, *place, **options)

    warnings.showwarning = show_plainly


def _version() -> str:
    try:
        return f"crossfx {importlib.metadata.version('crossfx')}"
    except importlib.metadata.PackageNotFoundError:
        return "crossfx (not installed)"
