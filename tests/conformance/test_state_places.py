"""State between calls is refused or warned of wherever it is kept, and is left as it was."""

import array
import collections
import dataclasses
import functools
import itertools
import os
import queue
import random
import secrets
import threading
import time
import types
import warnings

import numpy as np
import pytest
import scipy.stats

import crossfx
from tests.support.kits import KITS, model_of
from tests.support.oracle import assert_faithful, assert_runs_like

CALLS = 0
TABLE = {"calls": 0}


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 0


class Tally:
    """Counts in its instance, in its class and when it is called."""

    shared = 0

    def __init__(self):
        self.value = 0

    def __call__(self):
        self.value += 1
        return self.value

    @classmethod
    def share(cls):
        cls.shared += 1
        return cls.shared


def bump(holder, key):
    holder[key] += 1
    return float(holder[key])


def bump_attribute(holder, name):
    setattr(holder, name, getattr(holder, name) + 1)
    return float(getattr(holder, name))


def grow(add, container):
    add(len(container))
    return len(container)


def swap(self, value):
    before, self.state = self.state, value
    return 1.0 if before is None else 2.0


def bump_global():
    global CALLS
    CALLS += 1
    return CALLS


def bump_default(calls=[0]):  # noqa: B006
    return bump(calls, 0)


def bump_function():
    return bump_attribute(bump_function, "calls")


bump_function.calls = 0


def counting_closure():
    calls = 0

    def step():
        nonlocal calls
        calls += 1
        return calls

    return step


def thread_local():
    local = threading.local()
    local.value = 0
    return local


def nested(depth, value):
    return value if depth == 0 else types.SimpleNamespace(inner=nested(depth - 1, value))


# Each has a function that makes the state, and one that changes it and gives a number.
PLACES = {
    "int": (int, lambda self: bump_attribute(self, "state")),
    "numpy scalar": (np.int64, lambda self: bump_attribute(self, "state")),
    "0-d array": (lambda: np.zeros(()), lambda self: bump(self.state, ())),
    "array item": (lambda: np.zeros(3), lambda self: bump(self.state, 1)),
    "list item": (lambda: [0], lambda self: bump(self.state, 0)),
    "list in a tuple": (lambda: ([0],), lambda self: bump(self.state[0], 0)),
    "dict item": (lambda: {"n": 0}, lambda self: bump(self.state, "n")),
    "counter": (collections.Counter, lambda self: bump(self.state, "n")),
    "default dict": (lambda: collections.defaultdict(int), lambda self: bump(self.state, "n")),
    "user dict": (lambda: collections.UserDict(n=0), lambda self: bump(self.state, "n")),
    "byte array": (lambda: bytearray(1), lambda self: bump(self.state, 0)),
    "typed array": (lambda: array.array("d", [0]), lambda self: bump(self.state, 0)),
    "list length": (list, lambda self: grow(self.state.append, self.state)),
    "set": (set, lambda self: grow(self.state.add, self.state)),
    "deque": (collections.deque, lambda self: grow(self.state.append, self.state)),
    "popped": (lambda: list(range(99)), lambda self: 100 - self.state.pop()),
    "text": (str, lambda self: setattr(self, "state", self.state + "a") or len(self.state)),
    "tuple": (tuple, lambda self: setattr(self, "state", (*self.state, 0)) or len(self.state)),
    "slots": (Slotted, lambda self: bump_attribute(self.state, "value")),
    "thread local": (thread_local, lambda self: bump_attribute(self.state, "value")),
    "nested": (lambda: nested(3, [0]), lambda self: bump(self.state.inner.inner.inner, 0)),
    "callable object": (Tally, lambda self: self.state()),
    "bound method": (lambda: Tally().__call__, lambda self: self.state()),
    "partial": (lambda: functools.partial(bump, [0], 0), lambda self: self.state()),
    "stored closure": (counting_closure, lambda self: self.state()),
    "own class": (int, lambda self: bump_attribute(type(self), "calls")),
    "other class": (int, lambda self: Tally.share()),
    "global": (int, lambda self: bump_global()),
    "global dict": (int, lambda self: bump(TABLE, "calls")),
    "default argument": (int, lambda self: bump_default()),
    "function attribute": (int, lambda self: bump_function()),
    "count": (lambda: itertools.count(1), lambda self: next(self.state)),
    "list iterator": (lambda: iter(range(1, 99)), lambda self: next(self.state)),
    "generator": (lambda: (n for n in range(1, 99)), lambda self: next(self.state)),
}


def model_with(kit, make, forward):
    model = model_of(kit, forward, state=make())
    type(model).calls = 0
    return model


# The search for state is the same for both frontends, so each takes every other place.
EACH_PLACE = [(KITS[index % 2], place) for index, place in enumerate(PLACES)]


@pytest.mark.parametrize(("kit", "place"), EACH_PLACE, ids=str)
def test_state_that_reaches_the_result_is_refused_and_restored(kit, place):
    make, step = PLACES[place]
    model = model_with(kit, make, lambda self, x: x * step(self))
    before = step(model)
    with pytest.raises(crossfx.CrossfxError, match="affects the next"):
        crossfx.trace(model, kit.ones(1))
    assert step(model) == before + 1


@pytest.mark.parametrize(("kit", "place"), EACH_PLACE, ids=str)
def test_state_that_acts_only_much_later_is_not_passed_over(kit, place):
    make, step = PLACES[place]
    model = model_with(kit, make, lambda self, x: -x if step(self) > 50 else x)
    before = step(model)
    with (
        warnings.catch_warnings(action="error", category=crossfx.CrossfxWarning),
        pytest.raises((crossfx.CrossfxError, crossfx.CrossfxWarning), match="state as an input"),
    ):
        crossfx.trace(model, kit.ones(1))
    assert step(model) == before + 1


def from_a_queue():
    numbers = queue.Queue()
    for number in range(9):
        numbers.put(number)
    return numbers.get


def from_the_environment():
    os.environ["CROSSFX_CALLS"] = os.environ.get("CROSSFX_CALLS", "") + "."
    return len(os.environ["CROSSFX_CALLS"])


def from_cache_statistics():
    cached = functools.cache(int)
    return lambda: cached(0) + cached.cache_info().hits


@pytest.mark.parametrize(
    "source",
    [
        from_a_queue,
        from_cache_statistics,
        lambda: from_the_environment,
        lambda: itertools.count().__next__,
        lambda: itertools.chain([1.0], itertools.repeat(2.0)).__next__,
        lambda: iter([1.0]).__next__,
        lambda: time.perf_counter,
        lambda: lambda: secrets.randbits(60),
    ],
)
def test_state_that_cannot_be_seen_is_found_by_its_effect(kit, source, monkeypatch):
    monkeypatch.setenv("CROSSFX_CALLS", "")
    step = source()
    with pytest.raises(crossfx.CrossfxError, match=r"affects the next|random number"):
        crossfx.trace(lambda x: kit.lib.abs(x) * float(step()), kit.ones(1))


@pytest.mark.parametrize(
    ("make", "take"),
    [
        (itertools.count, lambda numbers: numbers.__next__()),
        (lambda: itertools.cycle([0, 0, 99]), lambda numbers: sum(itertools.islice(numbers, 1))),
        (lambda: (n for n in [0, 0, 0, 99]), lambda numbers: numbers.send(None)),
    ],
)
def test_an_iterator_is_found_however_it_is_advanced(kit, make, take):
    model = model_of(kit, lambda self, x: -x if take(self.numbers) > 50 else x, numbers=make())
    with pytest.raises(crossfx.CrossfxError, match="affects the next, through numbers"):
        crossfx.trace(model, kit.ones(1))


def first_call_differs(kit, self, x):
    is_first, self.state = self.state is None, kit.zeros(1)
    return x if is_first else x * 2


def first_input(kit, self, x):
    self.state = x if self.state is None else self.state
    return self.state + 0


def two_calls_ago(kit, self, x):
    oldest, self.state = self.state[0] if self.state else None, [*(self.state or [None])[-1:], x]
    return x if oldest is None else x + oldest


def cache_written_in_place(kit, self, x):
    self.state = kit.zeros(1) if self.state is None else self.state
    return x * self.state.add_(kit.ones(1))


def writes_its_input_once(kit, self, x):
    if swap(self, "seen") == 1:
        x.add_(kit.ones(1))
    return kit.zeros(1)


@pytest.mark.parametrize(
    "forward",
    [
        lambda kit, self, x: x * swap(self, "seen"),
        lambda kit, self, x: (x, swap(self, "seen")),
        lambda kit, self, x: x + kit.tensor(np.float32([swap(self, "seen")])),
        first_call_differs,
        first_input,
        two_calls_ago,
        cache_written_in_place,
        writes_its_input_once,
    ],
)
def test_a_first_call_unlike_the_later_ones_is_refused(kit, forward):
    model = model_of(kit, lambda self, x: forward(kit, self, x), state=None)
    with pytest.raises(crossfx.CrossfxError, match="affects the next, through state"):
        crossfx.trace(model, kit.ones(1))
    assert model.state is None


@pytest.mark.parametrize("in_place", [False, True])
def test_a_count_in_a_tensor_warns(kit, in_place):
    def forward(self, x):
        count = self.state[0] if self.state else kit.zeros(1)
        self.state = [count.add_(kit.ones(1)) if in_place else count + 1]
        return -x if self.state[0].item() > 50 else x

    with pytest.warns(crossfx.CrossfxWarning, match="changes state"):
        crossfx.trace(model_of(kit, forward, state=None), kit.ones(1))


def test_state_in_a_hook_or_a_custom_function_is_refused(kit):
    state = types.SimpleNamespace(state=None)

    class Warming(kit.Function):
        @staticmethod
        def forward(ctx, x):
            return x * swap(state, "seen")

    hooked = kit.nn.Sequential(kit.linear(1, 1))
    kit.after_forward(hooked[0], lambda layer, args, result: result * swap(state, "seen"))
    for model in (hooked, lambda x: Warming.apply(x)):
        with pytest.raises(crossfx.CrossfxError, match=r"the next, through.* state\.state"):
            crossfx.trace(model, kit.ones(1))
        assert state.state is None


def test_state_is_refused_without_inputs_too(kit):
    model = model_of(kit, lambda self, x: x * bump_attribute(self, "calls"), calls=0)
    with pytest.raises(crossfx.CrossfxError, match="affects the next, through calls"):
        crossfx.trace(model)


def test_a_varying_size_that_is_kept_warns(kit):
    def forward(self, x):
        self.longest = max(self.longest, x.shape[0])
        return x * self.longest

    model = model_of(kit, forward, longest=0)
    with pytest.warns(crossfx.CrossfxWarning, match="changes longest"):
        crossfx.trace(model, kit.ones(3), dynamic={0: {0: "n"}})
    assert model.longest == 0


DRAWS = {
    "python": lambda: random.random(),
    "python by name": random.random,
    "unseeded python": lambda: random.Random().random(),
    "system": lambda: random.SystemRandom().random(),
    "numpy": lambda: np.random.rand(),
    "numpy by name": np.random.rand,
    "unseeded numpy": lambda: np.random.default_rng().random(),
    "unseeded legacy": lambda: np.random.RandomState().rand(),
    "private python": random.Random(0).random,
    "private numpy": np.random.default_rng(0).random,
    "bit generator": np.random.PCG64(0).random_raw,
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_that_seldom_matters_is_refused(kit, name):
    draw = DRAWS[name]
    before = random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]
    with pytest.raises(crossfx.CrossfxError, match="which a trace would freeze"):
        crossfx.trace(lambda x: -x if draw() < 1e-9 else kit.lib.abs(x), kit.ones(1))
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tobytes(),
        np.random.get_state()[2],
    )


def test_a_generator_among_the_arguments_is_refused(kit):
    with pytest.raises(crossfx.CrossfxError, match="draws from the generator rng"):
        crossfx.trace(lambda x, rng: x * rng.random(), (kit.ones(1), np.random.default_rng(0)))


def test_a_draw_through_a_library_is_refused(kit):
    with pytest.raises(crossfx.CrossfxError, match=r"random|would freeze"):
        crossfx.trace(lambda x: kit.lib.abs(x) * float(scipy.stats.norm.rvs()), kit.ones(1))


def filled_in_place(kit, size):
    table = kit.zeros(size)
    table[1:] = kit.lib.arange(1.0, size).sin()
    return table


def cached_on_the_layer(kit, self, x):
    if self.state is None:
        self.state = filled_in_place(kit, len(x))
    return x + self.state


def cached_under_no_grad(kit, self, x):
    with kit.lib.no_grad():
        if self.state is None:
            self.state = (self.linear.weight * 2).sum(0), kit.lib.ones_like(x)
        scale = self.state[0] + 1
    return x * scale + self.state[1]


def records_what_it_saw(kit, self, x):
    self.state = {"shape": list(x.shape), "result": self.linear(x), "warmed": True}
    return self.state["result"]


def converted_at_each_call(kit, self, x):
    self.state = [table.to(x.dtype) for table in self.state or [kit.ones(3)]]
    return x + self.state[0]


def cached_beside_many_selections(kit, self, x):
    pieces = [x[x > -n] for n in range(1, 8)]
    joined = kit.lib.concat(pieces)
    return cached_on_the_layer(kit, self, x) + (joined.sum() / len(joined))


def switches_and_switches_back(kit, self, x):
    self.state = 2.0
    x, self.state = x * self.state, None
    return x


@pytest.mark.filterwarnings("error::crossfx.CrossfxWarning")
@pytest.mark.parametrize(
    "forward",
    [
        cached_on_the_layer,
        cached_under_no_grad,
        converted_at_each_call,
        cached_beside_many_selections,
        records_what_it_saw,
        switches_and_switches_back,
        lambda kit, self, x: x * random.Random(0).random() * np.random.default_rng(0).random(),
        lambda kit, self, x: x * next(iter(self.parameters())).sum() * next(n for n in (2, 3)),
    ],
)
def test_what_is_no_state_raises_no_alarm(kit, forward):
    model = model_of(
        kit, lambda self, x: forward(kit, self, x), state=None, linear=kit.linear(3, 3)
    )
    assert_runs_like(assert_faithful(model, kit.randn(3)).module(), model, kit.randn(3))


def in_a_dict(make):
    cache = {}
    return lambda size: cache[size] if size in cache else cache.setdefault(size, make(size))


def in_a_closure(make):
    cache = None

    def table(size):
        nonlocal cache
        cache = cache or (make(size), size)
        return cache[0]

    return table


def in_a_class(make):
    class Tables:
        table = None

    def table(size):
        Tables.table = make(size) if Tables.table is None else Tables.table
        return Tables.table

    return table


def in_a_cached_pair(make):
    pair = functools.cache(lambda size: (make(size), make(size)))
    return lambda size: pair(size)[1]


@pytest.mark.parametrize(
    "caching",
    [
        functools.cache,
        functools.lru_cache(2),
        in_a_dict,
        in_a_closure,
        in_a_class,
        in_a_cached_pair,
    ],
)
def test_a_constant_that_is_cached_in_a_trace_is_usable_afterwards(kit, caching):
    table = caching(lambda size: filled_in_place(kit, size))

    def model(x):
        return kit.lib.add(x, table(len(x)))

    crossfx.trace(model, kit.ones(3))
    np.testing.assert_allclose(table(3).numpy(), np.sin([0, 1, 2]), rtol=1e-6)
    assert_faithful(model, kit.randn(3))


def test_side_effects_that_change_no_result_happen_once(kit, capsys):
    log = []

    def model(x):
        print("running")
        warnings.warn("mind", stacklevel=1)
        log.append("ran")
        return kit.lib.abs(x)

    with pytest.warns(UserWarning) as caught:
        crossfx.trace(model, kit.ones(1))
    assert [str(warning.message) for warning in caught].count("mind") == 1
    assert (log, capsys.readouterr().out) == (["ran"], "running\n")


def test_a_change_to_an_argument_warns_and_is_undone(kit):
    def model(x, state, history):
        state["h"] = state["h"] + x
        history.items.append(x)
        return kit.lib.abs(state["h"])

    history = types.SimpleNamespace(items=[])
    with pytest.warns(crossfx.CrossfxWarning) as caught:
        crossfx.trace(model, (kit.ones(1), {"h": kit.zeros(1)}, history))
    assert [str(w.message).split()[6] for w in caught] == ["state", "history"]
    assert history.items == []
