"""Sizes that depend on data, on each route to machine code. Any of them may be 0."""

import numpy as np
import pytest

from crossfx.errors import InputError
from crossfx.ir import ops
from crossfx.ir.ops import control, selection
from tests.relax.routes import ROUTES, assert_right, graph_of, runner, sample

ROWS = sample((40, 16, 6, 6))
KEEPING = [(ROWS, np.arange(40) % 7 < kept) for kept in (0, 1, 7)]


def selected(x, keep):
    return ops.take(x, selection.true_positions(keep), axis=0)


def network(x, keep):
    x = selected(x, keep)
    window = {"strides": (1, 1), "padding": [(1, 1)] * 2, "dilations": (1, 1)}
    x = ops.conv(x, ops.constant(sample((16, 16, 3, 3)) / 30), **window)
    x = ops.conv(ops.relu(x), ops.constant(sample((16, 1, 3, 3)) / 3), groups=16, **window)
    x = ops.mean(ops.max_pool(x, kernel=(3, 3), **window), axes=[2, 3])
    x = ops.softmax(ops.linear(x, ops.constant(sample((9, 16)))), axis=1)
    across = ops.swap_axes(x, 0, 1)
    return [
        ops.matmul(x, across),
        ops.matmul(across, x),
        ops.concat([x, ops.flip(x, axes=[0])], axis=0),
        ops.pad(across, widths=[(0, 0), (1, 2)]),
        ops.sum(x, axes=[0]),
        ops.cumsum(x, axis=0),
        ops.sort(ops.select(x, 1, 0), axis=0)[0],
        ops.scalar(x.shape[0], "int64"),
    ]


def loop_over_a_selection(x, keep):
    x = selected(ops.flatten(x, 1), keep)
    count = ops.scalar(x.shape[0], "float32")
    last, stacked = control.scan_over(lambda c, rows: ([c[0] + 1], [rows[0] * c[0]]), [count], [x])
    some = ops.branch(count > 0, lambda: ops.max(x), lambda: count)
    return [*last, *stacked, some]


def selections_of_selections(x, keep):
    numbers = ops.cast(abs(ops.select(ops.flatten(selected(x, keep), 1), 1, 0)) * 2, dtype="int64")
    distinct = selection.unique(numbers)
    return [distinct.values, distinct.counts, selection.nonzero(numbers)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("model", [network, loop_over_a_selection, selections_of_selections])
def test_later_ops_take_any_count(model, route):
    assert_right(model, ROWS, np.arange(40) % 3 == 0, route=route, others=KEEPING)


@pytest.mark.parametrize(("route", "error"), [("stock", AssertionError), ("tuned", InputError)])
def test_a_requirement_on_a_size_stops_the_run(route, error):
    def paired(x):
        return selection.masked_select(x, x > 0) + selection.masked_select(x, x < 0)

    run = runner(graph_of(paired, sample((4,))), route)
    with pytest.raises(error, match="holds only when"):
        run([np.float32([1, 3, 2, -5])])
    np.testing.assert_array_equal(run([np.float32([1, -3, 2, -5])])[0], [-2, -3])
