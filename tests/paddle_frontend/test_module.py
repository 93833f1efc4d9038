import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import crossfx
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_runs_like, assert_same, runner


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1D(3)
        self.gain = self.create_parameter([3])

    def forward(self, x):
        frozen = self.gain * 2
        frozen.stop_gradient = True
        return F.relu(self.norm(self.linear(x))) * self.gain + frozen


def gradients(layer, x):
    layer.clear_gradients(set_to_zero=False)
    layer(x).square().sum().backward()
    return {name: p.grad.clone() for name, p in layer.named_parameters() if not p.stop_gradient}


def test_it_shares_the_weights_and_has_the_same_gradients():
    model, x = Model(), rand(5, 3)
    module = crossfx.trace(model, rand(2, 3)).module()
    assert isinstance(module, nn.Layer)
    assert list(module.state_dict()) == list(model.state_dict())
    assert module.gain is model.gain
    assert_same(gradients(module, x), gradients(model, x))


def test_it_trains():
    module, x = crossfx.trace(Model()).module(), rand(8, 3)
    optimiser = paddle.optimizer.SGD(0.01, parameters=module.parameters())
    losses = []
    for _ in range(5):
        losses.append(module(x).square().mean())
        losses[-1].backward()
        optimiser.step()
        optimiser.clear_grad()
    assert losses[-1] < losses[0]


def test_edits_reach_the_module_and_the_canonical_graph():
    model, x = Model().eval(), rand(2, 3)
    traced = crossfx.trace(model, x)
    before = traced.module()
    (relu,) = (node for node in traced.graph.nodes if node.target is F.relu)
    model.extra = nn.Linear(3, 3)
    with traced.graph.inserting_after(relu):
        relu.replace_all_uses_with(traced.graph.call_module("extra", (relu,)))
    relu.target = F.tanh

    def expected(x):
        return model.extra(F.tanh(model.norm(model.linear(x)))) * model.gain + model.gain * 2

    assert_runs_like(traced.module(), expected, x)
    assert_runs_like(runner(traced, "reference"), expected, x)
    assert_runs_like(before, model, x)


def test_it_can_be_traced_again():
    model, x = Model().eval(), rand(2, 3)
    first = crossfx.trace(model, x)
    second = crossfx.trace(first.module(), x)
    assert second.graph.tabular() == first.graph.tabular()


def test_it_refuses_other_sizes_once_the_model_has_read_them():
    module = crossfx.trace(lambda x: x / x.shape[0], rand(2)).module()
    with pytest.raises(crossfx.CrossfxError, match="dynamic="):
        module(rand(3))


def test_it_refuses_another_constant():
    module = crossfx.trace(lambda x, flag: x if flag else -x, (rand(2), True)).module()
    with pytest.raises(crossfx.CrossfxError, match="holds only for True"):
        module(rand(2), False)
