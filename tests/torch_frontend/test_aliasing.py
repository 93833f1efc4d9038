"""Random programs of views, copies and writes must leave every tensor as Torch leaves it."""

import torch
from hypothesis import given, settings, strategies as st

from tests.support.oracle import assert_matches_eager


def along(x, n):
    return n % max(x.ndim, 1)


def assign_row(x, n):
    x[..., n % x.shape[-1]] = n


def assign_by_mask(x, n):
    x[x > n] = -1


def assign_by_index(x, n):
    x[[0, -1]] = n


# Some of these alias and some copy, and for some that depends on the strides.
DERIVATIONS = [
    lambda x, n: x.transpose(0, along(x, n)),
    lambda x, n: x.narrow(along(x, n), x.shape[along(x, n)] // 2, 1),
    lambda x, n: x[n % 2 :: 2] if len(x) > 1 else x,
    lambda x, n: x.select(along(x, n), -1) if x.ndim > 1 else x[None],
    lambda x, n: x.reshape(-1),
    lambda x, n: x.reshape(-1, x.shape[0]),
    lambda x, n: x.flatten(along(x, n)),
    lambda x, n: x.contiguous(),
    lambda x, n: x.chunk(2, along(x, n))[-1],
    lambda x, n: x.diagonal() if x.ndim > 1 else x.unsqueeze(1),
    lambda x, n: x.unfold(0, 1, 2),
    lambda x, n: x.detach().float(),
    lambda x, n: x.flip(0),
    lambda x, n: x[[0]],
    lambda x, n: x + n,
    lambda x, n: torch.nn.functional.dropout(x, training=False),
]
WRITES = [
    lambda x, n: x.add_(n),
    lambda x, n: x.mul_(x.flip(0).sign()),
    lambda x, n: x.fill_(n),
    lambda x, n: x.relu_(),
    lambda x, n: x.copy_(x.sum(0)),
    lambda x, n: torch.neg(x.flip(-1), out=x),
    assign_row,
    assign_by_mask,
    assign_by_index,
]
STEPS = st.tuples(
    st.sampled_from(range(len(DERIVATIONS + WRITES))), st.integers(0, 4), st.integers(0, 5)
)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=4, max_size=12))
def test_random_program(steps):
    def program(x):
        tensors = [x, x * 2]
        for action, age, n in steps:
            result = (DERIVATIONS + WRITES)[action](tensors[-1 - age % len(tensors)], n)
            if action < len(DERIVATIONS):
                tensors.append(result)
        return tensors

    assert_matches_eager(program, torch.arange(-9.0, 15).view(2, 3, 4), route="reference")
