"""``torch.compile(model, backend="crossfx")``."""

import pytest
import torch
from torch import nn

import crossfx
from tests.support.oracle import assert_runs_like, randomise_weights


@pytest.fixture
def compilations(monkeypatch):
    """The traces that the backend has compiled."""
    torch.compiler.reset()
    traces, compile_trace = [], crossfx.compile
    monkeypatch.setattr(crossfx, "compile", lambda t: traces.append(t) or compile_trace(t))
    return traces


def network():
    return randomise_weights(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.2)))


def test_weights_are_constants_until_they_change(compilations):
    model = network()
    compiled = torch.compile(model, backend="crossfx")
    for _ in range(2):
        assert_runs_like(compiled, model, torch.randn(2, 3))
    assert [len(traced.canonical.inputs) for traced in compilations] == [1]
    model[0].weight.data[1, 2] += 1
    assert_runs_like(compiled, model, torch.randn(2, 3))


def test_one_compilation_serves_dynamic_shapes(compilations):
    layers = network()

    def model(x):
        return layers(x).view(x.shape[0] * 2, -1)

    compiled = torch.compile(model, backend="crossfx", dynamic=True)
    for batch in (5, 7):
        assert_runs_like(compiled, model, torch.randn(batch, 3))
    assert len(compilations) == 1


def test_backward_is_refused(compilations):
    result = torch.compile(network(), backend="crossfx")(torch.randn(2, 3))
    with pytest.raises(crossfx.CrossfxError, match="only inference"):
        result.sum().backward()
