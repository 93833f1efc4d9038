import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

from crossfx.errors import InputError, Unsupported
from crossfx.ir import ops
from crossfx.ir.canonical import reference
from crossfx.ir.ops import selection
from crossfx.ir.specs import TensorSpec
from tests.core.support import build, evaluate
from tests.support.oracle import assert_same

matrices = arrays(
    "int64", st.tuples(st.integers(1, 5), st.integers(1, 3)), elements=st.integers(0, 2)
)
VECTOR = TensorSpec((4,))


@given(matrices)
def test_selections_agree_with_torch(x):
    def ours(x):
        rows, column = selection.unique(x), ops.select(x, 1, 0)
        return (
            selection.nonzero(x),
            selection.masked_select(x, x > 1),
            (rows.values, rows.inverse, rows.counts),
            selection.unique(column, consecutive=True).values,
            selection.bincount(column, None, 2),
            selection.repeated_positions(column),
        )

    def theirs(x):
        return (
            x.nonzero(),
            x[x > 1],
            x.unique(dim=0, return_inverse=True, return_counts=True),
            x[:, 0].unique_consecutive(),
            x[:, 0].bincount(minlength=2),
            torch.repeat_interleave(x[:, 0]),
        )

    expected = torch.utils._pytree.tree_map(np.asarray, theirs(torch.from_numpy(x)))
    assert_same(evaluate(ours, x), expected)


def test_a_requirement_on_a_selection_is_checked_as_the_graph_runs():
    def paired(x):
        return selection.masked_select(x, x > 0) + selection.masked_select(x, x < 0)

    graph = build(paired, VECTOR)
    assert not graph.shapes.guards
    assert_same(reference.run(graph, [np.float32([1, -3, 2, -5])]), [np.float32([-2, -3])])
    with pytest.raises(InputError, match="holds only when #1 == #2"):
        reference.run(graph, [np.float32([1, 3, 2, -5])])


def test_a_size_keeps_the_node_that_binds_it():
    graph = build(lambda x: x * selection.true_positions(x).size, VECTOR)
    assert_same(reference.run(graph, [np.float32([1, 0, 2, 0])]), [np.float32([2, 0, 4, 0])])


def test_a_requirement_in_one_arm_does_not_bind_the_other():
    def largest(x):
        kept = selection.masked_select(x, x > 0)
        some = ops.scalar(kept.size, "int64") > 0
        return ops.branch(some, lambda: ops.max(kept), lambda: ops.scalar(-1, "float32"))

    assert evaluate(largest, np.float32([-2, -3])) == -1
    assert evaluate(largest, np.float32([-2, 3])) == 3


def test_a_size_cannot_leave_the_arm_that_binds_it():
    def model(x):
        return ops.branch(ops.sum(x) > 0, lambda: selection.masked_select(x, x > 0), lambda: x)

    with pytest.raises(Unsupported, match="returns a size that depends on its data"):
        build(model, VECTOR)
