"""What the graph as written holds, for a model traced from its code."""

import collections
import dataclasses
import math
import operator
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import crossfx
from tests.support.oracle import assert_matches_eager, assert_runs_like, assert_same, runner


def assert_faithful(model, *args, **kwargs):
    """The canonical graph and the rebuilt module both do what the model does."""
    traced = assert_matches_eager(model, *args, route="reference", **kwargs)
    assert_runs_like(traced.module(), model, *args, **kwargs)
    return traced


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


def test_nodes_know_their_spec_and_place():
    traced = crossfx.trace(Classifier().eval(), torch.ones(2, 1, 4, 4))
    nodes = {node.name: node for node in traced.graph.nodes}
    assert nodes["features_0"].spec == crossfx.TensorSpec((2, 2, 2, 2), "float32")
    assert nodes["features_0"].module_path == "features.0"
    assert nodes["features_0"].parameter_count == 20
    assert nodes["relu"].source.text == "x = F.relu(self.features(x))"
    assert nodes["size"].spec.size == 2
    assert nodes["scale"].kind == "parameter"


def test_origins_reach_inside_a_leaf():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 8)).eval()
    traced = assert_faithful(model, torch.randn(3, 2, 8))
    assert ("call_module", "0") in calls(traced)
    places = {(str(node.target), node.module_path) for node in traced.canonical.nodes}
    assert {("attention", "0.self_attn"), ("linear", "0.linear2")} <= places


def shape_logic(x):
    rows = [row * index for index, row in enumerate(x)]
    y = torch.zeros(x.size(0), x.size(1))
    y[:, 0] = len(x)
    if type(x) is torch.Tensor and x.shape[1] > 2 and isinstance(x.shape[0], int):
        for index in range(x.shape[0]):
            y[index] += rows[index] / np.sqrt(x.shape[-1])
    return y.reshape(x.shape[::-1]), int(np.prod(x.shape))


def test_python_sees_the_shapes():
    assert_faithful(shape_logic, torch.randn(2, 3))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Report:
    total: torch.Tensor
    parts: dict
    note: str = "fine"


def nested(batch, *rest, pair, factor=1):
    total = batch["x"] + batch["more"][1] * factor + rest[0]
    return Report(total, {"pair": Pair(pair.second, None), "top": total.max(0)})


def test_nested_inputs_and_outputs():
    a, b, c = torch.randn(3, 4)
    model = lambda batch, extra, pair, factor: nested(batch, extra, pair=pair, factor=factor)  # noqa: E731
    traced = assert_faithful(model, {"x": a, "more": [None, b]}, c, pair=Pair(a, b), factor=2)
    result = traced.module()({"x": a, "more": [None, b]}, c, pair=Pair(a, b))
    assert type(result) is Report
    assert type(result.parts["pair"]) is Pair


def test_hooks_run_once():
    model = nn.Sequential(Classifier(), nn.Linear(3, 3)).eval()
    model.register_forward_pre_hook(lambda layer, args: (args[0] + 1,))
    model[0].register_forward_hook(lambda layer, args, result: result * 2)
    model[1].register_forward_hook(lambda layer, args, result: result - args[0])
    assert_faithful(model, torch.randn(2, 1, 4, 4))


def test_hook_may_hand_a_tensor_to_the_model():
    layer, features = nn.Linear(3, 3), {}
    layer.register_forward_hook(lambda layer, args, result: features.update(mean=result.mean()))
    assert_faithful(lambda x: layer(x) + features["mean"], torch.randn(3))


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


def test_shared_layers_and_tied_weights_are_one():
    first, tied = nn.Linear(3, 3), nn.Linear(3, 3)
    tied.weight = first.weight
    traced = assert_faithful(nn.Sequential(first, tied, first), torch.randn(2, 3))
    assert [target for op, target in calls(traced) if op == "call_module"] == ["0", "1", "0"]
    assert set(traced.canonical.weights) == {"0.weight", "0.bias", "1.bias"}


def test_function_of_layers_and_tensors():
    body, heads, offset = nn.Linear(3, 3), [nn.Linear(3, 2)], torch.randn(2)
    traced = assert_faithful(lambda x: nn.Tanh()(heads[0](body(x)) + offset), torch.randn(4, 3))
    assert {"body.weight", "linear.weight", "offset"} <= set(traced.canonical.weights)


def test_weights_are_not_copied():
    model = nn.Linear(3, 3)
    weight = crossfx.trace(model, torch.ones(3)).canonical.weights["weight"].array()
    assert np.shares_memory(weight, model.weight.detach().numpy())


def test_constants_keep_the_value_they_had_when_used():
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


def test_python_may_read_what_is_the_same_in_every_call():
    def model(x):
        steps = torch.arange(x.shape[0]) * 2
        steps[1:].sub_(1)
        return x[: int(steps[-1]) - 2] * steps.sum().item() if steps.any() else x

    assert_faithful(model, torch.randn(4))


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


def test_unused_random_numbers_do_not_stop_lowering():
    assert_faithful(lambda x: (torch.rand([]), x + 1)[1], torch.randn(3))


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


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.calls, self.seen, self.table = 0, [], None

    def forward(self, x):
        self.calls += 1
        self.seen.append(x)
        self.table = self.last = torch.arange(3)
        return F.dropout(self.norm(x)) + torch.randn(3)


def test_model_and_generator_are_left_as_they_were():
    model, x = Stateful(), torch.randn(4, 3)
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    generator = torch.get_rng_state()
    crossfx.trace(model, x)
    assert (model.calls, model.seen, model.table) == (0, [], None)
    assert not hasattr(model, "last")
    assert_same(dict(model.state_dict()), weights)
    assert torch.equal(torch.get_rng_state(), generator)


def test_counter_warns():
    model = Stateful()
    model.forward = lambda x: setattr(model, "calls", model.calls + 1) or x
    with pytest.warns(crossfx.CrossfxWarning, match="changes calls"):
        crossfx.trace(model, torch.ones(1))


def test_cache_in_the_model_is_traced_through():
    class Cached(nn.Linear):
        table = None

        def forward(self, x):
            if self.table is None:
                self.table = self.weight.t() * torch.arange(3)
            return x @ self.table

    assert "weight" in assert_faithful(Cached(3, 3), torch.randn(2, 3)).canonical.weights


def test_patches_are_undone_after_an_exception():
    def model(x):
        with torch.no_grad(), torch.autocast("cpu"):
            raise KeyError("lost")

    call, cond = nn.Module.__call__, torch.cond
    with pytest.raises(crossfx.CrossfxError, match="KeyError"):
        crossfx.trace(model, torch.ones(1))
    assert (nn.Module.__call__, torch.cond) == (call, cond)
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_other_threads_stay_eager():
    layer, results = nn.Linear(2, 2), []

    def model(x):
        thread = threading.Thread(target=lambda: results.append(layer(torch.ones(2))))
        thread.start()
        thread.join()
        return x + 1

    assert len(crossfx.trace(model, torch.ones(1)).graph.nodes) == 3
    assert torch.equal(results[0], layer(torch.ones(2)))


def test_cache_outside_the_model_still_works():
    cache = {}

    def model(x):
        return x + cache.setdefault(len(x), torch.arange(len(x)) * 2)

    crossfx.trace(model, torch.ones(3))
    assert model(torch.zeros(3)).tolist() == [0, 2, 4]
    assert_faithful(model, torch.randn(3))


def test_deep_graph_hits_no_recursion_limit():
    def model(x):
        for _ in range(1500):
            x = x.t()
        x += 1
        return x

    assert_matches_eager(model, torch.randn(2, 3), route="reference")
