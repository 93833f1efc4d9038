import re
import shlex
import sys

import numpy as np
import pytest

import crossfx
from crossfx.cli import main

MODELS = """
import paddle
import torch
from tvm import relax


class Doubler(torch.nn.Module):
    def forward(self, x):
        return x * 2


def build():
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Dropout(), Doubler())


def lookup(ids, table):
    return paddle.nn.functional.embedding(ids, table)


def branches(x):
    return x if torch.sum(x) > 0 else -x


def broken():
    raise RuntimeError("no such checkpoint")


training = build()
right = {Doubler: lambda call: relax.op.add(call.args[0], call.args[0])}
wrong = {Doubler: lambda call: call.args[0]}
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "models.py").write_text(MODELS)

    def run(line, status=0):
        returned = main(shlex.split(line))
        printed = "".join(capsys.readouterr())
        assert returned == status, printed
        assert "Traceback" not in printed
        return printed

    return run


def test_trace_prints_each_level(cli):
    assert "shape" not in cli("trace models.py:build")
    assert "(batch, 3)" in cli("trace models.py:build --input batchx4")
    assert "linear" in cli("trace models.py:build -i 2x4 --canonical --columns target")
    assert "R.matmul" in cli("trace models.py:build -i 2x4 --relax")
    assert "mul" not in cli("trace models.py:build -i 2x4 --intercept Doubler")
    assert "warning: the interception rule" in cli("trace models.py:build --intercept Nothing")
    assert "int64" in cli("trace models.py:lookup -i ids=max_length,:int64 -i table=5x2")
    assert "relu" in cli("trace torch.nn:ReLU -i scalar:float64")


def test_from_a_model_to_a_saved_graph_to_a_library(cli):
    cli("trace models.py:build -i batchx4 --size batch=3 --save model.crossfx")
    assert "0.weight" in cli("trace model.crossfx")
    printed = cli("compile model.crossfx --profile -o model.so")
    assert "matches the NumPy reference" in printed
    assert re.search(r"% +0\b", printed)
    assert "float32[batch, 4]" in cli("trace model.so")
    assert "kernels" in cli("compile model.so --profile --size batch=2")
    assert crossfx.load("model.so")(np.ones((7, 4), "float32")).shape == (7, 3)


def test_compile_checks_against_eager(cli, tmp_path):
    np.savez("inputs.npz", ids=np.array([4, 0]), table=np.eye(5, dtype="float32"))
    assert "matches eager" in cli("compile models.py:lookup -i inputs.npz")
    line = "compile models.py:build -i 2x4 --intercept Doubler -o out.so --converters models.py:"
    assert "differs from eager" in cli(line + "wrong", status=1)
    assert not (tmp_path / "out.so").exists()
    assert "eager" not in cli(line + "wrong --no-check")
    assert "matches eager" in cli(line + "right")


def test_ops_lists_all_three_tables(cli):
    assert re.search(r"(?s)canonical:.*layer_norm\*.*torch:.*conv.*paddle:.*conv", cli("ops"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trace nowhere.py:model", "no file nowhere.py"),
        ("trace no.such.module:model", "ModuleNotFoundError"),
        ("trace models.py", "names no model"),
        ("trace models.py:biuld", "has no 'biuld'.*build"),
        ("trace models.py:broken", r"no such checkpoint\n.*models\.py:\d+"),
        ("trace models.py:right", "cannot trace a dict"),
        ("trace models.py:build -i 2x-4", "is not a shape"),
        ("trace models.py:build -i 2x4:floot", "is not a dtype"),
        ("trace models.py:build -i missing.npy", "cannot read missing.npy"),
        ("trace models.py:build -i 2x4 -i 2x4", "do not fit the model's parameters"),
        ("trace models.py:build -i 2x5", "in 0"),
        ("trace models.py:build --relax", "Add, say, --input"),
        ("trace models.py:branches -i 2", r"(?s)models\.py:\d+.*torch\.cond"),
        ("compile models.py:training -i 2x4", r"\.eval\(\)"),
        ("compile models.py:build -i 2x4 --intercept Doubler", "no converter"),
        ("compile models.py:build -i 2x4 --target abacus", "not a TVM target"),
    ],
)
def test_user_errors(cli, line, message):
    assert re.search(message, cli(line, status=2))
