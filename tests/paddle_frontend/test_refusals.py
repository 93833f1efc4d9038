"""Each refusal names its cause, the user's line and a remedy."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import crossfx
from tests.paddle_frontend.tensors import rand


class Calling(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = self.create_parameter([3])
        self.register_buffer("total", paddle.zeros([3]))
        self.count, self.previous = 0, None

    def forward(self, x):
        return self.function(self, x)


def swallows_the_refusal(layer, x):
    try:
        return x * x.max().item()
    except Exception:
        return x


def accumulates(layer, x):
    layer.total = layer.total + x
    return layer.total


def counts(layer, x):
    layer.count += 1
    return x * layer.count


def remembers(layer, x):
    before, layer.previous = layer.previous, x
    return x if before is None else x - before


AT_TRACE = {
    "a Python branch.*static.nn.cond": lambda layer, x: x if x.sum() > 0 else -x,
    r"\.numpy\(\).*intercept": lambda layer, x: x.numpy(),
    r"\.item\(\)": swallows_the_refusal,
    r"\.tolist\(\)": lambda layer, x: layer.weight.tolist(),
    "Python integer": lambda layer, x: range(x.argmax()),
    "a size needs the data": lambda layer, x: x[: x.argmax()],
    "nonzero's shape.*paddle.where": lambda layer, x: paddle.nonzero(x).shape[0],
    "a mask picks": lambda layer, x: x[x > 0],
    "shape of a result depends on the data": lambda layer, x: paddle.unique(x),
    "does not promote between float32 and int64": lambda layer, x: x + paddle.arange(3),
    "another number of elements": lambda layer, x: x.reshape([2]),
    "None comes ahead": lambda layer, x: x[None, [0, 1]],
    "creates a parameter": lambda layer, x: nn.Linear(3, 3)(x),
    "random number": lambda layer, x: x * np.random.rand(),
    "data_ptr.. cannot be traced": lambda layer, x: x.data_ptr(),
    "ZeroDivisionError": lambda layer, x: x * (1 // 0),
}
AT_LOWERING = {
    r"dropout.*\.eval\(\)": lambda layer, x: F.dropout(x, training=layer.training),
    r"batch_norm.*\.eval\(\)": lambda layer, x: F.batch_norm(x[None], x, x, training=True),
    r"pd_op.uniform: it is random.*\.eval\(\)": lambda layer, x: x + paddle.rand(x.shape),
    "a write to 0.total": lambda layer, x: layer.total.add_(x),
    "2 operations.*fft_r2c.*svd": lambda layer, x: (paddle.fft.rfft(x), paddle.linalg.svd(x[None])),
}


@pytest.mark.parametrize("message", AT_TRACE)
def test_refused_while_tracing(message):
    with pytest.raises(crossfx.CrossfxError, match=f"(?s){message}") as refusal:
        crossfx.trace(nn.Sequential(Calling(AT_TRACE[message])), rand(3))
    assert "test_refusals.py:" in str(refusal.value)


@pytest.mark.parametrize("message", AT_LOWERING)
def test_traced_and_printed_but_not_lowered(message):
    traced = crossfx.trace(nn.Sequential(Calling(AT_LOWERING[message])), rand(3))
    assert "float32" in traced.graph.tabular()
    with pytest.raises(crossfx.CrossfxError, match=f"(?s){message}") as refusal:
        _ = traced.canonical
    assert "in 0   test_refusals.py:" in str(refusal.value)


@pytest.mark.parametrize("function", [accumulates, counts, remembers])
def test_a_call_that_affects_the_next_is_refused(function):
    model = Calling(function)
    with pytest.raises(crossfx.CrossfxError, match="affects the next"):
        crossfx.trace(model, rand(3))
    assert (model.total.tolist(), model.count, model.previous) == ([0, 0, 0], 0, None)


def test_reading_a_buffer_as_a_number_warns():
    with pytest.warns(UserWarning, match="reads the buffer 'total'"):
        crossfx.trace(Calling(lambda layer, x: x * layer.total[0].item()), rand(3))


@pytest.mark.parametrize(
    "function", [lambda x: x.numpy(), lambda x: x if x.sum() else -x, lambda x: len(x), list]
)
def test_without_inputs_nothing_is_known(function):
    with pytest.raises(crossfx.CrossfxError, match="needs the data"):
        crossfx.trace(Calling(lambda layer, x: function(x)))


def test_a_proxy_cannot_outlive_its_trace():
    kept = []
    crossfx.trace(lambda x: kept.append(x), rand(2))
    with pytest.raises(crossfx.CrossfxError, match="after its trace had ended"):
        kept[0] + 1
    with pytest.raises(crossfx.CrossfxError, match="another trace"):
        crossfx.trace(lambda x: x + kept[0], rand(2))


def test_static_mode():
    x = crossfx.TensorSpec((2,))
    with paddle.pir_utils.IrGuard(), pytest.raises(crossfx.CrossfxError, match="disable_static"):
        crossfx.trace(F.relu, x)
