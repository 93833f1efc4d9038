"""Blocks under no_grad or autocast, and branches on data."""

import pytest
import torch
from torch import cond, nn

import crossfx
from crossfx.ir.written.regions import Region
from tests.conformance.models import gradients
from tests.support.kits import TORCH
from tests.support.oracle import assert_faithful, assert_runs_like, assert_same, runner

X = torch.randn(2, 4)


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            frozen, scale = self.first(x), x.sum()
            with torch.enable_grad():
                live = self.first(frozen)
        with torch.autocast("cpu", torch.bfloat16):
            low = torch.einsum("ij,kj->ij", self.second(live), x)
            with torch.autocast("cpu", enabled=False):
                high = self.second(x)
        with torch.set_grad_enabled(False):
            scale.mul_(2)
        return low * scale + high + x


def regions(graph):
    return [
        (node.target.name, regions(node.kwargs["body"]))
        for node in graph.nodes
        if isinstance(node.target, Region)
    ]


NESTING = [("no_grad", [("enable_grad", [])]), ("autocast", [("autocast", [])]), ("no_grad", [])]


@pytest.mark.parametrize("inputs", [None, X])
def test_blocks_nest_and_keep_their_nodes(inputs):
    with torch.no_grad():
        traced = crossfx.trace(Blocks(), inputs)
    assert regions(traced.graph) == NESTING
    inner = next(node for node in traced.graph.walk() if node.name == "first_1")
    assert (inner.module_path, inner.source.text) == ("first", "live = self.first(frozen)")
    assert regions(crossfx.trace(traced.module(), inputs).graph) == NESTING


def test_module_honours_gradients_and_dtypes():
    model = Blocks()
    assert_same(gradients(TORCH, crossfx.trace(model, X).module(), X), gradients(TORCH, model, X))


def test_autocast_becomes_casts():
    layer = nn.Linear(4, 4)

    @torch.autocast("cpu", torch.bfloat16)
    def model(x):
        return layer(x), torch.einsum("ij,kj", x, x), torch.cdist(x, x + 1), x.softmax(0)

    traced = assert_faithful(model, X)
    assert [spec.dtype for spec in traced.graph.output_node.spec] == [
        *["bfloat16"] * 2,
        *["float32"] * 2,
    ]


def test_exported_program_with_blocks():
    model = Blocks()
    traced = crossfx.trace(torch.export.export(model, (X,)))
    assert {"no_grad", "autocast"} <= {name for name, _ in regions(traced.graph)}
    assert_runs_like(traced.module(), model, torch.randn(2, 4))
    expected = model(X).detach()
    assert (runner(traced, "reference")(X) - expected).abs().max() < 0.02 * expected.abs().max()


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        shift = x.mean()

        def then(x):
            return self.layer(x), torch.cond(shift > 2, torch.sin, torch.cos, (x,))

        first, second = cond(shift > 0, then, lambda x: (x * shift, x - 1), (x,))
        return first + second

    def eager(self, x):
        if x.mean() > 0:
            return self.layer(x) + (x.sin() if x.mean() > 2 else x.cos())
        return x * x.mean() + (x - 1)


@pytest.mark.parametrize("export", [False, True])
def test_cond_with_operands_keeps_both_arms(export):
    model = Gate()
    traced = crossfx.trace(torch.export.export(model, (X,)) if export else model, X)
    assert [str(node.target) for node in traced.canonical.nodes].count("cond") == 1
    module = traced.module()
    for run in (module, runner(traced, "reference"), runner(crossfx.trace(module, X), "reference")):
        for shift in (-5, 1, 5):
            assert_runs_like(run, model.eager, X - X.mean() + shift)
