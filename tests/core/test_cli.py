import builtins
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import crossfx
from crossfx.cli.shapes import parse_shape
from tests.support import cli as command_line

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


def sized(width):
    return torch.nn.Linear(width, 2)


def broken():
    raise RuntimeError("no such checkpoint")


training = build()
right = {Doubler: lambda call: relax.op.add(call.args[0], call.args[0])}
wrong = {Doubler: lambda call: call.args[0]}
"""


cli = command_line.cli


@pytest.fixture(autouse=True)
def models(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)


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
    assert "--input has no effect" in cli("trace model.crossfx -i 5x4")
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


@pytest.mark.parametrize(
    "typed",
    [
        *("1X3X8X8", "1x3X8x8", "1*3*8*8", "1\u00d73\u00d78\u00d78", "1,3,8,8", "'1 x 3 x 8 x 8'"),
        *("'[1, 3, 8, 8]'", "[1, 3, 8, 8]", "(1,3,8,8)", "1, 3, 8, 8", "'1 3 8 8'", "' 1x3x8x8 '"),
        *("'torch.Size([1, 3, 8, 8])'", "'float32[1, 3, 8, 8]'", "[1,3,8,8]:float", "1x3x8x8:FP32"),
        *("1x3x8x8:torch.float32", "'input = 1x3x8x8'"),
    ],
)
def test_shapes_as_they_are_typed(cli, typed):
    assert cli(f"trace torch.nn:ReLU --input {typed}") == cli("trace torch.nn:ReLU -i 1x3x8x8")


@pytest.mark.parametrize(
    ("typed", "sizes", "dtype"),
    [
        ("NXCXHXW:half", ["N", "C", "H", "W"], "float16"),
        ("batchX3:fp16", ["batch", 3], "float16"),
        ("1xMAX:long", [1, "MAX"], "int64"),
        ("batchxmax_length:i32", ["batch", "max_length"], "int32"),
        ("('batch', 3,):bf16", ["batch", 3], "bfloat16"),
        ("():double", [], "float64"),
    ],
)
def test_names_and_dtypes_as_they_are_typed(typed, sizes, dtype):
    assert parse_shape(typed) == (sizes, dtype)


@pytest.mark.parametrize("typed", ["-1x3x-1x-1", "NoneX3XNoneXNone", "?,3,?,?", "[-1, 3, None, ?]"])
def test_each_unnamed_size_varies_on_its_own(cli, typed):
    assert "(any0, 3, any1, any2)" in cli(f"trace torch.nn:ReLU --input {typed} --size any1=5")


def test_a_batch_is_traced_small_if_the_model_allows(cli, tmp_path):
    (tmp_path / "clips.py").write_text(
        "import torch\ndef f(x): return torch.reshape(x, (-1, 16, 3))"
    )
    for target, example in (("torch.nn:ReLU", 2), ("clips.py:f", 64)):
        cli(f"trace {target} -i batchx3 --save g.crossfx")
        assert crossfx.load("g.crossfx").canonical.shapes.examples == {"batch": example}


def test_arrays_as_they_are_saved(cli):
    x = np.arange(-3, 3, dtype="float32").reshape(2, 3)
    np.save("fortran.npy", np.asfortranarray(x))
    np.save("big endian.npy", x.astype(">f4"))
    np.savez_compressed("named.npz", image=x)
    np.savez("plain.npz", x)
    for typed in ("fortran.npy", "'big endian.npy'", "input=named.npz", "plain.npz"):
        cli(f"run torch.nn:ReLU -i {typed} -o y.npz")
        assert np.load("y.npz")["output"].tolist() == np.maximum(x, 0).tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: good[:-5],
        lambda good: b"",
        lambda good: b"1.0, 2.0\n",
        lambda good: good.replace(b"(2, 3)", b"(2, 3 "),
        lambda good: good.replace(b"(2, 3), }" + b" " * 11, b"(200000000000, 3), }"),
    ],
)
def test_a_damaged_array_file(cli, tmp_path, damage):
    np.save("x.npy", np.ones((2, 3), "float32"))
    (tmp_path / "x.npy").write_bytes(damage((tmp_path / "x.npy").read_bytes()))
    assert "x.npy: it is damaged" in cli("trace models.py:build -i x.npy", status=2)


def test_a_script_that_parses_its_own_command_line(cli, tmp_path):
    source = "import argparse, torch\nargparse.ArgumentParser().parse_args()\nnet = torch.nn.Tanh()"
    (tmp_path / "TRAIN.PY").write_text(source)
    assert "tanh" in cli("trace TRAIN.PY:net -i 2")


def test_a_command_leaves_the_import_system_as_it_was(cli):
    path, importer = list(sys.path), builtins.__import__
    cli("trace models.py:build")
    assert (sys.path, builtins.__import__) == (path, importer) and "models" not in sys.modules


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
        ("trace models.py:build -i 2x4:int", "int32 or int64"),
        ("trace models.py:build -i batchx4 --size bacth=4", "names bacth.*Choose from batch"),
        ("trace models.py:training --arg width=2", "is a model already"),
        ("trace models.py:sized -i 1x4", "If it builds one.*--arg"),
        ("run models.py:build", "no inputs"),
        ("run models.py:build -i 2x5", "running the model eagerly raised"),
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


README = (Path(__file__).parents[2] / "README.md").read_text()
SESSIONS = re.findall(r"```console\n\$ crossfx (.*?)```", README, re.DOTALL)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: session.split()[0])
def test_the_readme_shows_real_output(cli, session):
    line, _, shown = session.replace("\\\n", "").partition("\n")
    printed = " ".join(cli(line, status=int("The models differ" in shown)).split())
    for passage in shown.split("...\n"):
        assert " ".join(passage.split()) in printed
