"""Each refusal names its cause, the user's line and a remedy."""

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

    def forward(self, x):
        return self.function(self, x)


AT_TRACE = {
    "does not promote between float32 and int64": lambda layer, x: x + paddle.arange(3),
    "another number of elements": lambda layer, x: x.reshape([2]),
    "None comes ahead": lambda layer, x: x[None, [0, 1]],
    "creates a parameter": lambda layer, x: nn.Linear(3, 3)(x),
    "data_ptr.. cannot be traced": lambda layer, x: x.data_ptr(),
}


@pytest.mark.parametrize("message", AT_TRACE)
def test_refused_while_tracing(message):
    with pytest.raises(crossfx.CrossfxError, match=f"(?s){message}") as refusal:
        crossfx.trace(nn.Sequential(Calling(AT_TRACE[message])), rand(3))
    assert "test_refusals.py:" in str(refusal.value)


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
