"""What can be compared beside two plain models: traces, files, compiled code, bare structures."""

import subprocess
import sys

import numpy as np
import paddle
import pytest
import torch

import crossfx
from crossfx.comparison.models import pair as model_pair
from tests.comparison.checks import assert_one, assert_same
from tests.comparison.ports import ARCHITECTURES, Fault, Plan
from tests.support.kits import KITS, PADDLE, TORCH, change, eager, model_of, normal, state_of
from tests.support.oracle import randomise_weights

ROWS = normal(3, 4)


def mlp(kit, activation="Tanh"):
    layers = kit.linear(4, 6), getattr(kit.nn, activation)(), kit.linear(6, 2)
    return randomise_weights(kit.nn.Sequential(*layers))


def test_a_copy_leaves_both_models_and_the_inputs_as_they_were():
    def overwrites(self, x):
        return self.fc(x.mul_(2))

    original = model_of(TORCH, overwrites, fc=TORCH.linear(4, 2))
    port = model_of(PADDLE, lambda self, x: self.fc(x.scale_(2)), fc=PADDLE.linear(4, 2))
    before, x = [state_of(original), state_of(port)], torch.tensor(ROWS)
    assert_same(crossfx.compare(original, port, x, weights="copy", gradients=True))
    np.testing.assert_equal([state_of(original), state_of(port)], before)
    assert np.array_equal(x, ROWS)


def test_an_edited_trace_is_compared_as_it_now_stands():
    model = model_of(TORCH, lambda self, x: torch.tanh(self.fc(x)), fc=TORCH.linear(4, 2))
    traced = crossfx.trace(model, ROWS)
    assert_same(crossfx.compare(model, traced, ROWS, gradients=True))
    next(node for node in traced.graph.nodes if node.target is torch.tanh).target = torch.sigmoid
    assert_one(crossfx.compare(model, traced, ROWS), "structure", "", "sigmoid")


def test_symbolic_sizes_take_those_of_the_inputs():
    traces = [crossfx.trace(mlp(kit), ROWS, dynamic={0: {0: "batch"}}) for kit in KITS]
    assert_same(crossfx.compare(*traces, normal(7, 4), weights="copy"))
    assert_same(crossfx.compare(*traces, crossfx.TensorSpec(("batch", 4)), weights="copy"))


def test_keywords_pair_the_inputs_whatever_their_order():
    def ours(a, b):
        return torch.exp(a) - b

    def theirs(b, a):
        return paddle.exp(a) - b

    inputs = {"a": ROWS, "b": normal(3, 4, seed=1)}
    assert_same(crossfx.compare(ours, theirs, inputs))
    assert not crossfx.compare(ours, theirs, tuple(inputs.values())).ok


def test_both_arms_of_a_branch():
    def build(kit, activation):
        def forward(self, x):
            arms = lambda: self.a(x), lambda: activation(self.b(x))
            return (torch.cond if kit is TORCH else paddle.static.nn.cond)(x.sum() > 0, *arms)

        return model_of(kit, forward, a=kit.linear(4, 4), b=kit.linear(4, 4))

    original, port, x = build(TORCH, torch.tanh), build(PADDLE, paddle.tanh), np.abs(ROWS)
    crossfx.transfer_weights(original, port, x)
    assert np.allclose(eager(port, -x), original.b(torch.tensor(-x)).tanh().detach(), atol=1e-6)
    broken = build(PADDLE, paddle.sin)
    assert_one(crossfx.compare(original, broken, -x, weights="copy"), "structure", "", "sin")
    untaken = crossfx.compare(original, broken, x, weights="copy")
    assert untaken.ok and "sin" in untaken.notes[0].message


def boxed(kit, factor=1.0):
    class Box(kit.Module):
        def __init__(self):
            super().__init__()
            self.fc = kit.linear(4, 4)

        def forward(self, x):
            return self.fc(x) * (factor if float(x.abs().sum()) > 0 else 0)

    return randomise_weights(kit.nn.Sequential(kit.linear(4, 4), Box(), kit.linear(4, 2)))


def test_untraceable_layers_are_compared_as_black_boxes():
    original, port = boxed(TORCH), boxed(PADDLE)
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)left model.*intercept="):
        crossfx.compare(original, port, ROWS)
    traces = [crossfx.trace(model, ROWS, intercept=["Box"]) for model in (original, port)]
    assert_same(crossfx.compare(*traces, ROWS, weights="copy", gradients=True))
    report = crossfx.compare(original, boxed(PADDLE, 1.01), ROWS, weights="copy", intercept=["Box"])
    assert_one(report, "value", "1", "Box")
    crossfx.transfer_weights(*traces, ROWS)
    assert np.allclose(eager(original, ROWS), eager(port, ROWS), atol=1e-6)
    change(port[1].fc.weight, np.transpose)
    assert_one(crossfx.compare(*traces, ROWS), "weight", "1", "transpose")


def test_saved_graphs_compare_with_no_framework(tmp_path):
    original, port, broken = mlp(TORCH), mlp(PADDLE), mlp(PADDLE, "ReLU")
    crossfx.trace(original, ROWS).save(tmp_path / "original")
    for name, model in (("port", port), ("broken", broken)):
        crossfx.transfer_weights(crossfx.load(tmp_path / "original"), model, ROWS)
        crossfx.trace(model, ROWS).save(tmp_path / name)
    script = (
        "import sys; sys.modules.update(torch=None, paddle=None, tvm=None)\n"
        "from crossfx.cli import main\n"
        "print([main(['compare', 'original', x, '-i', '3x4']) for x in ('port', 'broken')])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.endswith("[0, 1]\n") and "replaced by ReLU" in done.stdout, done.stderr


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        None,
        Fault("layers.1.norm2", "epsilon", "attribute", "epsilon"),
        Fault("layers.1", "residual", "structure", "add"),
        Fault("layers.0", "silu", "structure", "silu"),
    ],
    ids=lambda fault: fault.name if fault else "correct",
)
def test_models_without_weights_compare_by_structure(fault, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(model_pair, "_MADE_UP_WEIGHTS", 0)
    with torch.device("meta"):
        original, x = ARCHITECTURES["encoder"](TORCH, Plan())
    with paddle.LazyGuard():
        port, _ = ARCHITECTURES["encoder"](PADDLE, Plan(fault))
    report = crossfx.compare(original.eval(), port, crossfx.TensorSpec(x.shape, x.dtype))
    assert "no weights" in report.warnings[0]
    if fault:
        assert_one(report, fault.kind, fault.path, fault.word)
    else:
        assert report.ok and not report and "same" not in report.verdict, str(report)


def test_a_model_too_large_to_load():
    def build(kit, epsilon):
        return kit.nn.Sequential(kit.linear(10**5, 10**5), kit.nn.LayerNorm(10**5, epsilon))

    with torch.device("meta"), paddle.LazyGuard():
        pair = build(TORCH, 1e-5), build(PADDLE, 1e-6)
    assert_one(crossfx.compare(*pair, crossfx.TensorSpec((2, 10**5))), "attribute", "1", "epsilon")


class TestCompiled:
    def test_a_correct_one_and_its_library(self, tmp_path):
        model = mlp(PADDLE)
        compiled = crossfx.compile(crossfx.trace(model, ROWS))
        assert_same(crossfx.compare(model, compiled, ROWS))
        compiled.export(tmp_path / "model.so")
        library = crossfx.load(tmp_path / "model.so")
        assert_same(crossfx.compare(model, library, ROWS))
        change(model[2].weight, lambda w: w * 2)
        assert_one(crossfx.compare(model, compiled, ROWS), "weight", "2", "after the model was")
        assert [finding.kind for finding in crossfx.compare(model, library, ROWS).findings] == [
            "value"
        ]

    def test_a_wrong_converter_is_named(self):
        from tvm import relax

        model = mlp(TORCH)
        traced = crossfx.trace(model, ROWS, intercept=["Tanh"])
        wrong = crossfx.compile(traced, converters={"Tanh": lambda c: relax.op.sigmoid(c.args[0])})
        for left in (model, traced):
            report = crossfx.compare(left, wrong, ROWS)
            assert_one(report, "value", "1", "TVM")
            assert report.findings[0].left.module_path == "1"


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        (None, {}, "no inputs"),
        (normal(3, 5), {}, "left model"),
        ((ROWS, ROWS), {}, "do not fit"),
        (ROWS, {"weights": "theirs"}, '"own" or "copy"'),
        (ROWS, {"rtol": -1}, "rtol is -1"),
        (ROWS, {"hints": {"0": "nowhere"}}, "nowhere"),
        (ROWS, {"hints": ["0"]}, "hints is"),
    ],
)
def test_bad_arguments(inputs, options, words):
    with pytest.raises(crossfx.CrossfxError, match=words):
        crossfx.compare(mlp(TORCH), mlp(PADDLE), inputs, **options)


def test_a_trace_holds_only_for_its_inputs():
    with pytest.raises(crossfx.CrossfxError, match="was traced"):
        crossfx.compare(mlp(TORCH), crossfx.trace(mlp(PADDLE), ROWS), normal(5, 4))
