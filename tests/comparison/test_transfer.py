"""`transfer_weights` is right by the frameworks' own results, or changes nothing."""

import json
import warnings

import numpy as np
import paddle
import pytest
import torch
from hypothesis import given, settings, strategies as st

import crossfx
from tests.comparison.checks import assert_ported
from tests.support.kits import KITS, PADDLE, TORCH, eager, model_of, normal, state_of

ROWS = normal(3, 4)


def stack(kit, *layers):
    return model_of(kit, lambda self, x: self.layers(x), layers=kit.nn.Sequential(*layers))


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (lambda: [PADDLE.linear(4, 2, bias=False)], "bias"),
        (lambda: [PADDLE.linear(4, 3)], "shape"),
        (lambda: [PADDLE.linear(4, 2), PADDLE.linear(2, 2)], "no such layer"),
    ],
)
def test_all_or_nothing(last, words):
    source = stack(TORCH, TORCH.linear(4, 4), TORCH.linear(4, 2))
    destination = stack(PADDLE, PADDLE.linear(4, 4), *last())
    before = state_of(destination)
    with pytest.raises(crossfx.CrossfxError, match=f"(?s)no weights were transferred.*{words}"):
        crossfx.transfer_weights(source, destination, ROWS)
    np.testing.assert_equal(state_of(destination), before)


def test_tied_weights_go_only_one_way():
    shared = TORCH.linear(4, 4)
    tied = stack(TORCH, shared, TORCH.nn.Tanh(), shared)
    untied = stack(PADDLE, PADDLE.linear(4, 4), PADDLE.nn.Tanh(), PADDLE.linear(4, 4))
    with pytest.raises(crossfx.CrossfxError, match="tied"):
        crossfx.transfer_weights(untied, tied, ROWS)
    assert not crossfx.compare(untied, tied, ROWS, weights="copy").ok
    assert_ported(tied, untied, ROWS, gradients=False)


def twins(kit, names):
    def forward(self, x):
        return getattr(self, names[0])(x) + getattr(self, names[1])(x)

    return model_of(kit, forward, **{name: kit.linear(4, 2) for name in names})


def test_an_ambiguous_pairing_is_reported_and_hints_settle_it():
    source, destination = twins(TORCH, ["left", "right"]), twins(PADDLE, ["east", "west"])
    assert "ambiguous" in crossfx.compare(source, destination, ROWS, weights="copy").warnings[0]
    with pytest.warns(crossfx.CrossfxWarning, match="ambiguous"):
        crossfx.transfer_weights(source, destination, ROWS)
    with warnings.catch_warnings(action="error", category=crossfx.CrossfxWarning):
        crossfx.transfer_weights(source, destination, ROWS, hints={"left": "west"})
    assert np.array_equal(destination.west.weight.numpy().T, source.left.weight.detach())


def test_parameters_that_the_inputs_do_not_reach_are_named():
    source, destination = (
        model_of(kit, lambda self, x: self.fc(x), fc=kit.linear(4, 2), spare=kit.linear(4, 2))
        for kit in KITS
    )
    with pytest.warns(crossfx.CrossfxWarning, match=r"spare\.weight"):
        crossfx.transfer_weights(source, destination, ROWS)


STEPS = st.tuples(st.integers(0, 9), st.integers(0, 9), st.sampled_from(["add", "gate", "tanh"]))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=2, max_size=7), st.randoms(use_true_random=False))
@pytest.mark.filterwarnings("ignore::crossfx.CrossfxWarning")
def test_any_dataflow_with_misleading_names(steps, random):
    def build(kit, order):
        def forward(self, x):
            values = [x]
            for layer, (first, second, how) in zip(order, steps, strict=True):
                y, other = (
                    self.layers[layer](values[first % len(values)]),
                    values[second % len(values)],
                )
                values.append(
                    {"add": y + other, "gate": y.sigmoid() * other, "tanh": y.tanh()}[how]
                )
            return kit.concat(values, -1)

        return model_of(kit, forward, layers=kit.List([kit.linear(4, 4) for _ in steps]))

    source = build(TORCH, range(len(steps)))
    destination = build(PADDLE, random.sample(range(len(steps)), len(steps)))
    crossfx.transfer_weights(source, destination, ROWS)
    other = normal(3, 4, seed=1)
    assert np.allclose(eager(destination, other), eager(source, other), atol=1e-5)


def test_the_mapping_says_what_went_where_and_partial_leaves_a_new_head():
    def classifier(kit, classes):
        return kit.nn.Sequential(kit.linear(4, 6), kit.nn.Tanh(), kit.linear(6, classes))

    source, destination = classifier(TORCH, 3), classifier(PADDLE, 5)
    head, x = destination[2].weight.numpy(), np.ones((2, 4), "float32")
    with pytest.raises(crossfx.CrossfxError, match="partial=True"):
        crossfx.transfer_weights(source, destination, x)
    mapping = crossfx.transfer_weights(source, destination, x, partial=True)
    np.testing.assert_array_equal(destination[0].weight.numpy(), source[0].weight.detach().T)
    np.testing.assert_array_equal(destination[2].weight.numpy(), head)
    assert "0.weight 0.weight transposed" in " ".join(str(mapping).split())
    assert json.loads(mapping.to_json())["kept"] == ["2.weight", "2.bias"]


def test_outputs_that_still_differ_are_warned_of():
    source = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
    destination = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.Sigmoid())
    with pytest.warns(crossfx.CrossfxWarning, match="still differ"):
        crossfx.transfer_weights(source, destination, crossfx.TensorSpec((2, 4)))


@pytest.mark.filterwarnings("error::crossfx.CrossfxWarning")
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_bias_folds_into_the_batch_norm_behind_it_in_any_mode(has_bias):
    source = torch.nn.Sequential(TORCH.conv(3, 4, 3, has_bias), TORCH.batch_norm(4))
    destination = paddle.nn.Sequential(PADDLE.conv(3, 4, 3, not has_bias), PADDLE.batch_norm(4))
    x = torch.randn(2, 3, 5, 5)
    source(x * 3 + 1)
    for parameter in destination.parameters():
        parameter.set_value(paddle.rand(parameter.shape))
    crossfx.transfer_weights(source, destination, x)
    assert source.training and destination.training
    destination.eval()
    expected = source.eval()(x).detach()
    np.testing.assert_allclose(destination(paddle.to_tensor(x.numpy())), expected, atol=1e-5)


def test_the_destination_needs_no_kernel_for_its_dtype():
    source, destination = torch.nn.Linear(4, 3).bfloat16(), paddle.nn.Linear(4, 3)
    destination.to(dtype="bfloat16")
    crossfx.transfer_weights(source, destination, crossfx.TensorSpec((2, 4), "bfloat16"))
    np.testing.assert_array_equal(destination.bias.astype("float32"), source.bias.detach().float())
