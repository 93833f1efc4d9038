"""Views, pointwise work and reductions in every layout, against eager Torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st

import crossfx
from tests.cpu.support import (
    assert_compiles_right,
    assert_right_at_all_sizes,
    few_examples,
    noise,
)

# Each takes a tensor of four axes and one of the axes, and returns a tensor of four axes.
STEPS = {
    "transpose": lambda x, axis: x.transpose(axis, (axis + 1) % 4),
    "channels last": lambda x, axis: x.movedim(axis, -1),
    "merge": lambda x, axis: x.flatten(axis % 3, axis % 3 + 1).unsqueeze(axis),
    "reshape": lambda x, axis: x.reshape(x.shape[::-1]),
    "slice": lambda x, axis: x[(slice(None),) * axis + (slice(x.shape[axis] // 3, None, 2),)],
    "flip": lambda x, axis: x.flip(axis),
    "expand": lambda x, axis: x.narrow(axis, 0, 1).expand_as(x) * 0.5 + x,
    "concat": lambda x, axis: torch.cat([x.relu(), x, x.narrow(axis, 0, 1)], axis),
    "pad": lambda x, axis: F.pad(x * 2, [0, 0] * (3 - axis) + [1, 2], value=0.5),
    "take": lambda x, axis: x.index_select(axis, torch.arange(9) % x.shape[axis]) + 1,
    "mask": lambda x, axis: torch.where((x > 0.3) & ~(x.flip(axis) > 1), x, -x.flip(axis)),
    "softmax": lambda x, axis: x.softmax(axis),
    "sum": lambda x, axis: x - (x * x).mean((axis, (axis + 2) % 4), keepdim=True),
    "max": lambda x, axis: x.amax(axis).unsqueeze(0),
    "max pool": lambda x, axis: F.max_pool2d(x, 3, 1 + axis % 2, 1, ceil_mode=axis > 1),
    "average pool": lambda x, axis: F.avg_pool2d(x, 3, 2, 1, count_include_pad=axis > 1),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "linear": lambda x, axis: x @ x.mT * 0.1,
}
PROGRAMS = st.lists(st.tuples(st.sampled_from([*STEPS]), st.integers(0, 3)), min_size=3, max_size=6)
SHAPES = st.permutations([2, 5, 12, 37]) | st.permutations([1, 3, 8, 130])


def run(program, x):
    for name, axis in program:
        x = STEPS[name](x, axis)
    return x


@few_examples
@given(PROGRAMS, SHAPES)
def test_programs(program, shape):
    assert_compiles_right(lambda x: run(program, x), noise(*shape))


@pytest.mark.parametrize(
    "names",
    [
        ("channels last", "max pool", "mask", "concat", "sum"),
        ("flip", "pad", "merge", "softmax", "transpose", "expand", "max"),
    ],
)
def test_programs_on_symbolic_sizes(names):
    program = [(name, 1) for name in names]
    shapes = (2, 9, 6, 7), (1, 1, 1, 1), (3, 40, 2, 33)
    assert_right_at_all_sizes(lambda x: run(program, x), dict(enumerate("nchw")), *shapes)


def test_reductions_keep_nan_and_infinity_in_any_lane():
    x = noise(40, 37)
    x[range(37), range(37)] = torch.nan
    x[37], x[38, 36] = -torch.inf, torch.inf

    def model(x):
        pooled = F.max_pool2d(x.unflatten(0, (5, 8)).permute(2, 0, 1), 3, 1, 1)
        return x.amax(1), x.amin(0), x.sum(1), x.softmax(1), pooled

    assert_compiles_right(model, x)


def test_long_sums_keep_their_digits():
    x = torch.full((2**18, 8), 0.1)
    assert_compiles_right(lambda x: (x.sum(), x.sum(0)), x)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integers_wrap_around(dtype):
    top = torch.iinfo(dtype).max
    x = torch.arange(41).to(dtype)
    assert_compiles_right(lambda x: (x * top > 0, x + top > x, x + -1, (x // 3).max()), x)


def test_a_concat_of_many_pieces():
    assert_compiles_right(lambda x: torch.stack([x * i for i in range(20)], 1), noise(3, 9))


LOGISTIC = [torch.sigmoid, F.silu]


@pytest.mark.parametrize(
    "function", [torch.exp, torch.expm1, torch.log, torch.log1p, torch.tanh, torch.erf, *LOGISTIC]
)
def test_vector_math_is_within_a_few_units_of_the_last_place(function):
    sizes = torch.cat([torch.logspace(-44, 2.1, 20000), torch.linspace(0, 110, 50001)])
    sizes = torch.cat([sizes, torch.tensor([1, 3e38, torch.inf, torch.nan])])
    x = torch.cat([sizes, -sizes])
    actual = crossfx.compile(crossfx.trace(function, x))(x)
    # The sigmoid reaches 0 where its subnormal values would begin.
    least = 1e-36 if function in LOGISTIC else 3e-45
    np.testing.assert_allclose(actual, function(x.double()).float(), rtol=6e-7, atol=least)
    if function in (torch.tanh, torch.erf):
        assert (actual[x.abs() > 10].abs() == 1).all()


def test_a_large_tensor_is_padded_unevenly():
    assert_compiles_right(lambda x: F.pad(x, (3, 0, 1, 2), value=7.0), noise(2, 300, 301))
