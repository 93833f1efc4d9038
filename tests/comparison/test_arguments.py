"""Pairs as they come: other inputs, other results, other precisions, accepted differences."""

import collections
import json

import numpy as np
import paddle
import pytest
import torch

import crossfx
from tests.comparison.checks import assert_one, assert_same
from tests.support.kits import KITS, PADDLE, TORCH, change, model_of, normal

ROWS = normal(3, 4)


def copied(left, right, inputs=ROWS, **options):
    return crossfx.compare(left, right, inputs, weights="copy", **options)


def pair_of(ours, theirs, **widths):
    """Two models with a linear layer of 4 inputs for each name."""
    return [
        model_of(kit, forward, **{name: kit.linear(4, width) for name, width in widths.items()})
        for kit, forward in zip(KITS, (ours, theirs), strict=True)
    ]


def test_other_names_and_layouts_of_the_inputs():
    def port(epsilon):
        def forward(self, scale, pixels):
            return self.norm(self.conv(pixels)).mean([1, 2]) * scale

        conv = PADDLE.conv(3, 4, 3, data_format="NHWC")
        norm = paddle.nn.BatchNorm2D(4, epsilon=epsilon, data_format="NHWC")
        return model_of(PADDLE, forward, conv=conv, norm=norm)

    def forward(self, image, gain):
        return self.norm(self.conv(image)).mean([2, 3]) * gain

    original = model_of(TORCH, forward, conv=TORCH.conv(3, 4, 3), norm=TORCH.batch_norm(4))
    image, gain = normal(2, 3, 5, 6), normal(2, 4)
    theirs = {"scale": gain, "pixels": image.transpose(0, 2, 3, 1)}
    assert_same(copied(original, port(1e-5), (image, gain), right_inputs=theirs, gradients=True))
    report = copied(original, port(1e-2), (image, gain), right_inputs=theirs)
    assert_one(report, "attribute", "norm", "epsilon")
    assert not copied(original, port(1e-5), (image, gain + 1), right_inputs=theirs)


def test_a_mask_in_each_models_own_form():
    pair = pair_of(
        lambda self, x, hidden: self.fc(x).masked_fill(hidden, -1e9).softmax(-1),
        lambda self, x, bias: PADDLE.F.softmax(self.fc(x) + bias),
        fc=4,
    )
    hidden = np.eye(3, 4, dtype=bool)
    bias = np.where(hidden, -1e9, 0).astype("float32")
    assert_same(copied(*pair, (ROWS, hidden), right_inputs=(ROWS, bias)))
    assert not copied(*pair, (ROWS, hidden), right_inputs=(ROWS, bias[::-1]))


def test_picking_outputs():
    result = collections.namedtuple("Result", "extra logits")
    pair = pair_of(
        lambda self, x: result(self.b(x), self.a(x).tanh()),
        lambda self, x: [self.a(x).tanh()],
        a=2,
        b=3,
    )
    assert "outputs=" in str(copied(*pair))
    assert_same(copied(*pair, outputs=(lambda y: y.logits, lambda y: y[0]), gradients=True))
    assert_same(copied(*pair, outputs=lambda y: y[-1].numpy().sum(0)))
    assert not copied(*pair, outputs=(lambda y: y.logits * 2, lambda y: y[0]))
    with pytest.raises(
        crossfx.CrossfxError, match=r"(?s)right model's result.*a function for each"
    ):
        copied(*pair, outputs=lambda y: y.logits)


def test_padded_positions_are_left_out():
    keep = np.array([True, True, False])

    def build(activation):
        return pair_of(
            lambda self, x: self.b(self.a(x) * torch.tensor(keep)[:, None]).tanh(),
            lambda self, x: activation(self.b(self.a(x))),
            a=4,
            b=2,
        )

    assert not copied(*build(paddle.tanh))
    assert_same(copied(*build(paddle.tanh), outputs=lambda y: y[keep]))
    assert_one(copied(*build(paddle.sin), outputs=lambda y: y[keep]), "structure", "", "sin")


@pytest.mark.parametrize("width", [2, 3])
def test_outputs_in_another_order(width):
    pair = pair_of(
        lambda self, x: (self.a(x).exp(), self.a(x).exp().sin()[:, :width]),
        lambda self, x: (self.a(x).exp().sin()[:, :width], self.a(x).exp()),
        a=3,
    )
    assert_one(copied(*pair), "structure", "", "another order", "output[0] in Torch is output[1]")
    assert_same(copied(*pair, outputs=(None, lambda y: y[::-1])))


def test_an_output_in_another_layout_blames_no_other():
    pair = pair_of(
        lambda self, x: (self.b(self.a(x)), {"cache": self.a(x).T}),
        lambda self, x: (self.b(self.a(x)), {"cache": self.a(x)}),
        a=4,
        b=2,
    )
    assert_one(copied(*pair), "structure", "a", "output[1]['cache']", "layout", "[4, 3]")


def test_writes_to_inputs_count():
    def in_place(factor):
        return lambda x: (x.exp(), x.mul_(factor))[0]

    report = crossfx.compare(in_place(2), paddle.exp, ROWS)
    assert_one(report, "structure", "", "input x is overwritten")
    assert not crossfx.compare(in_place(2), in_place(3), ROWS)
    assert_same(crossfx.compare(in_place(2), lambda x: (paddle.exp(x), x.scale_(2))[0], ROWS))
    idle = crossfx.compare(lambda x: torch.exp(x.clamp_(-9, 9)), paddle.exp, ROWS)
    assert idle and "overwritten" in str(idle.notes)


def test_outputs_without_a_number_prove_nothing():
    report = crossfx.compare(lambda x: torch.log(-x.exp()), lambda x: paddle.sqrt(-x.exp()), ROWS)
    assert not report and "same" not in report.verdict


def test_accepted_differences_hide_no_other():
    def build(kit, epsilon, activation):
        norms = kit.nn.Sequential(kit.nn.LayerNorm(4, epsilon), kit.nn.LayerNorm(4, epsilon))
        return model_of(kit, lambda self, x: activation(self.norms(x)), norms=norms)

    original = build(TORCH, 1e-5, torch.tanh)
    for rule in ("norms", ["norms.?"], lambda finding: "epsilon" in finding.message):
        report = copied(original, build(PADDLE, 1e-3, paddle.tanh), ignore=rule)
        assert report and len(report.notes) == len(json.loads(report.to_json())["accepted"]) == 2
        assert "the same" not in report.verdict
    report = copied(original, build(PADDLE, 1e-3, paddle.sin), ignore=["norms", "nrom"])
    assert_one(report, "structure", "", "sin")
    assert "nrom" in report.warnings[0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_against_float32(dtype):
    def build(kit, activation):
        layers = kit.linear(4, 32), activation, kit.nn.LayerNorm(32), kit.linear(32, 4)
        return model_of(kit, lambda self, x: self.net(x), net=kit.nn.Sequential(*layers))

    original, port = build(PADDLE, paddle.nn.GELU()), build(TORCH, torch.nn.GELU())
    crossfx.transfer_weights(original, port, ROWS)
    assert_same(crossfx.compare(original, port.to(dtype), ROWS))
    port.net[1] = torch.nn.SiLU()
    assert_one(crossfx.compare(original, port, ROWS), "structure", "net.1", "SiLU")


def test_weights_that_only_rounding_sets_apart():
    pair = pair_of(*[lambda self, x: self.c(self.b(self.a(x)))] * 2, a=4, b=4, c=4)
    crossfx.transfer_weights(*pair, ROWS)
    for layer in (pair[1].a, pair[1].b, pair[1].c):
        change(layer.weight, lambda w: w + 1e-7 * np.sign(normal(4, 4)))
    report = crossfx.compare(*pair, ROWS)
    assert report and not report.notes, str(report)


def test_gradients_that_are_zero_in_theory():
    def build(kit):
        def forward(self, ids):
            x = self.fc(self.words(ids) + 30)
            return (x - x.mean(1, keepdim=True)).tanh()

        return model_of(kit, forward, words=kit.nn.Embedding(50, 8), fc=kit.linear(8, 8))

    ids = np.random.default_rng(0).integers(50, size=(4, 200))
    assert_same(copied(*map(build, KITS), ids, gradients=True))


def test_a_padding_row_is_the_cause_of_its_gradient():
    tables = torch.nn.Embedding(9, 4, padding_idx=1), paddle.nn.Embedding(9, 4)
    pair = [
        model_of(kit, lambda self, ids: self.words(ids).sin(), words=table)
        for kit, table in zip(KITS, tables, strict=True)
    ]
    report = copied(*pair, np.array([[3, 1, 1]]), gradients=True)
    assert_one(report, "gradient", "words", "padding_idx", "1 in Torch")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": 0}, "outputs is 0"),
        ({"outputs": lambda y: 1}, "Return the tensors"),
        ({"outputs": lambda y: y.detach().numpy(), "gradients": True}, "no gradients"),
        ({"ignore": [torch.nn.ReLU]}, "ignore is"),
        ({"right_inputs": crossfx.TensorSpec((4, 3))}, "no tensor like it"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(crossfx.CrossfxError, match=words):
        crossfx.compare(lambda x: torch.exp(x), lambda x: paddle.exp(x), ROWS, **options)
