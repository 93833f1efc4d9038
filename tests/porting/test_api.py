"""`port`, its files, its command, and what it makes of bad input."""

import runpy
import sys

import numpy as np
import pytest

import crossfx
from crossfx.cli import main
from crossfx.porting import proof
from crossfx.porting.syntax.terms import expr
from crossfx.porting.targets import TARGETS
from crossfx.runtime import frameworks
from crossfx.runtime.extras import missing_extra
from tests.porting import support
from tests.porting.support import OTHER
from tests.support.kits import KITS, model_of, normal


def small(kit):
    return model_of(kit, lambda self, x: self.fc(x).tanh(), fc=kit.linear(4, 3))


def test_the_folder_has_a_test_that_notices_an_edit(kit, tmp_path):
    ported = crossfx.port(crossfx.trace(small(kit), normal(2, 4)), OTHER[kit.name])
    ported.save(tmp_path)
    assert (tmp_path / "model.py").read_text() == ported.source
    for name in ("model.py", "test_model.py"):
        text = (tmp_path / name).read_text()
        support.assert_lint_clean(text)
        assert "import crossfx" not in text and f"import {kit.name}" not in text
    runpy.run_path(str(tmp_path / "test_model.py"), run_name="__main__")
    (tmp_path / "model.py").write_text(ported.source.replace("tanh", "sin"))
    with pytest.raises(AssertionError, match="output 0 is off"):
        runpy.run_path(str(tmp_path / "test_model.py"), run_name="__main__")


def test_files_are_replaced_only_when_asked(tmp_path):
    ported = crossfx.port(crossfx.trace(small(KITS[0]), normal(2, 4)), "paddle")
    (tmp_path / "test_model.py").write_text("mine")
    with pytest.raises(crossfx.CrossfxError, match=r"already has test_model\.py"):
        ported.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(crossfx.CrossfxError, match="it is a file"):
        ported.save(tmp_path / "test_model.py")
    ported.save(tmp_path, overwrite=True)
    assert len([*tmp_path.iterdir()]) == 4


def test_a_saved_graph_ports_to_the_same_classes(kit, tmp_path):
    traced = crossfx.trace(small(kit), normal(2, 4), dynamic={0: {0: "batch"}})
    traced.save(tmp_path / "graph.cfx")
    ported = crossfx.port(crossfx.load(tmp_path / "graph.cfx"), OTHER[kit.name])
    assert ported.source == crossfx.port(traced, OTHER[kit.name]).source
    assert ported.report and "gradients were not compared" in str(ported.report)


@pytest.mark.parametrize("fault", ["value", "gradient", "size"])
def test_a_port_that_differs_is_an_error(kit, monkeypatch, fault):
    wrong = {"value": "{}.sin()", "gradient": "{}.tanh().detach()", "size": "{}.tanh()[:2]"}[fault]
    target = TARGETS[OTHER[kit.name]]
    monkeypatch.setitem(target.functions, "tanh", lambda target, x: expr(wrong, x))
    traced = crossfx.trace(small(kit), normal(2, 4), dynamic={0: {0: "batch"}})
    with pytest.raises(crossfx.CrossfxError, match="the port differs") as caught:
        crossfx.port(traced, target.name)
    assert caught.value.ported.report.findings


def test_every_op_without_a_spelling_is_refused_at_once(kit, monkeypatch):
    for op in ("sin", "cos"):
        monkeypatch.delitem(TARGETS[OTHER[kit.name]].functions, op)
    traced = crossfx.trace(model_of(kit, lambda self, x: x.sin() + x.cos()), normal(3))
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)2 operations.*sin.*test_api\.py.*cos"):
        crossfx.port(traced, OTHER[kit.name])


def test_without_the_target_the_check_is_said_not_to_have_run(monkeypatch, tmp_path):
    def named(name, real=frameworks.named):
        if name == "paddle":
            raise missing_extra(name, "PaddlePaddle cannot be imported")
        return real(name)

    monkeypatch.setattr(proof.frameworks, "named", named)
    ported = crossfx.port(crossfx.trace(small(KITS[0]), normal(2, 4)), "paddle")
    assert not ported.report and "the check was not run" in str(ported.report)
    ported.save(tmp_path)
    runpy.run_path(str(tmp_path / "test_model.py"), run_name="__main__")


def test_without_a_kernel_for_half_precision_the_check_is_said_not_to_have_run():
    model = KITS[0].nn.LayerNorm(4).bfloat16()
    report = crossfx.port(
        crossfx.trace(model, crossfx.TensorSpec((2, 4), "bfloat16")), "paddle"
    ).report
    assert not report and "Paddle has no kernel here for bfloat16" in str(report)


def test_an_intercepted_layer_is_left_to_the_user(kit, tmp_path):
    class Spectral(kit.Module):
        def forward(self, x):
            return x.cumsum(1), x

    model = model_of(
        kit, lambda self, x: self.fc(self.mix(x)[0]), mix=Spectral(), fc=kit.linear(4, 3)
    )
    ported = crossfx.port(crossfx.trace(model, normal(2, 4), intercept=[Spectral]), OTHER[kit.name])
    assert not ported.report and "incomplete" in str(ported.report)
    assert "self.mix = Spectral()" in ported.source and "self.mix(x)[0]" in ported.source
    support.assert_lint_clean(ported.source)
    with pytest.raises(NotImplementedError, match=r"Spectral.*test_api\.py:\d+"):
        support.run(support.loaded(ported, tmp_path), normal(2, 4))


def test_awkward_names_stay_harmless(kit, ported):
    names = [
        "class",
        "it's",
        'a"""b{}',
        "a-b",
        "a_b",
        "0",
        "__x",
        "self",
        "größe",
        "x\ny",
        "sublayers",
    ]
    kind = type("nn", (kit.Module,), {"forward": lambda self, F: self.fc(F).sigmoid()})

    def forward(self, torch, paddle):
        for layer in self.children():
            torch = layer(torch)
        return {"it's": torch + paddle, "class": kit.F.relu(torch)}

    model = model_of(kit, forward)
    for name in names:
        layer = kind()
        layer.fc = kit.linear(4, 4)
        (model.add_module if kit.name == "torch" else model.add_sublayer)(name, layer)
    _, port = ported(model, (normal(2, 4), normal(4)))
    assert len(list(port.parameters())) == 2 * len(names)


def test_porting_draws_no_random_numbers(kit):
    traced, draws = crossfx.trace(small(KITS[0]), normal(2, 4)), []
    for work in (lambda: None, lambda: crossfx.port(traced, kit.name)):
        kit.seed(3)
        work()
        draws.append(frameworks.to_numpy(kit.randn(3)))
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize(
    ("make", "to", "message"),
    [
        (lambda model: model, "paddle", "Pass a trace"),
        (lambda model: crossfx.trace(model), "paddle", "without inputs"),
        (lambda model: crossfx.trace(model, normal(2, 4)), "jax", '"torch" or "paddle"'),
    ],
)
def test_bad_arguments(make, to, message):
    with pytest.raises(crossfx.CrossfxError, match=message):
        crossfx.port(make(small(KITS[0])), to)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "net.py").write_text("import torch\nmodel = torch.nn.Linear(4, 3).eval()\n")
    words = ["port", f"{tmp_path}/net.py:model", "--input", "2x4", "--to", "paddle"]
    assert main([*words, "--output", str(tmp_path / "out")]) == 0
    assert "The models are the same" in capsys.readouterr().out
    assert main([*words, "--output", str(tmp_path / "out")]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main(words) == 0
    assert capsys.readouterr().out == (tmp_path / "out" / "model.py").read_text()
