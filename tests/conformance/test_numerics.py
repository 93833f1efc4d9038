"""Results that differ from eager's only at special values."""

import numpy as np
import pytest

import crossfx
from tests.support.oracle import assert_matches_eager, assert_runs_like, runner


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_a_power_of_its_base_is_whole(kit, dtype):
    def model(twos, tens):
        return [kit.cast(f(y), "int64") for y in (twos.log2(), tens.log10()) for f in rounding]

    rounding = kit.lib.floor, kit.lib.ceil
    powers = 2.0 ** np.arange(-40, 41), 10.0 ** np.arange(11)
    assert_matches_eager(model, *(kit.tensor(x.astype(dtype)) for x in powers))


def test_the_logarithm_of_a_softmax_that_underflows(kit):
    assert_matches_eager(lambda x: kit.F.softmax(x, -1).log(), kit.of(0.0, -1e9, 1.0))


@pytest.mark.parametrize("route", ["reference", "compiled"])
def test_a_running_total_does_not_lose_small_terms(route):
    import torch

    def model(x, y):
        return x.cumsum(0)[-1], y.cumprod(0)[-1]

    terms = torch.tensor([1e8, 1, 1, 1, -1e8]), torch.tensor([1e-30, 1e-30, 1e30, 1e30])
    assert_matches_eager(model, *terms, route=route)


def test_a_batch_norm_on_its_own_statistics_updates_those_that_it_is_given(kit):
    def model(x, mean, variance):
        return kit.F.batch_norm(x, mean, variance, mean + 1, variance * 2, True, 0.3)

    assert_matches_eager(model, kit.randn(4, 3, 5), kit.randn(3), kit.randn(3).abs())


def test_a_layer_that_never_reads_its_running_statistics(kit):
    layer = (
        kit.nn.BatchNorm2d(3, track_running_stats=False)
        if kit.name == "torch"
        else kit.nn.BatchNorm2D(3, use_global_stats=False)
    )
    model = kit.nn.Sequential(layer)
    model.eval()
    traced = crossfx.trace(model, kit.randn(4, 3, 2, 2), dynamic={0: {0: "batch"}})
    assert_runs_like(runner(traced), model, kit.randn(7, 3, 2, 2) + 2)


@pytest.mark.parametrize("route", ["reference", "compiled"])
def test_a_constant_row_is_normalised_to_zero(route):
    import torch

    def model(x):
        functional = torch.nn.functional
        return functional.layer_norm(x, (768,), eps=1e-12), functional.group_norm(x[:, None], 1)

    x = torch.tensor([[0.3], [1000.1]]).repeat(1, 768)
    for result in runner(crossfx.trace(model, x), route)(x):
        assert result.abs().max() < 1e-3


def test_a_short_permutation_leaves_the_last_axes():
    import paddle

    def model(x):
        return x.transpose([1, 0]).reshape([6, -1])

    x = paddle.randn([2, 3, 4, 5])
    assert_runs_like(runner(crossfx.trace(model, x), "reference"), model, x + 1)


def test_a_factory_takes_its_dtype_from_out():
    import torch

    def model(x):
        torch.arange(1, 7, 2, out=x[0])
        torch.full((3,), 2.5, out=x[1])
        return x + torch.eye(3, out=x.new_empty(0)), torch.ones(2, out=torch.empty(2).long())

    x = torch.randn(3, 3)
    assert_runs_like(runner(crossfx.trace(model, x.clone()), "reference"), model, x + 1)
