"""Finding and opening saved models: Paddle's two formats, Torch's .pt2, and damaged files."""

import gc
import json
import shutil
import zipfile

import numpy as np
import paddle
import pytest
import torch
from hypothesis import given, settings, strategies as st
from paddle import nn
from paddle.base.proto import framework_pb2

import crossfx
from crossfx import CrossfxError
from tests.saved import control_flow
from tests.support import oracle, paddle_packages
from tests.support.saving import predictor, save
from tests.sweeps import saved_models

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)


def linear(*widths):
    layers = map(nn.Linear, widths, widths[1:])
    return oracle.randomise_weights(nn.Sequential(*layers, nn.Tanh()))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    paddle.seed(0)
    root = tmp_path_factory.mktemp("originals")
    for name, widths in {"json": (4, 2), "wider": (4, 3), "deeper": (4, 2, 2)}.items():
        save(linear(*widths), root / name, paddle.to_tensor(X), varying=[(0,)])
    shutil.copytree(paddle_packages.trained_ocr("classifier"), root / "pdmodel")
    return root


def copy_of(originals, suffix, tmp_path):
    return shutil.copytree(originals / suffix, tmp_path / "模型 v1.0") / f"inference.{suffix}"


@pytest.fixture
def program(originals, tmp_path):
    return copy_of(originals, "json", tmp_path)


@pytest.fixture
def legacy(originals, tmp_path):
    return copy_of(originals, "pdmodel", tmp_path)


@pytest.fixture(params=["json", "pdmodel"])
def either(request, originals, tmp_path):
    return copy_of(originals, request.param, tmp_path)


def assert_runs_like_paddle(path, expected):
    oracle.assert_same(oracle.runner(crossfx.load(path), "reference")(X), expected)


def test_each_way_to_name_a_model(program):
    expected = predictor(program)(X)
    (program.parent / "config.json").write_text('{"model_name": "tiny"}')
    for path in (program, program.with_suffix(""), program.with_suffix(".pdiparams")):
        assert_runs_like_paddle(path, expected)
    assert_runs_like_paddle(f"{program.parent}/", expected)
    # As an editor leaves it.
    program.write_text(json.dumps(json.loads(program.read_text()), indent=2), "utf-8-sig")
    assert_runs_like_paddle(program.parent, expected)


def test_a_folder_must_hold_one_model(program, tmp_path):
    with pytest.raises(CrossfxError, match="has no saved model"):
        crossfx.load(tmp_path)
    shutil.copy(program, program.with_name("other.json"))
    with pytest.raises(CrossfxError, match=r"several models: inference\.json, other\.json"):
        crossfx.load(program.parent)


def test_a_trained_paddle_2_model_matches_paddle_inference():
    saved_models.check_trained("classifier", saved_models.TRAINED["classifier"][::2], "reference")


def test_a_paddle_2_model_has_layers_by_the_names_of_its_weights():
    graph = crossfx.load(paddle_packages.trained_ocr("classifier")).canonical
    assert {"conv2d_0.weight", "batch_norm_0._mean", "fc_0.bias"} <= graph.weights.keys()


def test_missing_or_cut_weights(either):
    weights = either.with_suffix(".pdiparams")
    data = weights.read_bytes()
    for length in (0, len(data) - 1):
        weights.write_bytes(data[:length])
        with pytest.raises(CrossfxError, match=r"inference\.pdiparams ends before .* cut short"):
            crossfx.load(either)
    weights.unlink()
    with pytest.raises(CrossfxError, match=r"there is no file .*inference\.pdiparams"):
        crossfx.load(either)


def test_the_weights_of_another_model(program, originals):
    weights = program.with_suffix(".pdiparams")
    for other, fault in (("wider", r"has float32\[3\] for the weight"), ("deeper", "bytes more")):
        shutil.copy(originals / other / weights.name, weights)
        with pytest.raises(CrossfxError, match=f"does not match the program: .*{fault}"):
            crossfx.load(program)
    paddle.save(linear(4, 2).state_dict(), str(weights))
    with pytest.raises(CrossfxError, match=r"a checkpoint \(\.pdparams\)"):
        crossfx.load(program)


def test_a_cut_or_foreign_program(either):
    data = either.read_bytes()
    for content in (b"", data[: len(data) // 2], b'{"model_name": "tiny"}', b"[1]"):
        either.write_bytes(content)
        with pytest.raises(CrossfxError, match=r"is cut short|is not a Paddle program"):
            crossfx.load(either)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":', '"version":9', "newer than Paddle"),
        ("1.tanh", "1.frobnicate", "does not know: frobnicate"),
        ("1.tanh", "custom_op.mine", r"does not know: custom_op\.mine"),
        ('"I":[{"%":', '"I":[{"%":77', "damaged|Paddle cannot read"),
    ],
)
def test_a_program_that_paddle_would_crash_on(program, old, new, message):
    program.write_text(program.read_text().replace(old, new))
    with pytest.raises(CrossfxError, match=message):
        crossfx.load(program)


def test_a_program_that_paddle_gives_up_on_halfway(tmp_path):
    """Freeing what has been read of a branch aborts the process."""
    function = control_flow.Function(control_flow.branch_on_data)
    path = save(function, tmp_path, paddle.ones([2, 3]), paddle.ones([3]))
    head, _, tail = path.read_text().rpartition('"D":')
    path.write_text(f'{head}"E":{tail}')
    with pytest.raises(CrossfxError, match="Paddle cannot read"):
        crossfx.load(path)
    gc.collect()


def test_a_paddle_2_program_that_is_too_new_or_has_an_unknown_op(legacy):
    message = framework_pb2.ProgramDesc.FromString(legacy.read_bytes())
    message.blocks[0].ops[3].type = "frobnicate"
    legacy.write_bytes(message.SerializeToString())
    with pytest.raises(CrossfxError, match="does not know: frobnicate"):
        crossfx.load(legacy)
    message.version.version = 9_001_000
    legacy.write_bytes(message.SerializeToString())
    with pytest.raises(CrossfxError, match=r"saved by Paddle 9\.1, which is newer"):
        crossfx.load(legacy)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_changed_byte_is_read_or_refused(originals, tmp_path_factory, data):
    program = copy_of(originals, "json", tmp_path_factory.mktemp("changed"))
    path = program.with_suffix(data.draw(st.sampled_from([".json", ".pdiparams"])))
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from(b"019-ax\0"))
    path.write_bytes(content)
    try:
        graph = crossfx.load(program).canonical
    except CrossfxError:
        return
    graph.lint()


def test_loading_leaves_paddle_as_it_was(program):
    def state():
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            yield
            yield nn.Linear(1, 1).weight.name, paddle.rand([]).item(), paddle.in_dynamic_mode()

    untouched = list(state())
    steps = state()
    next(steps)
    crossfx.load(program)
    assert [None, *steps] == untouched


def test_static_mode_is_named_as_the_cause(program):
    paddle.enable_static()
    try:
        with pytest.raises(CrossfxError, match=r"^Paddle is in static mode"):
            crossfx.load(program)
    finally:
        paddle.disable_static()


def test_torch_exports_load_with_their_varying_sizes(tmp_path):
    model, path = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.GELU()), tmp_path / "m.pt2"
    shapes = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(model, (torch.ones(2, 4),), dynamic_shapes=shapes), path)
    for traced in (crossfx.load(path), crossfx.load(tmp_path, X)):
        oracle.assert_runs_like(oracle.runner(traced, "reference"), model, torch.from_numpy(X))
    crossfx.compare(model, crossfx.load(path), X).raise_if_different()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for old, new, message in [
        (b"aten.gelu", b"aten.frobnicate", "frobnicate"),
        (b'"major": ', b'"major": 9', "version"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content.replace(old, new))
        with pytest.raises(CrossfxError, match=f"cannot read .*{message}"):
            crossfx.load(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(CrossfxError, match="is cut short"):
        crossfx.load(path)
    torch.save(model.state_dict(), path)
    with pytest.raises(CrossfxError, match=r"torch\.export\.save"):
        crossfx.load(path)
