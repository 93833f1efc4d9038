"""Runs saved ports against their originals, each in its own framework."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from crossfx.api.inputs import as_call
from crossfx.ir import nest
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import as_arrays
from tests.support import oracle

OTHER = {"torch": "paddle", "paddle": "torch"}


def loaded(ported, folder):
    ported.save(folder)
    return runpy.run_path(str(Path(folder, "model.py")))["load"]()


def run(model, inputs):
    """The model's result as a nest of arrays, for inputs of either framework."""
    framework = frameworks.of_model(model)

    def convert(leaf):
        is_tensor = frameworks.is_tensor(leaf)
        return framework.from_numpy(np.array(frameworks.to_numpy(leaf))) if is_tensor else leaf

    call = nest.pack(as_call(inputs), frameworks.is_tensor)
    args, kwargs = nest.unpack(nest.map_leaves(convert, call))
    return as_arrays(framework.runnable(model)(*args, **kwargs))


def assert_same_results(port, original, inputs):
    """The same tensors, in the same places."""
    actual, expected = (
        {
            path: leaf
            for path, leaf in nest.paths(run(model, inputs))
            if isinstance(leaf, np.ndarray)
        }
        for model in (port, original)
    )
    oracle.assert_same(actual, expected)


def assert_lint_clean(source):
    for command in (["check", "--select", "E4,E7,E9,F,W,I,B,UP,C4"], ["format", "--check"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", "-"]
        done = subprocess.run(ruff, input=source, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stdout + done.stderr
