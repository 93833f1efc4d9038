import math

import paddle
import paddle.nn.functional as F
import pytest

import crossfx
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_runs_like, runner

PLANE = {0: {0: "n", 1: "m"}}


FREE_OF_GUARDS = {
    "size": lambda x: x / math.sqrt(x.size),
    "zero in a reshape": lambda x: x.reshape([0, 1, -1]),
    "negative step": lambda x: x[:, ::-2],
    "shape tensors": lambda x: x.reshape([paddle.shape(x)[1], paddle.shape(x)[0] * 1]),
    "shape arithmetic": lambda x: paddle.ones(paddle.shape(x) // 2 + 1) * x.numel(),
    "interpolate": lambda x: F.interpolate(x[None, None], paddle.shape(x) * 2, mode="bilinear"),
}


@pytest.mark.parametrize("name", FREE_OF_GUARDS)
def test_one_trace_serves_every_size(name):
    model = FREE_OF_GUARDS[name]
    traced = crossfx.trace(model, rand(4, 6), dynamic=PLANE)
    for run in (runner(traced, "reference"), traced.module()):
        for shape in [(1, 1), (1, 5), (7, 1), (3, 3), (9, 2)]:
            assert_runs_like(run, model, rand(*shape))


@pytest.mark.parametrize(
    ("model", "inside", "outside"),
    [
        (lambda x: x * 2 if paddle.shape(x)[0] % 2 == 0 else x, 6, 3),
        (lambda x: x * x.squeeze().ndim, 2, 1),
        (lambda x: x * int(paddle.shape(x).numpy()[0]), 4, 3),
    ],
)
def test_a_choice_that_depends_on_a_size_is_guarded(model, inside, outside):
    traced = crossfx.trace(model, rand(4, 2), dynamic={0: {0: "n"}})
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, rand(inside, 2))
        with pytest.raises(crossfx.CrossfxError, match=r"(?s)holds only when.*test_dynamic\.py"):
            run(rand(outside, 2))
