"""Each difference is named once, with its place and its cause."""

import numpy as np
import paddle
import pytest
import torch

import crossfx
from tests.comparison.checks import assert_one, assert_same
from tests.comparison.ports import Fault
from tests.support.kits import KITS, PADDLE, TORCH, change, model_of, normal
from tests.support.oracle import randomise_weights
from tests.sweeps import faults

nn, pnn = torch.nn, paddle.nn
IMAGES, ROWS = normal(2, 3, 7, 7), normal(3, 4)


def convnet(kit, *middle, width=4):
    layers = kit.conv(3, width, 3), *middle, kit.conv(width, 4, 1)
    return randomise_weights(kit.nn.Sequential(*layers))


def mlp(kit, *widths, activation=None):
    pairs = zip((4, *widths), widths, strict=False)
    layers = [x for pair in pairs for x in (kit.linear(*pair), (activation or kit.nn.Tanh)())]
    return randomise_weights(kit.nn.Sequential(*layers[:-1]))


def ported(original, port, x):
    crossfx.transfer_weights(original, port, x)
    return original, port


@pytest.mark.parametrize(
    ("ours", "theirs", "kind", "words"),
    [
        (
            nn.AvgPool2d(3, 1, 1),
            pnn.AvgPool2D(3, 1, 1),
            "attribute",
            ["defaults", "exclusive=False"],
        ),
        (nn.InstanceNorm2d(4), pnn.InstanceNorm2D(4), "weight", ["unmatched", "affine=True"]),
        (nn.Dropout(), pnn.Dropout(mode="downscale_in_infer"), "structure", ["upscale_in_train"]),
        (nn.GELU(), pnn.Silu(), "structure", ["GELU in Torch is replaced by Silu"]),
        (nn.MaxPool2d(2), pnn.MaxPool2D(2, ceil_mode=True), "attribute", ["ceil_mode=False"]),
        (
            nn.MaxPool2d(2, 2, 1, ceil_mode=True),
            pnn.MaxPool2D(2, 2, 1, ceil_mode=True),
            "attribute",
            ["ceil_mode"],
        ),
        (
            nn.Upsample(9, mode="bilinear"),
            pnn.Upsample([9, 9], mode="bilinear", align_mode=1),
            "attribute",
            ["align_mode=0"],
        ),
        (nn.BatchNorm2d(4), pnn.GroupNorm(2, 4), "structure", ["BatchNorm2d", "GroupNorm"]),
        (nn.ZeroPad2d((1, 0, 0, 2)), pnn.Pad2D([0, 2, 1, 0]), "attribute", ["padding"]),
        (nn.BatchNorm2d(4), pnn.Identity(), "structure", ["BatchNorm2d", "missing"]),
        (nn.Softmax(1), pnn.Softmax(), "attribute", ["axis is 1 in Torch and 3 in Paddle"]),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "forward") else "",
)
def test_a_layer_that_differs(ours, theirs, kind, words):
    report = crossfx.compare(convnet(TORCH, ours), convnet(PADDLE, theirs), IMAGES, weights="copy")
    assert_one(report, kind, "1", *words)
    assert report.findings[0].left.module_path == "1"


def test_huge_negative_values_are_rounded_at_their_own_size():
    def build(kit):
        def forward(self, x):
            return kit.concat([self.fc(x), self.fc(x).abs() * -1e30], 1)

        return model_of(kit, forward, fc=kit.linear(64, 8))

    assert_same(crossfx.compare(build(TORCH), build(PADDLE), normal(4, 64), weights="copy"))


@pytest.mark.parametrize("fault", ["epsilon", "weight"])
def test_positions_repeated_over_the_batch_are_no_fault_beside_another(fault):
    def build(kit, positions, epsilon):
        def forward(self, ids):
            return self.norm(self.words(ids) + self.places(positions(ids)))

        tables = {"words": kit.nn.Embedding(9, 4), "places": kit.nn.Embedding(7, 4)}
        return model_of(kit, forward, **tables, norm=kit.nn.LayerNorm(4, epsilon))

    ids = np.array([[1, 5, 2], [8, 0, 3]])
    epsilon = 1e-3 if fault == "epsilon" else 1e-5
    original, port = ported(
        build(TORCH, lambda ids: torch.arange(ids.shape[1])[None], 1e-5),
        build(PADDLE, lambda ids: paddle.ones_like(ids).cumsum(1) - 1, epsilon),
        ids,
    )
    if fault == "weight":
        change(port.words.weight, lambda weight: weight * 1.1)
    expected = ("attribute", "norm") if fault == "epsilon" else ("weight", "words")
    assert_one(crossfx.compare(original, port, ids), *expected)


def test_a_change_of_shape_does_not_hide_what_follows():
    def build(kit, padding, epsilon, activation):
        features = 4 * (2 + padding) ** 2
        layers = kit.conv(3, 4, 3, padding=padding), kit.batch_norm(4, epsilon), kit.max_pool(2)
        head = kit.nn.Flatten(), kit.linear(features, 5), activation, kit.linear(5, 2)
        return randomise_weights(kit.nn.Sequential(*layers, *head))

    pair = build(TORCH, 1, 1e-5, nn.Tanh()), build(PADDLE, 0, 1e-3, pnn.ReLU())
    report = crossfx.compare(*pair, IMAGES, weights="copy")
    found = [(finding.kind, finding.right.module_path) for finding in report.findings]
    assert found == [("attribute", "0"), ("attribute", "1"), ("structure", "5")], str(report)


def test_another_width_counts_once():
    pair = convnet(TORCH, TORCH.batch_norm(4)), convnet(PADDLE, PADDLE.batch_norm(6), width=6)
    assert_one(crossfx.compare(*pair, IMAGES, weights="copy"), "attribute", "0", "4 in Torch and 6")


def test_the_weights_tell_which_of_many_alike_layers_is_missing():
    whole = mlp(TORCH, 4, 4, 4, 4, 4)
    report = crossfx.compare(whole, nn.Sequential(*whole[:4], *whole[6:]), ROWS)
    (finding,) = report.findings
    assert (finding.kind, finding.left.module_path) == ("structure", "4"), str(report)


@pytest.mark.parametrize("architecture", ["resnet", "encoder"])
def test_several_faults_at_once(architecture):
    planted = {
        "resnet": [
            Fault("pool", "ceil_mode", "attribute", "ceil_mode"),
            Fault("blocks.0.bn2", "epsilon", "attribute", "epsilon"),
            Fault("blocks.0", "residual", "structure", "add"),
            Fault("blocks.2", "leaky", "structure", "leaky_relu"),
            Fault("blocks.3.conv1", "nudged", "weight", "differs"),
            Fault("head", "frozen", "gradient", "frozen"),
        ],
        "encoder": [
            Fault("layers.0.attention", "scale", "attribute", "scale"),
            Fault("layers.0", "residual", "structure", "add"),
            Fault("layers.1.attention.q", "transposed", "weight", "transpose"),
            Fault("layers.1.attention", "axis", "attribute", "axis"),
            Fault("layers.1", "tanh", "attribute", "approximate"),
            Fault("layers.2", "detach", "gradient", "detach"),
        ],
    }
    faults.check_faults(architecture, KITS, *planted[architecture])


def test_a_sample_of_the_sweep():
    for case in list(faults.cases().values())[5::13]:
        case()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda w: w.T, "transpose"),
        (lambda w: w * 0, "0 throughout"),
        (lambda w: w + 1e-3 * (np.arange(16).reshape(4, 4) == 5), "1 of 16 elements"),
        (lambda w: np.where(np.eye(4), np.nan, w), "differs"),
    ],
)
def test_a_weight_that_differs(spoil, words):
    original, port = ported(mlp(TORCH, 4, 4, 2), mlp(PADDLE, 4, 4, 2), ROWS)
    change(port[2].weight, spoil)
    assert_one(crossfx.compare(original, port, ROWS), "weight", "2", words)


def test_statistics_that_changed_places():
    original = convnet(TORCH, TORCH.batch_norm(4))
    change(original[1].running_mean, lambda x: x + np.array([0.2, 0.3, 0.4, 0.5]))
    _, port = ported(original, convnet(PADDLE, PADDLE.batch_norm(4)), IMAGES)
    change(port[1]._mean, lambda _: original[1].running_var.numpy())
    change(port[1]._variance, lambda _: original[1].running_mean.numpy())
    assert_one(crossfx.compare(original, port, IMAGES), "weight", "1", "swapped", "_variance")


def test_weights_that_were_never_transferred_are_one_finding():
    report = crossfx.compare(mlp(TORCH, 8, 8, 8, 8), mlp(PADDLE, 8, 8, 8, 8), ROWS)
    assert_one(report, "weight", "0", "transfer_weights")


def test_a_cast_that_loses_precision():
    plain, lossy = (
        model_of(TORCH, forward, fc=TORCH.linear(4, 4))
        for forward in (lambda s, x: s.fc(x), lambda s, x: s.fc(x).half().float())
    )
    assert_one(crossfx.compare(plain, lossy, ROWS, weights="copy"), "structure", "", "float16")


def test_a_formula_that_overflows_in_its_own_dtype():
    def naive(x):
        powers = paddle.exp(x)
        return powers / powers.sum(-1, keepdim=True)

    report = crossfx.compare(lambda x: torch.softmax(x, -1), naive, ROWS * 200)
    assert_one(report, "value", "", "exp")
    assert_same(crossfx.compare(lambda x: torch.softmax(x, -1), naive, ROWS))


def test_results_of_another_form():
    def pair(x):
        return torch.tanh(x), torch.exp(x)

    assert_one(crossfx.compare(pair, paddle.tanh, ROWS), "structure", "", "number of output")
    assert not crossfx.compare(pair, lambda x: (paddle.exp(x), paddle.tanh(x)), ROWS).ok
    assert not crossfx.compare(torch.tanh, lambda x: paddle.tanh(x).T, normal(4, 4)).ok
    assert not crossfx.compare(torch.tanh, lambda x: paddle.tanh(x).flatten(), ROWS).ok
    ours, theirs = (
        lambda x: {"a": x + 1, "b": torch.exp(x)},
        lambda x: {"b": paddle.exp(x), "a": x + 1},
    )
    assert_same(crossfx.compare(ours, theirs, ROWS))


@pytest.mark.parametrize(
    ("ours", "theirs", "word"),
    [
        (nn.MaxPool2d(1), pnn.MaxPool2D(1, ceil_mode=True), "ceil_mode"),
        (nn.ReLU(), pnn.ReLU6(), "ReLU6"),
        (nn.Identity(), pnn.Hardtanh(-50, 50), "Hardtanh"),
    ],
)
def test_a_difference_with_no_effect_is_a_note(ours, theirs, word):
    report = crossfx.compare(convnet(TORCH, ours), convnet(PADDLE, theirs), IMAGES, weights="copy")
    assert report.ok and [word in note.message for note in report.notes] == [True], str(report)


def test_tolerances_can_be_overridden():
    pair = (
        mlp(TORCH, 8, 2, activation=nn.GELU),
        mlp(PADDLE, 8, 2, activation=lambda: pnn.GELU(True)),
    )
    assert_one(crossfx.compare(*pair, ROWS, weights="copy"), "attribute", "1", "approximate")
    for bound in ("rtol", "atol"):
        report = crossfx.compare(*pair, ROWS, weights="copy", **{bound: 1e-2})
        assert report.ok and len(report.notes) == 1


@pytest.mark.parametrize(("bias", "word"), [(0, "near zero"), (1, "hardly depend")])
def test_outputs_that_prove_nothing(bias, word):
    original = mlp(TORCH, 4, 4)
    change(original[2].weight, lambda w: w * 0)
    change(original[2].bias, lambda b: b * bias)
    report = crossfx.compare(original, mlp(PADDLE, 4, 4), ROWS, weights="copy")
    assert report.ok and word in report.warnings[0]
    broken = mlp(PADDLE, 4, 4, activation=pnn.ReLU)
    assert_one(crossfx.compare(original, broken, ROWS, weights="copy"), "structure", "1", "relu")


def test_unrelated_models_get_a_short_verdict():
    deep = convnet(TORCH, *(TORCH.conv(4, 4, 3, padding=1) for _ in range(8)))
    other = nn.Sequential(nn.Flatten(), TORCH.linear(147, 4), mlp(TORCH, 9, 10, 11, 12, 13))
    assert_one(crossfx.compare(deep, other, IMAGES), "structure", "", "unrelated")


def test_a_backward_pass_of_its_own():
    class Halved(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient

    def build(kit, double):
        def forward(self, x):
            return self.last(double(self.first(x).tanh()))

        return model_of(kit, forward, first=kit.linear(4, 4), last=kit.linear(4, 2))

    pair = build(TORCH, lambda x: x * 2), build(PADDLE, lambda x: Halved.apply(x))
    assert_same(crossfx.compare(*pair, ROWS, weights="copy"))
    assert_one(
        crossfx.compare(*pair, ROWS, weights="copy", gradients=True), "gradient", "", "differ"
    )
    assert all(parameter.grad is None for model in pair for parameter in model.parameters())


@pytest.mark.parametrize("kit", KITS, ids=lambda kit: kit.name)
def test_a_block_without_gradients(kit):
    def blocked(self, x):
        x = self.first(x)
        with kit.lib.no_grad():
            y = self.second(x).tanh()
        return self.last(x + y)

    def plain(self, x):
        x = self.first(x)
        return self.last(x + self.second(x).tanh())

    names = ("first", "second", "last")
    pair = [
        model_of(kit, f, **{name: kit.linear(4, 4) for name in names}) for f in (plain, blocked)
    ]
    assert_one(
        crossfx.compare(*pair, ROWS, weights="copy", gradients=True), "gradient", "", "no_grad"
    )
    assert_same(crossfx.compare(pair[1], pair[1], ROWS, gradients=True))
