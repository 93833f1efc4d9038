import collections
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies as st

import crossfx
from crossfx import CrossfxError, TensorSpec, Traced
from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.graph import Weight
from crossfx.ir.source import Origin, Source
from crossfx.storage import graph_file
from tests.core.support import build
from tests.support.oracle import assert_same, runner

DATA = Path(__file__).parents[1] / "data"
Scores = collections.namedtuple("Scores", "best rest")
WEIGHT = np.arange(12, dtype="float32").reshape(3, 4) / 10 - 0.5


def model(x):
    """Has a weight, a literal, a symbolic size, a guard, a cond, and a nested result."""
    builder = Builder.current()
    builder.origins = (Origin("fc", "head.fc", Source("model.py", 7, "y = self.fc(x)"), "Linear"),)
    weight = builder.weight(Weight("fc.weight", TensorSpec((3, 4)), "parameter", lambda: WEIGHT))
    y = ops.linear(x, weight) + ops.cast(ops.constant([1, 2, 3], "bfloat16"), dtype="float32")
    builder.record("fc", y)
    y = ops.branch(ops.sum(x) > 0, lambda: ops.maximum(y, -math.inf), lambda: -y)
    best = ops.topk(y, k=1, axis=1)[1]
    rest = ops.slice(y, axis=0, start=2, size=x.shape[0] - 2)
    return {"scores": nest.Record(Scores, "tuple", {"best": best, "rest": rest}), "n": x.shape[0]}


def expected_result(x):
    y = (x @ WEIGHT.T + np.float32([1, 2, 3])) * (1 if x.sum() > 0 else -1)
    return {"scores": Scores(y.argmax(1)[:, None], y[2:]), "n": len(x)}


def check_behaviour(run):
    x = np.random.default_rng(0).random((5, 4), "float32")
    assert_same(run(x), expected_result(x))
    assert_same(run(-x[:3]), expected_result(-x[:3]))
    assert run(x)["scores"].rest.shape == (3, 3)
    with pytest.raises(CrossfxError, match=r"(?s)holds only when.*model\.py:7"):
        run(x[:1])
    with pytest.raises(CrossfxError, match="Cast it to float32"):
        run(x.astype("float64"))


@pytest.fixture(scope="module")
def traced():
    return Traced(build(model, TensorSpec(("batch", 4)), batch=4))


@pytest.fixture(scope="module")
def saved(traced, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.crossfx"
    traced.save(path)
    return path


@pytest.fixture(scope="module")
def exported(traced, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.so"
    crossfx.compile(traced).export(path)
    return path


def test_a_saved_graph_loads_whole(traced, saved):
    loaded = crossfx.load(saved)
    assert loaded.graph.tabular("all") == traced.canonical.tabular("all")
    assert loaded.graph.results["fc"].origins == traced.canonical.results["fc"].origins
    check_behaviour(runner(loaded, "reference"))
    with pytest.raises(CrossfxError, match="no framework code"):
        loaded.module()


def test_an_exported_library_keeps_its_checks_and_structure(exported):
    check_behaviour(crossfx.load(exported))


def test_a_graph_of_format_version_1_loads():
    check_behaviour(crossfx.compile(crossfx.load(DATA / "graph-v1.crossfx")))


@pytest.mark.skipif(os.uname()[::4] != ("Linux", "x86_64"), reason="built for x86-64 Linux")
def test_a_library_of_format_version_1_loads():
    check_behaviour(crossfx.load(DATA / "library-v1.so"))


@pytest.mark.parametrize("name", ["graph-v2.crossfx", "library-v2.so"])
def test_a_file_of_format_version_2_loads(name):
    """They hold `model`, as if it had been traced from ``forward(x, scale=1)``."""
    if name.endswith(".so") and os.uname()[::4] != ("Linux", "x86_64"):
        pytest.skip("built for x86-64 Linux")
    loaded, x = crossfx.load(DATA / name), np.ones((3, 4), "float32")
    run = runner(loaded, "reference") if isinstance(loaded, Traced) else loaded
    check_behaviour(run)
    assert_same(run(x, scale=1), expected_result(x))
    with pytest.raises(CrossfxError, match="'scale' was not traced"):
        run(x, scale=2)


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_weights_of_every_dtype_and_layout(dtype, tmp_path):
    arrays = [np.arange(6).reshape(2, 3).T, np.array(1), np.zeros((0, 2))]
    arrays = [array.astype(dtypes.to_numpy(dtype)) for array in arrays]

    def weights():
        made = [
            Weight(f"w{index}", TensorSpec(array.shape, dtype), "buffer", lambda array=array: array)
            for index, array in enumerate(arrays)
        ]
        return [Builder.current().weight(weight) for weight in made]

    Traced(build(weights)).save(tmp_path / "w")
    assert_same(runner(crossfx.load(tmp_path / "w"), "reference")(), arrays)


def test_a_failed_write_leaves_the_old_file(traced, tmp_path):
    def fail():
        raise CrossfxError("no data")

    def broken():
        return Builder.current().weight(Weight("w", TensorSpec((1,)), "buffer", fail))

    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(CrossfxError, match="no data"):
        Traced(build(broken)).save(path)
    for bad in (tmp_path / "missing" / "model", tmp_path, 3):
        with pytest.raises(CrossfxError, match=r"cannot write|not a path"):
            traced.save(bad)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model", "old")]


def test_foreign_files_are_named_as_such(tmp_path):
    path = tmp_path / "foreign"
    for content in (
        b"",
        b"\x80\x04pickle",
        b"\x7fELF" + bytes(200),
        safetensors.numpy.save({"w": WEIGHT}),
    ):
        path.write_bytes(content)
        with pytest.raises(CrossfxError, match="not a crossfx file"):
            crossfx.load(path)
    for unreadable in (tmp_path, tmp_path / "missing"):
        with pytest.raises(CrossfxError, match="cannot read"):
            crossfx.load(unreadable)


def read(saved):
    with safetensors.safe_open(saved, "numpy") as file:
        return file.metadata()["graph"], safetensors.numpy.load_file(saved)


def forge(saved, text, version="1"):
    """A file with another graph in it, and a checksum that matches."""
    arrays, path = read(saved)[1], saved.with_name("forged")
    checksum = graph_file.checksum(text, arrays)
    metadata = {"format": "crossfx.graph", "version": version, "graph": text, "sha256": checksum}
    path.write_bytes(safetensors.numpy.save(arrays, metadata))
    return path


def test_newer_versions_ask_for_an_upgrade(saved, exported):
    content = exported.read_bytes()
    newer = exported.with_name("newer.so")
    newer.write_bytes(content[:-20] + (99).to_bytes(4, "little") + content[-16:])
    for path in (forge(saved, "{}", version="99"), newer):
        with pytest.raises(CrossfxError, match=r"version 99.*Upgrade crossfx"):
            crossfx.load(path)


def test_limits(saved):
    with pytest.raises(CrossfxError, match="levels of nesting"):
        crossfx.load(forge(saved, "[" * 100_000))
    huge = saved.with_name("huge")
    huge.write_bytes((2**40).to_bytes(8, "little") + b"{}")
    with pytest.raises(CrossfxError, match="past the limit"):
        crossfx.load(huge)


@settings(max_examples=200)
@given(st.booleans(), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_any_cut_or_changed_byte_is_noticed(saved, exported, is_library, where, flip):
    content = bytearray((exported if is_library else saved).read_bytes())
    position = int(where * len(content))
    if flip:
        content[position] ^= flip
    else:
        del content[position:]
    path = saved.with_name("damaged")
    path.write_bytes(content)
    with pytest.raises(CrossfxError):
        crossfx.load(path)


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 2**70)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(["", "x0", "batch", "add", "cond", "lstm", "output", "os.system", "float32"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["node", "dim", "tuple", "tensor", "graph"]), inner, max_size=1
        )
    ),
    max_leaves=4,
)


@settings(max_examples=500)
@given(st.integers(0, 10**6), st.integers(0, 3), json_values)
def test_a_forged_graph_is_refused_or_well_formed(saved, which, levels_up, replacement):
    document = json.loads(read(saved)[0])
    paths = [path for path, _ in nest.paths(document)]
    path = paths[which % len(paths)]
    *keys, last = path[: max(len(path) - levels_up, 1)]
    container = document
    for key in keys:
        container = container[key]
    container[last] = replacement
    try:
        graph = crossfx.load(forge(saved, json.dumps(document))).canonical
    except CrossfxError:
        return
    graph.lint()
    assert graph.tabular("all")
