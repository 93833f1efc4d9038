"""List the operations that lower, from the tables that lower them."""

from __future__ import annotations

import argparse
import importlib.util
import textwrap
from collections.abc import Mapping

from crossfx.ir.canonical.op import OPS, Composite
from crossfx.runtime import frameworks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        nargs="?",
        choices=("canonical", *frameworks.NAMES),
        help="default: the canonical ops, and those of each framework that is installed",
    )


def run(arguments: argparse.Namespace) -> int:
    installed = [name for name in frameworks.NAMES if importlib.util.find_spec(name)]
    for table in [arguments.table] if arguments.table else ["canonical", *installed]:
        if table == "canonical":
            starred = {n + "*" * isinstance(op, Composite): op.family for n, op in OPS.items()}
            _print_table(f"canonical: {len(OPS)} ops (* composite)", starred)
        else:
            supported = frameworks.named(table).supported_ops()
            _print_table(f"{table}: {len(supported)} ops", supported)
    return 0


def _print_table(heading: str, families: Mapping[str, str]) -> None:
    print(heading)
    for family in sorted(set(families.values())):
        names = " ".join(sorted(name for name in families if families[name] == family))
        print(
            textwrap.fill(names, 100, initial_indent=f"  {family:13}", subsequent_indent=" " * 15)
        )
    print()
