"""The quick tests on each other Python that is admitted, and at every dependency's lower bound.

It needs uv on the PATH, and those interpreters where uv finds them.
"""

import functools
import re
import tempfile
import tomllib
from pathlib import Path

from packaging.specifiers import SpecifierSet

from tests.sweeps.installs import ROOT, run

COMPILES = False
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
QUICK = ["tests/conformance", "tests/core/test_api.py", "tests/core/test_storage.py"]


def lower_bounds():
    extras = PROJECT["optional-dependencies"]
    required = [*PROJECT["dependencies"], *extras["torch"], *extras["paddle"], *extras["tvm"]]
    return [found[0].replace(">=", "==") for r in required if (found := re.match(r".*>=[^,]+", r))]


def install_and_test(python, pins=()):
    with tempfile.TemporaryDirectory() as folder:
        run("uv", "venv", "--python", python, folder, folder=ROOT)
        interpreter = str(Path(folder, "bin", "python"))
        run("uv", "pip", "install", "-p", interpreter, "-e", ".[test]", *pins, folder=ROOT)
        return run(interpreter, "-m", "pytest", "-q", *QUICK, folder=ROOT).splitlines()[-1]


def cases():
    admitted = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    oldest, *others = admitted
    return {
        "lower bounds": functools.partial(install_and_test, oldest, lower_bounds()),
        **{f"python {version}": functools.partial(install_and_test, version) for version in others},
    }
