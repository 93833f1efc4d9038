import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from crossfx import TensorSpec
from crossfx.errors import Unsupported
from crossfx.ir import ops
from crossfx.ir.canonical.mutation import Cell
from tests.core.support import build, evaluate


def numpy_diagonal(x):
    return np.lib.stride_tricks.as_strided(x, (min(x.shape),), (sum(x.strides),))[None]


# Each keeps a matrix a matrix, and is a view in NumPy whatever the strides.
VIEWS = [
    (lambda x: x.T, lambda x: ops.swap_axes(x, 0, 1)),
    (lambda x: x[1:], lambda x: ops.slice_range(x, 0, 1, None)),
    (lambda x: x[:, ::2], lambda x: ops.slice_range(x, 1, None, None, 2)),
    (lambda x: x[::-1], lambda x: ops.slice_range(x, 0, None, None, -1)),
    (numpy_diagonal, lambda x: ops.unsqueeze(ops.diagonal(x), 0)),
    (lambda x: x[:, :3], lambda x: ops.take(x, ops.iota(size=min(x.shape[1], 3)), axis=1)),
]
steps = st.tuples(st.integers(0, 99), st.integers(-3, len(VIEWS) - 1))


@settings(max_examples=150)
@given(st.lists(steps, max_size=10))
def test_views_and_writes_match_numpy(program):
    start = np.arange(20.0).reshape(4, 5)
    arrays = [start.copy()]
    for which, action in program:
        array = arrays[which % len(arrays)]
        if action < 0:
            array[...] = array * action + 1
        else:
            arrays.append(VIEWS[action][0](array))

    def replay(x):
        cells = [Cell(x)]
        for which, action in program:
            cell = cells[which % len(cells)]
            if action < 0:
                cell.write(cell.read() * action + 1)
            else:
                cells.append(cell.view(VIEWS[action][1]))
        return [cell.read() for cell in cells]

    for actual, expected in zip(evaluate(replay, start), arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_write_to_overlapping_elements_is_refused():
    def write(x):
        Cell(x).view(lambda x: ops.broadcast_to(x, shape=(2, 3))).write(x)

    with pytest.raises(Unsupported, match="overlap"):
        build(write, TensorSpec((3,)))
