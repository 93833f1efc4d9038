"""Symbolic sizes, and models without weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

import crossfx
from tests.support import torch_zoo
from tests.support.oracle import assert_runs_like, randomise_weights, runner

AXES = {0: {0: "rows", 1: "columns"}}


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


def test_torchs_own_spellings_serve_every_size():
    def model(x):
        return (
            x.new_ones(int(len(x) * 1.5), max(x.shape[1], 3)).repeat(1, x.shape[0]),
            x.view(np.prod(x.shape)),
            torch.full((x.shape[1],), x.numel()),
            F.scaled_dot_product_attention(x, x, x),
        )

    for example in ((4, 6), (1, 1)):
        traced = crossfx.trace(model, torch.ones(example), dynamic=AXES)
        for run in (runner(traced, "reference"), traced.module()):
            for shape in ((1, 1), (1, 7), (5, 2)):
                assert_runs_like(run, model, torch.randn(shape))


def test_the_number_of_pieces_of_a_split_is_guarded():
    def model(x):
        return torch.stack(x.split(2))

    traced = crossfx.trace(model, torch.ones(4, 2), dynamic=AXES)
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, torch.randn(4, 5))
        with pytest.raises(crossfx.CrossfxError, match=r"(?s)rows is 2.*test_dynamic\.py"):
            run(torch.ones(2, 2))


def test_a_language_model_takes_an_empty_cache():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaModel(config).eval()

    def step(ids, keys, values):
        cache = transformers.DynamicCache([(keys, values)])
        return model(ids, past_key_values=cache)[0], cache.layers[0].keys

    def inputs(length, past):
        return torch.randint(64, (1, length)), *torch.randn(2, 1, 2, past, 8)

    axes = {0: {1: "length"}, 1: {2: "past"}, 2: {2: "past"}}
    run = runner(crossfx.trace(step, inputs(3, 4), dynamic=axes), "reference")
    for length, past in [(5, 0), (1, 5)]:
        assert_runs_like(run, step, *inputs(length, past))
