"""Runs a whole sweep, each case in a process of its own: ``python -m tests.sweeps NAME``.

A sweep is a module here whose ``cases()`` maps names to functions. A case is right if it returns,
refused if it raises CrossfxError, wrong if it raises AssertionError, skipped if it raises
unittest.SkipTest, and has crashed otherwise. The run fails if a case is worse than its verdict in
``verdicts/NAME.txt``, or is stored there and no longer exists.
"""

import argparse
import collections
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import pkgutil
import re
import sys
import time
import traceback
import unittest
from pathlib import Path

from tqdm import tqdm

import crossfx
from crossfx.runtime.extras import load_part
from tests.support.oracle import ROUTES
from tests.sweeps import baseline


def judge(case, pipe):
    try:
        outcome = "right", str(case() or "")
    except crossfx.CrossfxError as error:
        outcome = "refused", str(error)
    except AssertionError as error:
        outcome = "wrong", str(error)
    except unittest.SkipTest as error:
        outcome = "skipped", str(error)
    except Exception:
        outcome = "crashed", traceback.format_exc(limit=-4)
    pipe.send((outcome[0], outcome[1][:2000]))
    os._exit(0)


def run_each(cases, jobs, timeout):
    """Yields (name, verdict, detail, seconds). Forking spares each case the imports."""
    context = multiprocessing.get_context("fork")
    waiting, running = list(reversed(cases)), {}
    while waiting or running:
        while waiting and len(running) < jobs:
            name = waiting.pop()
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=judge, args=(cases[name], writer))
            process.start()
            writer.close()
            running[reader] = name, process, time.monotonic()
        ready = multiprocessing.connection.wait(running, timeout=1)
        for reader, (name, process, started) in list(running.items()):
            seconds = time.monotonic() - started
            if reader in ready or seconds > timeout:
                del running[reader]
                yield name, *collect(reader, process), seconds


def collect(reader, process):
    try:
        return reader.recv() if reader.poll() else ("crashed", "timed out")
    except EOFError:
        process.join()
        return "crashed", f"the process ended with status {process.exitcode}"
    finally:
        process.kill()
        process.join()
        reader.close()


def parse_arguments():
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    parser = argparse.ArgumentParser(prog="python -m tests.sweeps", description=__doc__)
    names = [module.name for module in found if module.name not in ("__main__", "baseline")]
    parser.add_argument("sweep", choices=names)
    parser.add_argument("-k", metavar="REGEX", default="", help="only the cases that match")
    parser.add_argument("-j", metavar="N", type=int, default=1, help="cases to run at once")
    parser.add_argument("--route", choices=ROUTES, default="compiled")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one case")
    parser.add_argument("--log", type=Path, help="append each outcome to this file, as JSON")
    parser.add_argument(
        "--record", action="store_true", help="store the verdicts, if none is worse"
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    os.environ["CROSSFX_TEST_ROUTE"] = arguments.route
    # A thread pool that has started does not survive a fork.
    os.environ["OMP_NUM_THREADS"] = "1"
    sweep = importlib.import_module(f"tests.sweeps.{arguments.sweep}")
    cases = {name: case for name, case in sweep.cases().items() if re.search(arguments.k, name)}
    for framework in {"torch", "paddle"} & sys.modules.keys():
        load_part(framework)
    if arguments.route != "reference" and getattr(sweep, "COMPILES", True):
        load_part("tvm")
    stored, verdicts = baseline.read(arguments.sweep), {}
    outcomes = run_each(cases, arguments.j, arguments.timeout)
    interval = 0.1 if sys.stderr.isatty() else 60
    for name, verdict, detail, seconds in tqdm(outcomes, total=len(cases), mininterval=interval):
        verdicts[name] = verdict
        if verdict not in ("right", stored.get(name)):
            tqdm.write(f"{verdict:8} {name}: {' '.join(detail.split())[-400:]}")
            sys.stdout.flush()
        if arguments.log:
            entry = {
                "case": name,
                "verdict": verdict,
                "detail": detail,
                "seconds": round(seconds, 2),
            }
            with arguments.log.open("a") as log:
                print(json.dumps(entry), file=log)
    counts = collections.Counter(verdicts.values())
    print(f"{len(cases)} cases: " + ", ".join(f"{counts[v]} {v}" for v in baseline.BEST_FIRST))
    faults = baseline.regressions(stored, verdicts)
    faults += [f"{name} is gone" for name in stored.keys() - cases if re.search(arguments.k, name)]
    if faults:
        print(*faults, sep="\n")
    elif arguments.record:
        baseline.write(arguments.sweep, stored | verdicts)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
