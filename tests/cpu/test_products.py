"""Matrix products, packed ahead of time and not, against eager Torch."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st

from tests.cpu.support import (
    assert_compiles_right,
    assert_right_at_all_sizes,
    few_examples,
    noise,
)

SIZES = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 24, 49, 70, 263])
BATCHES = st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 3), (2, 3))])
FLAG = st.booleans()


@few_examples
@given(BATCHES, SIZES, SIZES, SIZES, FLAG, FLAG, FLAG)
def test_matmul(batches, rows, depth, columns, is_constant, turn_left, turn_right):
    left = noise(*batches[0], *[rows, depth][:: -1 if turn_left else 1])
    right = noise(*batches[1], *[depth, columns][:: -1 if turn_right else 1])
    shift = noise(rows, 1)

    def model(x, y=right):
        return F.gelu((x.mT if turn_left else x) @ (y.mT if turn_right else y) + shift)

    assert_compiles_right(model, *([left] if is_constant else [left, right]))


def test_an_epilogue_may_change_the_dtype_and_use_any_op():
    weight = noise(19, 8).round()
    assert_compiles_right(lambda x: torch.atan(F.linear(x, weight)) > 0.1, noise(7, 8).round())


def test_a_long_streamed_product():
    weight = noise(40, 12)
    assert_compiles_right(lambda x: F.linear(x, weight) * x[:, :1], noise(1003, 12))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1024, 70), (263, 1301, 21), (7, 2049, 3)]
)
def test_a_deep_product(rows, depth, columns):
    weight = noise(columns, depth) / depth**0.5

    def model(x, y):
        return F.linear(x, weight).relu(), x @ y

    assert_compiles_right(model, noise(rows, depth), weight.T.flip(0))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_at_any_length(causal):
    def model(x):
        q, k, v = x.unflatten(2, (3, 2, 12)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)

    assert_right_at_all_sizes(model, {0: "batch", 1: "length"}, (2, 5, 72), (1, 1, 72), (3, 37, 72))


def test_a_depth_that_is_zero_at_run_time():
    def model(x):
        return x[:, 1:] @ x[:, 1:].T

    assert_right_at_all_sizes(model, {1: "depth"}, (20, 4), (20, 1), (20, 2), (20, 259))
