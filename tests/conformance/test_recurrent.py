"""Recurrent layers and CTC, compiled once for every length."""

import numpy as np
import pytest

import crossfx
from tests.support.kits import kit_of, model_of
from tests.support.oracle import assert_runs_like, runner

SIZES = {0: {0: "batch", 1: "time"}}


@pytest.mark.parametrize(
    "cell, route", [("LSTM", "compiled"), ("GRU", "reference"), ("RNN", "reference")]
)
def test_one_trace_takes_any_length(kit, cell, route):
    cell = "SimpleRNN" if (kit.name, cell) == ("paddle", "RNN") else cell
    model = model_of(kit, lambda net, x: net.rnn(x), rnn=kit.lstm(3, 4, 2, True, cell=cell))
    traced = crossfx.trace(model, kit.randn(2, 5, 3), dynamic=SIZES)
    for run in runner(traced, route), traced.module():
        for batch, time in (1, 1), (3, 23):
            assert_runs_like(run, model, kit.randn(batch, time, 3))


def test_the_program_does_not_grow_with_the_length(kit):
    model = model_of(kit, lambda net, x: net.rnn(x)[0], rnn=kit.lstm(3, 4))
    modules = [crossfx.to_relax(crossfx.trace(model, kit.randn(1, time, 3))) for time in (3, 5000)]
    assert len({len(str(module).splitlines()) for module in modules}) == 1


def with_lengths(net, x, lengths):
    if net.rnn.__module__.startswith("paddle"):
        return net.rnn(x, sequence_length=lengths)
    from torch.nn.utils import rnn

    packed, state = net.rnn(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    whole = rnn.pad_packed_sequence(packed, True, -1.0, total_length=x.shape[1])[0]
    return rnn.pad_packed_sequence(packed), whole + x[..., :1], state


@pytest.mark.parametrize("cell, route", [("LSTM", "reference"), ("GRU", "compiled")])
def test_each_sequence_has_its_own_length(kit, cell, route):
    model = model_of(kit, with_lengths, rnn=kit.lstm(3, 4, 1, True, cell=cell))
    example = kit.randn(2, 5, 3), kit.of(5, 2)
    run = runner(crossfx.trace(model, example, dynamic=SIZES | {1: {0: "batch"}}), route)
    for time, lengths in (7, (2, 6, 1, 6)), (3, (3,)):
        assert_runs_like(run, model, kit.randn(len(lengths), time, 3), kit.of(*lengths))


@pytest.mark.parametrize("route", ["reference", "compiled"])
def test_ctc_at_any_length(kit, route):
    def model(logits, labels, steps, counts):
        return kit.F.ctc_loss(kit.F.log_softmax(logits, -1), labels, steps, counts)

    def inputs(time):
        labels = kit.tensor(np.array([[1, 1, 3], [2, 3, 2]], "int32"))
        return kit.randn(time, 2, 4), labels, kit.of(time, time - 2), kit.of(3, 2)

    run = runner(crossfx.trace(model, inputs(6), dynamic={0: {0: "time"}}), route)
    assert_runs_like(run, model, *inputs(11))


def test_a_paddle_cell_runs_at_any_length():
    import paddle

    kit, nn = kit_of(paddle.nn.Layer()), paddle.nn

    def forward(net, x, lengths):
        return net.both(x, sequence_length=lengths), net.projected(x)

    layers = {
        "both": nn.BiRNN(nn.LSTMCell(3, 2), nn.LSTMCell(3, 2)),
        "projected": nn.LSTM(3, 4, proj_size=2),
    }
    model = model_of(kit, forward, **layers)
    traced = crossfx.trace(model, (kit.randn(2, 5, 3), kit.of(5, 2)), dynamic={0: {1: "time"}})
    assert_runs_like(runner(traced, "reference"), model, kit.randn(2, 8, 3), kit.of(3, 7))


@pytest.mark.parametrize("cell", ["GRUCell", "LSTMCell"])
def test_a_cell_takes_any_batch(kit, cell):
    model = model_of(kit, lambda net, x: net.cell(x), cell=getattr(kit.nn, cell)(3, 4))
    traced = crossfx.trace(model, kit.randn(2, 3), dynamic={0: {0: "batch"}})
    assert_runs_like(runner(traced, "reference"), model, kit.randn(5, 3))
