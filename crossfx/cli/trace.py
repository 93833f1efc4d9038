"""Print a model's graph as written, as code, in canonical form or as Relax; draw it or save it."""

from __future__ import annotations

import argparse
import os

from tabulate import tabulate

from crossfx.api.compiling import Compiled, interface_of, to_relax
from crossfx.cli import options
from crossfx.errors import InputError
from crossfx.ir import drawing
from crossfx.ir.tables import COLUMN_NAMES, describe_value
from crossfx.storage.files import replacing

_PICTURE_FORMATS = ("svg", "png", "pdf", "jpg", "dot", "gv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument("--canonical", action="store_true", help="print the canonical graph")
    parser.add_argument("--relax", action="store_true", help="print the Relax module")
    parser.add_argument("--code", action="store_true", help="print the graph as a forward()")
    parser.add_argument("--draw", metavar="FILE", help="draw the graph: .svg, .png, .pdf or .dot")
    parser.add_argument(
        "--depth", type=int, metavar="N", help="fold modules at this depth (default: fit a page)"
    )
    parser.add_argument("--columns", help=f"all, or some of {','.join(COLUMN_NAMES)}")
    parser.add_argument("--save", metavar="FILE", help="save the canonical graph and its weights")


def run(arguments: argparse.Namespace) -> int:
    options.check_folders(arguments.draw, arguments.save)
    _check_drawing(arguments)
    model = options.load_model(arguments)
    lowers = arguments.canonical or arguments.relax or arguments.save
    is_plain = not (lowers or arguments.draw or arguments.code)
    if isinstance(model, Compiled) and is_plain:
        print(describe_interface(model))
        return 0
    options.warn_about_unused_inputs(model, arguments)
    traced = options.trace_target(model, arguments)
    if lowers:
        options.require_inputs(traced, "lowering")
    elif "flops" in (arguments.columns or ""):
        options.require_inputs(traced, "counting flops")
    graph = traced.canonical if arguments.canonical else traced.graph
    if is_plain or arguments.columns or (arguments.canonical and not arguments.draw):
        graph.print_tabular(arguments.columns)
    if arguments.code:
        print(traced.code, end="")
    if arguments.draw:
        _draw(graph.to_dot(arguments.depth), arguments.draw)
    if arguments.relax:
        has_data = all(weight.load for weight in traced.canonical.weights.values())
        converters = options.parse_converters(arguments)
        print(to_relax(traced, converters=converters, params="constants" if has_data else "inputs"))
    if arguments.save:
        traced.save(arguments.save)
        print(f"saved {arguments.save}")
    return 0


def _check_drawing(arguments: argparse.Namespace) -> None:
    if arguments.depth is not None and not arguments.draw:
        raise InputError("--depth says how far to fold a picture. Add --draw graph.svg.")
    if arguments.draw and _format_of(arguments.draw) not in _PICTURE_FORMATS:
        raise InputError(f"cannot draw {arguments.draw}. End its name in .svg, .png, .pdf or .dot.")


def _draw(dot: str, path: str) -> None:
    is_source = _format_of(path) in ("dot", "gv")
    picture = dot.encode() if is_source else drawing.render(dot, _format_of(path))
    with replacing(path) as draft:
        draft.write_bytes(picture)
    print(f"drew {path}")


def _format_of(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def describe_interface(compiled: Compiled) -> str:
    interface = interface_of(compiled)
    rows = [
        ("input", name, describe_value(spec)) for name, spec in interface.contract.specs.items()
    ]
    rows += [("guard", "", str(guard)) for guard in interface.contract.guards]
    rows.append(("output", "", describe_value(interface.result)))
    return tabulate(rows, headers=("kind", "name", "spec"), disable_numparse=True)
