"""Runs the benchmarks, and prints their tables as Markdown."""

import argparse

from benchmarks import comparison, dynamic, generation, latency, lowering, memory, porting
from benchmarks.tables import Options

SUITES = {
    "latency": latency.main_models,
    "others": latency.other_models,
    "wider": latency.wider_work,
    "generation": generation.with_a_cache,
    "stock": latency.stock_route,
    "memory": memory.while_running,
    "attention": memory.of_attention,
    "dynamic": dynamic.beside_static,
    "lowering": lowering.beside_importers,
    "depth": lowering.at_depth,
    "weightless": lowering.without_weights,
    "compare": comparison.of_ports,
    "port": porting.both_ways,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:12}{run.__doc__}" for name, run in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="all of them by default")
    parser.add_argument("-k", nargs="+", default=[], metavar="NAME", help="parts of models' names")
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=1, help="to spend on each timing")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}. Choose from {', '.join(SUITES)}.")
    options = Options(arguments.k, arguments.batch, arguments.threads, arguments.seconds)
    for name in arguments.suites or SUITES:
        for table in SUITES[name](options):
            if table.rows:
                print(table, flush=True)


if __name__ == "__main__":
    main()
