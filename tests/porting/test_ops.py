"""Each family of ops, from either framework to both, at the traced size and at another."""

import math

import numpy as np
import pytest
import torchvision

import crossfx
from tests.porting import support
from tests.porting.support import OTHER
from tests.support.kits import TORCH, model_of, normal


def arithmetic(k, x):
    whole = k.cast(x * 4, "int64")
    return [
        (1 - x) * 2 / (x**2 + 0.3), 2**x, -x % 0.7, whole // 3, whole % -3, x.clip(-0.5, 0.25),
        k.lib.maximum(x, x.flip([0])), k.lib.where(x > 0, x, 2 * x), x.masked_fill(x < 0, -1e9),
        (x > 0) & ~(x > 1) | (x < -2), k.lib.erf(x), k.lib.isnan(x), k.lib.atan2(x, x + 1),
    ]  # fmt: skip


def activations(k, x):
    names = "relu relu6 gelu silu mish hardswish hardsigmoid selu elu celu softplus leaky_relu"
    others = [k.gelu(x, True), k.F.softmax(x, 1), k.F.log_softmax(x, -1), k.F.softsign(x)]
    return [getattr(k.F, name)(x) for name in names.split()] + others


def reductions(k, x):
    return [
        x.sum(), x.mean([2, 3], True), x.amax(1), x.argmin(2), x.var(1), x.cumsum(-1), x.prod(1),
        (x > 0).any(1), (x > 0).sum(0), x.logsumexp(3), x.argsort(1), *x.topk(2, 1),
        k.F.normalize(x),
    ]  # fmt: skip


def shapes(k, x):
    batch, channels, height, width = x.shape
    return [
        x.reshape([batch, 2, -1, height * width]), k.permute(x, 0, 2, 3, 1), x.flatten(1),
        x[:, None].expand([-1, 3, -1, -1, -1]), x.tile([1, 2, 1, 1]), x.repeat_interleave(2, 1),
        k.lib.stack([x, -x], 2), k.concat([x, x], -1), *x.chunk(2, 1), *x.unbind(1), k.lib.tril(x),
        k.lib.roll(x, [1, -2], [1, 2]), x[..., 1:-1, ::2], x[-1, :, 0], k.lib.arange(channels),
    ]  # fmt: skip


def indexing(k, x):
    order, written = x.argsort(1), x.clone()
    written[:, 1:3, :2] = 5.0
    written[0] = x[-1] * 2
    taken = x.gather(1, order) if k.name == "torch" else x.take_along_axis(order, 1)
    view = x[:, 1:].reshape([-1, 1, 3, *x.shape[2:]])
    view = view if k.name == "torch" else view.contiguous()  # Paddle fails on the view itself.
    return [view[:, :, k.of(0, 2)], written, taken, x[:, k.of(2, 0, -1)], k.F.one_hot(order, 4)]


def images(k, x):
    resize = k.F.interpolate
    return [
        k.F.max_pool2d(x, 3, 2, 1), k.F.avg_pool2d(x, 3, 2, 1), k.F.adaptive_avg_pool2d(x, 2),
        k.F.max_pool2d(x, 2, 2, ceil_mode=True), k.F.pad(x, [1, 2, 0, 1]),
        k.F.pad(x, [1, 2, 0, 1], mode="reflect"), resize(x, scale_factor=2),
        resize(x, [9, 5], mode="bilinear"), resize(x, [4, 9], mode="bicubic", align_corners=True),
        k.F.grid_sample(x, k.permute(x[:, :2], 0, 2, 3, 1).tanh(), align_corners=False),
    ]  # fmt: skip


def attention(k, x):
    attend = k.F.scaled_dot_product_attention
    length = x.shape[2 if k.name == "torch" else 1]
    mask = k.lib.triu(k.lib.full([length, length], -math.inf), 2)
    return [attend(x, x * 2, x + 1), attend(x, x, -x, is_causal=True), attend(x, x, x, mask)]


def losses(k, x):
    scores, labels = x[:, :, 0, 0], x[:, :, 1, 1].argmax(1)
    some = k.lib.where(labels > 1, labels, k.lib.full_like(labels, -100))
    logs, every = k.F.log_softmax(scores, 1), x.argmax(1 if k.name == "torch" else -1)
    return [
        k.F.cross_entropy(scores, some), k.F.cross_entropy(scores, labels, ignore_index=1),
        k.F.cross_entropy(x, every, reduction="none"), k.F.nll_loss(logs, labels),
        k.F.cross_entropy(scores, labels, label_smoothing=0.1), k.F.mse_loss(x, x.sin()),
    ]  # fmt: skip


FAMILIES = [losses, arithmetic, activations, reductions, shapes, indexing, images, attention]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_family_of_ops(kit, ported, family):
    model = model_of(kit, lambda self, x: family(kit, x))
    dynamic = {0: {0: "batch", 3: "width"}} if family is not attention else {0: {0: "batch"}}
    other = normal(3, 4, 6, 8 if family is attention else 11, seed=1)
    ported(model, normal(2, 4, 6, 8), other, dynamic=dynamic)


@pytest.mark.parametrize("to_itself", [False, True])
def test_layers_become_the_targets_own(kit, ported, to_itself):
    nn, suffix = kit.nn, "d" if kit.name == "torch" else "D"
    transposed = nn.ConvTranspose2d if kit.name == "torch" else nn.Conv2DTranspose
    model = nn.Sequential(
        kit.conv(4, 6, 3, stride=2, padding=1, groups=2),
        kit.batch_norm(6, 1e-3),
        nn.PReLU(6),
        transposed(6, 4, 3, stride=2, output_padding=1),
        nn.PixelShuffle(2),
        nn.ReflectionPad2d(1) if kit.name == "torch" else nn.Pad2D(1, "reflect"),
        nn.PixelUnshuffle(2),
        nn.Hardtanh(),
        nn.GroupNorm(2, 4),
        kit.avg_pool(3, 1, 1, counts_padding=True),
        getattr(nn, f"InstanceNorm2{suffix}")(4),
        getattr(nn, f"AdaptiveMaxPool2{suffix}")(2),
        nn.LayerNorm([2, 2]),
        nn.Flatten(),
        kit.linear(16, 3, bias=False),
    )
    to = kit.name if to_itself else OTHER[kit.name]
    source, port = ported(model, normal(2, 4, 8, 8), to=to)
    assert "F." not in source and "forward" not in source and len(port) == len(model)


@pytest.mark.parametrize(
    ("cell", "layers", "bidirectional", "batch_first"),
    [("LSTM", 2, True, True), ("GRU", 1, False, False)],
)
def test_a_recurrent_layer_stays_one(kit, ported, cell, layers, bidirectional, batch_first):
    rnn = kit.lstm(4, 5, layers, bidirectional, batch_first, cell)
    model = model_of(kit, lambda self, x: self.rnn(x), rnn=rnn)
    source, _ = ported(model, normal(3, 6, 4), normal(3, 6, 4, seed=1))
    assert source.count(f"nn.{cell}(") == 1


def test_a_recurrent_layer_without_biases_trains_none(tmp_path):
    model = TORCH.nn.GRU(4, 5, bias=False).eval()
    port = support.loaded(crossfx.port(crossfx.trace(model, normal(3, 2, 4)), "paddle"), tmp_path)
    assert [x.ndim for x in port.parameters() if not x.stop_gradient] == [2, 2]


def test_a_loop_on_data_runs_as_often_as_the_original(kit, ported):
    def forward(self, x):
        loop = kit.lib.while_loop if kit.name == "torch" else kit.lib.static.nn.while_loop
        count, x = loop(
            lambda count, x: x.abs().sum() < 50,
            lambda count, x: (count + 1, x * 2 + self.fc(x).tanh()),
            (kit.lib.zeros([], dtype=kit.lib.int64), x * 1),
        )
        return count, x

    source, _ = ported(model_of(kit, forward, fc=kit.linear(4, 4)), normal(2, 4), normal(2, 4) * 9)
    assert "while " in source


@pytest.mark.parametrize("kit", [TORCH], ids=repr)
def test_a_scan_is_a_loop_over_any_length(kit, ported):
    model = model_of(kit, lambda self, x: self.rnn(x)[0], rnn=kit.nn.LSTM(3, 4, proj_size=2))
    source, _ = ported(model, normal(3, 2, 3), normal(5, 2, 3), dynamic={0: {0: "steps"}})
    assert "for time in range(" in source


def test_ctc_loss_is_the_targets_own(kit, ported):
    def forward(self, logits, *rest):
        return kit.F.ctc_loss(kit.F.log_softmax(logits, -1), *rest)

    rest = np.array([[1, 2, 3], [2, 2, 1]], "int32"), np.array([10, 9]), np.array([3, 2])
    source, _ = ported(model_of(kit, forward), (normal(10, 2, 5), *rest))
    assert "F.ctc_loss(" in source


def test_an_einsum_keeps_its_equation(kit, ported):
    def forward(self, q, k):
        scores = kit.lib.einsum("bihd,bjhd->bhij", q, k.tanh())
        return kit.lib.einsum("...ij,...j->...i", scores, scores[..., 0, :])

    source, _ = ported(model_of(kit, forward), (normal(2, 3, 4, 5), normal(2, 6, 4, 5)))
    assert '.einsum("bihd,bjhd->bhij", q, ' in source and "@" not in source


def test_recurrent_cells_are_the_targets_own_and_run_in_a_loop(kit, ported):
    def states(result):
        return result if kit.name == "torch" else result[1]

    def forward(self, x):
        pair, hidden = None, x[:, 0]
        for step in range(6):
            pair = states(self.lstm(x[:, step], pair))
            hidden = states(self.gru(pair[0], hidden))
        return self.rnn(hidden)

    plain = kit.nn.RNNCell if kit.name == "torch" else kit.nn.SimpleRNNCell
    relu = {"nonlinearity" if kit.name == "torch" else "activation": "relu"}
    cells = {"lstm": kit.nn.LSTMCell(4, 5), "gru": kit.nn.GRUCell(5, 4), "rnn": plain(4, 3, **relu)}
    source, _ = ported(model_of(kit, forward, **cells), normal(2, 6, 4))
    assert source.count("Cell(") == 3 and "for step in range(1, 6):" in source


def test_a_selection_by_a_mask_is_written_as_one(kit, ported):
    def forward(self, x):
        rows = x[x[:, 0, 0] > 0]
        return x[x > 0], x[x.sum(2) < 0], rows, kit.lib.nonzero(x < 1), x[x > 1].shape[0] * x

    source, _ = ported(model_of(kit, forward), normal(3, 4, 2), normal(3, 4, 2, seed=5))
    assert "x[x > 0]" in source and "(x < 1).nonzero()" in source


@pytest.mark.parametrize("to_itself", [False, True])
def test_suppression_keeps_the_same_boxes(kit, ported, to_itself):
    def forward(self, boxes, scores):
        if kit.name == "torch":
            return torchvision.ops.nms(boxes, scores, 0.3)
        return kit.lib.vision.ops.nms(boxes, 0.3, scores)

    def inputs(seed):
        """Some boxes have no area, and some are inverted."""
        corners = np.abs(normal(40, 2, seed=seed)).round()
        boxes = np.hstack([corners, corners + (normal(40, 2, seed=seed + 1) + 1.5).round()])
        return boxes, normal(40, seed=seed + 2)

    ported(model_of(kit, forward), inputs(0), inputs(3), to=kit.name if to_itself else None)


@pytest.mark.parametrize("kit", [TORCH], ids=repr)
def test_a_loop_whose_counter_nothing_reads_afterwards(kit, ported):
    model = model_of(kit, lambda self, x, boxes: torchvision.ops.roi_align(x, [boxes], 2))
    ported(model, (normal(1, 2, 9, 9), np.array([[0, 0, 4, 5], [1, 2, 8, 8]], "float32")))


def test_layers_over_a_sequence_are_the_targets_own(kit, ported):
    kinds = {"MaxPool1": 2, "AvgPool1": 2, "AdaptiveAvgPool1": 4, "InstanceNorm1": 3}
    suffix = "d" if kit.name == "torch" else "D"
    layers = [getattr(kit.nn, kind + suffix)(size) for kind, size in kinds.items()]
    source, _ = ported(kit.nn.Sequential(*layers), normal(2, 3, 32))
    assert "forward" not in source


def test_a_cell_that_is_run_step_by_step(kit, ported):
    def forward(self, x):
        state = kit.zeros(2, 4), kit.zeros(2, 4)
        for time in range(3):
            state = self.cell(x[time], state)
            state = state if kit.name == "torch" else state[1]
        return state

    source, _ = ported(model_of(kit, forward, cell=kit.nn.LSTMCell(3, 4)), normal(3, 2, 3))
    assert source.count("self.cell(") == 1


def test_an_op_without_a_spelling_becomes_one_named_helper(ported, kit):
    if kit.name == "torch":
        op, name = (lambda x: kit.F.max_pool2d(x, 2, 1, dilation=2)), "max_pool"
    else:
        op, name = (lambda x: kit.F.interpolate(x, [5, 5], mode="bilinear", align_mode=1)), "resize"
    source, _ = ported(model_of(kit, lambda self, x: op(x) * op(x.exp())), normal(1, 2, 7, 7))
    assert source.count(f"def {name}") == 1 and source.count(f" {name}(") == 3


def test_a_branch_on_data_takes_both_ways(kit, ported):
    def forward(self, x):
        return kit.cond(x.sum() > 0, lambda: self.a(x), lambda: self.b(x) * 2) + 1

    model, x = model_of(kit, forward, a=kit.linear(4, 4), b=kit.linear(4, 4)), normal(2, 4)
    source, _ = ported(model, x, -x)
    assert "else:" in source and "nn.Linear(4, 4)" in source


def test_a_size_that_depends_on_data(kit, ported):
    model = model_of(kit, lambda self, x: (x[x > 0] * 2, (x[:, 0] > 0).nonzero()))
    ported(model, normal(5, 3), normal(5, 3, seed=1))


def test_ordinary_tables_are_computed(kit, ported):
    model = model_of(
        kit, lambda self, x: (x + self.positions) * self.lower * self.rates + self.noise
    )
    tables = {
        "positions": np.arange(64),
        "lower": np.tril(np.ones((64, 64))),
        "rates": 1e4 ** -(np.arange(64) / 64),
        "noise": normal(64),
    }
    for name, table in tables.items():
        setattr(model, name, kit.tensor(table.astype("float32")))
    source, port = ported(model, normal(64, 64))
    assert "arange(64" in source and ".tril(" in source and "10000.0 **" in source
    assert list(port.state_dict()) == ["noise"]
