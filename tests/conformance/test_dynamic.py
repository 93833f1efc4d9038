"""Sizes that vary."""

import math

import numpy as np
import pytest

import crossfx
from crossfx import TensorSpec
from tests.support.oracle import assert_runs_like, randomise_weights, runner

AXES = {0: {0: "rows", 1: "columns"}}


def write_last_row(kit, x):
    y = x.clone()
    y[-1, : x.shape[1] // 2] = x.shape[0]
    return y


def pad_columns(kit, x, count):
    return kit.F.pad(x[None], [0, count])[0]


FREE_OF_GUARDS = {
    "reshape": lambda kit, x: (
        x.reshape([-1, x.shape[0]]).flatten().view(x.size()),
        x.reshape([x.shape[1], -1]),
    ),
    "slices": lambda kit, x: (x[1:, ::2], x[: x.shape[0] // 2, -3:], x[-1, 1:], x[x.shape[0] - 1]),
    "arange": lambda kit, x: kit.lib.arange(x.shape[1]) + kit.lib.arange(len(x), 0, -1)[:, None],
    "expand": lambda kit, x: x[:1].expand([x.shape[0] * 2, -1]).tile([x.shape[1], x.shape[0]]),
    "division": lambda kit, x: (x / x.shape[0], x * (1 / x.shape[1]), x * x.shape[1] ** -0.5),
    "builtins": lambda kit, x: (
        kit.ones(int(len(x) * 1.5), max(x.shape[1], 3)) / float(len(x)),
        x[: int(x.shape[0] * 0.5), : max(x.shape[1] - 2, 1)],
    ),
    "product": lambda kit, x: x.reshape([np.prod(x.shape)]),
    "root": lambda kit, x: x / math.sqrt(x.shape[0]),
    "rounding": lambda kit, x: (
        pad_columns(kit, x, math.ceil(x.shape[1] / 4) * 4 - x.shape[1]),
        kit.zeros(math.ceil(x.shape[0] / 3), np.prod(x.shape)),
    ),
    "modulo": lambda kit, x: (
        pad_columns(kit, x, (4 - x.shape[1] % 4) % 4).unflatten(1, (-1, 4)),
        kit.F.pad(x, [0, -x.shape[0] % 4, 1, 0]),
    ),
    "factories": lambda kit, x: (
        kit.lib.ones(x.shape).tril() + kit.lib.full([x.shape[1]], 2.0) * x.shape[0],
        x.tril(),
    ),
    "literal": lambda kit, x: (kit.tensor(x.shape), kit.of(x.shape[0] / 2, 1.0)),
    "where": lambda kit, x: kit.lib.where(x[:1] > 0, x, x[:, :1]),
    "resize": lambda kit, x: [
        kit.F.interpolate(x[None, None], **how, mode=mode)
        for mode in ("nearest", "bilinear")
        for how in (
            {"scale_factor": 2.0},
            {"size": x.shape[::-1]},
            {"size": (x.shape[1] * 3, x.shape[0])},
        )
    ],
    "resize by a fraction": lambda kit, x: kit.F.interpolate(
        x[None, None], scale_factor=1.5, mode="bilinear"
    ),
    "pools": lambda kit, x: (
        kit.F.max_pool1d(x[None], 3, 2, 1),
        kit.F.adaptive_avg_pool1d(x[None], 3),
    ),
    "reductions": lambda kit, x: (
        (x.mean(), x.mean(0), x.var(1, unbiased=False)),
        (kit.F.softmax(x, -1), x.argmax()),
    ),
    "einsum": lambda kit, x: kit.lib.einsum("ij,kj", x, x),
    "pieces": lambda kit, x: (
        *kit.concat([x, x * 2], 1).chunk(2, 1),
        kit.lib.stack([x, x]).roll(1, 2),
    ),
    "decomposed": lambda kit, x: (
        (kit.F.mse_loss(x, x.flip(0)), kit.F.normalize(x)),
        (x.nan_to_num(), x.T),
    ),
    "sizes as results": lambda kit, x: (x + 1, x.shape[0] * 2, list(x.shape), -1 in x.shape),
    "write": write_last_row,
    "write to the input": lambda kit, x: x[:, -1:].fill_(x.shape[0]),
}


@pytest.mark.parametrize("example", [(4, 6), (1, 1)])
@pytest.mark.parametrize("name", FREE_OF_GUARDS)
def test_one_trace_serves_every_size(kit, name, example):
    program = FREE_OF_GUARDS[name]

    def model(x):
        return program(kit, x)

    traced = crossfx.trace(model, kit.ones(*example), dynamic=AXES)
    for run in (runner(traced, "reference"), traced.module()):
        for shape in [(1, 1), (1, 7), (7, 1), (3, 3), (9, 2)]:
            assert_runs_like(run, model, kit.randn(*shape))


def test_tables_show_the_symbols(kit):
    model = kit.nn.Sequential(kit.conv(3, 2, 2, stride=2), kit.max_pool(2))
    table = crossfx.trace(model, TensorSpec(("batch", 3, 8, "width"))).graph.tabular()
    assert "(batch, 2, 2, width // 4)" in table


@pytest.mark.parametrize(
    ("model", "inside", "outside"),
    [
        (lambda x: x * 2 if x.shape[0] > 2 else x, 3, 2),
        (lambda x: x * 2 if x.shape[0] % 2 == 0 else x, 6, 3),
        (lambda x: sum(x[row] for row in range(x.shape[0])), 4, 5),
        (lambda x: x * float(np.log(x.shape[0])), 4, 2),
    ],
)
def test_a_choice_that_depends_on_a_size_is_guarded(kit, model, inside, outside):
    traced = crossfx.trace(model, kit.ones(4, 2), dynamic=AXES)
    message = rf"(?s)holds only when.*rows is {outside}.*test_dynamic\.py"
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, kit.randn(inside, 5))
        with pytest.raises(crossfx.CrossfxError, match=message):
            run(kit.ones(outside, 2))


def test_a_branch_on_size_one_is_kept_only_if_it_matters(kit):
    def model(x, matters):
        return -x if x.shape[0] > 1 and matters else x

    run = runner(crossfx.trace(model, (kit.ones(1, 1), False), dynamic=AXES), "reference")
    assert_runs_like(run, model, kit.randn(3, 2), False)
    run = runner(crossfx.trace(model, (kit.ones(3, 2), True), dynamic=AXES), "reference")
    with pytest.raises(crossfx.CrossfxError, match="1 < rows"):
        run(kit.ones(1, 1), True)


def test_an_end_of_an_axis_that_might_be_empty_broadcasts(kit):
    def model(x):
        y = x[1:].cumsum(0)
        return y / y[-1:] - y[:1]

    run = runner(crossfx.trace(model, kit.ones(5), dynamic={0: {0: "n"}}))
    for size in (2, 9):
        assert_runs_like(run, model, kit.lib.rand([size]))


def test_one_library_serves_an_empty_past(kit, tmp_path):
    def step(x, past):
        start = 0 if len(past) == 0 else past.shape[0]
        keys = kit.concat([past, x], 0)
        seen = kit.lib.arange(len(keys)) <= kit.lib.arange(start, len(keys))[:, None]
        return kit.F.softmax(x @ keys.T * kit.cast(seen, "float32"), -1) @ keys, keys, past.sum(0)

    traced = crossfx.trace(
        step, (kit.ones(2, 4), kit.ones(3, 4)), dynamic={0: {0: "n"}, 1: {0: "past"}}
    )
    crossfx.compile(traced).export(tmp_path / "step.so")
    for length, past in [(5, 0), (1, 5)]:
        assert_runs_like(
            crossfx.load(tmp_path / "step.so"), step, kit.randn(length, 4), kit.randn(past, 4)
        )


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.max(),
        lambda x: x[-1],
        lambda x: x * (1 / len(x)),
        lambda x: x.sum() + (1 if len(x) else 2),
    ],
)
def test_what_needs_an_element_refuses_an_empty_axis(kit, model):
    run = runner(crossfx.trace(model, kit.ones(3), dynamic={0: {0: "n"}}), "reference")
    with pytest.raises(crossfx.CrossfxError, match=r"holds only when.*n is 0"):
        run(kit.ones(0))


def test_a_transformer_compiles_once_for_every_batch_and_length(kit):
    layer = kit.nn.TransformerEncoderLayer(8, 2, 16)
    model = randomise_weights(kit.nn.Sequential(layer, layer))
    compiled = runner(crossfx.trace(model, TensorSpec(("batch", "length", 8))), "compiled")
    for shape in [(1, 1, 8), (3, 7, 8)]:
        assert_runs_like(compiled, model, kit.randn(*shape))
