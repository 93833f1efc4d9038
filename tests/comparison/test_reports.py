"""The report as text, as JSON, in a browser, and from the command line."""

import json
import shlex
import shutil
import sys

import numpy as np
import paddle
import pytest
import torch
from playwright.sync_api import sync_playwright

import crossfx
from crossfx.cli import main
from tests.support.kits import PADDLE, TORCH, eager, model_of, normal

MARKUP = "<img src=x onerror=document['title']='run'>"


def block(kit, epsilon, activation):
    def forward(self, x):
        x = getattr(self, MARKUP)(self.first(x))  # </pre><script>document.title='run'</script>
        return self.last(activation(x))

    layers = {"first": kit.linear(4, 6), "last": kit.linear(6, 3)}
    return model_of(kit, forward, **layers, **{MARKUP: kit.nn.LayerNorm(6, epsilon)})


@pytest.fixture(scope="module")
def report():
    original, port = block(TORCH, 1e-5, torch.tanh), block(PADDLE, 1e-3, paddle.sin)
    return crossfx.compare(original, port, normal(5, 4), weights="copy")


def test_text_has_the_summary_first_and_both_source_lines(report):
    summary, activation, epsilon = str(report).split("\n\n")
    assert summary.startswith("The models differ: 2 findings")
    assert "epsilon is 1e-05 in Torch and 0.001 in Paddle" in epsilon
    assert [line.split()[0] for line in epsilon.splitlines()] == ["attribute", "torch", "paddle"]
    assert all(word in activation for word in ("tanh", "sin", "test_reports.py:"))
    with pytest.raises(crossfx.CrossfxError, match="epsilon"):
        report.raise_if_different()


def test_json_is_versioned_and_whole(report):
    document = json.loads(report.to_json())
    assert (document["format"], document["version"]) == ("crossfx-comparison", 1)
    assert document["ok"] is False and len(document["rows"]) == 3
    for entry, finding in zip(document["findings"], report.findings, strict=True):
        assert (entry["kind"], entry["message"]) == (finding.kind, finding.message)
        assert entry["right"]["module_path"] == finding.right.module_path
        assert entry["left"]["source"]["line"] == finding.left.source.line


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_in_a_browser(report, tmp_path):
    path = tmp_path / "report.html"
    report.save_html(path)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, requested = browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(path.as_uri())
        assert requested == [path.as_uri()]
        assert page.inner_text("h1") == report.verdict

        assert page.title() != "run" and page.locator("img, script").count() == 0
        assert MARKUP in page.inner_text("table")
        assert "<script>" in page.inner_text("#finding-2 .marked")

        page.click("#finding-2 a")
        assert "LayerNorm" in page.inner_text("tr:target")
        page.click("tr:target a")
        assert "epsilon" in page.inner_text("article:target")

        before, at_fault, _ = (dot.bounding_box()["y"] for dot in page.locator("circle").all())
        assert at_fault < before - 50

        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        browser.close()


MODELS = """
import paddle
import torch


def build(framework, activation="GELU"):
    nn = framework.nn
    model = nn.Sequential(nn.Linear(4, 6), getattr(nn, activation)(), nn.Linear(6, 3))
    model.eval()
    return model


torch.manual_seed(0)
original, port, broken = build(torch), build(paddle), build(paddle, "Tanh")
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "pair.py").write_text(MODELS)

    def run(line, status):
        returned = main(["compare", *shlex.split(line)])
        printed = capsys.readouterr()
        assert returned == status, printed
        return printed

    return run


def test_the_command_exits_by_its_verdict(cli, tmp_path):
    np.save("x.npy", normal(2, 4))
    same = cli("pair.py:original pair.py:port -i x.npy --weights copy --gradients --progress", 0)
    assert "the same" in same.out and "tracing" in same.err
    assert "2 weight" in cli("pair.py:original pair.py:port -i 2x4", 1).out
    different = cli("pair.py:original pair.py:broken -i 2x4 --weights copy --json - --html r", 1)
    assert [x["kind"] for x in json.loads(different.out)["findings"]] == ["structure"]
    assert "Findings" in (tmp_path / "r").read_text()
    for line, cause in [
        ("pair.py:original pair.py:port -i 2x5", "left model"),
        ("pair.py:original pair.py:port", "--input"),
        ("pair.py:original pair.py:port -i 2x4 --hint a", "malformed"),
        ("pair.py:original pair.py:port -i 2x4 --html nowhere/r", "folder"),
    ]:
        assert cause in cli(line, 2).err


def test_the_command_saves_a_checkpoint_in_the_destinations_format(cli):
    models = {}
    exec(MODELS, models)
    cli("pair.py:original pair.py:port -i 2x4 --save-weights port.pdparams", 0)
    assert models["port"].set_state_dict(paddle.load("port.pdparams")) == ([], [])
    x = normal(3, 4)
    np.testing.assert_allclose(eager(models["port"], x), eager(models["original"], x), atol=1e-6)

    cli("pair.py:port pair.py:original -i 2x4 --save-weights original.pt", 0)
    models["original"].load_state_dict(torch.load("original.pt"))


def tower(kit, epsilon):
    class Storey(kit.Module):
        def __init__(self):
            super().__init__()
            self.parts = kit.nn.Sequential(
                kit.linear(4, 4),
                kit.nn.LayerNorm(4, epsilon),
            )

        def forward(self, x):
            return self.parts(x)

    return model_of(kit, lambda self, x: self.all(x), all=kit.nn.Sequential(Storey(), Storey()))


def test_a_setting_leads_to_where_its_layer_is_built_and_repeats_count_once(tmp_path):
    report = crossfx.compare(tower(TORCH, 1e-5), tower(PADDLE, 1e-3), normal(2, 4), weights="copy")
    built = "kit.nn.LayerNorm(4, epsilon),"
    assert [finding.right.built.text for finding in report.findings] == [built] * 2
    assert str(report).count(built) == 2 and "and in all.1.parts.1" in str(report)
    report.save_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("<article") == 1


def test_no_finding_points_at_the_call_of_compare():
    pair = torch.nn.Sequential(torch.nn.ReLU()), paddle.nn.Sequential(paddle.nn.Tanh())
    report = crossfx.compare(*pair, normal(2, 4))
    assert not report and "crossfx.compare(" not in str(report) + report.to_json()
