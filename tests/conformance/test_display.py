"""Flops, pictures and notebook HTML."""

import html
import re
import shutil
from xml.etree import ElementTree

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import crossfx
from crossfx import TensorSpec
from crossfx.ir.drawing import render
from tests.support.kits import TORCH, model_of, normal

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
MARKUP = '<script>"a\\N&amp;'


def flops_of(graph):
    """Both tables, as {name or module: text}."""
    rows = [line.split(None, 1) for line in graph.tabular(["name", "flops"]).splitlines()]
    return {row[0]: row[1] for row in rows if len(row) == 2}


def network(kit):
    def forward(self, x):
        y = self.up(self.body(x)).flatten(2)
        heads = y.reshape([-1, 2, 2, y.shape[-1]])
        return self.head(y @ kit.permute(y, 0, 2, 1)), kit.lib.matmul(
            kit.permute(heads, 0, 1, 3, 2), heads
        )

    transposed = kit.nn.ConvTranspose2d if kit is TORCH else kit.nn.Conv2DTranspose
    body = kit.nn.Sequential(
        kit.conv(3, 8, 3, stride=2),
        kit.batch_norm(8),
        kit.nn.Dropout(),
        kit.conv(8, 6, 3, groups=2),
    )
    return model_of(kit, forward, body=body, up=transposed(6, 4, 2, 2), head=kit.linear(4, 5))


def test_flops_are_those_that_torch_counts_eagerly(kit):
    with FlopCounterMode(display=False) as counter:
        network(TORCH)(torch.ones(2, 3, 9, 9))
    counted = {name: sum(ops.values()) for name, ops in counter.get_flop_counts().items()}
    traced = crossfx.trace(network(kit), TensorSpec((2, 3, 9, 9)))
    flops = flops_of(traced.graph)
    assert flops["total"] == flops_of(traced.canonical)["total"] == str(counted["Global"])
    assert [flops[name] for name in ("body", "up", "head")] == [
        str(counted[f"Model.{name}"]) for name in ("body", "up", "head")
    ]
    in_training = crossfx.trace(network(kit).train(), TensorSpec((2, 3, 9, 9)))
    assert flops_of(in_training.graph)["total"] == flops["total"]


def test_flops_of_sizes_that_vary_and_of_recurrent_layers(kit):
    model = kit.nn.Sequential(kit.lstm(3, 5))
    traced = crossfx.trace(model, TensorSpec(("batch", 7, 3)))
    assert flops_of(traced.graph)["total"] == f"{7 * 2 * 4 * 5 * (3 + 5)} * batch"


def test_flops_that_are_not_known_are_not_zero(kit):
    model = kit.nn.Sequential(kit.linear(4, 4), kit.linear(4, 2))
    flops = flops_of(crossfx.trace(model, kit.ones(1, 4), intercept="1").graph)
    assert (flops["_1"], flops["total"]) == ("?", "32 + ?")
    assert flops_of(crossfx.trace(model).graph)["total"] == "?"


def test_flops_follow_an_edit_and_survive_a_file(kit, tmp_path):
    traced = crossfx.trace(kit.nn.Sequential(kit.linear(4, 4)), kit.ones(1, 4))
    layer = traced.graph.nodes[1]
    layer.replace_all_uses_with(traced.graph.call_module("0", (layer,)))
    traced.save(tmp_path / "graph")
    for graph in (traced.graph, crossfx.load(tmp_path / "graph").graph):
        assert flops_of(graph)["total"] == "64"


def drawn(dot):
    """The boxes' and clusters' texts, and the edges with their labels, as Graphviz drew them."""
    found = {"node": {}, "edge": {}, "cluster": {}}
    for group in ElementTree.fromstring(render(dot, "svg")).findall(".//{*}g"):
        texts = " ".join(" ".join(text.text or "" for text in group.findall("{*}text")).split())
        found.get(group.get("class"), {})[group.findtext("{*}title")] = texts
    return found


def blocks(kit, count):
    def block():
        return model_of(kit, lambda self, x: x + self.inner(x).tanh(), inner=kit.linear(4, 4))

    return model_of(
        kit, lambda s, x: s.stage(x), stage=kit.nn.Sequential(*(block() for _ in range(count)))
    )


@needs_graphviz
def test_a_picture_has_modules_as_boxes_and_shapes_on_edges(kit):
    graph = crossfx.trace(blocks(kit, 2), TensorSpec(("n", 4))).graph
    whole = drawn(graph.to_dot())
    assert sorted(whole["cluster"].values()) == ["0 Model", "1 Model", "stage Sequential"]
    assert whole["node"]["stage_0_inner"] == "stage.0.inner Linear 20 params"
    assert len(whole["edge"]) == 9 and whole["edge"]["stage_0_inner->tanh"] == "n\u00d74"
    folded = drawn(graph.to_dot(depth=2))
    assert sorted(folded["node"].values())[1:3] == [f"stage.{n} Model 20 params" for n in (0, 1)]
    assert len(folded["edge"]) == 3 and len(drawn(graph.to_dot(1))["node"]) == 3
    with pytest.raises(crossfx.CrossfxError, match="depth"):
        graph.to_dot(0)


@needs_graphviz
def test_a_deep_model_is_folded_to_fit_a_page(kit):
    traced = crossfx.trace(blocks(kit, 20), kit.ones(1, 4))
    for graph in (traced.graph, traced.canonical):
        boxes = list(drawn(graph.to_dot())["node"].values())
        assert len(boxes) == 22 and sum("20 params, 32 flops" in box for box in boxes) == 20


@needs_graphviz
def test_blocks_and_branches_are_drawn_with_their_bodies(kit):
    def model(x):
        with kit.lib.no_grad():
            y = x.exp()
        return kit.cond(x.sum() > 0, lambda: y.sin(), lambda: y.cos())

    traced = crossfx.trace(model, kit.ones(2))
    edges = drawn(traced.graph.to_dot())["edge"]
    assert {"x->exp", "exp->no_grad", "no_grad->sin", "sin->cond", "gt->cond"} < edges.keys()
    assert {"exp->sin", "cos->cond"} < drawn(traced.canonical.to_dot())["edge"].keys()


def with_markup(kit, activation):
    model = kit.nn.Sequential()
    add = model.add_module if kit is TORCH else model.add_sublayer
    add(MARKUP, kit.nn.Sequential(kit.linear(2, 2), activation))
    return model


@needs_graphviz
def test_names_stay_text_in_a_picture(kit):
    graph = crossfx.trace(with_markup(kit, kit.nn.ReLU()), kit.ones(1, 2)).graph
    graph.nodes[1].name = MARKUP
    picture = drawn(graph.to_dot())
    assert list(picture["cluster"].values()) == [f"{MARKUP} Sequential"]
    assert any(text.startswith(f"{MARKUP}.0 Linear") for text in picture["node"].values())


def test_names_stay_text_in_a_notebook(kit):
    left, right = with_markup(kit, kit.nn.ReLU()), with_markup(kit, kit.nn.Tanh())
    traced = crossfx.trace(left, kit.ones(1, 2))
    for page in (traced._repr_html_(), traced.graph._repr_html_(), traced.canonical._repr_html_()):
        assert "<script" not in page and "<table" in page and html.escape(MARKUP) in page
    report = crossfx.compare(left, right, normal(4, 2), weights="copy")
    inner = html.unescape(re.search(r'srcdoc="(.*?)"', report._repr_html_(), re.DOTALL)[1])
    assert "<script" not in inner and MARKUP in html.unescape(inner)


def test_without_graphviz_a_notebook_still_gets_the_table(kit, monkeypatch):
    monkeypatch.setenv("PATH", "")
    traced = crossfx.trace(lambda x: x + 1, kit.ones(1))
    assert traced._repr_html_() == traced.graph._repr_html_()
    with pytest.raises(crossfx.CrossfxError, match="install graphviz"):
        render(traced.graph.to_dot(), "svg")
