"""``torch.compile(model, backend="crossfx")`` keeps Dynamo's contract."""

import copy

import pytest
import torch
from torch import nn

import crossfx
from crossfx.api import compiling
from tests.support import torch_zoo
from tests.support.oracle import assert_runs_like, assert_same, randomise_weights

pytestmark = pytest.mark.filterwarnings("error::crossfx.CrossfxWarning")


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    """The traces that the backend has compiled."""
    torch.compiler.reset()
    traces, compile_trace = [], compiling.compile

    def counting(traced, **options):
        traces.append(traced)
        return compile_trace(traced, **options)

    monkeypatch.setattr(compiling, "compile", counting)
    return traces


def wrap(model, **settings):
    return torch.compile(model, backend="crossfx", **settings)


def network():
    return randomise_weights(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.2)))


def test_weights_are_constants_until_they_change(compilations):
    model = network().double()
    compiled = wrap(model, mode="max-autotune")
    for _ in range(2):
        assert_runs_like(compiled, model, torch.randn(2, 3).double())
    assert [len(traced.canonical.inputs) for traced in compilations] == [1]
    weight = model[0].weight.data
    for change in (
        lambda: weight.copy_(weight.flip(0)),
        weight.neg_,
        *[lambda: weight.add_(1)] * 6,
    ):
        change()
        assert_runs_like(compiled, model, torch.randn(2, 3).double())
    assert len(compilations) == 5


def test_many_instances_of_a_block(compilations):
    blocks = [nn.Sequential(nn.Linear(2, 2), nn.Tanh()) for _ in range(12)]
    compiled = [wrap(block) for block in blocks]
    for _ in range(2):
        for run, block in zip(compiled, blocks, strict=True):
            assert_runs_like(run, block, torch.randn(1, 2))
    assert len(compilations) == 5


def test_one_compilation_serves_dynamic_shapes_sums_of_sizes_and_ints(compilations):
    layers = network()

    def model(x, y, start):
        joined = torch.cat([x, y, x])
        return layers(joined).view(joined.shape[0] * 2, -1).t(), torch.arange(len(joined)) + start

    compiled = wrap(model, dynamic=True)
    for rows, start in ((5, 11), (7, 4), (2, 9)):
        args = torch.randn(rows, 3), torch.randn(6, 3), start
        assert assert_runs_like(compiled, model, *args)[0].stride() == model(*args)[0].stride()
    assert len(compilations) == 1


def test_floats_that_vary():
    def model(x, scale):
        return x * scale

    compiled = wrap(model)
    for scale in (2.0, 3.0, 0.5):
        assert_runs_like(compiled, model, torch.randn(2), scale)


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_the_strides_and_share_the_memory_of_eagers(dynamic):
    def model(x):
        y = x + 1
        return (
            y,
            y[1],
            y.t(),
            y,
            x[1:, ::2],
            x,
            (x * 2).t(),
            x.sum(0).expand(2, -1),
            x.view(torch.int32),
        )

    def after_writes(run):
        x = torch.arange(24.0).view(6, 4)[2:5]
        results = run(x)
        assert results[0] is results[3] and results[5] is x
        results[1].mul_(2)
        results[4].zero_()
        return results, [result.stride() for result in results]

    assert_same(after_writes(wrap(model, dynamic=dynamic)), after_writes(model))


def test_a_write_through_a_view_after_a_graph_break():
    def model(x):
        out = torch.zeros(2, 2)
        row = out[0]
        if x.sum() > 0:
            row += x
        return out

    assert_runs_like(wrap(model), model, torch.ones(2))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_buffer_that_the_model_writes(mode, compilations):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total[:1].add_(x)
            return self.total * 2

    with mode():
        model = Summing()
        twin, compiled = copy.deepcopy(model), wrap(model)
        for _ in range(3):
            assert_runs_like(compiled, twin, torch.randn(1))
    assert_same(model.total, twin.total)
    assert len(compilations) == 1


@pytest.mark.parametrize("outside", [False, True])
def test_autocast_inside_and_outside(outside):
    layer = nn.Linear(4, 4)

    def model(x):
        with torch.autocast("cpu", enabled=not outside):
            inner = layer(x)
        return inner, layer(x)

    with torch.autocast("cpu", enabled=outside):
        results = assert_runs_like(wrap(model), model, torch.randn(2, 4))
    assert {result.dtype for result in results} == {torch.float32, torch.bfloat16}


def test_only_what_needs_a_gradient_has_one_and_backward_is_refused():
    layer = nn.Linear(2, 2)

    def model(x, written):
        with torch.no_grad():
            frozen = layer(x)
        written.mul_(2)
        return frozen, layer(x).detach(), x + 1, layer(x)

    written = layer(torch.ones(2))
    results = wrap(model)(torch.randn(2), written)
    assert [result.requires_grad for result in results] == [False, False, False, True]
    for result in (results[-1], written):
        with pytest.raises(crossfx.CrossfxError, match="only inference"):
            result.sum().backward()


def test_a_mode_that_the_graph_leaves_switched():
    def model(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        wrap(model)(torch.ones(2))
        assert not torch.is_grad_enabled()


def test_cond_a_custom_function_and_a_checkpoint():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2

    layer = nn.Linear(2, 2)

    def model(x):
        y = torch.utils.checkpoint.checkpoint(layer, Double.apply(layer(x)), use_reentrant=False)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))

    compiled = wrap(model, fullgraph=True)
    for sign in (1, -1):
        assert_runs_like(compiled, model, torch.rand(2) * sign)


def test_a_refusal_names_the_line_unless_errors_are_suppressed():
    def model(x):
        return torch.special.zeta(x, 2)

    with pytest.raises(crossfx.CrossfxError, match=r"(?s)zeta.*test_backend\.py"):
        wrap(model)(torch.ones(2) + 1)
    torch.compiler.reset()
    with torch._dynamo.config.patch(suppress_errors=True):
        assert_runs_like(wrap(model), model, torch.rand(2) + 2)


def test_an_unknown_option():
    with pytest.raises(crossfx.CrossfxError, match="no option 'epilogue_fusion'"):
        wrap(lambda x: x + 1, options={"epilogue_fusion": True})(torch.ones(1))


def test_generate(compilations):
    model = randomise_weights(torch_zoo.transformers_model("LlamaForCausalLM")[0])
    ids = torch.randint(3, 50, (1, 5))
    settings = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False}
    expected = model.generate(ids, **settings)
    model.forward = wrap(model.forward, dynamic=True)
    assert_same(model.generate(ids, **settings), expected)
    assert 0 < len(compilations) <= 3
