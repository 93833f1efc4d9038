"""Both sorting kernels against eager Torch, ties and special values included."""

import pytest
import torch

import crossfx
from tests.cpu.support import kernel_names, noise
from tests.support.oracle import assert_runs_like


def with_ties(shape, dtype):
    x = (noise(*shape) * 20).round()
    if not dtype.is_floating_point:
        return x.long().to(dtype) * (2**40 + 1 if dtype is torch.int64 else 1)
    special = torch.tensor([-0.0, 0.0, torch.nan, torch.inf, -torch.inf, 1e-40, torch.nan])
    x.view(-1)[:7] = special[: x.numel()]
    return (x / 7).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.uint8], ids=str)
def test_a_sort_is_stable_at_every_length(dtype):
    def model(x):
        rising, falling = (x.argsort(dim=1, descending=d, stable=True) for d in (False, True))
        return rising[:, :1], falling, x.argsort(dim=2, stable=True)

    example, dynamic = with_ties((2, 9, 3), dtype), {0: {1: "length"}}
    assert kernel_names(model, example, dynamic=dynamic).count("sort") == 3
    compiled = crossfx.compile(crossfx.trace(model, example, dynamic=dynamic))
    for length in (1, 2, 65, 3001):
        assert_runs_like(compiled, model, with_ties((2, length, 3), dtype))


@pytest.mark.parametrize("k", [1, 64, 65])
def test_the_best_few(k):
    def model(x):
        return (*x.topk(k), *x.topk(k, largest=False))

    x = torch.stack([noise(300), torch.arange(300.0), -torch.arange(300.0)])
    assert_runs_like(crossfx.compile(crossfx.trace(model, torch.ones_like(x))), model, x)
