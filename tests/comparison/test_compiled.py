"""A compiled model on the right."""

import pytest
from tvm import relax

import crossfx
from tests.comparison.checks import assert_one, assert_same
from tests.support.kits import KITS, change, model_of, normal


def network(kit):
    class Doubler(kit.Module):
        def forward(self, x):
            return x * 2

    def forward(self, x):
        return self.last(self.doubler(self.first(x)).tanh())

    return model_of(kit, forward, first=kit.linear(4, 6), doubler=Doubler(), last=kit.linear(6, 3))


@pytest.mark.parametrize("kit", KITS, ids=lambda kit: kit.name)
def test_the_layer_at_which_tvm_parts_is_named(kit):
    model, x = network(kit), normal(5, 4)
    traced = crossfx.trace(model, x, intercept=["Doubler"])

    def compiled_with(combine):
        converters = {"Doubler": lambda call: combine(call.args[0], call.args[0])}
        return crossfx.compile(traced, converters=converters)

    assert_same(crossfx.compare(model, compiled_with(relax.op.add), x))
    assert_one(crossfx.compare(model, compiled_with(relax.op.multiply), x), "value", "doubler")


def test_weights_that_changed_since_compiling(tmp_path):
    model, x = network(KITS[0]), normal(5, 4)
    compiled = crossfx.compile(crossfx.trace(model, x))
    compiled.export(tmp_path / "model.so")
    library = crossfx.load(tmp_path / "model.so")
    assert_same(crossfx.compare(model, library, x))

    change(model.last.weight, lambda weight: weight + 0.1)
    assert_one(crossfx.compare(model, compiled, x), "weight", "last", "Compile it again")
    assert [finding.kind for finding in crossfx.compare(model, library, x).findings] == ["value"]
