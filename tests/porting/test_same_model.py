"""A port is called as its original is, and trains as it does."""

import collections

import numpy as np
import pytest
import safetensors.numpy

import crossfx
from crossfx.runtime import frameworks
from tests.porting import support
from tests.support import oracle
from tests.support.kits import PADDLE, TORCH, change, kit_of, model_of, normal, state_of

Pair = collections.namedtuple("Pair", "low high")


def test_arguments_and_results_keep_their_nesting(kit, ported):
    def forward(self, batch, unused=None, scale=1, bias=None):
        total = batch["x"] * scale + batch["more"][1] + bias
        return {"total": total, "pair": Pair(total - 1, [total + 1, None]), "count": 3}

    inputs = {
        "batch": {"x": normal(2, 3), "more": (normal(1), normal(3))},
        "scale": 2,
        "bias": normal(3),
    }
    source, port = ported(model_of(kit, forward), inputs)
    assert "def forward(self, batch, *, scale=2, bias):" in source
    result = support.run(port, inputs)
    assert result["count"] == 3 and result["pair"].fields["high"][1] is None
    with pytest.raises(AssertionError, match="scale=2"):
        support.run(port, inputs | {"scale": 3})


def test_a_guard_becomes_an_assertion(kit, ported):
    model = model_of(kit, lambda self, x: x.reshape([-1, 2, 3]) if x.shape[0] > 3 else x)
    _, port = ported(model, normal(4, 6), normal(7, 6), dynamic={0: {0: "rows"}})
    with pytest.raises(AssertionError, match="rows"):
        support.run(port, normal(2, 6))


def test_a_trace_at_the_longest_length_is_proved_at_a_shorter_one(kit, ported):
    def forward(self, x):
        return x + self.positions(kit.lib.arange(x.shape[0]))

    model = model_of(kit, forward, positions=kit.nn.Embedding(5, 3))
    ported(model, normal(5, 3), normal(2, 3), dynamic={0: {0: "length"}})


def test_a_size_that_is_written_as_a_number_is_asserted(kit, ported):
    _, port = ported(
        model_of(kit, lambda self, x: x.reshape([x.shape[1], x.shape[0]])), normal(4, 6)
    )
    with pytest.raises(AssertionError, match="shape"):
        support.run(port, normal(6, 4))


def test_a_write_to_an_input_is_kept(kit, ported):
    def forward(self, x):
        x[0] = x[1] * 2
        return x.sum()

    _, port = ported(model_of(kit, forward), normal(2, 3))
    x = kit_of(port).tensor(normal(2, 3))
    port(x)
    np.testing.assert_array_equal(frameworks.to_numpy(x)[0], normal(2, 3)[1] * 2)


def test_dropout_keeps_its_rate(kit, ported):
    def forward(self, x):
        return self.drop(x), kit.F.dropout(x, 0.6, training=self.training)

    _, port = ported(model_of(kit, forward, drop=kit.nn.Dropout(0.25)), normal(2, 4000))
    port.train()
    zeros = [(y == 0).mean() for y in support.run(port, normal(2, 4000))]
    assert zeros == pytest.approx([0.25, 0.6], abs=0.03)


def test_attention_keeps_its_dropout(kit, ported):
    def forward(self, x):
        rate = self.attention_dropout if self.training else 0.0
        return kit.F.scaled_dot_product_attention(x, x, x, dropout_p=rate)

    model, x = model_of(kit, forward, attention_dropout=0.5), normal(2, 4, 4, 8)
    source, port = ported(model, x)
    port.train()
    assert "0.5 if self.training" in source and not model.training
    assert np.abs(support.run(port, x) - support.run(port, x)).max() > 0.1


def test_dropout_that_only_training_runs_is_reported(kit):
    class DropPath(kit.Module):
        drop_prob = 0.0

        def forward(self, x):
            return x * (kit.lib.rand([]) > self.drop_prob) if self.training else x

    model = model_of(kit, lambda self, x: x + self.path(x.sin()), path=DropPath())
    for rate in (0.0, 0.2):
        model.path.drop_prob = rate
        report = crossfx.port(crossfx.trace(model, normal(3)), support.OTHER[kit.name]).report
        assert ("path (DropPath, 0.2)" in str(report)) == bool(rate)


@pytest.mark.filterwarnings("ignore:When training")
@pytest.mark.parametrize("setting", ["momentum", "special", "batch", "functional"])
def test_batch_norm_trains_as_the_original_does(kit, ported, setting):
    """The special setting is an average over all batches in Torch, and no update in Paddle."""
    is_torch = kit.name == "torch"
    if setting == "batch" and not is_torch:
        pytest.skip("in eval mode Paddle's own gradient of such a layer is wrong")
    options = {
        "momentum": {"momentum": 0.3},
        "special": {"momentum": None} if is_torch else {"use_global_stats": True},
        "batch": {"track_running_stats": False} if is_torch else {"use_global_stats": False},
        "functional": {},
    }[setting]

    def forward(self, x):
        if setting != "functional":
            return self.bn(x)
        state = [tensor for name, tensor in self.bn.state_dict().items() if "num" not in name]
        return kit.F.batch_norm(x, *state[2:], self.bn.weight, self.bn.bias, training=False)

    layer = (kit.nn.BatchNorm2d if is_torch else kit.nn.BatchNorm2D)(3, **options)
    model = model_of(kit, forward, bn=layer)
    _, port = ported(model, normal(4, 3, 5, 5))
    results = []
    for each in (model, port):
        each.train()
        outputs = [support.run(each, normal(4, 3, 5, 5) + shift) for shift in (2, 5)]
        means = [array for name, array in state_of(each).items() if "mean" in name]
        results.append([*outputs, *(means if setting != "batch" else ())])
    oracle.assert_same(*results)


def test_dropout_on_attention_weights_that_eval_mode_sets_to_zero(kit, ported):
    def forward(self, x):
        rate = self.attention_dropout if self.training else 0.0
        return kit.F.dropout(kit.F.softmax(x, -1), rate, training=self.training)

    _, port = ported(model_of(kit, forward, attention_dropout=0.3), normal(2, 4000))
    port.train()
    assert (support.run(port, normal(2, 4000)) == 0).mean() == pytest.approx(0.3, abs=0.03)


def test_a_value_that_the_original_has_cached_still_gets_gradients(kit):
    def forward(self, x):
        if self.cache.get("scale") is None or not kit.lib.is_grad_enabled():
            self.cache["scale"] = self.fc.weight.exp()
        return x @ self.cache["scale"]

    model = model_of(kit, forward, fc=kit.linear(4, 4), cache={})
    traced = crossfx.trace(model, normal(2, 4))
    support.run(model, normal(2, 4))
    assert crossfx.port(traced, support.OTHER[kit.name]).report


def test_keywords_that_are_no_identifiers(kit, ported):
    model = model_of(kit, lambda self, **given: given["a"] * given["b-c"] - given["class"])
    ported(model, {"a": normal(2), "b-c": normal(2, seed=1), "class": normal(2, seed=2)})


def test_a_batch_without_an_example_is_proved_small(kit, tmp_path):
    model = model_of(kit, lambda self, x: self.fc(x), fc=kit.linear(4, 3))
    ported = crossfx.port(crossfx.trace(model, crossfx.TensorSpec(("batch", 4))), kit.name)
    ported.save(tmp_path)
    assert safetensors.numpy.load_file(tmp_path / "example.safetensors")["input_0"].shape == (2, 4)


@pytest.mark.parametrize("row", [0.0, 1.5])
def test_the_row_for_padding_gets_no_gradient(kit, row):
    model = model_of(
        kit, lambda self, ids: self.table(ids), table=kit.nn.Embedding(5, 3, padding_idx=1)
    )
    change(model.table.weight, lambda table: np.where(np.arange(5)[:, None] == 1, row, table))
    # The proof covers gradients, and the padding is among the ids.
    ported = crossfx.port(crossfx.trace(model, np.array([[1, 2, 1, 4]])), support.OTHER[kit.name])
    assert ported.report and "padding_idx=1" in ported.source


def test_what_is_frozen_tied_or_detached_stays_so(kit, ported):
    def forward(self, ids):
        x = self.body(self.table(ids))
        with kit.lib.no_grad():
            target = self.teacher(x)
        table = self.table.weight.T
        return (self.head(x) + target + self.side(x.detach())) @ table

    layers = {name: kit.linear(4, 4) for name in ("body", "teacher", "head", "side")}
    model = model_of(kit, forward, table=kit.nn.Embedding(7, 4), **layers)
    for parameter in (*model.body.parameters(), model.head.bias):
        kit.freeze(parameter)
    source, port = ported(model, np.array([[1, 2, 6]]))
    port(kit_of(port).tensor(np.array([[1, 2, 6]]))).sum().backward()
    trained = {name for name, parameter in port.named_parameters() if parameter.grad is not None}
    assert trained == {"table.weight", "head.weight", "side.weight", "side.bias"}
    assert "no_grad():" in source and len(list(port.parameters())) == 9


def test_torchs_wrong_gradient_at_a_batch_of_one_is_no_fault_of_the_port(kit):
    def forward(self, x):
        return kit.permute(self.bn(x).flatten(2), 0, 2, 1) * self.fc.weight.sum()

    model = model_of(kit, forward, bn=kit.batch_norm(3), fc=kit.linear(3, 2))
    for batch in (1, 2):
        report = crossfx.port(
            crossfx.trace(model, normal(batch, 3, 4, 4)), support.OTHER[kit.name]
        ).report
        assert report and ("batch of 1" in str(report)) == (batch == 1)


def test_double_precision_is_kept(kit, ported):
    model = model_of(kit, lambda self, x: self.fc(x) * 0.1, fc=kit.linear(4, 3))
    model.to(dtype=kit.lib.float64)
    ported(model, normal(2, 4).astype("float64"))


@pytest.mark.parametrize("norm", ["layer", "group"])
def test_paddles_wrong_gradient_of_a_norm_is_not_passed_on(kit, norm):
    """A port in Paddle works around it, and one from Paddle says that it was not compared."""
    bare = {"affine": False} if kit.name == "torch" else {"weight_attr": False, "bias_attr": False}
    layer = kit.nn.LayerNorm([4, 3]) if norm == "layer" else kit.nn.GroupNorm(2, 4, **bare)
    for parameter in layer.parameters():
        kit.freeze(parameter)
    model = oracle.randomise_weights(kit.nn.Sequential(kit.linear(3, 3), layer))
    report = crossfx.port(crossfx.trace(model, normal(2, 4, 3)), support.OTHER[kit.name]).report
    assert report and ("Paddle's own are wrong" in str(report)) == (kit.name == "paddle")


@pytest.mark.parametrize("frozen", [0, 1], ids=["weight", "bias"])
@pytest.mark.parametrize("norm", ["Batch", "Instance"])
def test_a_norm_that_trains_only_its_weight_or_its_bias(kit, norm, frozen):
    suffix, options = ("d", {"affine": True}) if kit.name == "torch" else ("D", {})
    layer = getattr(kit.nn, f"{norm}Norm1{suffix}")(4, **options)
    kit.freeze([*layer.parameters()][frozen])
    model = oracle.randomise_weights(kit.nn.Sequential(kit.linear(3, 3), layer))
    report = crossfx.port(crossfx.trace(model, normal(2, 4, 3)), support.OTHER[kit.name]).report
    assert report and bool(report.warnings) == (kit.name == "paddle"), report


@pytest.mark.parametrize("kit", [TORCH], ids=repr)
def test_a_norm_with_a_computed_scale_and_no_shift(kit, ported):
    """Paddle's kernel gives the scale no gradient, and the flatten before it then segfaults."""

    def forward(self, x):
        scale = (self.fc.weight * 2).flatten()
        return kit.F.batch_norm(x, None, None, scale, training=True) + kit.F.instance_norm(
            x, weight=scale
        )

    ported(model_of(kit, forward, fc=kit.linear(2, 2)), normal(2, 4, 3))


@pytest.mark.parametrize("kit", [TORCH], ids=repr)
def test_a_weight_that_is_standardised_by_a_batch_norm(kit, ported):
    def forward(self, x):
        rows = self.fc.weight.unsqueeze(0)
        return x @ kit.F.batch_norm(rows, None, None, training=True)[0].T

    source, _ = ported(model_of(kit, forward, fc=kit.linear(4, 3)), normal(2, 4))
    assert "F.batch_norm(" in source


@pytest.mark.parametrize("kit", [PADDLE], ids=repr)
def test_no_gradient_passes_where_paddles_kernels_have_none(kit):
    def forward(self, x, y):
        labels, sizes = kit.F.sigmoid(y), kit.tensor([[32, 32]]).astype("int32")
        return [
            kit.F.binary_cross_entropy(kit.F.sigmoid(x), labels),
            kit.F.binary_cross_entropy_with_logits(x, labels),
            kit.F.kl_div(x, labels),
            kit.lib.vision.ops.yolo_box(x, sizes, [3, 4], 1, 0.1, 16),
            x // labels,
        ]

    inputs = normal(1, 6, 2, 2), normal(1, 6, 2, 2, seed=1)
    report = crossfx.port(crossfx.trace(model_of(kit, forward), inputs), "torch").report
    assert report and not report.warnings


def test_gradients_are_compared_for_results_that_repeat_or_are_selected(kit):
    def forward(self, x):
        y = self.fc(x)
        return y, y, y[y > 0]

    traced = crossfx.trace(model_of(kit, forward, fc=kit.linear(4, 4)), normal(3, 4))
    report = crossfx.port(traced, support.OTHER[kit.name]).report
    assert report and not report.warnings


@pytest.mark.parametrize("kit", [TORCH], ids=repr)
@pytest.mark.parametrize(("shape", "epsilon"), [((4,), 1e-5), ((2, 4), 1e-2)])
def test_a_layer_norm_that_paddles_kernel_refuses(kit, ported, shape, epsilon):
    ported(kit.nn.Sequential(kit.nn.LayerNorm(4, epsilon)), normal(*shape))
