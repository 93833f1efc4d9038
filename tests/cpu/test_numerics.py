"""Where a fast kernel could round otherwise than eager does, by more than it may."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import crossfx
from tests.support.oracle import assert_matches_eager


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [1, 67])
def test_products_are_rounded_before_they_cancel(length, dtype):
    def model(x, y):
        return x * x - y * y, x * y + -(y * x), (x * x)[:, None].sum(1) - y**2

    x = torch.rand(length, dtype=dtype)
    for result in crossfx.compile(crossfx.trace(model, (x, x + 1)))(x, x.clone()):
        assert not result.any()


@pytest.mark.parametrize("dynamic", [None, {0: {1: "depth"}, 1: {0: "depth"}}])
def test_a_long_product_keeps_its_small_terms(dynamic):
    x, y = torch.rand(2, 2**21 + 5), torch.rand(2**21 + 5, 3)
    result = crossfx.compile(crossfx.trace(torch.matmul, (x, y), dynamic=dynamic))(x, y)
    np.testing.assert_allclose(result, x.double() @ y.double(), rtol=1e-5)


def test_a_deep_convolution_is_summed_in_runs():
    weight = torch.randn(5, 1100, 3, 3)
    assert_matches_eager(lambda x: functional.conv2d(x, weight), torch.randn(1, 1100, 4, 5))


def test_no_input_leaks_through_a_masked_tap():
    weight = torch.rand(16, 16, 3, 3)
    weight[:, :, 2] = 0
    x = torch.zeros(1, 16, 14, 14)
    x[0, :, 7, 7] = 1e9
    compiled = crossfx.compile(crossfx.trace(lambda x: functional.conv2d(x, weight), x))
    assert torch.equal(compiled(x) != 0, functional.conv2d(x, weight) != 0)
