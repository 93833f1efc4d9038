"""The process survives what a server does to a compiled model, and stays clean."""

import ctypes
import os
import resource
import signal
import struct
import tempfile
import threading
import time
from pathlib import Path

import pytest

import crossfx
from tests.support.kits import KITS, eager, normal
from tests.support.oracle import assert_same

pytestmark = [
    pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux"),
    pytest.mark.filterwarnings("ignore:This process.*is multi-threaded:DeprecationWarning"),
]


@pytest.fixture(scope="module", params=KITS, ids=repr)
def served(request):
    """A compiled model that uses two threads, and some calls with their results."""
    model = request.param.linear(128, 128)
    compiled = crossfx.compile(crossfx.trace(model, crossfx.TensorSpec(("n", 128))), threads=2)
    return compiled, [(x, eager(model, x)) for x in (normal(16, 128), normal(31, 128))]


def status_of_child(function):
    """0 if `function` returns in a forked child. A child that hangs is ended by its alarm."""
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_fork_while_other_threads_call(served):
    (compiled, calls), stop = served, threading.Event()

    def call_all():
        for x, expected in calls:
            assert_same(compiled(x), expected)

    def serve():
        while not stop.is_set():
            call_all()

    call_all()
    server = threading.Thread(target=serve)
    server.start()
    try:
        assert [status_of_child(call_all) for _ in range(5)] == [0] * 5
    finally:
        stop.set()
        server.join()


def test_a_child_of_an_idle_parent_exits_in_the_ordinary_way(served):
    compiled, [(x, _), _] = served
    compiled(x)
    deadline = time.monotonic() + 30
    while running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.05)
    # The destructors that exit() runs, without those of the test process's libraries.
    assert status_of_child(ctypes.CDLL(None)["__call_tls_dtors"]) == 0


def running_threads():
    states = (
        path.read_text().rpartition(") ")[2] for path in Path("/proc/self/task").glob("*/stat")
    )
    return sum(state.startswith("R") for state in states)


def test_short_lived_callers_leave_no_threads(served):
    compiled, [(x, expected), _] = served
    results, before = [], len(os.listdir("/proc/self/task"))
    for _ in range(40):
        caller = threading.Thread(target=lambda: results.append(compiled(x)))
        caller.start()
        caller.join()
    assert_same(results, [expected] * 40)
    # At most two runners, each with a worker for each other CPU, and a caller that is just ending.
    assert len(os.listdir("/proc/self/task")) - before <= 2 * len(os.sched_getaffinity(0)) + 2


@pytest.mark.parametrize("room", [0, 2000, 40_000])
def test_exporting_and_loading_without_room(served, tmp_path, room):
    compiled, _ = served
    compiled.export(tmp_path / "old.so")

    def fail():
        tempfile.tempdir = str(tmp_path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(crossfx.CrossfxError, match="has room"):
            compiled.export(tmp_path / "new.so")
        with pytest.raises(crossfx.CrossfxError, match=r"TMPDIR.*has room"):
            crossfx.load(tmp_path / "old.so")

    assert status_of_child(fail) == 0
    assert os.listdir(tmp_path) == ["old.so"]


def test_a_library_past_the_limit_is_refused_before_it_is_copied(tmp_path, monkeypatch):
    with open(tmp_path / "big.so", "wb") as file:
        file.write(b"\x7fELF")
        file.seek(2**28)
        file.write(struct.pack("<32sQI16s", bytes(32), 2**27, 1, b"crossfx.library\n"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(crossfx.CrossfxError, match="limit of 96 MiB"):
        crossfx.load(tmp_path / "big.so")
