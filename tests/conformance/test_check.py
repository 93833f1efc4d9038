"""`compile` holds its result to eager: it names the layer of a fault, and raises no false alarm."""

import random
import types

import numpy as np
import pytest
from tvm import relax

import crossfx
from crossfx import CrossfxWarning
from crossfx.api.compiling import check_call
from tests.support.kits import model_of, normal, state_of
from tests.support.oracle import assert_same

pytestmark = pytest.mark.filterwarnings("error::crossfx.CrossfxWarning")


def chain(kit, middle):
    def forward(self, x):
        return self.head(self.body(self.stem(x)))

    body = kit.nn.Sequential(kit.linear(4, 4), middle)
    return model_of(kit, forward, stem=kit.linear(4, 4), body=body, head=kit.linear(4, 2))


def test_a_wrong_converter_is_named(kit):
    def compile_with(convert, inputs, **options):
        traced = crossfx.trace(chain(kit, kit.nn.Tanh()), inputs, intercept=[kit.nn.Tanh])
        return crossfx.compile(traced, converters={kit.nn.Tanh: convert}, **options)

    def a_little_off(call):
        return relax.op.tanh(call.args[0]) * relax.const(1.01, "float32")

    x = kit.randn(3, 4)
    with pytest.warns(CrossfxWarning, match=r"(?s)on the example.*in body\.1 .*converter for Tanh"):
        compile_with(a_little_off, x)
    compile_with(lambda call: relax.op.tanh(call.args[0]), x)
    compile_with(a_little_off, x, check=False)
    compile_with(a_little_off, crossfx.TensorSpec((3, 4)))


def test_a_fault_at_other_sizes_than_the_examples(kit):
    def average(x):
        return x.mean(0)

    def convert(call):
        return relax.op.sum(call.args[0], 0) / relax.const(5, "float32")

    options = {"intercept": [average], "dynamic": {0: {0: "rows"}}}
    traced = crossfx.trace(lambda x: average(x) + 1, kit.randn(5, 2), **options)
    with pytest.warns(CrossfxWarning, match=r"(?s)where rows is 4.*test_check\.py.*for average"):
        crossfx.compile(traced, converters={average: convert})


def test_a_layer_that_no_longer_does_what_was_traced_is_named(kit):
    scaling = model_of(kit, lambda self, x: x * self.factor, factor=2.0)
    traced = crossfx.trace(chain(kit, scaling), kit.randn(3, 4))
    scaling.factor = 3.0
    with pytest.warns(CrossfxWarning, match=r"(?s)in body\.1 .*Trace again") as caught:
        crossfx.compile(traced)
    assert caught[0].filename == __file__


def test_a_wrong_integer_and_a_wrong_write_to_an_input(kit):
    def model(x):
        x.add_(kit.lib.full([4], settings["step"]))
        return (x * settings["sign"]).argmax()

    settings = {"step": 1.0, "sign": 1}
    compiled = crossfx.compile(crossfx.trace(model, kit.randn(4)))
    for change, part in (({"sign": -1}, "result differs"), ({"step": 2.0}, "it writes to x is")):
        settings.update(change)
        assert part in check_call(compiled, normal(4)).difference


def test_the_model_the_example_and_the_generators_are_left_as_they_were(kit):
    class Counting(kit.Module):
        def forward(self, x):
            self.calls.add_(kit.ones(1))
            self.noise = is_compiling and draw()
            return x + 1

    def forward(self, x):
        x.add_(x)
        return self.counting(x)

    def draw():
        return kit.randn(1), random.random(), np.random.rand()

    def seed():
        kit.seed(1), random.seed(1), np.random.seed(1)

    model, x, is_compiling = model_of(kit, forward, counting=Counting()), kit.ones(2), False
    model.counting.register_buffer("calls", kit.zeros(1))
    traced = crossfx.trace(model, x, intercept=[Counting])
    converters = {Counting: lambda call: call.args[0] + relax.const(1, "float32")}
    before, expected = state_of(model), (seed(), draw())
    seed()
    is_compiling = True
    crossfx.compile(traced, converters=converters)
    assert_same((None, draw()), expected)
    assert_same(state_of(model), before)
    assert x.tolist() == [1, 1]
    assert not hasattr(model.counting, "noise")


def chaotic(kit):
    layers = [kit.linear(16, 16) for _ in range(4)]

    def model(x):
        for layer in layers * 3:
            x = (layer(x) * 9).sin()
        return x, x.argmax(-1)

    return model, kit.randn(32, 16)


def cancelling(kit):
    first = kit.linear(64, 64)
    return lambda x: (first(x + 1000) - first(x * 0 + 1000)) - first(x) + first.bias, kit.randn(
        4, 64
    )


def near_ties(kit):
    def model(x):
        same = kit.lib.stack([x.sum(1), x.flip(1).sum(1), (x * 3).sum(1) / 3], 1)
        return same.argmax(1), same[:, 0] > same[:, 1], (same[:, 2] - same[:, 0] + 5).floor()

    return model, kit.randn(16, 100)


def exact_ties(kit):
    def model(x):
        levels = kit.cast(x * 2, "int64")
        return kit.lib.topk(levels, 20)[1], kit.lib.topk(kit.F.relu(x), 150)[1]

    return model, kit.randn(2, 200)


def half_precision(kit):
    weight = kit.randn(64, 64)

    def model(x):
        for _ in range(4):
            x = kit.cast(kit.cast(x, "float32").sin() @ weight, "float16")
        return x

    return model, kit.randn(64, 64, dtype="float16")


@pytest.mark.parametrize("make", [chaotic, cancelling, near_ties, exact_ties, half_precision])
def test_rounding_raises_no_alarm(kit, make):
    model, x = make(kit)
    compiled = crossfx.compile(crossfx.trace(model, x), check=False)
    assert check_call(compiled, x).difference is None


def test_an_edited_graph_is_held_to_its_module_and_a_loaded_one_to_the_reference(kit, tmp_path):
    x = kit.randn(3, 4)
    traced = crossfx.trace(chain(kit, model_of(kit, lambda self, x: x.sin())), x)
    (sine,) = (node for node in traced.graph.nodes if node.target == "sin")
    sine.target = "cos"
    result = check_call(crossfx.compile(traced), x)
    assert (result.oracle, result.difference) == ("eager", None)
    traced.save(tmp_path / "model.crossfx")
    result = check_call(crossfx.compile(crossfx.load(tmp_path / "model.crossfx")), x)
    assert (result.oracle, result.difference) == ("the NumPy reference", None)


def test_a_layer_that_exists_only_as_its_converter(kit):
    def rectify(x):
        if not is_tracing:
            raise NotImplementedError
        return x + 0

    is_tracing = True
    traced = crossfx.trace(lambda x: rectify(x), kit.randn(4), intercept=[rectify])
    is_tracing = False
    compiled = crossfx.compile(traced, converters={rectify: lambda c: relax.op.nn.relu(c.args[0])})
    assert compiled(kit.of(-1.0, 2.0, 0.0, 1.0)).tolist() == [0, 2, 0, 1]


def test_a_fault_beside_a_tie_is_still_found(kit):
    def model(x):
        return ties(x), x.sum(1) * settings["factor"]

    (ties, x), settings = near_ties(kit), {"factor": 1.5}
    traced = crossfx.trace(model, x)
    settings["factor"] = 1.501
    with pytest.warns(
        CrossfxWarning, match=r"example:\n  result\[1\] is off by 6.7e-04[^\n]*\n  in "
    ):
        crossfx.compile(traced)


def test_an_object_among_the_arguments_is_copied_too(kit):
    def model(x, log):
        log.last = len(x)
        return x + 1

    log = types.SimpleNamespace(last=None)
    with pytest.warns(CrossfxWarning, match="changes what its argument log holds"):
        traced = crossfx.trace(model, (kit.ones(2), log))
    assert check_call(crossfx.compile(traced), kit.randn(2), log).difference is None
    assert log.last is None
