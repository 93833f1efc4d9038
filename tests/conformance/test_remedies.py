"""The remedy in an error is one that works at that place."""

import numpy as np
import pytest

import crossfx
from tests.support.kits import model_of
from tests.support.oracle import assert_runs_like


def refusal(model, x):
    with pytest.raises(crossfx.CrossfxError) as caught:
        _ = crossfx.trace(model, x).canonical
    return str(caught.value)


@pytest.mark.parametrize(
    "step",
    [
        lambda kit, x: x if x.sum() > 0 else -x,
        lambda kit, x: kit.tensor(np.sort(x.numpy())),
        lambda kit, x: kit.lib.linalg.svdvals(x),
    ],
)
def test_the_top_level_is_told_to_intercept_a_function(kit, step):
    def the_function(x):
        return step(kit, x)

    model, x = model_of(kit, lambda self, x: the_function(x)), kit.randn(2, 2)
    assert "intercept=[TheLayer]" in refusal(kit.nn.Sequential(model), x)
    message = refusal(model, x)
    assert "intercept=[the_function]" in message
    assert "TheLayer" not in message
    assert_runs_like(crossfx.trace(model, x, intercept=[the_function]).module(), model, x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda kit, self, x: kit.F.dropout(x),
        lambda kit, self, x: x + kit.lib.rand([2]),
        lambda kit, self, x: self.total.add_(x),
    ],
)
def test_only_a_layer_in_training_mode_is_told_to_call_eval(kit, forward):
    model = model_of(kit, lambda self, x: forward(kit, self, x))
    model.register_buffer("total", kit.zeros(2))
    for subject in (model, kit.nn.Sequential(model), lambda x: forward(kit, model, x)):
        assert "eval()" not in refusal(subject, kit.ones(2))
    model.train()
    assert "eval()" in refusal(model, kit.ones(2))


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_an_input_of_another_dtype_is_told_to_be_cast(kit, dtype):
    for model in (kit.linear(3, 2), kit.nn.Sequential(kit.nn.LayerNorm(3))):
        message = refusal(model, np.ones((2, 3), dtype))
        assert "converters" not in message
        assert "dtype" in message
