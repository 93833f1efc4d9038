"""Models in training mode, and `compare_training`, against the frameworks' own optimizers."""

import json

import numpy as np
import paddle
import pytest
import torch

import crossfx
from crossfx.runtime import frameworks
from tests.support.kits import PADDLE, TORCH, model_of

RNG = np.random.default_rng(0)
BATCHES = [(RNG.standard_normal((6, 3, 5, 5), np.float32), RNG.integers(0, 4, 6)) for _ in range(4)]
IMAGES = BATCHES[0][0]


def network(kit, rate=0.25, momentum=0.1, drop_first=False, **dropout):
    def forward(self, x):
        x = self.norm(self.conv(x)).flatten(1)
        return self.head(self.drop(x).tanh() if drop_first else self.drop(x.tanh()))

    norm = {"momentum": momentum if kit is TORCH else 1 - momentum}
    norm = (torch.nn.BatchNorm2d if kit is TORCH else paddle.nn.BatchNorm2D)(4, **norm)
    layers = {"conv": kit.conv(3, 4, 3), "norm": norm, "head": kit.linear(36, 4)}
    model = model_of(kit, forward, drop=kit.nn.Dropout(rate, **dropout), **layers)
    model.train()
    return model


def state_of(model):
    return {name: frameworks.to_numpy(x).tobytes() for name, x in model.state_dict().items()}


def only_message(report):
    assert len(report.findings) == 1, report
    return report.findings[0].message


@pytest.mark.parametrize("kits", [(TORCH, PADDLE), (PADDLE, TORCH)], ids=str)
def test_a_right_port_passes_in_training_mode_and_nothing_changes(kits):
    models = [network(kit) for kit in kits]
    before, generator = [*map(state_of, models)], torch.get_rng_state()
    assert crossfx.compare(*models, IMAGES, weights="copy", gradients=True)
    assert [*map(state_of, models)] == before
    assert all(model.training and model.norm.training for model in models)
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rate": 0.5}, "rate is 0.25 in Torch and 0.5 in Paddle"),
        ({"rate": 0}, "runs only in Torch"),
        ({"mode": "downscale_in_infer"}, "in Paddle does not scale"),
        ({"axis": 1}, "shape of the dropout's mask"),
        ({"drop_first": True}, "applied to other values"),
    ],
)
def test_a_dropout_that_differs_is_named(change, words):
    report = crossfx.compare(network(TORCH), network(PADDLE, **change), IMAGES, weights="copy")
    assert words in only_message(report)
    assert report.findings[0].left.module_path == "drop"


def test_attention_gets_the_same_masks_in_another_layout():
    original = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2)
    port = paddle.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2)
    time_first = model_of(
        PADDLE, lambda s, x: s.layer(x.transpose([1, 0, 2])).transpose([1, 0, 2]), layer=port
    )
    time_first.train()
    x = RNG.standard_normal((5, 3, 8), np.float32)
    assert crossfx.compare(original, time_first, x, weights="copy")
    port.self_attn.dropout = 0.1
    assert "0.2 in Torch and 0.1" in only_message(
        crossfx.compare(original, time_first, x, weights="copy")
    )


def losses(**options):
    return (
        lambda logits, batch: torch.nn.functional.cross_entropy(logits, batch[1]),
        lambda logits, batch: paddle.nn.functional.cross_entropy(logits, batch[1], **options),
    )


def trained(ours, theirs, loss=None, **change):
    """`ours` and `theirs` each make an optimizer from the parameters."""
    original, port = network(TORCH), network(PADDLE, **change)
    optimizers = ours(original.parameters()), theirs(port.parameters())
    return crossfx.compare_training(
        original, port, BATCHES, optimizers=optimizers, loss=loss or losses(), weights="copy"
    )


def of_torch(name, **options):
    return lambda parameters: getattr(torch.optim, name)(parameters, 0.05, **options)


def of_paddle(name, rate=0.05, **options):
    return lambda parameters: getattr(paddle.optimizer, name)(
        rate, parameters=parameters, **options
    )


def clipping(parameters):
    parameters = list(parameters)
    optimizer = torch.optim.SGD(parameters, 0.05)
    optimizer.register_step_pre_hook(
        lambda *_: torch.nn.utils.clip_grad_norm_(parameters, 0.1) and None
    )
    return optimizer


def stepped_in_torch(parameters):
    optimizer = torch.optim.SGD(parameters, 0.05)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


def stepped_in_paddle(period):
    def make(parameters):
        schedule = paddle.optimizer.lr.StepDecay(0.05, period, 0.5)
        return paddle.optimizer.SGD(schedule, parameters), schedule

    return make


CLIP = paddle.nn.ClipGradByGlobalNorm(0.1)
SGD = of_torch("SGD"), of_paddle("SGD")


@pytest.mark.parametrize(
    "optimizers",
    [
        (
            of_torch("SGD", momentum=0.9, nesterov=True, weight_decay=0.1),
            of_paddle("Momentum", use_nesterov=True, weight_decay=0.1),
        ),
        (of_torch("Adam", weight_decay=0.1), of_paddle("Adam", weight_decay=0.1)),
        (of_torch("AdamW"), of_paddle("AdamW")),
        (clipping, of_paddle("SGD", grad_clip=CLIP)),
        (stepped_in_torch, stepped_in_paddle(2)),
    ],
)
def test_equal_training_passes_with_a_note_on_the_variance(optimizers):
    report = trained(*optimizers)
    assert report, report
    assert ["running variance" in note.message for note in report.notes] == [True], report
    np.testing.assert_allclose(*zip(*report.losses, strict=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("optimizers", "change", "words"),
    [
        ((SGD[0], of_paddle("SGD", 0.04)), {}, "step 1, learning rate is 0.05 in Torch and 0.04"),
        ((stepped_in_torch, stepped_in_paddle(3)), {}, "step 3, learning rate is 0.025"),
        ((of_torch("SGD", momentum=0.9), of_paddle("Momentum", use_nesterov=True)), {}, "nesterov"),
        ((of_torch("SGD", momentum=0.8), of_paddle("Momentum")), {}, "step 2, momentum is 0.8"),
        ((of_torch("Adam"), of_paddle("Adam", epsilon=1e-6)), {}, "epsilon is 1e-08"),
        ((of_torch("Adam", weight_decay=0.01), of_paddle("AdamW")), {}, "coupled (L2) in Torch"),
        ((SGD[0], of_paddle("SGD", grad_clip=CLIP)), {}, "clipped to 0.1 in Paddle"),
        ((SGD[0], of_paddle("Adam")), {}, "algorithm"),
        (
            (SGD[0], lambda held: paddle.optimizer.SGD(0.05, held[1:])),
            {},
            "frozen, for conv.weight",
        ),
        (SGD, {"momentum": 0.9}, "BatchNorm's momentum"),
        (SGD, {"rate": 0.3}, "dropout rate"),
        (SGD, {"loss": losses(reduction="sum")}, "6 times the other, as when its reduction"),
        (SGD, {"loss": losses(label_smoothing=0.1)}, "in the loss function"),
    ],
)
def test_the_first_step_and_the_cause_are_named(optimizers, change, words):
    assert words in only_message(trained(*optimizers, **change))


def test_everything_ends_as_it_began_and_the_losses_are_those_of_a_real_run(tmp_path):
    original, port = network(TORCH, rate=0), network(PADDLE, rate=0)
    port.head.bias.stop_gradient = True
    ours = torch.optim.Adam(original.parameters(), 0.05)
    scheduler = torch.optim.lr_scheduler.StepLR(ours, 1, 0.5)
    schedule = paddle.optimizer.lr.StepDecay(0.05, 1, 0.5)
    theirs = paddle.optimizer.Adam(schedule, parameters=port.parameters())
    before = state_of(original), state_of(port), theirs.state_dict()
    optimizers = (ours, scheduler), (theirs, schedule)
    report = crossfx.compare_training(
        original, port, iter(BATCHES), optimizers=optimizers, loss=losses(), weights="copy"
    )
    assert "head.bias is frozen in Paddle" in only_message(report)
    assert (state_of(original), state_of(port), theirs.state_dict()) == before
    assert not ours.state and all(
        x.grad is None for x in (*original.parameters(), *port.parameters())
    )
    for (x, labels), (expected, _) in zip(BATCHES, report.losses, strict=True):
        ours.zero_grad()
        loss = losses()[0](original(torch.tensor(x)), (None, torch.tensor(labels)))
        assert loss.item() == pytest.approx(expected, rel=1e-6)
        loss.backward()
        ours.step()
        scheduler.step()
    assert len(json.loads(report.to_json())["losses"]) == len(BATCHES)
    report.save_html(tmp_path / "report.html")
    assert "Paddle, step 4" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"batches": []}, "no batches"),
        ({"batches": IMAGES}, "list of each step's inputs"),
        ({"optimizers": None}, "one for each model"),
        ({"loss": None, "batches": [IMAGES]}, "not one number"),
        ({"right": torch.nn.Linear(2, 2)}, "Give a Torch optimizer"),
        ({"right": network(PADDLE)}, "holds no parameter"),
    ],
)
def test_bad_arguments_are_refused(change, words):
    original, port = network(TORCH), network(PADDLE)
    before = state_of(port)
    optimizers = SGD[0](original.parameters()), SGD[1](port.parameters())
    arguments = {"left": original, "right": port, "batches": BATCHES, "optimizers": optimizers}
    with pytest.raises(crossfx.CrossfxError, match=words):
        crossfx.compare_training(**arguments | {"loss": losses(), "weights": "copy"} | change)
    assert state_of(port) == before
