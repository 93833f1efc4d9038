"""The command line on what people have: packages, constructor arguments and checkpoints."""

import argparse
import json
import pathlib
import pickle

import numpy as np
import paddle
import pytest
import safetensors.numpy
import torch

from tests.support import cli as command_line
from tests.support.kits import TORCH, eager, normal, state_of
from tests.support.oracle import randomise_weights

cli = command_line.cli

NETWORK = """
import {name}
from {name} import nn

class Net(nn.{base}):
    def __init__(self, classes, hidden=(3,), activation="ReLU", normalise=False):
        super().__init__()
        print("building")
        self.body = nn.Sequential(nn.Linear(4, hidden[0]), getattr(nn, activation)())
        self.norm = nn.{norm}(hidden[0]) if normalise else nn.Identity()
        self.head = nn.Linear(hidden[0], classes)

    def forward(self, x):
        features = self.norm(self.body(x))
        return {{"logits": self.head(features), "features": [features]}}
"""
ARGS = "--arg classes=2 --arg normalise=true"


@pytest.fixture
def trained(kit, cli):
    """A model like the one that net.py:Net builds with ARGS, with other weights."""
    base, norm = ("Module", "BatchNorm1d") if kit is TORCH else ("Layer", "BatchNorm1D")
    source, names = NETWORK.format(name=kit.name, base=base, norm=norm), {}
    pathlib.Path("net.py").write_text(source)
    np.save("x.npy", normal(5, 4))
    exec(source, names)
    model = names["Net"](2, normalise=True)
    model(kit.randn(8, 4) + 1)
    return randomise_weights(model)


def save(kit, value, path="weights"):
    path += ".pth" if kit is TORCH else ".pdparams"
    kit.lib.save(value, path)
    return path


def write(files):
    for path, text in files.items():
        pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(path).write_text(text)


def test_constructor_arguments(cli, trained):
    line = "trace net.py:Net -i 1x4 --canonical --arg classes=7 --arg 'hidden = [9]'"
    printed = cli(line + " --arg activation=Tanh")
    assert all(text in printed for text in ("(1, 7)", "(1, 9)", "tanh"))
    assert "--arg NAME=VALUE" in cli("trace net.py:Net", status=2)
    assert "'clases'" in cli("trace net.py:Net --arg clases=2", status=2)
    assert "of its own" in cli("trace net.py:Net --arg classes=2,normalise=True", status=2)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "best": np.float64(0.5), "state_dict": state},
        lambda state: prefixed("module.", state),
        lambda state: {
            "optimizer": {"step": state["head.bias"]},
            "net": prefixed("module._orig_mod.", state),
        },
    ],
)
def test_run_gives_the_outputs_of_a_checkpoint(kit, cli, trained, wrap):
    path = save(kit, wrap(dict(trained.state_dict())))
    assert "warning" not in cli(f"run net.py:Net {ARGS} --checkpoint {path} -i x.npy -o y.npz")
    expected, outputs = trained(kit.tensor(normal(5, 4))), np.load("y.npz")
    assert list(outputs) == ["logits", "features_0"]
    np.testing.assert_allclose(outputs["logits"], expected["logits"].detach().numpy(), rtol=1e-5)


def test_safetensors_load_and_are_cast(kit, cli, trained):
    state = {name: x.astype("float64") for name, x in state_of(trained).items() if x.ndim}
    safetensors.numpy.save_file(state, "w.safetensors")
    cli(f"trace net.py:Net {ARGS} --checkpoint w.safetensors -i nx4 --save net.crossfx")
    cli("run net.crossfx -i x.npy -o y.npz")
    expected = trained(kit.tensor(normal(5, 4)))["logits"].detach().numpy()
    np.testing.assert_allclose(np.load("y.npz")["logits"], expected, rtol=1e-4, atol=1e-6)


def test_keys_that_do_not_fit_are_named(kit, cli, trained):
    state, line = dict(trained.state_dict()), f"trace net.py:Net {ARGS} --checkpoint "
    extra = save(kit, {**state, "aux.bias": state["head.bias"]})
    assert "unexpected keys, which were not loaded: aux.bias" in cli(line + extra)
    assert "head.bias is [2] in the file and [3]" in cli(f"{line}{extra} --arg classes=3", status=2)
    state["fc.weight"] = state.pop("head.weight")
    printed = cli(line + save(kit, prefixed("module.", state)), status=2)
    assert "missing keys: head.weight\n  unexpected keys: fc.weight\n" in printed


class Touch:
    def __reduce__(self):
        return pathlib.Path("touched").touch, ()


def test_no_code_is_run_from_a_checkpoint(kit, cli, trained):
    path = save(kit, {})
    with open(path, "wb") as file:
        (torch.save if kit is TORCH else pickle.dump)({"state_dict": Touch()}, file)
    assert "would run" in cli(f"trace net.py:Net {ARGS} --checkpoint {path}", status=2)
    assert not pathlib.Path("touched").exists()


def test_files_that_are_not_this_models_checkpoint(kit, cli, trained):
    line, path = f"trace net.py:Net {ARGS} --checkpoint ", save(kit, trained.state_dict())
    assert f"--checkpoint {path}" in cli(f"trace {path}", status=2)
    pathlib.Path(path).write_bytes(pathlib.Path(path).read_bytes()[:-40])
    assert "damaged" in cli(line + path, status=2)
    assert "no dict of tensors" in cli(line + save(kit, {"epoch": 1}), status=2)
    assert "--save-weights" in cli(line + ("w.pdparams" if kit is TORCH else "w.pth"), status=2)


def test_a_torch_checkpoint_may_hold_its_options_and_tied_weights_once(cli):
    source = (
        "import torch\ndef build():\n"
        "    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2, False) for _ in range(2)))\n"
        "    model[1].weight = model[0].weight\n    return model\n"
    )
    write({"tied.py": source})
    weights = {"0.weight": torch.eye(2, dtype=torch.bfloat16) * 3}
    torch.save({"args": argparse.Namespace(lr=1), "model": weights}, "w.pth.tar")
    np.save("x.npy", np.ones((1, 2), "float32"))
    cli("run tied.py:build --checkpoint w.pth.tar -i x.npy -o y.npy")
    assert np.load("y.npy").tolist() == [[9, 9]]


def test_compare_takes_each_sides_own_options_and_prints_only_json(kit, cli, trained):
    path = save(kit, trained.state_dict())
    line = "compare net.py:Net net.py:Net -i x.npy --json - " + " ".join(
        f"--{side}-arg classes=2 --{side}-arg normalise=True --{side}-checkpoint {path}"
        for side in ("left", "right")
    )
    assert json.loads(cli(line, only="out"))["ok"]
    assert not json.loads(cli(line + " --right-arg activation=Tanh", status=1, only="out"))["ok"]


def test_saved_weights_are_in_the_format_that_their_name_says(kit, cli, trained):
    path = save(kit, trained.state_dict())
    sides = (ARGS.replace("--", f"--{side}-") for side in ("left", "right"))
    line = f"compare net.py:Net net.py:Net -i x.npy {' '.join(sides)} --left-checkpoint {path}"
    cli(line + " --save-weights w.safetensors")
    saved, expected = safetensors.numpy.load_file("w.safetensors"), state_of(trained)
    assert saved.keys() == expected.keys()
    np.testing.assert_array_equal(saved["head.weight"], expected["head.weight"])
    new_head = f"{line} --right-arg classes=3 --save-weights part.safetensors"
    assert "partial" in cli(new_head, status=2)
    cli(new_head + " --partial", status=1)
    saved = safetensors.numpy.load_file("part.safetensors")
    np.testing.assert_array_equal(saved["body.0.weight"], expected["body.0.weight"])
    other = "w.pdparams" if kit is TORCH else "w.pth"
    assert "End the name in" in cli(f"{line} --save-weights {other}", status=2)


def test_compare_picks_outputs_ignores_modules_and_takes_other_inputs(kit, cli):
    source = f"""
import {kit.name}
def left(x): return {kit.name}.sin(x), x
def right(image): return {{"y": {kit.name}.sin(image)}}
def relu(): return {kit.name}.nn.Sequential({kit.name}.nn.Tanh(), {kit.name}.nn.ReLU())
def gelu(): return {kit.name}.nn.Sequential({kit.name}.nn.Tanh(), {kit.name}.nn.GELU())
"""
    write({"pair.py": source})
    line = "compare pair.py:left pair.py:right -i x=2x3 --right-input image="
    cli(line + "2x3 --outputs 0 --outputs y")
    cli(line + "2x3 --outputs 1 --outputs y", status=1)
    assert "has 0, y" in cli(line + "2x3 --outputs 0 --outputs logits", status=2)
    assert "different random values" in cli(line + "3x2", status=2)
    cli("compare pair.py:relu pair.py:gelu -i 4x3", status=1)
    assert "accepted" in cli("compare pair.py:relu pair.py:gelu -i 4x3 --ignore 1")


@pytest.mark.parametrize(
    ("helper", "model"),
    [
        ("layers.py", "from layers import act\ndef net(x): return act({0}.sin(x))"),
        ("layers.py", "def net(x):\n    import layers\n    return layers.act({0}.sin(x))"),
        ("parts/layers.py", "from parts.layers import act\ndef net(x): return act({0}.sin(x))"),
        (
            "lib/layers.py",
            "import sys\nsys.path.append(__file__[:-8] + 'lib')\n"
            "from layers import act\ndef net(x): return act({0}.sin(x))",
        ),
    ],
)
def test_two_folders_each_get_their_own_modules(kit, cli, helper, model):
    for side, function in (("old", "tanh"), ("new", "exp")):
        write({f"{side}/{helper}": f"from {kit.name} import {function} as act"})
        write({f"{side}/model.py": f"import {kit.name}\n{model.format(kit.name)}\n"})
    printed = cli("compare old/model.py:net new/model.py:net -i 2x3", status=1)
    assert "tanh" in printed and "exp" in printed


@pytest.mark.parametrize(
    ("marker", "line"),
    [
        ("__init__.py", "from ..parts import build"),
        ("README", "from ..parts import build"),
        ("__init__.py", "from shop.parts import build"),
    ],
)
def test_a_file_inside_a_package(kit, cli, marker, line):
    parts = f"from {kit.name} import nn\ndef build(): return nn.Tanh()"
    files = {marker: "", f"nets/{marker}": "", "parts.py": parts, "nets/model.py": line}
    write({f"src/shop/{path}": text for path, text in files.items()})
    assert "tanh" in cli("trace src/shop/nets/model.py:build -i 2")


def test_saved_models_are_targets(kit, cli):
    model = randomise_weights(kit.nn.Sequential(kit.linear(4, 2), kit.nn.Tanh()))
    if kit is TORCH:
        sizes = ({0: torch.export.Dim("n")},)
        path = "m.pt2"
        torch.export.save(torch.export.export(model, (kit.ones(2, 4),), dynamic_shapes=sizes), path)
    else:
        path = "saved"
        paddle.jit.save(model, "saved/inference", [paddle.static.InputSpec([None, 4], name="x")])
    np.save("x.npy", normal(5, 4))
    assert "(3, 2)" in cli(f"trace {path} -i 3x4")
    cli(f"run {path} -i x.npy -o direct.npy")
    assert "matches eager" in cli(f"compile {path} -o m.so")
    cli("run m.so -i x.npy -o compiled.npy")
    for file in ("direct.npy", "compiled.npy"):
        np.testing.assert_allclose(np.load(file), eager(model, normal(5, 4)), atol=1e-5)
    cli(f"compare {path} m.so -i x.npy")


def test_a_float64_file_is_named_with_its_cast(kit, cli):
    write({"m.py": f"from {kit.name} import nn\ndef build(): return nn.Linear(3, 2)"})
    np.save("x.npy", np.ones((2, 3)))
    for command in ("trace --canonical", "run"):
        printed = cli(f"{command} m.py:build -i x.npy", status=2)
        assert "--input x.npy:float32" in printed and "converters=" not in printed
    assert "float32[2, 2]" in cli("run m.py:build -i x.npy:float32")


def test_code_flops_and_pictures(cli, trained):
    line = f"trace net.py:Net {ARGS} -i 1x4 "
    assert "head = self.head(norm)" in cli(line + "--code")
    assert cli(line + "--columns name,flops").split()[-2:] == ["total", "36"]
    cli(line + "--draw g.dot --depth 1")
    assert "<b>body</b>" in pathlib.Path("g.dot").read_text()
    assert ".svg" in cli(line + "--draw g.txt", status=2)
