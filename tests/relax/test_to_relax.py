"""The module that users get, built by stock TVM and held against eager Torch."""

import itertools
import re
import sys

import numpy as np
import pytest
import torch
from tvm.relax import block_builder

import crossfx
from tests.relax.routes import ROUTES, run_module
from tests.support.oracle import assert_matches_eager, assert_same, randomise_weights

NAN, INF = float("nan"), float("inf")


class Top(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 3, 3, padding=1)
        self.linear = torch.nn.Linear(4, 5)

    def forward(self, x):
        return self.linear(self.conv(x * 1.1)).softmax(-1) + torch.tensor([1.0, 2, 3, 4, 5])


def parameters_of(module):
    return [parameter.name for parameter in module["main"].params]


def test_the_module_uses_relax_operators_where_they_are_right():
    model, x = randomise_weights(Top()), torch.randn(2, 2, 4, 4)
    module = crossfx.to_relax(crossfx.trace(model, torch.ones_like(x)))
    used = set(re.findall(r"= R\.([\w.]+)\(", module["main"].script()))
    assert used == {
        "multiply",
        "nn.conv2d",
        "reshape",
        "add",
        "permute_dims",
        "matmul",
        "nn.softmax",
    }
    assert parameters_of(module) == ["x"]
    assert_same(run_module(module)([x.numpy()])[0], model(x))


def test_weights_as_named_inputs_need_no_data():
    with torch.device("meta"):
        shell = Top().eval()
    traced = crossfx.trace(shell, crossfx.TensorSpec(("batch", 2, "height", 4)))
    with pytest.raises(crossfx.CrossfxError, match="has no data"):
        crossfx.to_relax(traced)
    module = crossfx.to_relax(traced, params="inputs")
    model, x = randomise_weights(Top()), torch.randn(3, 2, 7, 4)
    values = {"x": x, **model.state_dict()}
    assert sorted(parameters_of(module)) == sorted(values)
    assert module["main"].attrs["num_input"] == 1
    arrays = [values[name].numpy() for name in parameters_of(module)]
    assert_same(run_module(module)(arrays)[0], model(x))


def traps(x, halves, counts, index):
    """What Relax's own operators get wrong."""
    image = x.reshape(1, 1, 3, 4)
    return [
        *(x.relu(), x.clamp(-1, 1), torch.maximum(x, x.flip(0)), x != x.flip(1), x * 0),
        *(x.amax(1), x.argmax(1), x.argmin(0), x.sort(1).values, x.cummax(1).values),
        torch.nn.functional.max_pool2d(image, 2, 1),
        torch.nn.functional.group_norm(index.reshape(1, 4, 1) + 300.0, 1),
        *(halves.sum(), (x > 0).sum(), (x > 0).cumsum(1), counts.cumsum(0)),
        *(counts // -1, counts % 3, x[index]),
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_the_traps_against_eager(route):
    x = torch.tensor([[1, NAN, -2, 5], [-INF, -INF, -INF, -INF], [INF, 0, 3, -1]])
    counts = torch.tensor([2**31 - 1, 2**31 - 1, -7], dtype=torch.int32)
    inputs = x, torch.ones(4096, dtype=torch.float16), counts, torch.tensor([-1, 0, -3, 2])
    if route == "tuned":
        assert_matches_eager(traps, *inputs, route="compiled")
    else:
        run = run_module(crossfx.to_relax(crossfx.trace(traps, inputs)))
        assert_same(run([np.array(tensor.numpy()) for tensor in inputs]), traps(*inputs))


def test_the_module_refuses_sizes_that_its_guards_exclude():
    def model(x):
        return x.sum(0) if x.shape[0] > 2 else x.amax(0)

    traced = crossfx.trace(model, torch.ones(4, 2), dynamic={0: {0: "rows"}})
    run, x = run_module(crossfx.to_relax(traced)), torch.randn(3, 2)
    assert_same(run([x.numpy()])[0], model(x))
    for rows in (0, 2):
        with pytest.raises(AssertionError, match="the trace holds only when"):
            run([x[:rows].numpy()])


def test_a_target_that_makes_no_machine_code_is_refused():
    with pytest.raises(crossfx.CrossfxError, match="source text"):
        crossfx.compile(crossfx.trace(torch.exp, torch.ones(2)), target="c")


def test_ctrl_c_at_any_step_of_the_builder_stays_ctrl_c():
    traced = crossfx.trace(torch.sin, torch.ones(3))

    def interrupt_at(step):
        steps = itertools.count()

        def hook(frame, event, argument):
            is_builder = frame.f_code.co_filename == block_builder.__file__
            if is_builder and event in ("call", "return") and next(steps) == step:
                raise KeyboardInterrupt

        sys.setprofile(hook)
        try:
            crossfx.to_relax(traced)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    assert len([*itertools.takewhile(interrupt_at, itertools.count())]) > 20
