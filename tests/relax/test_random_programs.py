"""Chains of primitives, which the tuned route fuses and lays out in ways that no one op shows."""

import functools

import pytest
from hypothesis import given, settings, strategies as st

from crossfx.ir import dims, ops
from tests.relax.routes import assert_right, sample

# Each takes a tensor of three axes and one of them. Values stay whole, so results are exact.
STEPS = {
    "negate": lambda x, axis: 1 - x,
    "relu": lambda x, axis: ops.relu(x),
    "transpose": lambda x, axis: ops.move_axis(x, axis, (axis + 1) % 3),
    "regroup": lambda x, axis: ops.unsqueeze(ops.flatten(x, axis % 2, axis % 2 + 1), axis),
    "flip": lambda x, axis: ops.flip(x, axes=[axis]),
    "stride": lambda x, axis: ops.slice_range(x, axis, None, None, 2),
    "drop": lambda x, axis: ops.slice_range(x, axis, 1, None),
    "pad": lambda x, axis: ops.pad(x, widths=ops.replaced([(0, 0)] * 3, axis, (2, 1)), value=3),
    "concat": lambda x, axis: ops.concat([x, -x], axis=axis),
    "tile": lambda x, axis: ops.tile(x, ops.replaced([1] * 3, axis, 2)),
    "centre": lambda x, axis: x - ops.sum(x, axes=[axis], keepdims=True),
    "scan": lambda x, axis: ops.cumsum(x, axis=axis),
    "sort": lambda x, axis: ops.sort(x, axis=axis)[0],
    "number": lambda x, axis: x + ops.cast(ops.positions(x.shape, axis), dtype=x.dtype),
    "take": lambda x, axis: ops.take(
        x, ops.iota(size=dims.minimum(x.shape[axis], 3)) * 2, axis=axis
    ),
    "gram": lambda x, axis: ops.matmul(ops.sign(x), ops.swap_axes(x, 1, 2)),
}
programs = st.lists(
    st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 2)), min_size=2, max_size=5
)
shapes = st.tuples(*[st.sampled_from([1, 2, 3, 9, 17])] * 3)


@pytest.mark.parametrize("route", ["stock", "fused", "tuned"])
@settings(max_examples=8)
@given(programs, shapes, st.sampled_from(["float32", "int64"]), st.booleans())
def test_a_chain_gives_what_the_reference_gives(route, program, shape, dtype, is_symbolic):
    def model(x):
        return functools.reduce(lambda x, step: STEPS[step[0]](x, step[1]), program, x)

    x = sample(shape, "int32").astype(dtype)
    assert_right(model, x, route=route, shapes=[("a", shape[1], "b")] if is_symbolic else None)
