"""Loops that run as one kernel, against eager Torch."""

import pytest
import torch
from torch import nn

import crossfx
from crossfx.backends.relax import cpu
from crossfx.backends.relax.cpu.repeats import loop_kernel
from tests.cpu.support import assert_compiles_right, assert_right_at_all_sizes, noise


def loop_kernels(model, *inputs):
    graph = cpu.prepare(crossfx.trace(model, inputs).canonical, cpu.host_target())
    return sum(node.target is loop_kernel for node in graph.walk())


class Outputs(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_each_direction_of_a_recurrent_layer_is_one_kernel(kind):
    torch.manual_seed(0)
    model = Outputs(kind(9, 20, bidirectional=True)).eval()
    assert loop_kernels(model, noise(5, 2, 9)) == 2
    shapes = (5, 2, 9), (1, 1, 9), (31, 7, 9)
    assert_right_at_all_sizes(model, {0: "length", 1: "batch"}, *shapes)


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_carries_that_change_places_are_read_before_they_are_written(steps):
    def model(a, b, c):
        def rotate(i, a, b, c):
            return i + 1, b.clone(), c.clone(), a + 2 * b

        return torch.while_loop(lambda i, *_: i < steps, rotate, (torch.tensor(0), a, b, c))

    inputs = noise(3, 3, 11).unbind()
    assert loop_kernels(model, *inputs) == 1
    assert_compiles_right(model, *inputs)
