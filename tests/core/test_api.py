"""What `trace`, `compile` and a compiled call promise alike for both frameworks."""

import dataclasses
import importlib
import random

import numpy as np
import paddle
import pytest
import torch

import crossfx
from crossfx import CrossfxError, CrossfxWarning, TensorSpec
from tests.support.oracle import assert_runs_like, assert_same, runner


@pytest.fixture(params=["torch", "paddle"])
def framework(request):
    return importlib.import_module(request.param)


@dataclasses.dataclass
class Result:
    total: object
    rows: int


def nested(batch, factor=2):
    return Result(batch["a"][0] * factor + batch["b"], batch["b"].shape[0]), None


def test_nested_inputs_and_outputs_keep_their_form(framework):
    def batch(rows):
        return {"a": [framework.randn([rows, 3])], "b": framework.randn([rows, 3])}

    run = crossfx.compile(crossfx.trace(nested, (batch(2), 3), dynamic={"batch": {0: "rows"}}))
    result, _ = assert_runs_like(run, nested, batch(5), factor=3)
    assert isinstance(result, Result)
    assert isinstance(result.total, framework.Tensor)
    bad_calls = {
        "factor is 4, but the trace holds only for 3": (batch(2), 4),
        "factor is 3.0": (batch(2), 3.0),
        "rows is 2 elsewhere": ({**batch(2), "b": framework.randn([1, 3])}, 3),
        r"batch\['b'\] is float32\[2, 4\]": ({**batch(2), "b": framework.randn([2, 4])}, 3),
        "holds only for {'a'": ({"b": framework.randn([2, 3])}, 3),
        "Pass a NumPy array": ({**batch(2), "b": [1.0]}, 3),
        "'batch' is missing": (),
        "'factor' is left out": (batch(2),),
        "got 3 arguments": (batch(2), 3, 0),
    }
    for message, args in bad_calls.items():
        with pytest.raises(CrossfxError, match=message):
            run(*args)


def test_any_kind_of_tensor_goes_in_and_comes_out(framework):
    run = crossfx.compile(crossfx.trace(lambda x, y: x - y, (framework.ones([2, 3]),) * 2))
    x, y = np.random.default_rng(0).random((2, 3, 2), "float32")
    for convert in (np.asarray, torch.from_numpy, paddle.to_tensor):
        result = run(convert(x).T, convert(y).T)
        assert type(result) is type(convert(x))
        assert_same(result, (x - y).T)
    assert_same(run(x.T[::-1], y.T.astype(">f4")), x.T[::-1] - y.T)
    with pytest.raises(CrossfxError, match="mix Torch and Paddle"):
        run(torch.ones(2, 3), paddle.ones([2, 3]))


def test_a_write_to_an_input_is_carried_out(framework):
    def model(x, y):
        before = x.clone()
        x[0] = y[1]
        return before

    x = framework.randn([2, 3])
    run = crossfx.compile(crossfx.trace(model, (x, x + 1)))
    assert_runs_like(run, model, x, x + 2)
    with pytest.raises(CrossfxError, match="are one tensor"):
        run(x, x)
    with pytest.raises(CrossfxError, match="shares memory"):
        run(array := x.numpy(), array[:])
    with pytest.raises(CrossfxError, match="read-only"):
        run(np.broadcast_to(np.float32(0), (2, 3)), x)


def test_mixed_frameworks_are_refused():
    with pytest.raises(CrossfxError, match="Torch model was given Paddle tensors"):
        crossfx.trace(torch.nn.ReLU(), paddle.ones([1]))
    with pytest.raises(CrossfxError, match="Paddle model was given Torch tensors"):
        crossfx.trace(lambda x: paddle.exp(x), torch.ones(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic": {1: {0: "n"}}}, "there are only"),
        ({"dynamic": {0: {2: "n"}}}, "has no axis 2"),
        ({"dynamic": {0: {0: "n", 1: "n"}}}, "use two names"),
        ({"dynamic": {0: {0: -1}}}, "not a name"),
        ({"dynamic": [0]}, "Write dynamic="),
        ({"intercept": [3]}, "not an interception rule"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(CrossfxError, match=message):
        crossfx.trace(torch.nn.ReLU(), TensorSpec((2, 3)), **options)


@pytest.mark.parametrize(
    "draw", [random.random, np.random.rand, lambda: np.random.default_rng().random()]
)
def test_host_randomness_is_refused_and_undone(framework, draw):
    def noisy(x):
        noise = draw()
        return x * noise

    before = random.getstate(), np.random.get_state()[1:3]
    with pytest.raises(CrossfxError, match=r"(?s)draws a random number.*draw"):
        crossfx.trace(noisy, framework.ones([1]))
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), before)


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    "rule",
    ["Block", "1", "[1-9]", crossfx.where(lambda layer, path: path == "1"), "class", halve],
    ids=["name", "path", "glob", "predicate", "class", "function"],
)
def test_one_interception_policy(framework, rule):
    class Block(getattr(framework.nn, "Module" if framework is torch else "Layer")):
        helper = staticmethod(halve)

        def forward(self, x):
            return self.helper(x)

    model = framework.nn.Sequential(framework.nn.Linear(2, 3), Block())
    x = framework.randn([4, 2])
    with pytest.warns(CrossfxWarning, match="'Missing' matched nothing") as caught:
        traced = crossfx.trace(model, x, intercept=[Block if rule == "class" else rule, "Missing"])
    assert sum(issubclass(warning.category, CrossfxWarning) for warning in caught) == 1
    kept = traced.graph.nodes[-2]
    assert (kept.target, kept.spec) == (halve if rule is halve else "1", TensorSpec((4, 3)))
    assert_same(traced.module()(x + 1), model(x + 1))


def test_a_saved_model_runs_as_eager_does(framework, tmp_path):
    model = framework.nn.TransformerEncoderLayer(8, 2, 16)
    model.eval()
    crossfx.trace(model, TensorSpec((2, "length", 8))).save(tmp_path / "model")
    loaded = crossfx.load(tmp_path / "model")
    assert_runs_like(runner(loaded, "reference"), model, framework.randn([2, 3, 8]))


def test_lowering_takes_the_parameters_that_the_model_has_now():
    model, x = torch.nn.Sequential(torch.nn.Linear(2, 2)), torch.randn(3, 2)
    traced = crossfx.trace(model, x)
    assert traced.canonical is traced.canonical
    model[0].load_state_dict(torch.nn.Linear(2, 2).state_dict(), assign=True)
    assert_runs_like(crossfx.compile(traced), model, x)


def test_lowering_needs_a_trace_with_inputs(framework):
    with pytest.raises(CrossfxError, match="traced without inputs"):
        crossfx.compile(crossfx.trace(framework.nn.ReLU()))
    with pytest.raises(CrossfxError, match=r"Pass it crossfx\.trace"):
        crossfx.to_relax(framework.nn.ReLU())
