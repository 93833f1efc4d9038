import json
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm

from crossfx.backends.relax import build, load_library, thread_pool, to_relax
from crossfx.errors import CrossfxError, FileFormatError, InputError
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.specs import TensorSpec
from tests.relax.routes import assert_same, graph_of, sample

X = sample((4, 8))
CPUS = len(os.sched_getaffinity(0))
needs_linker = pytest.mark.skipif(not shutil.which("ld"), reason="exporting needs a linker")


def parameter(name, array):
    weight = Weight(name, TensorSpec(array.shape, array.dtype), "parameter", lambda: array)
    return Builder.current().weight(weight)


def scaled_by(scale, **options):
    return build(graph_of(lambda x: x * parameter("scale", scale), X), **options)


@pytest.fixture(scope="module")
def doubler():
    return scaled_by(np.full(8, 2, "float32"))


@pytest.fixture(scope="module")
def product():
    """A graph with enough work to be spread over threads, its input and its result."""
    x = sample((256, 256))
    return graph_of(lambda x: ops.matmul(x, x), x), x, x @ x


def aligned(array, offset=0):
    memory = np.zeros(array.nbytes + 128, "uint8")
    start = -memory.ctypes.data % 64 + offset
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_inputs_of_any_layout(doubler):
    frozen = aligned(X)
    frozen.flags.writeable = False
    layouts = [
        *(aligned(X, offset) for offset in (0, 1, 4)),
        frozen,
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(X[0], X.shape),
        X.astype(">f4"),
    ]
    for x in layouts:
        assert_same(doubler.run([x])[0], (x * 2).astype("float32"))


@pytest.mark.parametrize("repeats", [1, 2**14])
def test_results_share_memory_with_nothing(repeats):
    values = np.tile(X, repeats)

    def aliases(x):
        y = x + 1
        return [x, ops.flatten(x), y, y, ops.flatten(y), parameter("weight", values.copy())]

    executable, x = build(graph_of(aliases, values)), aligned(values)
    first = executable.run([x])
    for result in first:
        assert not any(np.shares_memory(result, y) for y in (x, *first) if y is not result)
        result[...] = 7
    assert_same(executable.run([x])[-1], values)
    assert all((result == 7).all() for result in first)


@pytest.mark.parametrize("target", [None, "llvm"])
def test_weights_are_taken_as_they_were(target):
    scale = aligned(np.full(8, 2, "float32"))
    executable = scaled_by(scale, target=target)
    scale[...] = 5
    assert_same(executable.run([X])[0], X * 2)


def test_a_graph_with_no_inputs_and_one_with_no_outputs():
    assert_same(build(graph_of(lambda: ops.iota(size=3))).run([])[0], np.arange(3))
    assert build(graph_of(lambda x: None, X)).run([X]) == []


def test_calls_from_several_threads(product):
    graph, x, expected = product
    executable = build(graph)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda n: executable.run([x * n])[0], range(12))
    for n, result in enumerate(results):
        np.testing.assert_allclose(result, expected * n * n, atol=1e-3 * n * n)


def test_builds_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: scaled_by(X * n).run([X])[0], range(8))
    for n, result in enumerate(results):
        assert_same(result, X * X * n)


@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
def test_threads_are_used_and_affinity_and_environment_are_left_alone(product):
    graph, x, expected = product

    def run():
        before = os.sched_getaffinity(0), dict(os.environ)
        for threads in (1, 2, 1):
            np.testing.assert_allclose(
                build(graph, threads=threads).run([x])[0], expected, atol=1e-3
            )
            assert thread_pool.run(threads, lambda _: tvm.runtime.num_threads(), None) == threads
        assert (os.sched_getaffinity(0), dict(os.environ)) == before

    run()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()


def test_a_forked_child_does_not_wait_for_its_parents_threads(product):
    graph, x, _ = product
    executable = build(graph, threads=2)
    executable.run([x])
    child = multiprocessing.get_context("fork").Process(target=executable.run, args=([x],))
    child.start()
    child.join(30)
    status = child.exitcode
    child.kill()
    assert status == 0


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_a_bad_thread_count(threads):
    with pytest.raises(InputError, match="threads must be a positive integer"):
        scaled_by(X, threads=threads)


@pytest.mark.parametrize("target", ["no such target", {"kind": "llvm", "typo": 1}, 7])
def test_a_bad_target(target):
    with pytest.raises(InputError, match="is not a TVM target"):
        scaled_by(X, target=target)


def test_code_for_another_architecture_builds_but_does_not_run():
    other = "x86_64" if os.uname().machine != "x86_64" else "aarch64"
    executable = scaled_by(X, target={"kind": "llvm", "mtriple": f"{other}-linux-gnu"})
    with pytest.raises(CrossfxError, match=f"compiled for {other}"):
        executable.run([X])


def export(executable, path):
    return json.loads(json.dumps(executable.export(path)))


@needs_linker
def test_an_exported_library_keeps_its_weights_and_checks(tmp_path, capfd):
    def model(index):
        tables = [parameter(kind, sample((4, 3), kind)) for kind in ("bfloat16", "bool", "int64")]
        many = [ops.cumprod(index + n, axis=0) for n in range(2)]
        sort = ops.argsort(index, axis=0)
        return [*(ops.embedding(table, index) for table in tables), *many, sort]

    index, path = np.array([3, 0]), tmp_path / "model.so"
    executable = build(graph_of(model, index))
    loaded = load_library(path, export(executable, path))
    again = load_library(path, export(loaded, path))
    for actual, expected in zip(again.run([index]), executable.run([index]), strict=True):
        assert_same(actual, expected)
    with pytest.raises(InputError, match="outside"):
        again.run([index + 1])
    assert path.read_bytes().startswith(b"\x7fELF")
    assert again.profile([index])
    assert capfd.readouterr().err == ""


@needs_linker
def test_a_path_that_is_exported_over_loads_the_new_code(tmp_path):
    path = tmp_path / "model.so"
    functions = ops.floor, ops.ceil
    loaded = [load_library(path, export(build(graph_of(op, X)), path)) for op in functions]
    assert_same(loaded[0].run([X])[0], np.floor(X))
    assert_same(loaded[1].run([X])[0], np.ceil(X))


@needs_linker
def test_exporting_with_a_linker_but_no_compiler(tmp_path, monkeypatch):
    (tmp_path / "ld").symlink_to(shutil.which("ld"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    x, path = X.astype("float16"), tmp_path / "model.so"
    executable = build(graph_of(ops.asinh, x), target="llvm")
    assert_same(load_library(path, export(executable, path)).run([x])[0], np.arcsinh(x))


def test_exporting_with_no_linker_says_what_to_install(doubler, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(CrossfxError, match="needs a linker"):
        doubler.export(tmp_path / "model.so")
    assert not list(tmp_path.iterdir())


@needs_linker
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 features")
def test_a_library_for_a_processor_with_other_instructions_is_refused(tmp_path):
    # No processor has both AMD's old XOP and AVX-512.
    executable = scaled_by(X, target={"kind": "llvm", "mattr": ["+xop", "+avx512f"]})
    path = tmp_path / "model.so"
    with pytest.raises(CrossfxError, match="which this one lacks"):
        load_library(path, export(executable, path))


@needs_linker
def test_a_truncated_library(doubler, tmp_path):
    path = tmp_path / "model.so"
    description = export(doubler, path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(FileFormatError, match="ends too soon"):
        load_library(path, description)


def test_a_long_chain_hits_no_recursion_limit():
    def chain(x):
        for _ in range(2 * sys.getrecursionlimit()):
            x = ops.relu(x + 1)
        return x

    (block,) = to_relax(graph_of(chain, X))["main"].body.blocks
    assert len(block.bindings) > 4 * sys.getrecursionlimit()
