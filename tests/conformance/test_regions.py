"""Blocks under no_grad, and branches on data."""

import pytest

import crossfx
from crossfx.ir import ops
from crossfx.ir.graph import subgraphs
from tests.conformance.models import gradients
from tests.support.kits import model_of
from tests.support.oracle import assert_matches_eager, assert_runs_like, assert_same, runner


def outline(graph):
    """The calls' names, with those of each subgraph in a list of their own."""
    names = []
    for node in graph.nodes:
        if node.op.startswith("call") and not node.name.startswith("getitem"):
            names += [node.name, *map(outline, subgraphs(node).values())]
    return names


def nested(kit):
    @kit.lib.no_grad()
    def frozen_sine(x):
        return x.sin()

    def forward(self, x):
        with kit.lib.no_grad():
            a = x * self.gain
            with kit.lib.set_grad_enabled(True):
                b = self.gain.exp()
            c = a.cos()
        with kit.lib.no_grad():
            pass
        return kit.lib.stack([a, b, c, frozen_sine(self.gain), self.gain])

    return model_of(kit, forward, gain=kit.parameter(kit.randn(3).numpy()))


@pytest.mark.parametrize("with_inputs", [False, True])
def test_blocks_nest_and_keep_their_gradients(kit, with_inputs):
    model, x = nested(kit), kit.randn(3)
    inputs = x if with_inputs else None
    with kit.lib.no_grad():
        traced = crossfx.trace(model, inputs)
    inner = ["mul", "enable_grad", ["exp"], "cos"]
    assert outline(traced.graph) == ["no_grad", inner, "no_grad_1", ["sin"], "stack"]
    assert outline(crossfx.trace(traced.module(), inputs).graph) == outline(traced.graph)
    exp = next(node for node in traced.graph.walk() if node.name == "exp")
    assert exp.source.text == "b = self.gain.exp()"
    assert_same(gradients(kit, traced.module(), x), gradients(kit, model, x))


def test_the_canonical_graph_inlines_them(kit):
    assert_matches_eager(nested(kit), kit.randn(3), route="reference")


def test_set_grad_enabled_without_a_block(kit):
    def model(x):
        kit.lib.set_grad_enabled(False)
        y = x.sin()
        kit.lib.set_grad_enabled(True)
        return y + x

    assert outline(crossfx.trace(model, kit.randn(2)).graph) == ["no_grad", ["sin"], "add"]


def test_set_grad_enabled_among_blocks(kit):
    def model(x):
        kit.lib.set_grad_enabled(False)
        with kit.lib.no_grad():
            kit.lib.set_grad_enabled(True)
            a = x.sin()
        b = x.cos()
        with (
            kit.lib.amp.autocast("cpu", enabled=False)
            if kit.name == "torch"
            else kit.lib.amp.auto_cast(False)
        ):
            kit.lib.set_grad_enabled(True)
            c = x.exp()
        return a, b, c, x.tanh()

    x = kit.parameter(kit.randn(2).numpy())
    rebuilt = crossfx.trace(model, kit.randn(2)).module()
    key, on = ("requires_grad", True) if kit.name == "torch" else ("stop_gradient", False)
    assert [getattr(y, key) == on for y in rebuilt(x)] == [True, False, True, True]


def test_cond_takes_either_arm_at_run_time(kit):
    def forward(self, x, cond=kit.cond):
        shift = x.mean()

        def positive():
            with kit.lib.no_grad():
                y = self.linear(x)
            return y, cond(shift > 2, lambda: x * self.linear.bias, lambda: x.cos())

        first, second = cond(shift > 0, positive, lambda: (x * shift, x + self.linear.bias))
        return first + second + self.linear.bias

    def eager(x):
        return model(x, lambda predicate, then, otherwise: then() if predicate else otherwise())

    model, x = model_of(kit, forward, linear=kit.linear(2, 2)), kit.of(0.5, -0.5)
    traced = crossfx.trace(model, x)
    assert sum(node.target is ops.cond for node in traced.canonical.nodes) == 1
    module = traced.module()
    runs = [runner(traced, "compiled"), runner(crossfx.trace(module, x), "reference"), module]
    for run in (*runs, runner(traced, "reference"), crossfx.trace(model).module()):
        for shift in (-5, 1, 5):
            assert_runs_like(run, eager, x + shift)


def test_the_arms_of_a_cond_must_agree(kit):
    def model(x):
        return kit.cond(x.sum() > 0, lambda: x + 1, lambda: x[0] + 1)

    with pytest.raises(crossfx.CrossfxError, match=r"(?s)arms.*float32\[4\]"):
        _ = crossfx.trace(model, kit.randn(2, 4)).canonical


def test_an_arm_may_not_write_to_a_tensor_from_outside(kit):
    with pytest.raises(crossfx.CrossfxError, match="writes to a tensor from outside"):
        _ = crossfx.trace(lambda x: kit.cond(x[0] > 0, x.exp_, x.exp), kit.randn(2)).canonical


def test_a_write_to_what_one_arm_passes_through_is_refused(kit):
    def model(x):
        return kit.cond(x[0] > 0, lambda: x, x.exp).zero_()

    with pytest.raises(crossfx.CrossfxError, match="may or may not be a view"):
        _ = crossfx.trace(model, kit.randn(2)).canonical
