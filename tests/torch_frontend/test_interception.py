import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

import crossfx
from crossfx.ir.canonical.graph import Opaque
from tests.support.oracle import assert_runs_like
from tests.torch_frontend.test_module import StraightThrough

X = torch.tensor([[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]])


class Positives(nn.Module):
    """Cannot be traced, and changes its own state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return {"kept": torch.from_numpy(x.detach().numpy()[x > 0]).double()}


def doubled(x):
    return torch.from_numpy(np.tile(x.numpy(), 2))


def intercepted(traced):
    return [node for node in traced.graph.nodes if node.intercepted]


def opaque_names(traced):
    return [node.target.name for node in traced.canonical.nodes if isinstance(node.target, Opaque)]


@pytest.mark.parametrize(
    "rule", [Positives, "Positives", "2*", crossfx.where(lambda layer, path: path == "2")]
)
def test_layer_that_cannot_be_traced_has_the_spec_of_the_example(rule):
    model = nn.Sequential(nn.Flatten(0), nn.Threshold(1, 0), Positives())
    traced = crossfx.trace(model, X, intercept=[rule])
    assert [node.spec for node in intercepted(traced)] == [
        {"kept": crossfx.TensorSpec((3,), "float64")}
    ]
    assert model[2].calls == 0
    assert opaque_names(traced) == ["Positives"]
    assert_runs_like(traced.module(), model, X)


def test_functions_are_intercepted_by_any_name():
    alias = doubled

    def model(x):
        return StraightThrough.apply(F.gelu(alias(x)))

    traced = crossfx.trace(model, X, intercept=[doubled, F.gelu, StraightThrough])
    assert [node.spec.shape for node in intercepted(traced)] == [(2, 6)] * 3
    assert opaque_names(traced) == ["doubled", "gelu", "StraightThrough"]
    assert_runs_like(traced.module(), model, X)


def test_interception_without_inputs():
    traced = crossfx.trace(nn.Sequential(nn.ReLU(), Positives()), intercept=[Positives])
    assert [node.target for node in intercepted(traced)] == ["1"]


def test_layer_inside_a_built_in_one():
    model = nn.Sequential(nn.TransformerEncoderLayer(3, 1, 4)).eval()
    traced = crossfx.trace(model, X, intercept=[nn.MultiheadAttention])
    assert [node.target for node in intercepted(traced)] == ["0.self_attn"]
    assert_runs_like(traced.module(), model, X)


def test_symbolic_shape_of_a_function_that_cannot_be_traced():
    spec = crossfx.TensorSpec(("rows", "columns"))
    traced = crossfx.trace(lambda x: doubled(x), spec, intercept=[doubled])
    assert str(intercepted(traced)[0].spec) == "float32[rows, 2 * columns]"


def test_write_by_an_intercepted_layer_reaches_its_aliases():
    relu = nn.ReLU(inplace=True)

    def model(x):
        y = x * 2
        relu(y[0])
        return y

    assert opaque_names(crossfx.trace(model, X, intercept=[nn.ReLU])) == ["ReLU"]


def test_hidden_write_by_an_intercepted_function_is_refused():
    def clear(x):
        x.zero_()
        return x + 1

    traced = crossfx.trace(lambda x: clear(x) + x, X, intercept=[clear])
    with pytest.raises(crossfx.CrossfxError, match="writes to an argument"):
        _ = traced.canonical


def test_attribute_set_on_an_intercepted_layer_is_refused():
    layer = nn.Softmax(0)
    with pytest.raises(crossfx.CrossfxError, match="sets dim on the intercepted layer"):
        crossfx.trace(lambda x: setattr(layer, "dim", 1) or layer(x), X, intercept=[nn.Softmax])


def test_fx_leaf_that_cannot_be_traced_counts_as_intercepted():
    class Tracer(fx.Tracer):
        def is_leaf_module(self, module, path):
            return True

    model = nn.Sequential(Positives())
    traced = crossfx.trace(fx.GraphModule(model, Tracer().trace(model)), X)
    assert opaque_names(traced) == ["Positives"]
