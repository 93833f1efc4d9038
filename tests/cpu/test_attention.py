import numpy as np
import paddle
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

import crossfx
from crossfx.api.compiling import profile
from crossfx.backends.relax import cpu
from crossfx.backends.relax.cpu import launch
from crossfx.ir import dims
from tests.support.oracle import assert_matches_eager, assert_runs_like


def operands(length, keys, heads=4, shared=4, depth=24, columns=20):
    query = torch.randn(2, length, heads, depth).transpose(1, 2)
    return query, torch.randn(2, shared, keys, depth), torch.randn(2, shared, keys, columns)


def kernels(traced, *inputs):
    return [time.name for time in profile(crossfx.compile(traced), *inputs)]


@pytest.mark.parametrize("causal", [False, True])
def test_one_kernel_serves_every_length(causal):
    def model(query, key, value):
        return attention(query, key, value, is_causal=causal, enable_gqa=True)

    dynamic = {0: {2: "length"}, 1: {2: "keys"}, 2: {2: "keys"}}
    compiled = crossfx.compile(crossfx.trace(model, operands(5, 7, shared=2), dynamic=dynamic))
    assert [time.name for time in profile(compiled, *operands(5, 7, shared=2))] == ["attention"]
    for length, keys in ((1, 1), (2, 15), (3, 16), (25, 17), (70, 33), (410, 2100)):
        assert_runs_like(compiled, model, *operands(length, keys, shared=2))


@pytest.mark.parametrize("shape", [(70, 75), (2, 1, 1, 75), (2, 4, 70, 75), (70, 1)])
def test_masks_broadcast_and_may_hide_every_key(shape):
    def model(query, key, value, mask):
        hidden = attention(query, key, value, mask > 0)
        return hidden.tanh() + value[:, :, :70], attention(query, key, value, mask)

    mask = torch.randn(shape)
    mask[0] = -1
    assert_matches_eager(model, *operands(70, 75), mask)


def test_a_nan_reaches_only_the_queries_that_it_should():
    query, key, value = operands(70, 75)
    query[0, 1, 3, 0] = key[1, 2, 9, 5] = value[1, 0, 74, 19] = np.nan
    assert_matches_eager(lambda q, k, v: attention(q, k, v), query, key, value)


def test_repeated_heads_are_not_copied():
    def model(query, key, value):
        key, value = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (key, value))
        return attention(query, key, value)

    inputs = operands(70, 75, shared=2)
    assert kernels(assert_matches_eager(model, *inputs), *inputs) == ["attention"]


@pytest.mark.parametrize("framework", [torch, paddle], ids=lambda module: module.__name__)
def test_attention_that_is_spelled_out_stores_no_scores(framework):
    def model(query, key, value, bias):
        scores = framework.tanh(query @ key / 20) * 20 + bias
        scores = framework.where(bias > -1, scores, framework.full_like(bias, -1e9))
        return framework.nn.functional.softmax(scores, -1) @ value

    def inputs(length):
        shapes = [(2, 3, length, 5), (2, 1, 5, length), (1, 3, length, 9), (2, 1, 1, length)]
        return [framework.randn(shape) for shape in shapes]

    dynamic = {0: {2: "n"}, 1: {3: "n"}, 2: {2: "n"}, 3: {3: "n"}}
    traced = crossfx.trace(model, tuple(inputs(7)), dynamic=dynamic)
    length = dims.symbol("n")
    planned = cpu.prepare(traced.canonical, cpu.host_target())
    assert {node.spec.size for node in planned.nodes if node.target is launch.kernel} <= {
        2 * length,
        2 * 3 * 9 * length,
    }
    compiled = crossfx.compile(traced)
    for size in (1, 17, 300):
        assert_runs_like(compiled, model, *inputs(size))


def test_a_softmax_of_stored_scores_keeps_its_nans():
    scores, value = torch.randn(2, 40, 50) * 40, torch.randn(2, 50, 8)
    scores[0, 0], scores[0, 1, :49], scores[1, 2, 3] = -np.inf, -np.inf, np.inf
    traced = assert_matches_eager(lambda s, v: s.softmax(-1) @ v.exp(), scores, value)
    assert kernels(traced, scores, value)[-1] == "attention"


def test_attention_between_constants():
    query, key, value = operands(70, 75)
    assert_matches_eager(lambda x: x + attention(query, key, value), torch.randn(20))
