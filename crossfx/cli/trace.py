"""Print a model's graph as written, in canonical form or as Relax, or save it to a file."""

from __future__ import annotations

import argparse

from tabulate import tabulate

from crossfx.api.compiling import Compiled, interface_of, to_relax
from crossfx.cli import options
from crossfx.ir.tables import COLUMNS, describe_value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument("--canonical", action="store_true", help="print the canonical graph")
    parser.add_argument("--relax", action="store_true", help="print the Relax module")
    parser.add_argument("--columns", help=f"all, or some of {','.join(COLUMNS)}")
    parser.add_argument("--save", metavar="FILE", help="save the canonical graph and its weights")


def run(arguments: argparse.Namespace) -> int:
    model = options.load_model(arguments)
    lowers = arguments.canonical or arguments.relax or arguments.save
    if isinstance(model, Compiled) and not lowers:
        print(describe_interface(model))
        return 0
    traced = options.trace_target(model, arguments)
    if lowers:
        options.require_inputs(traced, "lowering")
    if arguments.canonical:
        traced.canonical.print_tabular(arguments.columns)
    if arguments.relax:
        has_data = all(weight.load for weight in traced.canonical.weights.values())
        converters = options.parse_converters(arguments)
        print(to_relax(traced, converters=converters, params="constants" if has_data else "inputs"))
    if arguments.save:
        traced.save(arguments.save)
        print(f"saved {arguments.save}")
    if not lowers:
        traced.graph.print_tabular(arguments.columns)
    return 0


def describe_interface(compiled: Compiled) -> str:
    interface = interface_of(compiled)
    rows = [
        ("input", name, describe_value(spec)) for name, spec in interface.contract.specs.items()
    ]
    rows += [("guard", "", str(guard)) for guard in interface.contract.guards]
    rows.append(("output", "", describe_value(interface.result)))
    return tabulate(rows, headers=("kind", "name", "spec"), disable_numparse=True)
