import math

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import crossfx
from crossfx import TensorSpec
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_runs_like, randomise_weights, runner

PLANE = {0: {0: "n", 1: "m"}}

FREE_OF_GUARDS = {
    "division": lambda x: (x / x.shape[0], x * x.shape[1] ** -0.5, x / math.sqrt(x.size)),
    "reshape": lambda x: (x.reshape([x.shape[1], -1]), x.reshape([0, 1, -1]), x.view(x.size())),
    "slices": lambda x: (x[: x.shape[0] // 2], x[-1, 1:], x[:, ::-2], x[x.shape[0] - 1]),
    "creation": lambda x: (paddle.arange(x.shape[1]), paddle.ones([len(x), 2]), x.tril()),
    "expand": lambda x: (x[:1].expand([x.shape[1], -1]), x.tile([x.shape[1], 1])),
    "builtins": lambda x: x[: int(x.shape[0] * 0.5), : max(x.shape[1] - 2, 1)] / float(len(x)),
    "rounding": lambda x: paddle.zeros([math.ceil(x.shape[0] / 3), np.prod(x.shape)]),
    "shape tensors": lambda x: x.reshape([paddle.shape(x)[1], paddle.shape(x)[0] * 1]),
    "shape arithmetic": lambda x: paddle.ones(paddle.shape(x) // 2 + 1) * x.numel(),
    "where": lambda x: paddle.where(x[:1] > 0, x, x[:, :1]),
    "reductions": lambda x: (x.mean(0), x.var(1, unbiased=False), F.softmax(x), x.argmax()),
    "pad": lambda x: F.pad(x, [0, -x.shape[0] % 4, 1, 0]),
    "writes": lambda x: x[:, -1:].fill_(x.shape[0]),
    "interpolate": lambda x: [
        F.interpolate(x[None, None], **how, mode="bilinear")
        for how in ({"scale_factor": 1.5}, {"size": x.shape[::-1]}, {"size": paddle.shape(x) * 2})
    ],
    "sizes as results": lambda x: (x.shape[0] * 2, list(x.shape), -1 in x.shape),
}


@pytest.mark.parametrize("name", FREE_OF_GUARDS)
def test_one_trace_serves_every_size(name):
    model = FREE_OF_GUARDS[name]
    traced = crossfx.trace(model, rand(4, 6), dynamic=PLANE)
    for run in (runner(traced, "reference"), traced.module()):
        for shape in [(1, 1), (1, 5), (7, 1), (3, 3), (9, 2)]:
            assert_runs_like(run, model, rand(*shape))


def test_tables_show_symbolic_sizes():
    model = nn.Sequential(nn.Conv2D(3, 2, 2, 2), nn.MaxPool2D(2))
    table = crossfx.trace(model, TensorSpec(("batch", 3, 8, "width"))).graph.tabular()
    assert "(batch, 2, 2, width // 4)" in table


@pytest.mark.parametrize(
    ("model", "inside", "outside"),
    [
        (lambda x: x * 2 if x.shape[0] > 2 else x, 3, 2),
        (lambda x: x * 2 if paddle.shape(x)[0] % 2 == 0 else x, 6, 3),
        (lambda x: sum(x[i] for i in range(x.shape[0])), 4, 5),
        (lambda x: x.squeeze(), 2, 1),
        (lambda x: x * int(paddle.shape(x).numpy()[0]), 4, 3),
    ],
)
def test_a_choice_that_depends_on_a_size_is_guarded(model, inside, outside):
    traced = crossfx.trace(model, rand(4, 2), dynamic={0: {0: "n"}})
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, rand(inside, 2))
        with pytest.raises(crossfx.CrossfxError, match=r"(?s)holds only when.*test_dynamic\.py"):
            run(rand(outside, 2))


def test_a_transformer_compiles_once_for_every_batch_and_length():
    model = randomise_weights(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2))
    compiled = crossfx.compile(crossfx.trace(model, TensorSpec(("batch", "length", 8))))
    for shape in [(1, 1, 8), (3, 7, 8)]:
        assert_runs_like(compiled, model, rand(*shape))
