"""Each refusal names the cause, the user's line and the remedy."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import crossfx
from tests.support.oracle import runner

X = torch.randn(2, 3)
WEIGHT = nn.Parameter(torch.ones(3))


def swallows_the_refusal(x):
    try:
        return x * float(x.sum())
    except Exception:
        return x


def changes_a_shared_array(x):
    array = np.zeros(3, np.float32)
    shared = torch.from_numpy(array)
    array[0] = 1
    return x + shared


AT_TRACE_TIME = {
    "branch": (lambda x: x if x.sum() > 0 else -x, "Python branch.*torch.cond"),
    "branch on a weight": (lambda x: x if WEIGHT.sum() > 0 else -x, "Python branch"),
    "branch on chance": (lambda x: x if torch.rand(()) > 0.5 else -x, "Python branch"),
    "equal": (lambda x: x if torch.equal(x, x.abs()) else -x, "aten.equal.*torch.cond"),
    "item": (lambda x: x * x.max().item(), r"\.item\(\).*Keep the value a tensor"),
    "numpy": (lambda x: torch.from_numpy(x.numpy()), r"\.numpy\(\).*intercept"),
    "asarray": (lambda x: np.asarray(x), "NumPy"),
    "tolist": (lambda x: x.tolist(), r"\.tolist\(\)"),
    "mask": (lambda x: x[x > 0], "shape.*depends on the data.*where"),
    "mask length": (lambda x: x * len(x[x > 0]), "shape.*depends on the data"),
    "mask mean": (lambda x: (x[x > 0] + 1).mean(), "shape.*depends on the data"),
    "nonzero": (lambda x: x.nonzero(), "shape.*nonzero.*depends on the data"),
    "classes": (lambda x: F.one_hot(x.long()), "shape.*depends on the data"),
    "size": (lambda x: torch.arange(x.sum()), "a size or a setting depends"),
    "bound": (lambda x: x[: x.argmax()], "Python integer|a size or a setting"),
    "swallowed": (swallows_the_refusal, r"float\(\)"),
    "python random": (lambda x: x * random.random(), "random"),
    "numpy random": (lambda x: x + torch.tensor(np.random.rand(3)), "random"),
    "shared array": (changes_a_shared_array, "NumPy array changed"),
    "bad shapes": (lambda x: x @ x, "RuntimeError.*eagerly"),
}

AT_LOWERING = {
    "op": (lambda x: torch.linalg.qr(x).R, "aten.linalg_qr.*intercept"),
    "dropout": (lambda x: F.dropout(x), r"training mode.*\.eval\(\)"),
    "random": (lambda x: x + torch.randn_like(x), "it is random"),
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


@pytest.mark.parametrize(
    "model",
    [lambda x: x if x.sum() else -x, lambda x: x * int(x), lambda x: [*x], lambda x: x.item()],
)
def test_refused_without_inputs(model):
    assert_refused(lambda: crossfx.trace(lambda x: torch.relu(model(x))), "Pass example tensors")


def test_unsupported_ops_are_listed_together():
    def model(x):
        return torch.linalg.svd(x)[1].sum() + torch.special.zeta(x, 2)

    assert_refused(lambda: crossfx.trace(model, X).canonical, "linalg_svd.*special_zeta")


def test_training_mode_traces_and_prints_but_does_not_lower():
    traced = crossfx.trace(nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), X)
    assert "(2, 3)" in traced.graph.tabular()
    assert_refused(lambda: traced.canonical, r"batch_norm.*in 0 .*dropout.*in 1 .*\.eval\(\)")


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total = self.total + x[0]
        return self.total


def test_state_carried_between_calls():
    model = Accumulator()
    total = model.total
    with pytest.raises(crossfx.CrossfxError, match="affects the next, through total"):
        crossfx.trace(model, X)
    assert model.total is total


@pytest.mark.parametrize(
    "step",
    [
        lambda state, x: x if state is None else state + x,
        lambda state, x: (state or 0) + 1,
        lambda state, x: torch.ones(()) if state is None else state * 2,
    ],
)
def test_state_in_a_plain_attribute(step):
    class Remembering(nn.Module):
        state = None

        def forward(self, x):
            self.state = step(self.state, x)
            return x * self.state

    model = Remembering()
    with pytest.raises(crossfx.CrossfxError, match="affects the next, through state"):
        crossfx.trace(model, X)
    assert model.state is None


def test_generator_held_by_the_model():
    model = nn.Identity()
    model.generator = np.random.default_rng(0)
    model.forward = lambda x: x * model.generator.random()
    with pytest.raises(crossfx.CrossfxError, match="draws from the generator"):
        crossfx.trace(model, X)
    assert model.generator.random() == np.random.default_rng(0).random()


def test_reading_a_buffer_warns():
    model = Accumulator()
    model.forward = lambda x: x * model.total[0].item()
    with pytest.warns(crossfx.CrossfxWarning, match="reads the data of total"):
        crossfx.trace(model, X)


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
