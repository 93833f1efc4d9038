"""Compile a model, check it on a fresh input, and export it. Exits 1 if it differs from eager."""

from __future__ import annotations

import argparse
import json
import sys
import time

from tabulate import tabulate

from crossfx.api import compiling
from crossfx.api.check.checker import EagerError
from crossfx.api.compiling import Compiled
from crossfx.cli import options
from crossfx.cli.options import call_arguments
from crossfx.cli.trace import describe_interface
from crossfx.errors import InputError
from crossfx.ir.nest import Arguments, Keywords

_PROFILE_ROWS = 25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="export a shared library")
    parser.add_argument("--target", help="a TVM target, by name or as JSON (default: this CPU)")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads to run on")
    parser.add_argument("--no-check", action="store_true", help="do not check against eager")
    parser.add_argument("--profile", action="store_true", help="print each layer's share of time")


def run(arguments: argparse.Namespace) -> int:
    options.check_folders(arguments.output)
    model = options.load_model(arguments)
    if isinstance(model, Compiled):
        return _run_library(model, arguments)
    traced = options.trace_target(model, arguments)
    options.require_inputs(traced, "compiling")
    started = time.perf_counter()
    compiled = compiling.compile(
        traced,
        target=_parse_target(arguments.target),
        converters=options.parse_converters(arguments),
        threads=arguments.threads,
        check=False,
    )
    print(f"compiled in {time.perf_counter() - started:.1f} s")
    sizes = traced.canonical.shapes.examples
    if not arguments.no_check and not _check(compiled, *call_arguments(compiled, arguments, sizes)):
        return 1
    if arguments.profile:
        _print_profile(compiled, *call_arguments(compiled, arguments, sizes))
    if arguments.output:
        compiled.export(arguments.output)
        print(f"wrote {arguments.output}")
    return 0


def _run_library(compiled: Compiled, arguments: argparse.Namespace) -> int:
    if arguments.output or arguments.target or arguments.threads or not arguments.profile:
        raise InputError(
            f"{arguments.model} is compiled already:\n{describe_interface(compiled)}\n"
            "Give it with --profile alone, or give the model or a saved graph."
        )
    _print_profile(compiled, *call_arguments(compiled, arguments))
    return 0


def _parse_target(text: str | None) -> object:
    try:
        return json.loads(text) if text and text.lstrip().startswith("{") else text
    except ValueError as error:
        raise InputError(f'--target is not JSON ({error}). Write {{"kind": "llvm"}}.') from error


def _check(compiled: Compiled, args: Arguments, kwargs: Keywords) -> bool:
    try:
        result = compiling.check_call(compiled, *args, **kwargs)
    except EagerError as error:
        remedy = "Give valid inputs as .npy or .npz files, or pass --no-check."
        raise InputError(f"{error}\n{remedy}") from error
    if result.difference:
        print(f"the compiled model differs from {result.oracle}:", file=sys.stderr)
        print(result.difference, file=sys.stderr)
        return False
    share = f"{result.largest_error:.1e}"
    print(f"matches {result.oracle} on a fresh input, to {share} of the largest value")
    if result.is_all_zeros:
        print("warning: the output is all zeros, so that proves little", file=sys.stderr)
    return True


def _print_profile(compiled: Compiled, args: Arguments, kwargs: Keywords) -> None:
    kernels = sorted(compiling.profile(compiled, *args, **kwargs), key=lambda k: -k.seconds)
    total = sum(kernel.seconds for kernel in kernels)
    rows = []
    for kernel in kernels[:_PROFILE_ROWS]:
        layers = dict.fromkeys(origin.module_path or origin.node for origin in kernel.origins)
        source = next((origin.source.brief for origin in kernel.origins if origin.source), "")
        share = f"{kernel.seconds / total:.1%}" if total else ""
        rows.append(
            (
                f"{kernel.seconds * 1e3:.3f}",
                share,
                _cut(", ".join(layers), 60),
                source,
                _cut(kernel.name, 40),
            )
        )
    print(
        tabulate(rows, headers=("ms", "share", "layers", "source", "kernel"), disable_numparse=True)
    )
    shown = f", of which the slowest {len(rows)} are shown" if len(kernels) > len(rows) else ""
    print(f"{total * 1e3:.3f} ms in {len(kernels)} kernels{shown}")


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
