"""Each refusal names its cause, the user's line and a remedy."""

import random

import numpy as np
import pytest

import crossfx
from tests.support.kits import model_of
from tests.support.oracle import runner


def calling(kit, function):
    """A model whose layer "0" computes ``function(kit, layer, x)``."""
    weight = kit.parameter(np.ones(3))
    layer = model_of(kit, lambda self, x: function(kit, self, x), weight=weight)
    layer.register_buffer("total", kit.zeros(3))
    return kit.nn.Sequential(layer).train()


def swallows_the_refusal(kit, layer, x):
    try:
        return x * x.numpy().max()
    except Exception:
        return x


AT_TRACE_TIME = {
    "branch": (lambda kit, layer, x: x if x.sum() > 0 else -x, r"a Python branch.*\.cond"),
    "branch on a weight": (lambda kit, layer, x: x if layer.weight.sum() > 0 else -x, "branch"),
    "branch on chance": (lambda kit, layer, x: x if kit.lib.rand([]) > 0.5 else -x, "branch"),
    "branch on an item": (lambda kit, layer, x: x if x.max().item() > 0 else -x, r"branch.*\.cond"),
    "item of a mask": (
        lambda kit, layer, x: x * (x > 0).any().item(),
        r"\.item\(\).*Keep the value a tensor",
    ),
    "numpy": (lambda kit, layer, x: x.numpy(), r"\.numpy\(\).*intercept"),
    "asarray": (lambda kit, layer, x: np.asarray(x), "(?i:numpy)"),
    "tolist": (lambda kit, layer, x: (x > 0).tolist(), r"\.tolist\(\)"),
    "range": (lambda kit, layer, x: range(x.argmax()), "Python integer"),
    "swallowed": (swallows_the_refusal, r"\.numpy\(\)"),
    "python random": (lambda kit, layer, x: x * random.random(), "random number"),
    "numpy random": (lambda kit, layer, x: x * np.random.rand(), "random number"),
    "the model's own error": (lambda kit, layer, x: x * (1 // 0), "ZeroDivisionError"),
}

AT_LOWERING = {
    "op": (lambda kit, layer, x: kit.lib.linalg.qr(x)[1], "qr.*intercept"),
    "two ops": (
        lambda kit, layer, x: (kit.lib.linalg.qr(x)[1], kit.lib.linalg.svd(x)[1]),
        "2 operations.*qr.*svd",
    ),
    "dropout": (lambda kit, layer, x: kit.F.dropout(x), r"dropout.*training mode.*\.eval\(\)"),
    "random": (lambda kit, layer, x: x + kit.lib.rand(x.shape), "it is random"),
    "buffer write": (lambda kit, layer, x: layer.total.add_(x[0]), "a write to 0.total"),
}


@pytest.mark.parametrize("name", AT_TRACE_TIME)
def test_refused_while_tracing(kit, name):
    function, pattern = AT_TRACE_TIME[name]
    with pytest.raises(crossfx.CrossfxError, match=f"(?s){pattern}") as refusal:
        crossfx.trace(calling(kit, function), kit.randn(2, 3))
    assert "test_refusals.py:" in str(refusal.value)


@pytest.mark.parametrize("name", AT_LOWERING)
def test_traced_and_printed_but_not_lowered(kit, name):
    function, pattern = AT_LOWERING[name]
    model = calling(kit, function)
    traced = crossfx.trace(model, kit.randn(2, 3))
    assert traced.graph.nodes[-2].spec is not None
    assert "float32" in traced.graph.tabular()
    with pytest.raises(crossfx.CrossfxError, match=f"(?s){pattern}") as refusal:
        _ = traced.canonical
    assert "in 0   test_refusals.py:" in str(refusal.value)
    assert model[0].total.tolist() == [0, 0, 0]


def test_training_mode_traces_and_prints_but_does_not_lower(kit):
    model = kit.nn.Sequential(kit.batch_norm(3), kit.nn.Dropout())
    traced = crossfx.trace(model, kit.randn(2, 3, 1, 1))
    assert "(2, 3, 1, 1)" in traced.graph.tabular()
    pattern = r"(?s)dropout.*in 1 .*a write to 0\..*test_refusals.py:.*\.eval\(\)"
    with pytest.raises(crossfx.CrossfxError, match=pattern):
        _ = traced.canonical


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() else -x,
        lambda x: x * int(x),
        lambda x: [*x],
        lambda x: x.item(),
        lambda x: x.numpy(),
    ],
)
def test_without_inputs_nothing_is_known(kit, function):
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)Pass example tensors") as refusal:
        crossfx.trace(calling(kit, lambda kit, layer, x: function(x)))
    assert "test_refusals.py:" in str(refusal.value)


@pytest.mark.parametrize("route", ["reference", "compiled"])
def test_an_index_out_of_range_raises_at_run_time(kit, route):
    def look_up(table, a, b, c, d):
        rows = kit.lib.index_select(table, index=b, dim=0)
        return table[a], rows, kit.F.embedding(c, table), kit.F.one_hot(d, 3)

    table, good = kit.randn(3, 2), kit.of(0)
    run = runner(crossfx.trace(look_up, (table, *[good] * 4)), route)
    for position, bad in enumerate([3, -4, -1, 10**9]):
        indices = [kit.of(bad) if index == position else good for index in range(4)]
        with pytest.raises(crossfx.CrossfxError, match=r"(?s)is outside.*test_refusals\.py"):
            run(table, *indices)
