"""Views and in-place writes follow eager Paddle, which shares memory in its own way."""

import paddle
import pytest
from hypothesis import given, settings, strategies as st

import crossfx
from tests.paddle_frontend.tensors import ints, rand
from tests.support.oracle import assert_matches_eager, runner

# Each takes a tensor with at least one dimension. Some share memory, and some copy.
DERIVATIONS = {
    "x[0]": lambda x: x[0] if x.ndim > 1 else x[:1],
    "x[1:]": lambda x: x[len(x) // 2 :],
    "x[..., ::2]": lambda x: x[..., ::2],
    "x[::-1]": lambda x: x[::-1],
    "x[None]": lambda x: x[None],
    "x[[0]]": lambda x: x[[0]],
    "T": lambda x: x.T,
    "moveaxis": lambda x: x.moveaxis(0, -1),
    "reshape": lambda x: x.reshape([-1, len(x)]),
    "flatten": lambda x: x.flatten(),
    "unsqueeze": lambda x: x.unsqueeze(-1),
    "unbind": lambda x: x.unsqueeze(-1).unbind()[-1],
    "split": lambda x: x.split(1)[0],
    "expand": lambda x: x.expand(x.shape),
    "detach": lambda x: x.detach(),
    "astype": lambda x: x.astype(x.dtype),
    "cast": lambda x: x.cast(x.dtype),
    "clone": lambda x: x.clone(),
    "contiguous": lambda x: x.contiguous(),
    "x + 0": lambda x: x + 0,
}
WRITES = {
    "add_": lambda x, n: x.add_(paddle.full([], n)),
    "scale_": lambda x, n: x.scale_(n),
    "fill_": lambda x, n: x.fill_(n),
    "clip_": lambda x, n: x.clip_(-n, n / 8),
    "x[0] = n": lambda x, n: x.__setitem__(0, n),
    "x[...] = x * n": lambda x, n: x.__setitem__(..., x * n),
    "x[[-1]] = n": lambda x, n: x.contiguous().__setitem__([-1], n),
    "x[x > 0] = n": lambda x, n: x.__setitem__(x > 0, n),
    "assign": lambda x, n: paddle.assign(x + n, x),
    "where_": lambda x, n: paddle.where_(x > 0, x, paddle.full_like(x, n)),
    "copy_": lambda x, n: x.copy_(x - n),
}
STEPS = st.tuples(st.sampled_from([*DERIVATIONS, *WRITES]), st.integers(0, 2))


@settings(max_examples=150)
@given(st.lists(STEPS, min_size=4, max_size=10))
def test_random_programs_of_views_and_writes(steps):
    def program(x):
        tensors = [x]
        for number, (name, back) in enumerate(steps, start=2):
            subject = tensors[max(len(tensors) - 1 - back, 0)]
            if name in WRITES:
                WRITES[name](subject, float(number))
            else:
                tensors.append(DERIVATIONS[name](subject))
        return tensors

    try:
        assert_matches_eager(program, rand(2, 3, 4), route="reference")
    except crossfx.CrossfxError as error:
        # What contiguous() does to a view with an axis of size 1 is not known.
        assert "may or may not be a view" in str(error)
        assert any(name in ("contiguous", "x[[-1]] = n") for name, _ in steps)


def returns_what_was_written(x):
    y = x * 2
    y.add_(x)
    return y


def writes_through_two_indexings(x):
    y = x.clone()
    y[0][1] = 9
    return y


def plus_equals_rebinds(x):
    y = z = x.clone()
    y += 1
    return y, z


def writes_through_a_view_of_a_literal(x):
    y = paddle.to_tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    before = x + y
    y.T[1] = x[:, 0]
    return before, y


def reshapes_in_place(x):
    y = x * 1
    row = y[0]
    y.reshape_([3, 2])
    y[0] = 5
    return y, row


def writes_to_out(x):
    y = paddle.zeros([2, 3])
    paddle.add(x, x, out=y)
    return y


def changes_dtype_in_place(x):
    y = x.clone()
    y.greater_than_(x.T.reshape([2, 3]))
    return y


def writes_through_a_diagonal(x):
    x.diagonal().fill_(3)
    x[1] = x[0]


def contiguous_moves_the_view_itself(x):
    y = x.T
    y.contiguous()
    y.fill_(1)


def a_detached_tensor_moves_with_its_source(x):
    y = x.T
    twin = y.detach()
    y.contiguous().fill_(1)
    y.reshape_([6])
    return twin


@pytest.mark.parametrize(
    "program",
    [
        a_detached_tensor_moves_with_its_source,
        contiguous_moves_the_view_itself,
        returns_what_was_written,
        writes_through_two_indexings,
        plus_equals_rebinds,
        writes_through_a_view_of_a_literal,
        reshapes_in_place,
        writes_to_out,
        changes_dtype_in_place,
        writes_through_a_diagonal,
    ],
)
def test_writes(program):
    traced = assert_matches_eager(program, rand(2, 3), route="reference")
    assert not traced.graph.eliminate_dead_code() or program is plus_equals_rebinds


def test_a_0d_index_gives_a_view():
    def program(x, index):
        x[index].fill_(1)

    assert_matches_eager(program, rand(3, 2), ints(low=-1, high=0), route="compiled")


@pytest.mark.parametrize("view", ["T", "x[..., ::2]", "x[::-1]"])
def test_an_indexed_write_that_would_corrupt_eager_memory_is_refused(view):
    traced = crossfx.trace(lambda x: DERIVATIONS[view](x).__setitem__([1], 0), rand(2, 3, 4))
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)wrong memory.*\.contiguous\(\)"):
        _ = traced.canonical


def test_a_write_that_overlaps_its_operand_is_refused():
    with pytest.raises(crossfx.CrossfxError, match="overlapping"):
        _ = crossfx.trace(lambda x: x[1:].add_(x[:-1]), rand(4)).canonical


def test_a_write_to_what_is_a_view_at_only_some_sizes_is_refused():
    def program(x):
        x.T.reshape([-1]).fill_(0)
        return x

    with pytest.raises(crossfx.CrossfxError, match="may or may not be a view"):
        _ = crossfx.trace(program, rand(2, 3), dynamic={0: {0: "n"}}).canonical


def test_an_input_whose_strides_would_make_a_reshape_copy_is_refused():
    def program(x):
        x.reshape([-1])[0] = 5

    run = runner(crossfx.trace(program, rand(2, 3)), "reference")
    with pytest.raises(crossfx.CrossfxError, match="other strides"):
        run(rand(3, 2).T)
