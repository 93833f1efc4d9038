"""What is particular to Torch in a trace. The rest is in tests/conformance."""

import math
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import crossfx
from tests.support.oracle import (
    assert_faithful,
    assert_runs_like,
    assert_same,
    randomise_weights,
    runner,
)


def calls(traced):
    return [(node.op, node.target) for node in traced.graph.nodes]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout())
        self.scale = nn.Parameter(torch.rand(8))
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = F.relu(self.features(x))
        return self.head(x.view(x.size(0), -1) * self.scale)


def test_nodes_are_those_of_fx():
    model = Classifier().eval()
    expected = [(node.op, node.target) for node in torch.fx.symbolic_trace(model).graph.nodes]
    assert calls(crossfx.trace(model)) == expected
    assert calls(assert_faithful(model, torch.randn(2, 1, 4, 4))) == expected


def test_sizes_are_nodes_as_in_fx():
    traced = crossfx.trace(Classifier().eval(), torch.ones(2, 1, 4, 4))
    nodes = {node.name: node for node in traced.graph.nodes}
    assert nodes["size"].spec.size == 2


def test_layer_that_the_model_changes_as_it_runs():
    linear, activation = nn.Linear(3, 3), nn.LeakyReLU(0.1)

    def model(x):
        activation.negative_slope = 0.5
        x = activation(x)
        activation.negative_slope = 0.1
        with linear.register_forward_hook(lambda layer, args, result: result * 2):
            x = linear(x)
        return activation(torch.func.functional_call(linear, {"weight": linear.weight * 3}, x))

    assert_faithful(model, -torch.rand(2, 3))


def test_profiler_marks_are_passed_over():
    def model(x):
        with torch.profiler.record_function("step"):
            return x + 1

    assert len(assert_faithful(model, torch.randn(2)).graph.nodes) == 3


def test_tensors_that_share_an_array_keep_the_value_they_had_when_used():
    def model(x):
        table = np.ones(3, np.float32)
        y = x * torch.from_numpy(table) + torch.tensor(table)
        table[1] = 5
        total = torch.from_numpy(table.copy())
        total += y
        return total * torch.as_tensor(table)

    module = assert_faithful(model, torch.randn(3)).module()
    for _ in range(2):
        assert_runs_like(module, model, torch.randn(3))


def test_tensor_of_tensors():
    assert_faithful(lambda x: torch.tensor([[x.sum(), 1], [x.shape[0], x[0]]]), torch.randn(3))


def test_vmap_and_script():
    scripted = torch.jit.script(nn.Linear(3, 2))
    assert_faithful(lambda x: scripted(torch.vmap(torch.dot)(x, x)), torch.randn(3, 4))


def test_assertions_are_checked_at_run_time():
    def model(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    traced = assert_faithful(model, torch.rand(3) + 1)
    with pytest.raises(crossfx.CrossfxError, match="x must be positive"):
        runner(traced, "reference")(-torch.ones(3))


def test_trace_without_inputs_keeps_writes():
    def model(x, mask=None):
        rows, columns = x.shape
        y = torch.zeros(rows, x.size(1))
        z = y
        y += x.max(0).values
        y[0] = columns / math.sqrt(len(x))
        return z if isinstance(x, torch.Tensor) and mask is None else -z

    traced = crossfx.trace(model)
    assert all(node.spec is None for node in traced.graph.nodes)
    assert ("call_function", operator.iadd) in calls(traced)
    assert_runs_like(traced.module(), model, torch.randn(2, 3))


def test_numbers_with_defaults_stay_arguments_without_inputs():
    def model(x, factor=2.0):
        return x * factor

    module = crossfx.trace(model).module()
    assert (module(torch.ones(())), module(torch.ones(()), 3.0)) == (2, 3)
    assert crossfx.trace(lambda x, n=2: sum([x] * n)).module()(torch.ones(())) == 2


def test_graph_holds_for_other_strides_unless_they_decide_where_a_write_lands():
    def model(x, then_read):
        y = x * 2
        flat = y.contiguous().zero_()
        return y if then_read else flat

    transposed = torch.randn(3, 2).t()
    run = runner(crossfx.trace(model, (torch.ones(2, 3), False)), "reference")
    assert_same(run(transposed, False), model(transposed, False))
    run = runner(crossfx.trace(model, (torch.ones(2, 3), True)), "reference")
    with pytest.raises(crossfx.CrossfxError, match=r"contiguous|stride|layout"):
        run(transposed, True)


def test_autocast_and_cond_are_restored_after_an_exception():
    def model(x):
        with torch.no_grad(), torch.autocast("cpu"):
            raise KeyError("lost")

    call, cond = nn.Module.__call__, torch.cond
    with pytest.raises(crossfx.CrossfxError, match="KeyError"):
        crossfx.trace(model, torch.ones(1))
    assert (nn.Module.__call__, torch.cond) == (call, cond)
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("grad", [False, True])
def test_an_encoder_zeroes_padding_when_eager_does(grad):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = randomise_weights(nn.TransformerEncoder(layer, 2, norm=nn.LayerNorm(8)))

    def model(x, padding):
        return encoder(x, src_key_padding_mask=padding)

    x = torch.randn(2, 3, 8)
    with torch.set_grad_enabled(grad):
        run = runner(crossfx.trace(model, (x, torch.zeros(2, 3, dtype=bool))), "reference")
        for rows in ([[0, 0, 1], [0, 0, 0]], [[0, 1, 0], [0, 1, 1]]):
            padding = torch.tensor(rows, dtype=bool)
            assert_same(assert_runs_like(run, model, x, padding), model(x, padding))
