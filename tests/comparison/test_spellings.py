"""A correct port passes however it is spelled, and a fault in such a spelling is still named."""

import math

import numpy as np
import paddle
import pytest
import torch

import crossfx
from tests.comparison.checks import assert_one, assert_ported, assert_same
from tests.support.kits import KITS, PADDLE, TORCH, change, eager, model_of, normal
from tests.support.oracle import randomise_weights


def chain(kit, *layers):
    return randomise_weights(kit.nn.Sequential(*layers))


@pytest.mark.parametrize("flip", [False, True])
def test_the_frameworks_transformers(flip):
    original = torch.nn.Transformer(16, 4, 1, 1, 24, batch_first=True)
    port = paddle.nn.Transformer(16, 4, 1, 1, 24)
    pair = [randomise_weights(original), randomise_weights(port)]
    assert_ported(*(pair[::-1] if flip else pair), normal(2, 5, 16), normal(2, 3, 16, seed=1))


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_stacked_bidirectional_recurrent_layers(cell):
    pair = [randomise_weights(kit.lstm(4, 4, 2, True, cell=cell)) for kit in KITS]
    assert_ported(*pair, normal(2, 5, 4))


def written_out_lstm(forget_bias=0.0):
    def forward(self, x):
        hidden = cell = paddle.zeros([x.shape[0], 4])
        outputs = []
        for step in x.unbind(1):
            admit, forget, fresh, emit = (self.given(step) + self.kept(hidden)).chunk(4, -1)
            forget = forget + forget_bias if forget_bias else forget
            cell = forget.sigmoid() * cell + admit.sigmoid() * fresh.tanh()
            hidden = emit.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return paddle.stack(outputs, 1)

    return model_of(PADDLE, forward, kept=PADDLE.linear(4, 16), given=PADDLE.linear(4, 16))


def test_a_recurrent_layer_written_as_a_loop():
    original = model_of(TORCH, lambda self, x: self.lstm(x)[0], lstm=TORCH.lstm(4, 4))
    assert_ported(original, written_out_lstm(), normal(2, 5, 4))
    report = crossfx.compare(original, written_out_lstm(1.0), normal(2, 5, 4), weights="copy")
    assert_one(report, "structure", "", "addition of 1")


def test_a_recurrent_layer_with_a_linear_for_each_gate():
    def forward(self, x):
        hidden = cell = paddle.zeros([x.shape[0], 4])
        for step in x.unbind(1):
            o, g, f, i = (a(step) + b(hidden) for a, b in zip(self.given, self.kept, strict=True))
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
        return hidden

    given, kept = (PADDLE.List([PADDLE.linear(n, 4) for _ in range(4)]) for n in (3, 4))
    original = model_of(TORCH, lambda self, x: self.lstm(x)[1][0][0], lstm=TORCH.lstm(3, 4))
    assert_ported(original, model_of(PADDLE, forward, given=given, kept=kept), normal(2, 3, 3))


def einsum_attention(axis=2):
    """Keys come first in every product, so only the values can tell them from queries."""

    def forward(self, x):
        a, b, c = (layer(x).reshape([2, 5, 2, 4]) for layer in (self.a, self.b, self.c))
        weights = PADDLE.F.softmax(paddle.einsum("bshd,bthd->bhst", a, b) / 2, axis)
        return self.out(paddle.einsum("bshd,bhst->bthd", c, weights).reshape([2, 5, 8]))

    return model_of(
        PADDLE, forward, **{name: PADDLE.linear(8, 8) for name in ("a", "b", "c", "out")}
    )


def test_attention_with_its_operands_in_another_order():
    attention = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    original = model_of(TORCH, lambda self, x: self.attention(x, x, x)[0], attention=attention)
    assert_ported(original, einsum_attention(), normal(2, 5, 8))


def written_out_norm(epsilon=1e-5, unbiased=False):
    def forward(self, x):
        x = self.fc(x)
        spread = paddle.sqrt(x.var(-1, unbiased=unbiased, keepdim=True) + epsilon)
        return self.gain * (x - x.mean(-1, keepdim=True)) / spread + self.shift

    vectors = {"shift": PADDLE.parameter(normal(8)), "gain": PADDLE.parameter(normal(8, seed=1))}
    return model_of(PADDLE, forward, fc=PADDLE.linear(8, 8), **vectors)


def test_a_layer_norm_written_out():
    original, x = chain(TORCH, TORCH.linear(8, 8), torch.nn.LayerNorm(8)), normal(3, 8)
    assert_ported(original, written_out_norm(), x)
    report = crossfx.compare(original, written_out_norm(epsilon=1e-6), x, weights="copy")
    assert_one(report, "attribute", "", "epsilon is 1e-05 in Torch and 1e-06 in Paddle")
    report = crossfx.compare(original, written_out_norm(unbiased=True), x, weights="copy")
    assert_one(report, "attribute", "", "unbiased")


def test_gelu_written_out():
    def port(cubic):
        def forward(self, x):
            x = self.fc(x)
            return 0.5 * x * (1 + paddle.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))

        return model_of(PADDLE, forward, fc=PADDLE.linear(8, 8))

    original, x = chain(TORCH, TORCH.linear(8, 8), torch.nn.GELU("tanh")), normal(3, 8)
    assert_ported(original, port(0.044715), x)
    report = crossfx.compare(original, port(0.44715), x, weights="copy")
    assert_one(report, "attribute", "", "0.44715")


def test_a_frozen_batch_norm():
    from torchvision.ops import FrozenBatchNorm2d

    x = normal(2, 3, 6, 6)
    original = paddle.nn.Sequential(PADDLE.conv(3, 4, 3), PADDLE.batch_norm(4))
    port = chain(TORCH, TORCH.conv(3, 4, 3), FrozenBatchNorm2d(4))
    assert_ported(randomise_weights(original, PADDLE.tensor(x)), port, x, gradients=False)


def channels_last(epsilon=1e-5):
    def forward(self, x):
        x = PADDLE.F.relu(self.norm(self.conv(x.transpose([0, 2, 3, 1]))))
        return self.fc(PADDLE.F.max_pool2d(x, 2, data_format="NHWC")).mean([1, 2])

    conv = PADDLE.conv(4, 4, 3, padding=1, data_format="NHWC")
    norm = paddle.nn.BatchNorm2D(4, epsilon=epsilon, data_format="NHWC")
    return model_of(PADDLE, forward, conv=conv, norm=norm, fc=PADDLE.linear(4, 4))


def test_channels_last_where_every_axis_has_one_size():
    nn, x = torch.nn, normal(4, 4, 4, 4)
    stem = nn.ZeroPad2d(1), TORCH.conv(4, 4, 3), TORCH.batch_norm(4), nn.MaxPool2d(2), nn.ReLU()
    original = chain(TORCH, *stem, nn.AdaptiveAvgPool2d(1), TORCH.conv(4, 4, 1), nn.Flatten())
    assert_ported(original, channels_last(), x)
    report = crossfx.compare(original, channels_last(1e-3), x, weights="copy")
    assert_one(report, "attribute", "norm", "epsilon")


def test_a_refactor_that_folds_batch_norm():
    from torch.nn.utils.fusion import fuse_conv_bn_eval

    x, relu = normal(2, 3, 8, 8), torch.nn.ReLU()
    pairs = [(TORCH.conv(n, 4, 3, False), TORCH.batch_norm(4)) for n in (3, 4)]
    before = torch.nn.Sequential(*pairs[0], relu, *pairs[1], relu)
    randomise_weights(before, torch.tensor(x))
    first, second = (fuse_conv_bn_eval(*pair) for pair in pairs)
    assert crossfx.compare(before, torch.nn.Sequential(first, relu, second, relu), x).ok
    broken = torch.nn.Sequential(first, relu, second, torch.nn.Tanh())
    assert_one(crossfx.compare(before, broken, x), "structure", "3", "tanh")


def test_a_refactor_that_permutes_hidden_units():
    before, after = (
        chain(TORCH, TORCH.linear(4, 6), torch.nn.ReLU(), TORCH.linear(6, 3)) for _ in "ab"
    )
    after.load_state_dict(before.state_dict())
    for tensor, axis in ((after[0].weight, 0), (after[0].bias, 0), (after[2].weight, 1)):
        change(tensor, lambda array, axis=axis: np.roll(array, 1, axis))
    report = crossfx.compare(before, after, normal(3, 4))
    assert report.ok and {note.kind for note in report.notes} == {"weight"}


def test_a_row_that_a_mask_hides_entirely():
    """In float32 the mask absorbs the scores, so adding it and filling with it are the same."""
    hidden = np.zeros((4, 4), "float32")
    hidden[0] = hidden[:, 3] = 1

    def fill(self, x):
        return self.fc(x).masked_fill(torch.tensor(hidden > 0), -1e9).softmax(-1)

    def add(self, x):
        return PADDLE.F.softmax(self.fc(x) + paddle.to_tensor(hidden * -1e9))

    pair = [model_of(kit, f, fc=kit.linear(4, 4)) for kit, f in zip(KITS, (fill, add), strict=True)]
    assert_same(crossfx.compare(*pair, normal(4, 4), weights="copy"))


def test_branches_that_differ_only_far_from_both_ends():
    def build(kit, order):
        def branch(middle):
            layers = [kit.linear(4, 4) for _ in range(6)]
            return kit.nn.Sequential(*layers[:3], middle, *layers[3:])

        def forward(self, x):
            return self.a(x) + self.b(x)

        branches = [branch(kit.nn.Tanh()), branch(kit.nn.ReLU())][::order]
        return model_of(kit, forward, a=branches[0], b=branches[1])

    assert_ported(build(TORCH, 1), build(PADDLE, -1), normal(3, 4))


def test_many_experts_side_by_side():
    def build(kit, order):
        def forward(self, x):
            results = [expert(x) for expert in self.experts]
            return self.head(kit.concat(results[::order], -1))

        experts = kit.List([kit.linear(4, 2) for _ in range(20)])
        return model_of(kit, forward, experts=experts, head=kit.linear(40, 3))

    assert_ported(build(TORCH, 1), build(PADDLE, -1), normal(3, 4))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_tolerances_follow_the_dtype(dtype):
    def build(activation):
        layers = TORCH.linear(64, 64), activation, torch.nn.LayerNorm(64), TORCH.linear(64, 4)
        return chain(TORCH, *layers).to(getattr(torch, dtype))

    class Swish(torch.nn.Module):
        def forward(self, x):
            return x * torch.sigmoid(x)

    original, x = build(torch.nn.SiLU()), torch.tensor(normal(4, 64)).to(getattr(torch, dtype))
    assert_same(crossfx.compare(original, build(Swish()), x, weights="copy"))
    assert_one(
        crossfx.compare(original, build(torch.nn.GELU()), x, weights="copy"),
        "structure",
        "1",
        "gelu",
    )


def test_a_table_that_each_side_keeps_in_its_own_form():
    class Masked(torch.nn.Module):
        def __init__(self, is_additive):
            super().__init__()
            self.fc, self.is_additive = TORCH.linear(4, 4), is_additive
            keep = torch.ones(4, 4).tril()
            self.register_buffer("mask", keep.log() if is_additive else keep)

        def forward(self, x):
            x = self.fc(x)
            x = x + self.mask if self.is_additive else x.masked_fill(self.mask == 0, -math.inf)
            return x.softmax(-1)

    original, port, x = Masked(True), Masked(False), normal(4, 4)
    assert_ported(original, port, x)
    assert np.array_equal(port.mask, np.tril(np.ones((4, 4))))
    assert np.allclose(eager(original, x), eager(port, x))
