"""Each refusal names the cause, the user's line and the remedy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import crossfx
from tests.support.oracle import runner

X = torch.randn(2, 3)
WEIGHT = nn.Parameter(torch.ones(3))


def changes_a_shared_array(x):
    array = np.zeros(3, np.float32)
    shared = torch.from_numpy(array)
    array[0] = 1
    return x + shared


AT_TRACE_TIME = {
    "equal": (lambda x: x if torch.equal(x, x.abs()) else -x, "aten.equal.*torch.cond"),
    "shared array": (changes_a_shared_array, "NumPy array changed"),
    "bad shapes": (lambda x: x @ x, "RuntimeError.*eagerly"),
}

AT_LOWERING = {
    "argument": (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "dropout_p"),
    "weight write": (lambda x: x + WEIGHT.data.mul_(2), "a write to WEIGHT"),
    "hidden view": (lambda x: (x.view(torch.int16).zero_(), x)[1], "aten.view"),
    "complex": (lambda x: torch.fft.fft(x), "complex result.*view_as_real"),
    "half grid": (lambda x: F.grid_sample(*[x[:1, :2].half()[None, None]] * 2), "in float32"),
    "overlap": (lambda x: x[:1].clone().expand(2, 3).fill_(1), "overlap"),
}


def assert_refused(action, pattern):
    with pytest.raises(crossfx.CrossfxError, match=f"(?s){pattern}") as caught:
        action()
    assert "test_refusals.py:" in str(caught.value)


@pytest.mark.parametrize("name", AT_TRACE_TIME)
def test_refused_by_the_trace(name):
    model, pattern = AT_TRACE_TIME[name]
    assert_refused(lambda: crossfx.trace(model, X), pattern)


@pytest.mark.parametrize("name", AT_LOWERING)
def test_traced_and_then_refused(name):
    model, pattern = AT_LOWERING[name]
    traced = crossfx.trace(model, X)
    assert traced.graph.nodes[-2].spec is not None
    assert_refused(lambda: traced.canonical, pattern)
    assert WEIGHT.tolist() == [1, 1, 1]


def test_unsupported_ops_are_listed_together():
    def model(x):
        return torch.linalg.svd(x)[1].sum() + torch.special.zeta(x, 2)

    assert_refused(lambda: crossfx.trace(model, X).canonical, "linalg_svd.*special_zeta")


def test_lazy_layer():
    with pytest.raises(crossfx.CrossfxError, match="Run the model once"):
        crossfx.trace(nn.Sequential(nn.LazyLinear(2)), X)


@pytest.mark.parametrize(
    ("model", "bad"),
    [
        (lambda x, i: x[i], 2),
        (lambda x, i: x[:, i[0]], -4),
        (lambda x, i: x.index_select(0, i), -1),
        (lambda x, i: x.gather(1, i[None]), 10**9),
        (lambda x, i: x.index_put((i,), x[0]), -3),
        (lambda x, i: x.scatter(0, i[None], 1.0), -1),
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: F.one_hot(i, 2), 2),
        (lambda x, i: F.cross_entropy(x[:1], i), 3),
        (lambda x, i: 5 // i, 0),
    ],
)
def test_value_that_eager_rejects_raises_at_run_time(model, bad):
    run = runner(crossfx.trace(model, (X, torch.tensor([1]))), "reference")
    with pytest.raises((IndexError, RuntimeError)):
        model(X, torch.tensor([bad]))
    with pytest.raises(crossfx.CrossfxError, match=r"test_refusals\.py"):
        run(X, torch.tensor([bad]))
