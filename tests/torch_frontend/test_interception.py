import pytest
import torch
from torch import fx, nn

import crossfx
from crossfx.ir.canonical.graph import Opaque

X = torch.tensor([[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]])


class Positives(nn.Module):
    """Cannot be traced, and changes its own state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return {"kept": torch.from_numpy(x.detach().numpy()[x > 0]).double()}


def opaque_names(traced):
    return [node.target.name for node in traced.canonical.nodes if isinstance(node.target, Opaque)]


def test_write_by_an_intercepted_layer_reaches_its_aliases():
    relu = nn.ReLU(inplace=True)

    def model(x):
        y = x * 2
        relu(y[0])
        return y

    assert opaque_names(crossfx.trace(model, X, intercept=[nn.ReLU])) == ["ReLU"]


def test_fx_leaf_that_cannot_be_traced_counts_as_intercepted():
    class Tracer(fx.Tracer):
        def is_leaf_module(self, module, path):
            return True

    model = nn.Sequential(Positives())
    traced = crossfx.trace(fx.GraphModule(model, Tracer().trace(model)), X)
    assert opaque_names(traced) == ["Positives"]


@pytest.mark.parametrize("with_inputs", [False, True])
@pytest.mark.parametrize(
    ("function", "model"),
    [
        (torch.reshape, lambda x: x.reshape(3, 2)),
        (torch.permute, lambda x: x.permute((1, 0))),
        (torch.where, lambda x: x.where(x > 0, -x)),
        (torch.where, lambda x: x.where(condition=x > 0, other=-x)),
        (torch.split, lambda x: x.split(split_size=1, dim=1)[1]),
        (torch.norm, lambda x: x.norm(dim=1)),
    ],
)
def test_a_method_is_intercepted_with_its_functions_arguments(function, model, with_inputs):
    x = torch.randn(2, 3)
    traced = crossfx.trace(model, x if with_inputs else None, intercept=[function])
    assert [node.target for node in traced.graph.nodes if node.intercepted] == [function]
    torch.testing.assert_close(traced.module()(x), model(x))
