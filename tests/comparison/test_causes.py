"""The true cause is named among harmless differences of spelling, or else none is."""

import re

import numpy as np
import paddle
import pytest
import torch

import crossfx
from tests.comparison.checks import assert_one, assert_same
from tests.support.kits import KITS, PADDLE, TORCH, change, model_of, normal

LENGTH, HEADS, DEPTH = 6, 2, 4
TOKENS = normal(2, LENGTH, HEADS * DEPTH)
KEEP = np.array([[1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 1]], bool)
BEHIND = np.arange(LENGTH)[:, None] - np.arange(LENGTH)


def copied(left, right, inputs, **options):
    return crossfx.compare(left, right, inputs, weights="copy", **options)


def projections(kit):
    return {name: kit.linear(HEADS * DEPTH, HEADS * DEPTH) for name in ("q", "k", "v", "out")}


def fused_attention(base=1e4, window=LENGTH):
    """Computes its tables from the frequencies, puts heads first, and hands on a boolean mask."""

    def forward(self, x, keep):
        angles = torch.outer(torch.arange(LENGTH), base ** -(torch.arange(2) / 2)).repeat(1, 2)
        q, k, v = (
            f(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        q, k = (
            t * angles.cos() + torch.cat([-t[..., 2:], t[..., :2]], -1) * angles.sin()
            for t in (q, k)
        )
        seen = keep[:, None, None] & torch.tensor((BEHIND >= 0) & (window > BEHIND))
        y = TORCH.F.scaled_dot_product_attention(q, k, v, seen)
        return self.out(y.transpose(1, 2).flatten(2))

    return model_of(TORCH, forward, **projections(TORCH))


def spelled_out_attention(padding=lambda keep: (keep - 1) * 1e9, causal=True, divisor=2):
    """Stores its tables, rotates with heads last, and adds its masks."""
    angles = np.tile(np.outer(np.arange(LENGTH), [1, 1e-2]), 2)[None, :, None].astype("float32")

    def forward(self, x, keep):
        q, k, v = (f(x).reshape([2, LENGTH, HEADS, -1]) for f in (self.q, self.k, self.v))
        cos, sin = (paddle.to_tensor(f(angles)) for f in (np.cos, np.sin))
        q, k = (t * cos + paddle.concat([-t[..., 2:], t[..., :2]], -1) * sin for t in (q, k))
        scores = (q / divisor).transpose([0, 2, 1, 3]) @ k.transpose([0, 2, 3, 1])
        scores = scores + padding(keep.astype("float32"))[:, None, None]
        if causal:
            scores = scores + paddle.triu(paddle.full([LENGTH, LENGTH], -1e9), 1)
        y = PADDLE.F.softmax(scores) @ v.transpose([0, 2, 1, 3])
        return self.out(y.transpose([0, 2, 1, 3]).flatten(2))

    return model_of(PADDLE, forward, **projections(PADDLE))


def test_two_spellings_of_attention_agree():
    assert_same(copied(fused_attention(), spelled_out_attention(), (TOKENS, KEEP)))


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ({"base": 500.0}, {}, ["rope_theta) is 500 in Torch and 10000 in Paddle"]),
        ({"window": 3}, {}, ["sliding window of 3 keys", "missing from Paddle"]),
        ({}, {"causal": False}, ["causal mask", "missing from Paddle"]),
        ({}, {"padding": lambda keep: keep * -1e9}, ["inverted"]),
        ({}, {"padding": lambda keep: keep * 0}, ["padding mask", "missing from Paddle"]),
        ({}, {"padding": lambda keep: keep}, ["ones and zeros"]),
        ({}, {"divisor": 4}, ["scale", "0.5 in Torch and 0.25 in Paddle"]),
    ],
    ids=["base", "window", "causal", "inverted", "unmasked", "added", "scale"],
)
def test_one_fault_in_attention(ours, theirs, words):
    report = copied(fused_attention(**ours), spelled_out_attention(**theirs), (TOKENS, KEEP))
    assert len(report.findings) == 1, str(report)
    assert all(word in report.findings[0].message for word in words), str(report)


def test_tables_whose_angles_go_round_many_times():
    def build(kit, base):
        angles = np.outer(np.arange(64), base ** -(np.arange(8) / 8)).astype("float32")

        def forward(self, x):
            a, b = self.a(x), self.b(x)
            return self.out(a * kit.tensor(np.cos(angles)) + b * kit.tensor(np.sin(angles)))

        return model_of(kit, forward, **{name: kit.linear(8, 8) for name in ("a", "b", "out")})

    report = copied(build(TORCH, 5e5), build(PADDLE, 1e4), normal(64, 8))
    assert_one(report, "attribute", "", "500000 in Torch and 10000 in Paddle")


def test_rows_that_attend_to_nothing():
    pair, keep = (fused_attention(), spelled_out_attention()), KEEP[:, ::-1].copy()
    assert_one(copied(*pair, (TOKENS, keep)), "value", "", "attend to nothing")
    assert_same(copied(*pair, (TOKENS, keep), outputs=lambda y: y[:, 2:]))


@pytest.mark.parametrize("batch", [2, LENGTH])
def test_attention_that_reads_time_first(batch):
    original = model_of(
        TORCH, lambda s, x: s.mix(x, x, x)[0], mix=torch.nn.MultiheadAttention(8, 2)
    )
    port = model_of(PADDLE, lambda s, x: s.mix(x), mix=paddle.nn.MultiHeadAttention(8, 2))
    report = copied(original, port, normal(batch, LENGTH, 8))
    assert_one(report, "attribute", "mix", "first axis in Torch", "batch_first=True")


def test_a_cause_that_is_not_proved_is_not_named():
    def build(kit, mix):
        def forward(self, x):
            return self.out(mix(self.a(x), self.b(x)))

        return model_of(kit, forward, **{name: kit.linear(4, 4) for name in ("a", "b", "out")})

    original = build(TORCH, lambda a, b: (a.sin() * b.exp() + a.cos()) / (b.abs() + a.exp()))
    port = build(PADDLE, lambda a, b: (a.tanh() - b.square()) * (a.atan() + b.sigmoid()).erf())
    assert_one(copied(original, port, normal(3, 4)), "value", "", "cause is not known")


@pytest.mark.parametrize("depths", [(2, 3), (4, 2)])
def test_extra_blocks_are_one_finding(depths):
    def stack(kit, depth):
        def forward(self, x):
            return self.norm(x + self.down(self.up(x).tanh()))

        def block():
            layers = {"up": kit.linear(4, 6), "down": kit.linear(6, 4), "norm": kit.nn.LayerNorm(4)}
            return model_of(kit, forward, **layers)

        blocks = kit.nn.Sequential(*(block() for _ in range(depth)))
        return model_of(kit, lambda s, x: s.head(s.blocks(x)), blocks=blocks, head=kit.linear(4, 2))

    (finding,) = copied(*map(stack, KITS, depths), normal(3, 4)).findings
    assert re.findall(r"blocks\.(\d)", finding.message) == [*map(str, range(*sorted(depths)))]


def embeddings(kit, order, padding_idx=1):
    def forward(self, ids):
        parts = [self.words(ids), self.kinds(ids * 0), self.places(kit.lib.arange(3))]
        return self.norm(parts[0] + parts[order[0]] + parts[order[1]])

    tables = {name: kit.nn.Embedding(size, 4) for name, size in (("kinds", 2), ("places", 5))}
    words = kit.nn.Embedding(9, 4, padding_idx=padding_idx)
    model = model_of(kit, forward, words=words, norm=kit.nn.LayerNorm(4), **tables)
    change(words.weight, lambda weight: weight + normal(9, 4))
    return model


def test_a_padding_row_behind_a_reordered_sum():
    pair = embeddings(TORCH, (1, 2)), embeddings(PADDLE, (2, 1))
    assert_one(copied(*pair, np.array([[3, 1, 1]])), "structure", "words", "padding_idx")
    latent = copied(*pair, np.array([[3, 4, 5]]))
    assert latent and "padding_idx is not zero" in str(latent)


@pytest.mark.parametrize(
    ("ours", "same", "other", "words"),
    [
        (
            torch.nn.Dropout(0.1),
            paddle.nn.Dropout(0.1),
            paddle.nn.Dropout(0.3),
            "0.1 in Torch and 0.3",
        ),
        (torch.nn.Dropout(0.1), paddle.nn.Dropout(0.1), paddle.nn.Identity(), "dropout rate"),
        (
            torch.nn.BatchNorm1d(4, momentum=0.2),
            paddle.nn.BatchNorm1D(4, momentum=0.8),
            paddle.nn.BatchNorm1D(4, momentum=0.2),
            "momentum=0.8 in Paddle",
        ),
    ],
    ids=["rate", "no dropout", "momentum"],
)
def test_a_setting_for_training_is_a_note(ours, same, other, words):
    def build(kit, layer):
        return model_of(kit, lambda s, x: s.layer(s.fc(x)).tanh(), fc=kit.linear(4, 4), layer=layer)

    assert not copied(build(TORCH, ours), build(PADDLE, same), normal(3, 4)).notes
    report = copied(build(TORCH, ours), build(PADDLE, other), normal(3, 4))
    assert report and [words in note.message for note in report.notes] == [True], str(report)


def test_statistics_of_the_batch_against_running_ones():
    norms = torch.nn.BatchNorm1d(4, track_running_stats=False), paddle.nn.BatchNorm1D(4)
    pair = [
        model_of(kit, lambda s, x: s.norm(x), norm=x) for kit, x in zip(KITS, norms, strict=True)
    ]
    assert_one(copied(*pair, normal(5, 4)), "attribute", "norm", "use_global_stats=False")


def test_a_layer_whose_rows_depend_on_the_data():
    def build(kit):
        return model_of(kit, lambda self, x: self.fc(x[x[:, 0] > 0])[:3], fc=kit.linear(4, 4))

    assert_same(copied(*map(build, KITS), normal(9, 4)))


def test_a_loss_over_a_selection():
    def build(kit, threshold):
        def forward(self, x):
            loss = self.fc(x).square()
            return loss[loss > threshold].mean()

        return model_of(kit, forward, fc=kit.linear(4, 4))

    assert_same(copied(build(TORCH, 0.1), build(PADDLE, 0.1), normal(5, 4), gradients=True))
    assert_one(copied(build(TORCH, 0.1), build(PADDLE, 0.4), normal(5, 4)), "attribute", "", "0.4")
