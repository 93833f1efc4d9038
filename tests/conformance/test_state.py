"""What a model keeps between calls, and that tracing leaves it as it was."""

import numpy as np
import pytest

import crossfx
from tests.support.kits import model_of, state_of
from tests.support.oracle import assert_faithful, assert_same


def stateful(kit, forward):
    model = model_of(kit, forward, count=0, state=None)
    model.register_buffer("total", kit.zeros(3))
    return model


def accumulates(layer, x):
    layer.total = layer.total + x
    return layer.total


def counts(layer, x):
    layer.count += 1
    return x * layer.count


def remembers(layer, x):
    before, layer.state = layer.state, x
    return x if before is None else x - before


def sums(layer, x):
    layer.state = x if layer.state is None else layer.state + x
    return x * layer.state


def starts_counting(layer, x):
    layer.state = (layer.state or 0) + 1
    return x * layer.state


def doubles(layer, x):
    layer.state = x.new_ones([1]) if layer.state is None else layer.state * 2
    return x * layer.state


@pytest.mark.parametrize(
    ("forward", "through"),
    [(accumulates, "total"), (counts, "count")]
    + [(forward, "state") for forward in (remembers, sums, starts_counting, doubles)],
)
def test_a_call_that_affects_the_next_is_refused(kit, forward, through):
    model = stateful(kit, forward)
    total = model.total
    with pytest.raises(crossfx.CrossfxError, match=f"affects the next, through {through}"):
        crossfx.trace(model, kit.randn(3))
    assert model.total is total
    assert (total.tolist(), model.count, model.state) == ([0, 0, 0], 0, None)


def test_a_generator_that_the_model_holds(kit):
    model = model_of(kit, lambda self, x: x * self.rng.random(), rng=np.random.default_rng(0))
    with pytest.raises(crossfx.CrossfxError, match="draws from the generator"):
        crossfx.trace(model, kit.randn(3))
    assert model.rng.random() == np.random.default_rng(0).random()


def test_reading_a_buffer_as_a_number_warns(kit):
    model = stateful(kit, lambda self, x: x * self.total[0].item())
    with pytest.warns(crossfx.CrossfxWarning, match="reads the (data of |buffer ')total"):
        crossfx.trace(model, kit.randn(3))


def test_a_counter_warns(kit):
    model = stateful(kit, lambda self, x: setattr(self, "count", self.count + 1) or x)
    with pytest.warns(crossfx.CrossfxWarning, match="changes count"):
        crossfx.trace(model, kit.ones(1))


@pytest.mark.filterwarnings("ignore::crossfx.CrossfxWarning")
def test_the_model_and_the_generator_are_left_as_they_were(kit):
    def forward(self, x):
        self.count += 1
        self.seen.append(x)
        if self.table is None:
            self.table = kit.lib.arange(3.0)
        self.last = x
        y = self.norm(x[..., None, None]).flatten(1) + self.table
        return kit.F.dropout(y) + kit.lib.rand([3])

    model = model_of(kit, forward, norm=kit.batch_norm(3), count=0, seen=[], table=None).train()
    x, weights, buffers = kit.randn(4, 3), state_of(model), list(model._buffers)
    kit.seed(1)
    expected = kit.randn(2)
    kit.seed(1)
    with kit.lib.no_grad():
        crossfx.trace(model, x)
        assert not kit.lib.is_grad_enabled()
    assert_same(kit.randn(2), expected)
    assert (model.count, model.seen, model.table) == (0, [], None)
    assert not hasattr(model, "last")
    assert list(model._buffers) == buffers
    assert_same(state_of(model), weights)


def test_a_cache_in_the_model_is_traced_through(kit):
    def forward(self, x):
        if self.table is None:
            self.table = self.linear.weight.T * kit.lib.arange(3.0)
        return x @ self.table

    model = model_of(kit, forward, linear=kit.linear(3, 3), table=None)
    assert "linear.weight" in assert_faithful(model, kit.randn(2, 3)).canonical.weights


def test_a_cache_outside_the_model_still_works(kit):
    cache = {}

    def model(x):
        return x + cache.setdefault(len(x), kit.lib.arange(float(len(x))) * 2)

    crossfx.trace(model, kit.ones(3))
    assert model(kit.zeros(3)).tolist() == [0, 2, 4]
    assert_faithful(model, kit.randn(3))
