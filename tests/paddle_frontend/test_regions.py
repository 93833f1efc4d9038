import paddle
import pytest
from paddle import nn
from paddle.static.nn import cond

import crossfx
from crossfx.ir import ops
from crossfx.ir.graph import subgraphs
from tests.paddle_frontend.tensors import of, rand
from tests.support.oracle import assert_matches_eager, assert_runs_like, assert_same, runner


def outline(graph):
    """The calls' names, with those of each subgraph in a list of their own."""
    names = []
    for node in graph.nodes:
        if node.op.startswith("call") and not node.name.startswith("getitem"):
            names += [node.name, *map(outline, subgraphs(node).values())]
    return names


@paddle.no_grad()
def frozen_sine(x):
    return x.sin()


class Nested(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([3])

    def forward(self, x):
        with paddle.no_grad():
            a = x * self.gain
            with paddle.set_grad_enabled(True):
                b = self.gain.exp()
            c = a.cos()
        with paddle.no_grad():
            pass
        return paddle.stack([a, b, c, frozen_sine(self.gain), self.gain])


@pytest.mark.parametrize("inputs", [None, rand(3)])
def test_blocks_nest_and_keep_their_gradients(inputs):
    model, x = Nested(), rand(3)
    traced = crossfx.trace(model, inputs)
    inner = ["mul", "enable_grad", ["exp"], "cos"]
    assert outline(traced.graph) == ["no_grad", inner, "no_grad_1", ["sin"], "stack"]
    ours, theirs = (paddle.grad(f(x).sum(), model.gain) for f in (traced.module(), model))
    assert_same(ours, theirs)


def test_the_canonical_graph_inlines_them():
    assert_matches_eager(Nested(), rand(3), route="reference")


def test_set_grad_enabled_without_a_block():
    def model(x):
        paddle.set_grad_enabled(False)
        y = x.sin()
        paddle.set_grad_enabled(True)
        return y + x

    assert outline(crossfx.trace(model, rand(2)).graph) == ["no_grad", ["sin"], "add"]


@pytest.mark.filterwarnings("ignore:amp_guard")
def test_auto_cast_is_a_region_that_casts_nothing_on_the_cpu():
    @paddle.amp.auto_cast(dtype="bfloat16")
    def model(x):
        return x @ x

    traced = assert_matches_eager(model, rand(2, 2), route="reference")
    assert outline(traced.graph) == ["auto_cast", ["matmul"]]
    assert "auto_cast(dtype=bfloat16)" in traced.graph.tabular()


def test_auto_cast_that_is_in_force_is_refused(monkeypatch):
    traced = crossfx.trace(paddle.matmul, (rand(2, 2), rand(2, 2)))
    core = paddle.base.core
    monkeypatch.setattr(core._get_amp_attrs(), "_amp_level", core.AmpLevel.O1)
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)auto_cast.*Cast explicitly"):
        _ = traced.canonical


class Branching(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        def positive():
            with paddle.no_grad():
                y = self.linear(x)
            return y, cond(x[0] > 1, lambda: x * self.linear.bias, lambda: x)

        first, second = cond(x.sum() > 0, positive, lambda: (-x, x + self.linear.bias))
        return first + second + self.linear.bias


@pytest.mark.parametrize("route", ["reference", "compiled"])
def test_cond_takes_either_arm_at_run_time(route):
    model = Branching()
    model.linear.bias.set_value(of(3.0, 4.0))
    traced = crossfx.trace(model, rand(2))
    assert sum(node.target is ops.cond for node in traced.canonical.nodes) == 1
    for run in (runner(traced, route), traced.module(), crossfx.trace(model).module()):
        for x in (of(2.0, 1.0), of(0.5, 1.0), of(-2.0, 1.0)):
            assert_runs_like(run, model, x)


@pytest.mark.parametrize(
    ("message", "model"),
    [
        ("the arms return", lambda x: cond(x[0] > 0, lambda: x, lambda: x[:1])),
        ("writes to a tensor from outside", lambda x: cond(x[0] > 0, x.exp_, x.exp)),
        ("may or may not be a view", lambda x: cond(x[0] > 0, lambda: x, x.exp).zero_()),
    ],
)
def test_what_a_cond_cannot_do(message, model):
    with pytest.raises(crossfx.CrossfxError, match=message):
        _ = crossfx.trace(model, rand(2)).canonical
