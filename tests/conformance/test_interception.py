"""Layers and functions that are kept whole."""

import numpy as np
import pytest
from tvm import relax

import crossfx
from crossfx import TensorSpec
from crossfx.ir.canonical.graph import Opaque
from tests.conformance.models import straight_through
from tests.support.kits import model_of
from tests.support.oracle import assert_runs_like, assert_same

RULES = {
    "class": type,
    "name": lambda layer: "Inner",
    "path": lambda layer: "in*",
    "predicate": lambda layer: crossfx.where(lambda layer, path: path == "inner"),
}


def top(kit, inner):
    return model_of(kit, lambda self, x: self.inner(x * 1.1), inner=inner)


def on_the_host(kit, function):
    """A layer that cannot be traced, and that changes its own state."""

    class Inner(kit.Module):
        def forward(self, x):
            self.calls.add_(kit.lib.ones([]))
            return {"kept": kit.tensor(function(x.detach().numpy()))}

    layer = Inner()
    layer.register_buffer("calls", kit.lib.zeros([]))
    return layer


def intercepted(traced):
    return [node for node in traced.graph.nodes if node.intercepted]


def opaque_names(traced):
    return [node.target.name for node in traced.canonical.nodes if isinstance(node.target, Opaque)]


@pytest.mark.parametrize("rule", RULES)
def test_a_layer_stays_one_node(kit, rule):
    class Inner(kit.Module):
        def forward(self, x):
            return self.linear(x)

    inner = Inner()
    inner.linear = kit.linear(4, 5)
    traced = crossfx.trace(top(kit, inner), kit.randn(2, 4), intercept=[RULES[rule](inner)])
    (node,) = intercepted(traced)
    assert (node.op, node.target, node.spec) == ("call_module", "inner", TensorSpec((2, 5)))
    assert opaque_names(traced) == ["Inner"]


@pytest.mark.parametrize("rule", RULES)
def test_a_layer_that_cannot_be_traced_still_gives_a_spec_and_changes_nothing(kit, rule):
    inner = on_the_host(kit, lambda x: np.sort(x, 0)[:, :2].astype("float64"))
    model, x = top(kit, inner), kit.randn(3, 4)
    traced = crossfx.trace(model, x, intercept=[RULES[rule](inner)], dynamic={0: {0: "rows"}})
    specs = [node.spec for node in intercepted(traced)]
    assert specs == [{"kept": TensorSpec(("rows", 2), "float64")}]
    assert inner.calls.item() == 0
    assert opaque_names(traced) == ["Inner"]
    assert_runs_like(traced.module(), model, x)


def test_a_layer_whose_result_depends_on_the_data(kit):
    inner = on_the_host(kit, lambda x: x[x > 0])
    model, x = top(kit, inner), kit.of(1.0, -2.0, 3.0, 4.0)
    traced = crossfx.trace(model, x, intercept=["Inner"])
    assert [node.spec["kept"].ndim for node in intercepted(traced)] == [1]
    assert_runs_like(traced.module(), model, x)


def test_functions_are_intercepted_by_any_name(kit):
    def doubled(x):
        return kit.tensor(np.tile(x.numpy(), 2))

    alias, gelu, function = doubled, kit.F.gelu, straight_through(kit)

    def model(x):
        return function.apply(gelu(alias(x)))

    x = kit.randn(2, 3)
    traced = crossfx.trace(model, x, intercept=[doubled, gelu, function])
    assert [node.spec for node in intercepted(traced)] == [TensorSpec((2, 6))] * 3
    assert [node.target for node in intercepted(traced)][:2] == [doubled, gelu]
    assert opaque_names(traced) == ["doubled", gelu.__name__, "StraightThrough"]
    assert_runs_like(traced.module(), model, x)


def test_a_custom_function_that_cannot_be_traced_by_its_name(kit):
    class Negate(kit.Function):
        @staticmethod
        def forward(ctx, x):
            return kit.tensor(-x.numpy())

    traced = crossfx.trace(lambda x: Negate.apply(x), kit.randn(2), intercept=["Negate"])
    assert [node.spec for node in intercepted(traced)] == [TensorSpec((2,))]
    assert opaque_names(traced) == ["Negate"]


def test_a_function_of_the_frameworks(kit):
    inv = kit.lib.linalg.inv
    traced = crossfx.trace(top(kit, inv), kit.randn(2, 2), intercept=[inv])
    assert [node.target for node in intercepted(traced)] == [inv]
    assert len(opaque_names(traced)) == 1


def test_a_method_counts_as_its_function(kit):
    traced = crossfx.trace(lambda x: x.cumsum(0), kit.randn(2), intercept=[kit.lib.cumsum])
    assert [node.target for node in intercepted(traced)] == [kit.lib.cumsum]
    assert opaque_names(traced) == ["cumsum"]


def test_interception_without_inputs(kit):
    traced = crossfx.trace(top(kit, on_the_host(kit, np.sort)), intercept=["Inner"])
    assert [node.target for node in intercepted(traced)] == ["inner"]


def test_a_layer_inside_a_built_in_one(kit):
    model = kit.nn.Sequential(kit.nn.TransformerEncoderLayer(3, 1, 4)).eval()
    x = kit.randn(1, 2, 3)
    traced = crossfx.trace(model, x, intercept=[type(model[0].self_attn)])
    assert [node.target for node in intercepted(traced)] == ["0.self_attn"]
    assert_runs_like(traced.module(), model, x)


def test_the_shape_of_a_function_that_cannot_be_traced(kit):
    def doubled(x):
        return kit.tensor(np.tile(x.numpy(), 2))

    def halved(x):
        return kit.tensor(x.numpy()[::2])

    traced = crossfx.trace(top(kit, doubled), TensorSpec(("rows", "columns")), intercept=[doubled])
    assert str(intercepted(traced)[0].spec) == "float32[rows, 2 * columns]"
    traced = crossfx.trace(top(kit, halved), kit.randn(4), intercept=[halved])
    assert intercepted(traced)[0].spec == TensorSpec((2,))


def test_a_converter_takes_its_place(kit):
    x = kit.randn(4)
    traced = crossfx.trace(top(kit, kit.nn.ReLU()), x, intercept=[kit.nn.ReLU])
    converters = {kit.nn.ReLU: lambda call: relax.op.abs(call.args[0])}
    assert_same(crossfx.compile(traced, converters=converters)(x), (x * 1.1).abs())


def test_a_hidden_write_is_refused(kit):
    def clear(x):
        x.zero_()
        return x + 1

    with pytest.raises(crossfx.CrossfxError, match="writes to an argument"):
        _ = crossfx.trace(lambda x: clear(x) + x, kit.randn(2), intercept=[clear]).canonical


def test_an_attribute_set_on_an_intercepted_layer_is_refused(kit):
    layer = kit.nn.Upsample([1, 1])

    def model(x):
        layer.size = [3, 5]
        return layer(x)

    with pytest.raises(crossfx.CrossfxError, match="sets size on the intercepted layer"):
        crossfx.trace(model, kit.randn(1, 1, 2, 2), intercept=[kit.nn.Upsample])


def test_a_rule_that_matches_nothing_warns(kit):
    with pytest.warns(crossfx.CrossfxWarning, match="matched nothing"):
        crossfx.trace(top(kit, kit.nn.ReLU()), kit.randn(2, 4), intercept=["Missing"])


def test_an_intercepted_function_may_draw_random_numbers(kit):
    def jitter(x):
        return kit.tensor(x.numpy() + np.float32(np.random.rand()))

    assert opaque_names(crossfx.trace(top(kit, jitter), kit.randn(2), intercept=[jitter])) == [
        "jitter"
    ]
