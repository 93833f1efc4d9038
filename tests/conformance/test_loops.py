"""Loops whose number of steps depends on the data or on a size."""

import pickle

import pytest
import torch
from torch._higher_order_ops.scan import scan

import crossfx
from tests.support.kits import KITS, model_of
from tests.support.oracle import assert_runs_like, runner

TORCH, PADDLE = sorted(KITS, key=lambda kit: kit.name != "torch")


def while_loop(kit, condition, body, *carries):
    loop = kit.lib.while_loop if kit.name == "torch" else kit.lib.static.nn.while_loop
    return loop(condition, body, carries)


def decoder(kit):
    """Greedy decoding into a buffer, which stops at a token or when the buffer is full."""

    def forward(net, state, stop):
        def goes_on(step, state, tokens):
            return (step < 6) & ~(tokens == stop).any()

        def advance(step, state, tokens):
            state = kit.lib.tanh(net.cell(state) * 3)
            chosen = kit.lib.where(
                kit.lib.arange(6) == step, net.head(state).argmax(-1)[:, None], tokens
            )
            return step + 1, state, chosen

        empty = kit.lib.full([state.shape[0], 6], -1, dtype=kit.lib.int64)
        return while_loop(
            kit, goes_on, advance, kit.lib.zeros([], dtype=kit.lib.int64), state * 1, empty
        )

    return model_of(kit, forward, cell=kit.linear(4, 4), head=kit.linear(4, 5))


@pytest.mark.parametrize("route", ["reference", "compiled", "module"])
def test_a_decoder_stops_where_eager_does(kit, route):
    model = decoder(kit)
    traced = crossfx.trace(model, (kit.randn(2, 4), kit.of(9)), dynamic={0: {0: "batch"}})
    run = traced.module() if route == "module" else runner(traced, route)
    state = kit.randn(1, 4)
    steps = {int(assert_runs_like(run, model, state, kit.of(stop))[0]) for stop in range(-1, 6)}
    assert {0, 1, 6} <= steps
    assert_runs_like(run, model, kit.randn(3, 4), kit.of(9))


def test_a_loop_is_one_node_that_prints_saves_and_traces_again(kit, tmp_path):
    model, inputs = decoder(kit), (kit.randn(2, 4), kit.of(9))
    traced = crossfx.trace(model, inputs)
    traced.graph.lint()
    assert [str(node.target) for node in traced.graph.nodes].count("while_loop") == 1
    assert "while_loop" in traced.graph.tabular()
    traced.save(tmp_path / "loop.crossfx")
    again = crossfx.trace(pickle.loads(pickle.dumps(traced.module())), inputs)
    for each in crossfx.load(tmp_path / "loop.crossfx"), again:
        assert_runs_like(runner(each, "reference"), model, kit.randn(2, 4), kit.of(3))


def test_loops_and_branches_nest(kit):
    def collatz(n):
        def advance(n, count):
            following = kit.cond(n % 2 == 0, lambda: n >> (n * 0 + 1), lambda: n * 3 + 1)
            (digits,) = while_loop(kit, lambda k: 10**k <= n, lambda k: (k + 1,), n * 0)
            return following, count + digits

        return while_loop(kit, lambda n, count: n > 1, advance, n + 0, n * 0)[1]

    run = runner(crossfx.trace(collatz, kit.of(6)[0]))
    for n in (1, 7):
        assert_runs_like(run, collatz, kit.of(n)[0])


def test_a_carry_that_grows_is_refused(kit):
    def model(x):
        return while_loop(kit, lambda y: y.sum() < 9, lambda y: (kit.concat([y, y], 0),), x + 1)

    with pytest.raises(
        crossfx.CrossfxError, match=r"(?s)float32\[2\].*float32\[4\].*test_loops.*largest"
    ):
        crossfx.trace(model, kit.randn(2))


def test_paddle_overwrites_the_loop_variables():
    def model(x, total):
        count, table = PADDLE.lib.zeros([], "int64"), PADDLE.lib.zeros([4])
        first = table[:2]

        def advance(i, a, b, rows):
            rows[i] = a.sum() + first.sum()
            return i + 1, a + b, a, rows

        PADDLE.lib.static.nn.while_loop(lambda i, *_: i < 3, advance, [count, x * 1, total, table])
        return count, first

    traced = crossfx.trace(model, (PADDLE.randn(2), PADDLE.randn(2)))
    traced.graph.eliminate_dead_code()
    for run in runner(traced, "reference"), traced.module():
        assert_runs_like(run, model, PADDLE.randn(2), PADDLE.randn(2))


@pytest.mark.parametrize("route", ["reference", "compiled", "module"])
def test_scan(route):
    def forward(net, x):
        def step(state, row):
            hidden = torch.tanh(net.cell(state["hidden"]) + row)
            return {"hidden": hidden}, (hidden.sum(-1), hidden * row)

        return scan(step, {"hidden": x[:, 0] * 0}, x, dim=1, reverse=True)

    model = model_of(TORCH, forward, cell=TORCH.linear(3, 3))
    traced = crossfx.trace(model, TORCH.randn(2, 4, 3), dynamic={0: {1: "time"}})
    run = traced.module() if route == "module" else runner(traced, route)
    assert_runs_like(run, model, TORCH.randn(2, 7, 3))


def test_a_carried_integer_and_an_exported_program():
    def forward(net, x):
        steps, x = torch.while_loop(
            lambda i, y: y.sum() < 50, lambda i, y: (i + 1, y.abs() * 2 + i), (0, x)
        )
        return x * steps

    def summed(net, x):
        (total,) = torch.while_loop(
            lambda y: y.sum() < 50, lambda y: (y.abs() * 2 + x[0].abs(),), (x[1],)
        )
        return scan(lambda carry, row: (carry + row, carry * row), total, x)

    model = model_of(TORCH, forward)
    assert_runs_like(
        runner(crossfx.trace(model, TORCH.randn(3)), "reference"), model, TORCH.randn(3)
    )
    model, x = model_of(TORCH, summed), TORCH.randn(3, 2)
    exported = torch.export.export(model, (x,)).module()
    assert_runs_like(runner(crossfx.trace(exported, x), "reference"), model, TORCH.randn(3, 2))
