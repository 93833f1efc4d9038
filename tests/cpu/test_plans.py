"""What a model becomes: how many kernels, how much shared code, and for which processors."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from tvm.target import Target

import crossfx
from crossfx.backends.relax.cpu.processor import Processor
from tests.cpu.support import assert_compiles_right, kernel_names, kernels_of, noise
from tests.support.oracle import assert_runs_like, randomise_weights


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.norm = nn.Conv2d(16, 48, 1), nn.BatchNorm2d(48)
        self.spatial, self.narrow = nn.Conv2d(48, 48, 3, 1, 1, groups=48), nn.Conv2d(48, 16, 1)

    def forward(self, x):
        x = x.permute(0, 3, 1, 2)
        y = F.silu(self.spatial(self.norm(self.widen(x)).relu()))
        return (self.narrow(y) + x).permute(0, 2, 3, 1)


def test_norms_activations_residuals_and_layout_cost_no_kernel():
    model, x = randomise_weights(Residual()), noise(1, 9, 9, 16)
    assert kernel_names(model, x) == ["product", "depthwise", "product"]
    assert_compiles_right(model, x)


def test_a_kernel_names_every_layer_in_it():
    first, *_ = kernels_of(Residual().eval(), noise(1, 9, 9, 16))
    paths = [origin.module_path for origin in first.origins]
    assert paths[0] == "widen"
    assert "norm" in paths


def test_symbolic_sizes_get_the_same_kinds_of_kernel():
    model, x = Residual().eval(), noise(2, 9, 9, 16)
    dynamic = {0: {0: "batch", 1: "height", 2: "width"}}
    assert kernel_names(model, x, dynamic=dynamic) == kernel_names(model, x)


def test_layers_of_other_sizes_share_their_code():
    widths = [128, 256, 192, 320, 128]
    model = nn.Sequential(*map(nn.Linear, widths, widths[1:])).eval()
    kernels = kernels_of(model, noise(96, 128))
    assert len(kernels) == 4
    assert len({node.kwargs["template"] for node in kernels}) == 1


def test_a_chain_longer_than_the_recursion_limit():
    def model(x):
        for _ in range(700):
            x = x * 0.999 + 0.001
        return x

    assert_compiles_right(model, noise(9))


@pytest.mark.parametrize(
    ("target", "vector_bytes"),
    [
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "x86-64-v2"}, 16),
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}, 32),
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "skylake-avx512"}, 64),
        ({"mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"}, 16),
    ],
)
def test_it_compiles_for_other_processors(target, vector_bytes):
    target = Target({"kind": "llvm", **target})
    assert Processor.of(target).vector_bytes == vector_bytes
    crossfx.compile(crossfx.trace(Residual().eval(), torch.ones(1, 9, 9, 16)), target=target)


@pytest.mark.parametrize(
    ("dynamic", "checkpoint"),
    [(None, torch.float32), (None, torch.float16), ({0: {1: "length"}}, torch.bfloat16)],
)
def test_a_tied_table_is_stored_once_and_as_narrow_as_is_exact(dynamic, checkpoint, tmp_path):
    table = torch.randn(4099, 64).to(checkpoint).float()

    def model(tokens):
        return torch.nn.functional.embedding(tokens, table).tanh() @ table.T

    tokens = torch.tensor([[0, 15, 16, 4080, 4095, 4096, 4098]])
    compiled = crossfx.compile(crossfx.trace(model, torch.ones_like(tokens), dynamic=dynamic))
    assert_runs_like(compiled, model, tokens)
    compiled.export(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.3 * table.to(checkpoint).nbytes
