"""`Traced.module()`."""

import copy

import pytest

import crossfx
from tests.conformance.models import gradients
from tests.support.kits import model_of
from tests.support.oracle import assert_runs_like, assert_same, runner

SHAPE = (5, 3, 2, 2)


def network(kit):
    def forward(self, x):
        y = self.dropout(kit.F.relu(self.norm(self.conv(x))))
        return y * self.gain + (self.gain * 2).detach()

    layers = {"conv": kit.conv(3, 3, 1), "norm": kit.batch_norm(3), "dropout": kit.nn.Dropout()}
    return model_of(kit, forward, **layers, gain=kit.parameter(kit.randn(2).numpy()))


def test_it_shares_the_weights_and_has_the_same_gradients(kit):
    model, x = network(kit).train(), kit.randn(*SHAPE)
    module = crossfx.trace(model, kit.randn(2, 3, 2, 2)).module()
    assert isinstance(module, kit.Module)
    assert list(module.state_dict()) == list(model.state_dict())
    assert module.gain is model.gain
    assert_same(gradients(kit, module, x), gradients(kit, model, x))


def test_it_trains(kit):
    module, x = crossfx.trace(network(kit)).module(), kit.randn(*SHAPE)
    losses = []
    for _ in range(5):
        losses.append(module(x).square().mean())
        kit.clear_gradients(module)
        losses[-1].backward()
        for weight in module.parameters():
            if weight.grad is not None:
                weight.detach().add_(weight.grad * -0.01)
    assert losses[-1] < losses[0]


def test_what_passes_through_a_layer_in_eval_mode_is_not_confused_with_its_input(kit):
    dropout, x = kit.nn.Dropout(1.0).eval(), kit.randn(3)
    module = crossfx.trace(lambda x: dropout(x) + x, x).module()
    module.train()
    assert module(x).tolist() == x.tolist()


def test_edits_reach_the_module_and_the_canonical_graph(kit):
    model, x = network(kit), kit.randn(*SHAPE)
    traced = crossfx.trace(model, x)
    before, _ = traced.module(), traced.canonical
    (relu,) = (node for node in traced.graph.nodes if node.target is kit.F.relu)
    model.extra = kit.linear(2, 2)
    with traced.graph.inserting_after(relu):
        relu.replace_all_uses_with(traced.graph.call_module("extra", (relu,)))
    relu.target, relu.kwargs = kit.lib.tanh, {}

    def expected(x):
        return model.extra(model.norm(model.conv(x)).tanh()) * model.gain + model.gain * 2

    assert_runs_like(traced.module(), expected, x)
    assert_runs_like(runner(traced, "reference"), expected, x)
    assert_runs_like(before, model, x)


def test_an_edit_may_change_the_shapes_downstream(kit):
    x = kit.randn(*SHAPE)
    traced = crossfx.trace(lambda x: kit.F.relu(x).flatten(1), x)
    _ = traced.canonical
    relu = traced.graph.nodes[1]
    with traced.graph.inserting_after(relu):
        joined = traced.graph.call_function(kit.lib.concat, ([relu.args[0], relu],))
        relu.replace_all_uses_with(joined)
    for run in (traced.module(), runner(traced, "reference")):
        assert_runs_like(run, lambda x: kit.concat([x, kit.F.relu(x)], 0).flatten(1), x)


def test_it_traces_to_the_same_graph(kit):
    x = kit.randn(*SHAPE)
    first = crossfx.trace(network(kit), x)
    second = crossfx.trace(first.module(), x)
    assert second.graph.tabular() == first.graph.tabular()
    columns = ["name", "target", "args", "shape", "module_path", "source"]
    assert second.graph.tabular(columns) == first.graph.tabular(columns)


def test_it_can_be_copied(kit):
    model, x = network(kit), kit.randn(*SHAPE)
    assert_runs_like(copy.deepcopy(crossfx.trace(model, x).module()), model, x)


def test_it_refuses_sizes_for_which_the_trace_does_not_hold(kit):
    module = crossfx.trace(lambda x: sum(x[i] for i in range(len(x))), kit.randn(2)).module()
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)float32\[2\] was traced.*dynamic="):
        module(kit.randn(3))


def test_it_refuses_another_constant(kit):
    module = crossfx.trace(lambda x, flag: x if flag else -x, (kit.randn(2), True)).module()
    with pytest.raises(crossfx.CrossfxError, match="holds only for True"):
        module(kit.randn(2), False)
