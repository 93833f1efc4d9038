"""However a trace ends, and whatever runs beside it, the process goes on as it was."""

import gc
import multiprocessing
import random
import signal
import threading
import time
import warnings

import numpy as np
import pytest

import crossfx
from crossfx.frontends.common import patching
from tests.conformance.models import call_names
from tests.support.kits import KITS, model_of
from tests.support.oracle import assert_same


def process_state():
    """Each patch is in the registry. The rest is what the frameworks keep for each thread."""
    torch, paddle = (kit.lib for kit in KITS)
    return (
        list(patching._slots),
        (torch.nn.Module.__call__, paddle.nn.Layer.__call__, dict(vars(paddle.Tensor))),
        (torch.is_grad_enabled(), paddle.is_grad_enabled(), list(warnings.filters)),
        (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
        str(torch._C._dispatch_tls_local_exclude_set()),
        signal.getsignal(signal.SIGINT),
        gc.get_threshold(),
    )


def remembering(kit):
    def forward(self, x):
        with kit.lib.no_grad():
            self.last = self.linear(x) / len(x)
        return self.last

    return model_of(kit, forward, linear=kit.linear(2, 2), last=None)


@pytest.fixture
def ctrl_c():
    """Sends what Ctrl-C raises, after so many seconds of this process's own time."""
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, previous)


def test_ctrl_c_leaves_nothing_behind_wherever_it_lands(kit, ctrl_c):
    model, x = remembering(kit), kit.randn(1, 2)
    code = type(model).forward.__code__

    def run():
        return crossfx.trace(model, x).canonical

    run()
    started = time.process_time()
    run()
    duration, before, interrupted = time.process_time() - started, process_state(), 0
    for step in range(16):
        try:
            ctrl_c(duration * step / 16 + 1e-4)
            run()
            ctrl_c(0)
        except KeyboardInterrupt:
            interrupted += 1
        assert process_state() == before
        assert (model.last, type(model).forward.__code__) == (None, code)
    assert interrupted >= 4
    assert_same(run().output_node.spec, crossfx.TensorSpec((1, 2)))


def test_ctrl_c_stops_a_loop_in_the_model(kit, ctrl_c):
    def model(x):
        ctrl_c(0.01)
        while True:
            pass

    with pytest.raises(KeyboardInterrupt):
        crossfx.trace(model, kit.ones(1))


def start_trace(kit, function):
    """A trace in a thread of its own that waits inside the model. Returns what ends it."""
    inside, release, names = threading.Event(), threading.Event(), []

    def model(x):
        inside.set()
        release.wait(60)
        return function(x)

    def trace():
        names.extend(call_names(crossfx.trace(model, kit.ones(4), dynamic={0: {0: "n"}})))

    def finish():
        release.set()
        thread.join()
        return names

    thread = threading.Thread(target=trace)
    thread.start()
    inside.wait(60)
    return finish


def halved(x):
    return x[: max(len(x) // 2, 1)]


@pytest.mark.parametrize("other", KITS, ids=repr)
def test_traces_may_overlap_and_end_in_any_order(kit, other):
    alone = [start_trace(one, halved)() for one in (kit, other)]
    before, code = process_state(), halved.__code__
    first, second = start_trace(kit, halved), start_trace(other, halved)
    assert [first(), second()] == alone
    assert (process_state(), halved.__code__) == (before, code)


def test_a_child_that_is_forked_during_a_trace_can_trace(kit):
    def in_child():
        assert call_names(crossfx.trace(kit.F.relu, crossfx.TensorSpec((2,)))) == ["relu"]

    holding = threading.Event()

    def hold_the_registry():
        with patching._lock:
            holding.set()
            time.sleep(0.2)

    finish, holder = start_trace(kit, halved), threading.Thread(target=hold_the_registry)
    holder.start()
    holding.wait(60)
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    holder.join()
    assert finish()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "draw",
    [lambda kit: random.random(), lambda kit: np.random.rand(), lambda kit: kit.randn(1).item()],
)
def test_numbers_that_another_thread_draws_meanwhile_are_not_drawn_again(kit, draw):
    finish = start_trace(kit, halved)
    during = draw(kit)
    assert finish()
    assert draw(kit) != during


def test_a_model_that_seeds_the_generators_does_not_while_it_is_traced(kit):
    def model(x):
        for seed in (random.seed, np.random.seed, kit.seed):
            seed(7)
        return kit.lib.abs(x)

    def draws_after(action):
        for seed in (random.seed, np.random.seed, kit.seed):
            seed(1)
        action()
        return random.random(), np.random.rand(), kit.randn(1).item()

    assert draws_after(lambda: crossfx.trace(model, kit.ones(1)).canonical) == draws_after(list)


def test_the_rebuilt_module_seeds_as_the_model_does(kit):
    def model(x):
        kit.seed(7)
        return x + kit.lib.rand([3])

    traced = crossfx.trace(model, kit.ones(3))
    traced.graph.eliminate_dead_code()
    assert_same(traced.module()(kit.zeros(3)), model(kit.zeros(3)))


@pytest.mark.parametrize("target", ["input", "weight"])
def test_python_over_a_tensors_memory_is_refused(kit, target):
    def forward(self, x):
        return (x if target == "input" else self.weight).apply_(lambda value: value + 1)

    model = model_of(kit, forward, weight=kit.ones(2))
    with pytest.raises(crossfx.CrossfxError):
        _ = crossfx.trace(model, kit.ones(2)).canonical
    assert model.weight.tolist() == [1, 1]


def test_a_patch_that_a_library_makes_during_a_trace_is_kept(kit, monkeypatch):
    monkeypatch.setattr(kit.Module, "__call__", kit.Module.__call__)

    def replacement(self, *args):
        return self.forward(*args)

    finish = start_trace(kit, halved)
    kit.Module.__call__ = replacement
    finish()
    assert kit.Module.__call__ is replacement
