"""A traced model is called as the model itself is, in every form that it can take."""

import collections
import copy
import dataclasses
import enum
import functools
import pickle
import types

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import crossfx
from crossfx import CrossfxError
from tests.support.oracle import assert_runs_like, assert_same, runner


@pytest.fixture(params=["trace", "module", "saved graph"])
def build(request, tmp_path):
    """Traces a model, and gives something to call in its place."""

    def make(model, inputs, **options):
        traced = crossfx.trace(model, inputs, **options)
        if request.param == "module":
            return traced.module()
        if request.param == "saved graph":
            traced.save(tmp_path / "model.crossfx")
            traced = crossfx.load(tmp_path / "model.crossfx")
        return runner(traced, "reference")

    return make


def assert_refused(message, run, /, *args, **kwargs):
    # A second call must not be let through by what the first has left behind.
    for _ in range(2):
        with pytest.raises(CrossfxError, match=message):
            run(*args, **kwargs)


def test_an_argument_left_out_has_the_models_default(kit, build):
    def model(x, scale=1.0, shift=0):
        return x * scale + shift

    x = kit.randn(2)
    run = build(model, (x, 3.0, 0))
    assert_runs_like(run, model, x, 3.0)
    assert_runs_like(run, model, shift=0, scale=3.0, x=x)
    assert_refused("'scale' is left out.*3.0", run, x)


def test_an_argument_that_was_not_traced_may_have_its_default(kit, build):
    def model(x, shift=None, mask=None, *, power=2):
        return (x**power if shift is None else x + shift) * mask

    x, mask = kit.randn(2), kit.randn(2)
    run = build(model, {"x": x, "mask": mask})
    assert_runs_like(run, model, x, None, mask, power=2)
    assert_runs_like(run, model, x, mask=mask)
    assert_refused(r"'shift' was not traced. Pass \(x, mask=...\)", run, x, mask)
    assert_refused("'power' was not traced", run, x, mask=mask, power=3)
    assert_refused("'other' was not traced", run, x, mask=mask, other=None)


def test_variable_arguments(kit, build):
    def model(*parts, **named):
        return kit.concat([*parts, *(x for x in named.values() if x is not True)], 0) * len(named)

    a, b, c = kit.randn(1), kit.randn(1), kit.randn(1)
    assert_runs_like(build(model, (a, b)), model, b, c)
    run = build(model, {"p": a, "q": b, "flag": True})
    assert_runs_like(run, model, p=b, q=c, flag=True)
    assert_refused("order", run, q=b, p=c, flag=True)
    assert_refused("'flag' is left out", run, p=b, q=c)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_the_order_of_keys_counts_if_the_model_minds_it(kit, build, kind):
    def by_key(batch):
        return batch[0]["a"] - batch[0]["b"] * batch[0]["c"]

    def by_place(batch):
        return list(batch[0].values())[1] * 2

    example = [kind(a=kit.ones(1), b=kit.ones(1), c=kit.ones(1))]
    other = [kind(b=kit.randn(1), a=kit.randn(1), c=kit.randn(1))]
    assert_runs_like(build(by_key, (example,)), by_key, other)
    assert_refused(r"Pass them in the order \['a', 'b', 'c'\]", build(by_place, (example,)), other)


def test_one_tensor_twice_counts_if_the_model_minds_it(kit, build):
    def plain(q, k, v):
        return q * k - v

    def asking(q, k, v):
        return q * 2 if q is k and k is not v else q * k - v

    x, y, z = kit.randn(2), kit.randn(2), kit.randn(2)
    run = build(plain, (x, x, x))
    assert_same([run(y, y, y), run(x, y, z)], [plain(y, y, y), plain(x, y, z)])
    run = build(asking, (x, y, z))
    assert_runs_like(run, asking, z, y, x)
    assert_refused("q and k are one tensor", run, x, x, y)


def test_self_attention_takes_one_tensor_three_times(kit, build):
    layer = getattr(kit.nn, "MultiheadAttention", None) or kit.nn.MultiHeadAttention
    model, x = layer(4, 2).eval(), kit.randn(2, 3, 4)
    assert_same(build(model, (x, x, x))(x, x, x), model(x, x, x))


def test_a_list_for_a_tuple_counts_if_the_model_minds_it(kit, build):
    def asking(pair):
        return pair[0] + pair[1] if isinstance(pair, tuple) else pair[0] - pair[1]

    def plain(pair):
        return pair[0] - pair[1]

    pair = kit.randn(2), kit.randn(3, 2)
    assert_runs_like(build(plain, (pair,)), plain, list(pair))
    assert_refused("pair is a list", build(asking, (pair,)), list(pair))


class Config:
    def __init__(self, scale):
        self.inner = types.SimpleNamespace(scales=[scale], owner=self)

    @functools.cached_property
    def scale(self):
        return self.inner.scales[0]


class Mode(enum.IntEnum):
    DOUBLE, TRIPLE = 2, 3


def scaling(factor):
    return lambda x: x * factor


CONSTANTS = {
    "object": (Config, lambda x, config: x * config.scale),
    "enum": (Mode, lambda x, mode: x * mode.value),
    "NumPy scalar": (np.float32, lambda x, scale: x * float(scale)),
    "set": (lambda n: {"a", "b", n}, lambda x, names: x * 2 if 2 in names else -x),
    "long text": (lambda n: b"0" * 200 + bytes([n]), lambda x, text: x * text[-1]),
    "range": (range, lambda x, steps: x * len(steps)),
    "closure": (scaling, lambda x, function: function(x)),
    "partial": (lambda n: functools.partial(pow, exp=n), lambda x, function: function(x)),
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_constants_count_by_value(kit, build, name):
    make, model = CONSTANTS[name]
    x = kit.randn(2)
    run = build(model, (x, make(2)))
    assert_same(run(x, make(2)), model(x, make(2)))
    assert_refused("Pass th", run, x, make(3))


def test_a_constant_that_has_changed_since_the_trace(kit, build):
    x, config = kit.randn(2), types.SimpleNamespace(scale=2.0)
    run = build(lambda x, config: x * config.scale, (x, config))
    assert_same(run(x, config), x * 2)
    config.scale = 3.0
    assert_refused("config is namespace", run, x, config)


def test_a_sentinel_equals_only_itself(kit):
    x, first, second = kit.randn(2), object(), object()
    run = runner(crossfx.trace(lambda x, mark: x if mark is first else -x, (x, first)), "reference")
    assert_same(run(x, first), x)
    assert_refused("does not hold the values", run, x, second)


@dataclasses.dataclass
class Halves:
    x: object

    def value(self):
        return self.x / 2


class Thirds(Halves):
    def value(self):
        return self.x / 3


def test_an_object_of_another_class(kit, build):
    run = build(lambda box: box.value(), Halves(kit.randn(2)))
    assert_refused("box is Thirds", run, Thirds(kit.randn(2)))


@pytest.mark.parametrize("kind", [collections.deque, collections.UserList])
def test_tensors_in_other_sequences(kit, build, kind):
    def model(history):
        return kind([history[1] * 2, history[0] - history[1]])

    history = kind([kit.randn(2), kit.randn(2)])
    result = build(model, kind([kit.ones(2), kit.ones(2)]))(history)
    assert_same(list(result), list(model(history)))


@pytest.mark.parametrize("wrap", [set, lambda xs: (x for x in xs), lambda xs: map(abs, xs)])
def test_what_tensors_cannot_be_followed_through(kit, wrap):
    with pytest.raises(CrossfxError, match="Pass and return a list"):
        crossfx.trace(lambda xs: sum(xs), wrap([kit.ones(2)]))
    with pytest.raises(CrossfxError, match="Pass and return a list"):
        crossfx.trace(lambda x: wrap([x + 1]), kit.ones(2))


@dataclasses.dataclass
class Output(collections.OrderedDict):
    """Like those of transformers, it leaves out of its mapping the fields that are None."""

    loss: object = None
    logits: object = None
    cache: object = None

    @property
    def past(self):
        return self.cache

    def __post_init__(self):
        self.update({name: value for name, value in vars(self).items() if value is not None})


@dataclasses.dataclass
class Cache:
    keys: object
    values: object


@dataclasses.dataclass
class Notes:
    stride: int


Pair = collections.namedtuple("Pair", "first second")


def test_an_exported_library_keeps_the_contract_and_its_results_read_alike(kit, tmp_path):
    def model(x, cache, config, shift=0):
        cache = Cache(cache.keys + x * config.scale, cache.values + shift)
        return Output(logits=x + 1, cache=cache), Pair(x * 2, x.dtype), Notes(4), Mode.DOUBLE, b"x"

    x, cache = kit.randn(2), Cache(kit.randn(2), kit.randn(2))
    compiled = crossfx.compile(crossfx.trace(model, (x, cache, Config(2), 1)))
    compiled.export(tmp_path / "model.so")
    for run in (crossfx.load(tmp_path / "model.so"), pickle.loads(pickle.dumps(compiled))):
        result = run(x.numpy(), cache, Config(2), 1)
        output, pair, notes, mode, text = pickle.loads(pickle.dumps(result))
        assert_same([output[0], output.logits, output["logits"], output[:1][0]], [x + 1] * 4)
        assert (output.loss, list(output.keys())) == (None, ["logits", "cache"])
        assert (type(pair).__name__, pair.second, notes.stride) == ("Pair", x.dtype, 4)
        assert (mode, text) == (Mode.DOUBLE, b"x")
        again = run(x, output.past, Config(2), 1)[0].cache
        assert_same([again.keys, again.values], [cache.keys + x * 4, cache.values + 2])
        assert_refused("does not hold the values|holds only for", run, x, cache, Config(3), 1)
        assert_refused("'shift' is left out", run, x, cache, Config(2))
    assert_runs_like(copy.deepcopy(compiled), model, x, cache, Config(2), 1)


ARRAYS = st.sampled_from([np.ones(2, "f4"), np.ones(2, "f4"), np.ones(3, "f4"), np.ones(2, "i4")])
VALUES = st.recursive(
    ARRAYS | st.sampled_from([1, 1.0, True, 0.0, -0.0, None]),
    lambda inner: (
        st.tuples(inner, inner)
        | st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from("ab"), inner)
    ),
    max_leaves=3,
)


def test_the_fast_path_admits_no_call_that_the_contract_refuses(kit):
    def model(x, y, factor=1):
        return kit.concat([x, *y.values()], 0) * (factor if x is not y["a"] else 0)

    x, a, b = (np.ones(2, "f4") for _ in range(3))
    traced = crossfx.trace(model, (kit.ones(2), {"a": a, "b": b}, 1))
    warm = runner(traced, "reference")
    good = [x, {"a": a, "b": b}, 1]
    close = st.sampled_from([x, a, {"b": b, "a": a}, {"a": x, "b": b}, {"a": a}, [a, b]])

    def attempt(run, args):
        try:
            return run(*args).tolist()
        except CrossfxError as error:
            return str(error)

    @settings(max_examples=60)
    @given(st.integers(0, 2), close | VALUES)
    def check(position, value):
        args = [*good[:position], value, *good[position + 1 :]]
        warm(*good)
        assert (
            attempt(warm, args) == attempt(warm, args) == attempt(runner(traced, "reference"), args)
        )

    check()


def test_a_module_checks_its_call_inside_another_trace(kit):
    def nested(model, example, **options):
        module = crossfx.trace(model, kit.ones(2), **options).module()
        traced = crossfx.trace(lambda x: module(x[1:]) + 1, example, dynamic={0: {0: "n"}})
        return runner(traced, "reference"), lambda x: model(x[1:]) + 1

    def averaging(x):
        return x / len(x)

    def branching(x):
        return x if len(x) < 4 else -x

    with pytest.raises(CrossfxError, match=r"float32\[2\] was traced"):
        nested(averaging, kit.ones(5))
    assert_runs_like(*nested(lambda x: x.sin(), kit.ones(5)), kit.randn(7))
    run, eager = nested(branching, kit.ones(4), dynamic={0: {0: "rows"}})
    assert_runs_like(run, eager, kit.randn(4))
    assert_refused("holds only when", run, kit.randn(7))
