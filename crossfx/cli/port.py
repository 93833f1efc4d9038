"""Write a model as source code in Torch or Paddle, with its weights and a test, and prove it equal.

The status is 0 for a port that is proved or could not be checked here, and 1 for one that is
incomplete or differs. One that differs is not written.
"""

from __future__ import annotations

import argparse
import sys

from crossfx.cli import options
from crossfx.porting import port
from crossfx.porting.api import PortDiffersError
from crossfx.porting.folder import FILES, check_is_free
from crossfx.porting.targets import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument(
        "--to", required=True, type=str.lower, choices=TARGETS, help="the framework"
    )
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help="where to write it; without it, print model.py"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a port that is there")


def run(arguments: argparse.Namespace) -> int:
    if arguments.output is not None:
        check_is_free(arguments.output, arguments.overwrite)
    model = options.load_model(arguments)
    options.warn_about_unused_inputs(model, arguments)
    traced = options.trace_target(model, arguments)
    options.require_inputs(traced, "porting")
    try:
        ported = port(traced, arguments.to)
    except PortDiffersError as error:
        print(f"The port was not written.\n{error.ported.report}")
        return 1
    if arguments.output is None:
        print(ported.source, end="")
        print(ported.report, file=sys.stderr)
    else:
        ported.save(arguments.output, overwrite=arguments.overwrite)
        print(f"{ported.report}\n\nwrote {', '.join(FILES)} to {arguments.output}")
    return 0 if ported.report.ok else 1
