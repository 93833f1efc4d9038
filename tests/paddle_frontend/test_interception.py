import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import crossfx
from crossfx import TensorSpec
from crossfx.ir.canonical.graph import Opaque
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_same


class Widen(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 5)

    def forward(self, x):
        return self.linear(x)


class OnTheHost(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([]))

    def forward(self, x):
        self.calls.add_(paddle.ones([]))
        np.random.rand()
        return {"sorted": paddle.to_tensor(np.sort(x.numpy(), 0)[:, :2])}


class Top(nn.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x * 1.1)


def intercepted(traced):
    (node,) = (node for node in traced.graph.nodes if node.intercepted)
    assert sum(isinstance(node.target, Opaque) for node in traced.canonical.nodes) == 1
    return node


@pytest.mark.parametrize(
    "rule", [Widen, "Widen", "in*", crossfx.where(lambda layer, path: path == "inner")]
)
def test_a_layer_stays_one_node(rule):
    node = intercepted(crossfx.trace(Top(Widen()), rand(2, 4), intercept=[rule]))
    assert (node.op, node.target, node.spec) == ("call_module", "inner", TensorSpec((2, 5)))


def test_a_body_that_cannot_be_traced_still_gives_a_spec_and_changes_nothing():
    model, x = Top(OnTheHost()), rand(3, 4)
    traced = crossfx.trace(model, x, intercept=[OnTheHost], dynamic={0: {0: "rows"}})
    assert intercepted(traced).spec == {"sorted": TensorSpec(("rows", 2))}
    assert model.inner.calls.item() == 0
    assert_same(traced.module()(x), model(x))


def halve(x):
    return paddle.to_tensor(x.numpy()[::2])


def test_a_function_of_the_users():
    node = intercepted(crossfx.trace(Top(halve), rand(4), intercept=[halve]))
    assert (node.target, node.spec) == (halve, TensorSpec((2,)))


@pytest.mark.parametrize("function", [F.gelu, paddle.linalg.inv])
def test_a_function_of_paddles(function):
    traced = crossfx.trace(Top(function), rand(2, 2), intercept=[function])
    assert intercepted(traced).target is function


def test_a_method_counts_as_its_function():
    traced = crossfx.trace(lambda x: x.cumsum(0), rand(2), intercept=[paddle.cumsum])
    assert intercepted(traced).target is paddle.cumsum


def test_a_py_layer():
    class Negate(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return paddle.to_tensor(-x.numpy())

    traced = crossfx.trace(lambda x: Negate.apply(x), rand(2), intercept=["Negate"])
    assert intercepted(traced).spec == TensorSpec((2,))


def test_a_converter_takes_its_place():
    from tvm import relax

    traced = crossfx.trace(Top(nn.ReLU()), rand(4), intercept=[nn.ReLU])
    compiled = crossfx.compile(
        traced, converters={nn.ReLU: lambda call: relax.op.abs(call.args[0])}
    )
    x = rand(4)
    assert_same(compiled(x), (x * 1.1).abs())


def test_one_that_writes_to_its_argument_is_refused():
    def bump(x):
        return x.add_(x)

    with pytest.raises(crossfx.CrossfxError, match="writes to an argument"):
        _ = crossfx.trace(Top(bump), rand(2), intercept=[bump]).canonical


def test_a_rule_that_matches_nothing_warns():
    with pytest.warns(UserWarning, match="matched nothing"):
        crossfx.trace(Top(Widen()), rand(2, 4), intercept=["Missing"])
