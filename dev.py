"""Sets up .venv if need be, then runs a task: ``python dev.py demo|test|lint [arguments]``."""

import argparse
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# For each task, the extra that it needs and its commands. Further arguments go to the last one.
TASKS = {
    "demo": ("demo", ["python examples/demo.py"]),
    "test": ("test", ["pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile"]),
    "lint": ("test", ["ruff check .", "ruff format --check .", "lint-imports", "mypy"]),
    "sweep": ("test", ["python -m tests.sweeps"]),
    "benchmark": ("benchmarks", ["python -m benchmarks"]),
}


def run(program: str, *arguments: str) -> None:
    # The install compiles no bytecode, which saves minutes, so Python must keep what it compiles.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    status = subprocess.call([SCRIPTS / program, *arguments], cwd=ROOT, env=variables)
    if status:
        sys.exit(status)


def set_up(extra: str) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extra}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing crossfx[{extra}] into {ENVIRONMENT}. This takes minutes.", flush=True)
    if not (SCRIPTS / "pip").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "--no-compile", "--editable", f".[{extra}]")
    stamp.write_text(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    chosen = parser.parse_args()
    extra, (*commands, last) = TASKS[chosen.task]
    set_up(extra)
    for command in commands:
        run(*command.split())
    run(*last.split(), *chosen.arguments)


if __name__ == "__main__":
    main()
