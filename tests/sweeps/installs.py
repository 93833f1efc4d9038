"""Installs the committed tree into new environments, and uses it there with one framework alone."""

import functools
import subprocess
import tempfile
import venv
from pathlib import Path

from tests.support.alone import SCRIPT

COMPILES = False
ROOT = Path(__file__).parents[2]


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-900:]
    return done.stdout


def install_and_use(framework, source):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "env"), with_pip=True)
        python = str(Path(folder, "env", "bin", "python"))
        url = f"git+file://localhost{ROOT}"
        if source == "wheel":
            run(python, "-m", "pip", "wheel", "--no-deps", url, folder=folder)
            url = next(Path(folder).glob("crossfx-*.whl")).as_uri()
        requirement = f"crossfx[{framework},tvm] @ {url}"
        run(python, "-m", "pip", "install", "--no-compile", requirement, folder=folder)
        assert "missing extra" in run(python, str(SCRIPT), framework, folder=folder)
        assert framework in run(str(Path(python).with_name("crossfx")), "ops", folder=folder)


def cases():
    return {
        f"{framework} from {source}": functools.partial(install_and_use, framework, source)
        for framework in ("torch", "paddle")
        for source in ("wheel", "git")
    }
