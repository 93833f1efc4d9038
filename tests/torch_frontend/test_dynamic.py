"""Symbolic sizes, and models without weights."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import crossfx
from tests.support import torch_zoo
from tests.support.oracle import assert_runs_like, randomise_weights, runner

AXES = {0: {0: "rows", 1: "columns"}}


def write_last_row(x):
    y = x.clone()
    y[-1, : x.shape[1] // 2] = x.shape[0]
    return y


PROGRAMS = {
    "reshape": lambda x: x.reshape(-1, x.shape[0]).flatten().view(x.size()),
    "slices": lambda x: (x[1:, ::2], x[: x.shape[0] // 2, -3:], x[x.shape[0] - 1]),
    "arange": lambda x: x + torch.arange(x.shape[1]) + torch.arange(x.shape[0], 0, -1)[:, None],
    "expand": lambda x: x[:1].expand(x.shape[0] * 2, -1).repeat(1, x.shape[0]),
    "division": lambda x: (x / x.shape[0], x * (1 / x.shape[1]), x * x.shape[1] ** -0.5),
    "builtins": lambda x: x.new_ones(int(len(x) * 1.5), max(x.shape[1], 3)) / float(len(x)),
    "product": lambda x: x.view(np.prod(x.shape)),
    "root": lambda x: x / math.sqrt(x.shape[0]),
    "rounding": lambda x: F.pad(x, (0, math.ceil(x.shape[1] / 4) * 4 - x.shape[1], 0, 1)),
    "modulo": lambda x: F.pad(x, (0, (4 - x.shape[1] % 4) % 4)).unflatten(1, (-1, 4)),
    "factories": lambda x: torch.ones(x.shape).tril() + torch.full((x.shape[1],), x.numel()),
    "literal": lambda x: torch.tensor(x.shape) * torch.tensor([x.shape[0] / 2, 1]),
    "resize": lambda x: F.interpolate(x[None, None], scale_factor=2.0, mode="bilinear"),
    "resize to": lambda x: F.interpolate(x[None, None], (x.shape[1] * 3, x.shape[0])),
    "pools": lambda x: (
        F.max_pool1d(x, 3, 2, 1),
        F.adaptive_avg_pool1d(x, 3),
        x.mean(),
        x.var(1, False),
    ),
    "products": lambda x: (torch.einsum("ij,kj", x, x), F.scaled_dot_product_attention(x, x, x)),
    "pieces": lambda x: (*torch.cat([x, x * 2], 1).chunk(2, 1), torch.stack([x, x]).roll(1, 2)),
    "decomposed": lambda x: (F.mse_loss(x, x.flip(0)), F.normalize(x), x.nan_to_num(), x.T),
    "sizes out": lambda x: (x + 1, x.shape[0] * 2),
    "write": write_last_row,
}


@pytest.mark.parametrize("example", [(4, 6), (1, 1)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_one_trace_serves_every_size(name, example):
    traced = crossfx.trace(PROGRAMS[name], torch.ones(example), dynamic=AXES)
    for run in (runner(traced, "reference"), traced.module()):
        for shape in ((1, 1), (1, 7), (5, 2)):
            assert_runs_like(run, PROGRAMS[name], torch.randn(shape))


def test_tables_show_the_symbols():
    model = nn.Sequential(nn.Conv2d(3, 4, 4, stride=4))
    table = crossfx.trace(model, crossfx.TensorSpec(("batch", 3, 8, "width"))).graph.tabular()
    assert "(batch, 4, 2, width // 4)" in table


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if x.shape[0] > 3 else x,
        lambda x: sum(x[row] for row in range(x.shape[0])),
        lambda x: x * np.log(x.shape[0]),
        lambda x: torch.stack(x.split(2)),
    ],
)
def test_what_depends_on_a_size_is_guarded(model):
    traced = crossfx.trace(model, torch.ones(4, 2), dynamic=AXES)
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, torch.randn(4, 5))
        with pytest.raises(crossfx.CrossfxError, match=r"(?s)rows is 2.*test_dynamic\.py"):
            run(torch.ones(2, 2))


def test_branch_on_size_one_is_kept_only_if_it_matters():
    def model(x, matters):
        return -x if x.shape[0] > 1 and matters else x

    run = runner(crossfx.trace(model, (torch.ones(1, 1), False), dynamic=AXES), "reference")
    assert_runs_like(run, model, torch.randn(3, 2), False)
    run = runner(crossfx.trace(model, (torch.ones(3, 2), True), dynamic=AXES), "reference")
    with pytest.raises(crossfx.CrossfxError, match="1 < rows"):
        run(torch.ones(1, 1), True)


@pytest.mark.parametrize("example", [(1, 2), (3, 2)])
def test_copy_that_is_a_view_at_size_one(example):
    def model(x):
        y = x * 2
        y.t().contiguous().zero_()
        return y

    run = runner(crossfx.trace(model, torch.ones(example), dynamic={0: {0: "rows"}}), "reference")
    assert_runs_like(run, model, torch.randn(4, 2))
    with pytest.raises(crossfx.CrossfxError, match="rows != 1"):
        run(torch.ones(1, 2))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("name", ["BertForMaskedLM", "LlamaForCausalLM"])
def test_batch_and_length(name, masked):
    def text(*size):
        return dict(list(torch_zoo.text(*size).items())[: 1 + masked])

    model = randomise_weights(torch_zoo.transformers_model(name)[0])
    dynamic = {argument: {0: "batch", 1: "length"} for argument in text()}
    run = runner(crossfx.trace(model, text(), dynamic=dynamic), "reference")
    for size in ((1, 1), (3, 1), (1, 13)):
        assert_runs_like(run, model, **text(*size))


def test_batch_height_and_width():
    model, make_inputs = torch_zoo.MODELS["torchvision.lraspp_mobilenet_v3_large"]()
    randomise_weights(model, *make_inputs())
    spec = crossfx.TensorSpec(("batch", 3, "height", "width"))
    run = runner(crossfx.trace(model, spec), "reference")
    for shape in ((2, 3, 37, 50), (1, 3, 1, 1)):
        assert_runs_like(run, model, torch.randn(shape))


def test_model_on_the_meta_device():
    with torch.device("meta"):
        empty, _ = torch_zoo.transformers_model("LlamaForCausalLM")
    full, _ = torch_zoo.transformers_model("LlamaForCausalLM")
    spec = crossfx.TensorSpec((1, 8), "int64")
    graphs = [crossfx.trace(model, spec).canonical for model in (empty, full)]
    assert graphs[0].weights.keys() == graphs[1].weights.keys()
    assert graphs[0].output_node.spec == graphs[1].output_node.spec
    with pytest.raises(crossfx.CrossfxError, match="has no data"):
        graphs[0].weights["lm_head.weight"].array()


def test_an_end_of_an_axis_that_might_be_empty_broadcasts():
    def model(x):
        y = x[1:].cumsum(0)
        return y / y[-1:] - y[:1]

    run = runner(crossfx.trace(model, torch.ones(5), dynamic={0: {0: "n"}}))
    for size in (2, 9):
        assert_runs_like(run, model, torch.rand(size))
