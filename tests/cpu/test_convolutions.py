"""Every schedule for convolution, at sizes that leave remainders, against eager Torch."""

import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st
from torch import nn

from crossfx.backends.relax.cpu.processor import Processor
from tests.cpu.support import (
    assert_compiles_right,
    assert_right_at_all_sizes,
    few_examples,
    kernel_names,
    kernels_of,
    noise,
)
from tests.support.oracle import randomise_weights

CHANNELS = st.sampled_from([1, 2, 3, 5, 8, 13, 17, 24, 40])


def per_axis(draw, rank, low, high):
    return [draw(st.integers(low, high)) for _ in range(rank)]


@st.composite
def convolutions(draw, transposed=False):
    rank, groups = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 5, 12, 19]))
    is_depthwise = groups > 2 and draw(st.booleans())
    depth, width = (1, 1) if is_depthwise else (draw(CHANNELS), draw(CHANNELS))
    kernel, stride = per_axis(draw, rank, 1, 6 - rank), per_axis(draw, rank, 1, 3)
    dilation = per_axis(draw, rank, 1, 2) if draw(st.booleans()) else [1] * rank
    options = {"stride": stride, "padding": per_axis(draw, rank, 0, 2), "dilation": dilation}
    if transposed:
        options["output_padding"] = [draw(st.integers(0, step - 1)) for step in stride]
    plane = [
        5 if transposed else (size - 1) * gap + draw(st.integers(1, 30 // rank))
        for size, gap in zip(kernel, dilation, strict=True)
    ]
    function = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    filters = (groups * depth, width) if transposed else (groups * width, depth)
    weight, bias = noise(*filters, *kernel), noise(groups * width)
    x = noise(draw(st.integers(1, 2)), groups * depth, *plane)
    if draw(st.booleans()):
        return lambda x, w: function(x, w, groups=groups, **options), x, weight
    return lambda x: function(x, weight, bias, groups=groups, **options).relu(), x


@few_examples
@given(convolutions())
def test_convolution(case):
    assert_compiles_right(*case)


@few_examples
@given(convolutions(transposed=True))
def test_transposed_convolution(case):
    assert_compiles_right(*case)


@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "options"),
    [
        ((2, 17, 11, 13), 20, (3, 3), {"padding": 1}),
        ((1, 16, 14, 16), 280, (3, 3), {}),
        ((33, 24, 2, 2), 16, (3, 3), {"padding": (1, 2)}),
        ((1, 16, 17, 23), 16, (3, 3), {"padding": 3, "dilation": (3, 2)}),
        ((2, 18, 5, 8, 9), 19, (3, 3, 3), {"padding": 1, "stride": (2, 1, 1)}),
        ((1, 16, 8, 9, 5), 16, (3, 3, 2), {"padding": (1, 0, 2), "dilation": (1, 1, 2)}),
        ((1, 65, 7, 3, 4), 66, (3, 1, 1), {"padding": (2, 0, 0)}),
        ((2, 64, 61), 70, (3,), {"padding": 4, "dilation": 4}),
    ],
)
def test_winograd(shape, filters, kernel, options):
    weight, x = noise(filters, shape[1], *kernel), noise(*shape)
    convolve = functools.partial(getattr(F, f"conv{len(kernel)}d"), weight=weight, **options)
    residual = convolve(x).flip(1)
    x.view(-1)[[3, 500]], x.view(-1)[-7] = torch.inf, torch.nan

    def model(x, residual):
        return (convolve(x) + residual).clamp(max=20)

    assert "winograd" in kernel_names(model, x, residual)
    assert_compiles_right(model, x, residual)


@pytest.mark.parametrize("groups", [1, 8])
def test_taps_that_read_only_padding_are_not_stored(groups):
    layer = nn.Conv2d(8, 16, (3, 7), (1, 2), (6, 3), (6, 1), groups).eval()
    (kernel,) = kernels_of(lambda x: layer(x.permute(0, 3, 1, 2)).movedim(1, 3), noise(1, 5, 1, 8))
    assert max(used.spec.size for used in kernel.args) <= 8 * 16
    for plane in [(5, 1), (7, 2), (1, 3)]:
        assert_compiles_right(layer, noise(2, 8, *plane))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_large_dilation_is_taken_tap_by_tap(stride):
    layer, x = nn.Conv2d(128, 9, 3, stride, (7, 5), (7, 6)).eval(), noise(2, 128, 9, 11)
    assert kernel_names(layer, x).count("product") == 9
    assert_compiles_right(layer, x)


@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (16, 1)])
def test_infinities_and_nans_reach_just_the_outputs_that_read_them(groups, stride):
    weight, x = noise(16, 16 // groups, 3, 3), noise(1, 16, 12, 12)
    weight[0, 0, 1, 1] = 0
    x[0, 0, 0, 0] = x[0, 0, 6, 5] = torch.inf
    x[0, 3, 6, 7], x[0, 5, 11, 2] = -torch.inf, torch.nan
    assert_compiles_right(lambda x: F.conv2d(x, weight, None, stride, 1, groups=groups), x)


def network():
    return randomise_weights(
        nn.Sequential(
            *(nn.Conv2d(3, 66, 3, 2, 1), nn.BatchNorm2d(66), nn.Hardswish()),
            *(nn.Conv2d(66, 66, 5, 1, 2, groups=66), nn.MaxPool2d(3, 2, 1)),
            *(nn.Conv2d(66, 70, 3, 1, 1), nn.GroupNorm(7, 70), nn.SiLU()),
            *(nn.ConvTranspose2d(70, 5, 3, 2, 1), nn.Upsample(scale_factor=1.5, mode="bilinear")),
        )
    )


def test_one_compile_serves_every_image():
    axes = {0: "batch", 2: "height", 3: "width"}
    assert_right_at_all_sizes(network(), axes, (2, 3, 20, 21), (1, 3, 1, 1), (3, 3, 7, 90))


@pytest.fixture(params=[Processor(64, 32), Processor(32, 16), Processor(16, 32)], ids=str)
def any_processor(request, monkeypatch):
    """LLVM splits or widens vectors, so the schedules for AVX-512, AVX2 and NEON run anywhere."""
    monkeypatch.setattr(Processor, "of", lambda target: request.param)
    return request.param


def test_the_schedules_of_other_processors(any_processor):
    assert_compiles_right(network(), noise(2, 3, 21, 23))


@pytest.mark.parametrize("kernel", [1, 3])
def test_filters_that_end_within_a_tile(any_processor, kernel):
    filters = 3 * any_processor.lanes("float32") - 3 if any_processor.vector_bytes > 16 else 19
    layer, x = nn.Conv2d(16, filters, kernel).eval(), noise(1, 16, 34, 34)
    x[0, 2, 5, 5] = torch.inf
    tiled = [getattr(call.kwargs["template"], "tile", None) for call in kernels_of(layer, x)]
    assert any(tile and tile.columns > filters for tile in tiled)
    assert_compiles_right(layer, x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_other_floats(dtype):
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3, groups=16)).to(dtype).eval()
    assert_compiles_right(model, noise(1, 16, 14, 14).to(dtype))
