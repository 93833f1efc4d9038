"""What is particular to Paddle in a trace. The rest is in tests/conformance."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle._C_ops import tanh as tanh_kernel

import crossfx
from tests.conformance.models import call_names
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_faithful, assert_same


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.gain = self.create_parameter([4])
        self.register_buffer("shift", rand(4))

    def forward(self, x):
        return F.relu(self.linear(x)) * self.gain.exp() + self.shift


def test_without_inputs():
    class Model(Block):
        def forward(self, x, *, y, scale=2):
            batch, _ = x.shape
            first, second = super().forward(x).reshape([batch, -1]).split(2, 1)
            return paddle.add(x=first, y=second) * scale + y.T.sum() + paddle.ones([2])

    model = Model()
    traced = crossfx.trace(model)
    assert [node.name for node in traced.graph.placeholders] == ["x", "y"]
    assert all(node.spec is None for node in traced.graph.nodes)
    x, y = rand(3, 4), rand(2, 2)
    assert_same(traced.module()(x, y=y), model(x, y=y))


def test_layers_that_the_model_does_not_hold():
    linear = nn.Linear(3, 3)
    traced = assert_faithful(lambda x: nn.Softmax()(linear(x)), rand(3))
    assert len(traced.module().parameters()) == 2


def test_to_static_is_seen_through():
    model = paddle.jit.to_static(Block(), full_graph=True)
    assert call_names(crossfx.trace(model, rand(2, 4)))[:2] == ["linear", "relu"]


def test_a_lazy_model_lowers_with_its_weights_as_inputs():
    with paddle.LazyGuard():
        model = nn.Sequential(nn.Linear(2**20, 2**20), nn.LayerNorm(2**20))
    traced = crossfx.trace(model, crossfx.TensorSpec((1, 2**20)))
    assert len(crossfx.to_relax(traced, params="inputs")["main"].params) == 5
    with pytest.raises(crossfx.CrossfxError, match="LazyGuard"):
        crossfx.to_relax(traced)


def test_kernels_are_seen_however_they_are_reached():
    traced = assert_faithful(lambda x: paddle._C_ops.sin(tanh_kernel(x)), rand(3))
    assert call_names(traced) == ["tanh", "sin"]
    assert paddle._C_ops.tanh is tanh_kernel
    assert paddle.in_dynamic_mode()


def test_an_array_as_an_operand_is_recorded_as_it_was():
    def model(x):
        array = np.zeros(3, "float32")
        first = x + array
        array[0] = 5
        return first, x + array

    assert_faithful(model, rand(3))


def test_stop_gradient_is_recorded_and_the_model_left_as_it_was():
    class Freezing(Block):
        def forward(self, x):
            frozen = self.linear.bias * 2
            frozen.stop_gradient = self.gain.stop_gradient = True
            return x * self.linear.bias + frozen

    model, x = Freezing(), rand(4)
    module = crossfx.trace(model, x).module()
    assert not model.gain.stop_gradient
    assert_same(paddle.grad(module(x).sum(), model.linear.bias), [x])


def test_the_tensor_constructor_makes_a_constant():
    assert_faithful(lambda x: paddle.Tensor([1.0, 2.0]) + x, paddle.randn([2]))


def test_a_layer_that_has_run_on_an_input_still_gives_the_elements_of_a_constant():
    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.act = paddle.nn.ReLU6()

        def forward(self, x):
            y = self.act(self.act(x) * 2)
            y[0] = 1.0
            return y + self.act(x), x * float(self.act(paddle.full([3], 9.0)).sum())

    assert_faithful(Net(), rand(3))
