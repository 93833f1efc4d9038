import numpy as np
import pytest

from crossfx.errors import InputError, ShapeError
from crossfx.ir import ops
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.ops import control
from tests.relax.routes import ROUTES, assert_same, graph_of, runner, sample

WEIGHT = sample((3, 3)) / 2


def run_on(graph, route):
    return (
        (lambda arrays: reference.run(graph, arrays)) if route == "numpy" else runner(graph, route)
    )


def recurrence(xs, state, reverse):
    def step(carries, rows):
        new = ops.tanh(ops.matmul(carries[0], ops.constant(WEIGHT)) + rows[0])
        return [new], [new, ops.sum(new + state)]

    last, stacked = control.scan_over(step, [state], [xs], reverse)
    return [*last, *stacked]


def recurrence_in_numpy(xs, state, reverse):
    states, current = np.empty_like(xs), state
    for time in sorted(range(len(xs)), reverse=reverse):
        current = states[time] = np.tanh(current @ WEIGHT + xs[time])
    return [current, states, (states + state).sum((1, 2))]


@pytest.mark.parametrize("route", [*ROUTES, "numpy"])
@pytest.mark.parametrize("reverse", [False, True])
def test_one_scan_serves_every_length(reverse, route):
    shapes = [("steps", "batch", 3), ("batch", 3)]
    examples = sample((4, 2, 3)), sample((2, 3))
    run = run_on(graph_of(lambda *a: recurrence(*a, reverse), *examples, shapes=shapes), route)
    for steps, batch in ((1, 1), (8, 2), (9, 5), (70, 2)):
        arrays = [sample((steps, batch, 3)), sample((batch, 3))]
        for actual, expected in zip(
            run(arrays), recurrence_in_numpy(*arrays, reverse), strict=True
        ):
            assert_same(actual, expected)


@pytest.mark.parametrize("route", [*ROUTES, "numpy"])
def test_a_scan_over_nothing_gives_its_carries(route):
    arrays = [sample((0, 2, 3)), sample((2, 3))]
    results = run_on(graph_of(lambda *a: recurrence(*a, False), *arrays), route)(arrays)
    for actual, expected in zip(results, recurrence_in_numpy(*arrays, False), strict=True):
        assert_same(actual, expected)


def test_an_unrolled_scan_computes_the_same():
    def unroll(node, args, kwargs):
        return control.unroll_scan(*args, **kwargs) if node.target is control.scan else None

    arrays = [sample((4, 2, 3)), sample((2, 3))]
    graph = rewrite(graph_of(lambda *a: recurrence(*a, True), *arrays), unroll)
    assert control.scan not in [node.target for node in graph.nodes]
    for pair in zip(reference.run(graph, arrays), recurrence_in_numpy(*arrays, True), strict=True):
        assert_same(*pair)


def collatz(number):
    def step(n, count):
        return ops.branch((n & 1) == 0, lambda: n >> 1, lambda: n * 3 + 1), count + 1

    return control.loop_while(lambda n, count: n != 1, step, [number, ops.scalar(0, "int64")])[1]


@pytest.mark.parametrize("route", [*ROUTES, "numpy"])
def test_a_while_loop_runs_until_its_condition_fails(route):
    run = run_on(graph_of(collatz, np.array(5)), route)
    assert [int(run([np.array(n)])[0]) for n in (1, 2, 6, 27)] == [0, 1, 8, 111]


def test_a_long_loop_does_not_overflow_the_stack():
    def count_to(end):
        return control.loop_while(lambda i: i < end, lambda i: [i + 1], [ops.scalar(0, "int64")])

    assert runner(graph_of(count_to, np.array(3)), "tuned")([np.array(100_000)])[0] == 100_000


def test_a_check_that_fails_in_one_step_ends_the_run():
    def follow(links, start):
        def step(at):
            return [ops.index_select(links, at, axis=0)]

        return control.loop_while(lambda at: at != 0, step, [start])

    run = runner(graph_of(follow, np.arange(3), np.array(0)), "tuned")
    assert run([np.array([0, 0, 1]), np.array(2)])[0] == 0
    with pytest.raises(InputError, match="outside"):
        run([np.array([0, 9, 1]), np.array(2)])


def test_a_carry_keeps_its_shape():
    def grow(x):
        return control.loop_while(ops.any, lambda x: [ops.concat([x, x], axis=0)], [x])

    with pytest.raises(ShapeError, match=r"float32\[2\].*float32\[4\]"):
        graph_of(grow, sample((2,)))
