"""What a trace records, and that it computes what the model does."""

import collections
import dataclasses
import functools
import threading

import numpy as np
import pytest

import crossfx
from crossfx.ir import ops
from tests.conformance.models import block, call_names, straight_through
from tests.support.kits import model_of
from tests.support.oracle import (
    assert_faithful,
    assert_matches_eager,
    assert_runs_like,
    assert_same,
    runner,
)


def network(kit):
    def forward(self, x):
        for layer in self.blocks:
            x = layer(x)
        return self.again(x)

    blocks = kit.List([block(kit), block(kit)])
    return model_of(kit, forward, blocks=blocks, again=blocks[0])


def test_nodes_know_their_spec_kind_and_place(kit):
    traced = assert_faithful(network(kit), kit.randn(2, 4))
    rows = [(n.op, n.kind, n.module_path, n.parameter_count) for n in traced.graph.nodes[:8]]
    assert rows == [
        ("placeholder", "input", "", 0),
        ("call_module", "layer", "blocks.0.linear", 20),
        ("call_function", "data", "blocks.0", 0),
        ("get_attr", "parameter", "blocks.0", 4),
        ("call_method", "data", "blocks.0", 0),
        ("call_function", "data", "blocks.0", 0),
        ("get_attr", "buffer", "blocks.0", 0),
        ("call_function", "data", "blocks.0", 0),
    ]
    relu = traced.graph.nodes[2]
    assert (relu.target, relu.spec) == (kit.F.relu, crossfx.TensorSpec((2, 4), "float32"))
    assert relu.source.file == block.__code__.co_filename
    assert relu.source.text == "return kit.F.relu(self.linear(x)) * self.gain.exp() + self.shift"


def test_a_shared_layer_has_one_path_and_one_set_of_weights(kit):
    traced = crossfx.trace(network(kit), kit.randn(2, 4))
    layers = [node.target for node in traced.graph.nodes if node.op == "call_module"]
    assert layers == ["blocks.0.linear", "blocks.1.linear", "blocks.0.linear"]
    assert len(traced.canonical.weights) == 8


def test_tied_weights_are_one(kit):
    first, tied = kit.linear(3, 3), kit.linear(3, 3)
    tied.weight = first.weight
    traced = assert_faithful(kit.nn.Sequential(first, tied, first), kit.randn(2, 3))
    layers = [node.target for node in traced.graph.nodes if node.op == "call_module"]
    assert layers == ["0", "1", "0"]
    assert set(traced.canonical.weights) == {"0.weight", "0.bias", "1.bias"}


def test_weights_are_not_copied(kit):
    model = kit.linear(4, 4)
    array = crossfx.trace(model, kit.randn(4)).canonical.weights["weight"].array()
    assert array.ctypes.data == model.weight.data_ptr()


def test_origins_name_the_innermost_layer(kit):
    model = kit.nn.Sequential(kit.nn.TransformerEncoderLayer(8, 2, 16)).eval()
    traced = assert_faithful(model, kit.randn(3, 2, 8))
    assert [(n.op, n.target, n.name) for n in traced.graph.nodes[1:-1]] == [
        ("call_module", "0", "_0")
    ]
    linears = [node.origins[0] for node in traced.canonical.nodes if node.target is ops.linear]
    assert [origin.module_path for origin in linears][-2:] == ["0.linear1", "0.linear2"]
    assert {(origin.node, origin.label) for origin in linears[-2:]} == {("_0", "Linear")}
    if kit.name == "torch":
        places = {(str(node.target), node.module_path) for node in traced.canonical.nodes}
        assert ("attention", "0.self_attn") in places
    else:
        inner = [(origin.module_path, origin.node, origin.label) for origin in linears[:4]]
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        assert inner == [(f"0.self_attn.{name}", "_0", "Linear") for name in names]


def test_python_sees_the_shapes(kit):
    def model(x):
        rows = [row * index for index, row in enumerate(x)]
        y = kit.lib.zeros([x.size(0), x.size(1)])
        y[:, 0] = len(x)
        if type(x) is kit.lib.Tensor and x.shape[1] > 2 and isinstance(x.shape[0], int):
            for index in range(x.shape[0]):
                y[index] += rows[index] / np.sqrt(x.shape[-1])
        return y.reshape(x.shape[::-1]), int(np.prod(x.shape))

    assert_faithful(model, kit.randn(2, 3))


def test_a_traced_value_passes_for_a_tensor(kit):
    lib = kit.lib

    def model(x):
        checks = isinstance(x, lib.Tensor), type(x) is lib.Tensor, lib.is_tensor(x)
        count = x.numel() if kit.name == "torch" else x.size
        facts = x.ndim, count, x.size(0), len(x), x.dtype == lib.float32, x.is_floating_point()
        return sum(row for row in x), checks, [int(fact) for fact in facts], hasattr(x, "nothing")

    assert_faithful(model, kit.randn(2, 3))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Result:
    total: object
    parts: dict
    note: str = "fine"


def test_nested_and_keyword_inputs_and_outputs(kit):
    def model(batch, extra, pair, factor=1):
        batch["sum"] = batch["x"] + batch["more"][1] * factor + extra
        total = batch.pop("sum")
        parts = {"pair": Pair(pair.second, None), "top": total.max(0), "count": len(total)}
        return Result(total, {**parts, "rows": [row + 1 for row in batch["more"][1:]]})

    a, b, c = (kit.randn(4) for _ in range(3))
    traced = assert_faithful(model, {"x": a, "more": [None, b]}, c, pair=Pair(a, b), factor=0.5)
    result = traced.module()({"x": a, "more": [None, b]}, c, pair=Pair(a, b), factor=0.5)
    assert type(result) is Result
    assert type(result.parts["pair"]) is Pair


def test_hooks_run_once(kit):
    model = kit.nn.Sequential(block(kit), kit.nn.utils.weight_norm(kit.linear(4, 4))).eval()
    model.register_forward_pre_hook(lambda layer, args: (args[0] + 1,))
    model[0].linear.register_forward_pre_hook(lambda layer, args: args[0] * 2)
    kit.after_forward(model[0], lambda layer, args, result: result * 2)
    kit.after_forward(model[1], lambda layer, args, result: result - args[0])
    kit.after_forward(model, lambda layer, args, result: result.exp())
    assert_faithful(model, kit.randn(2, 4))


def test_a_hook_may_hand_a_tensor_to_the_model(kit):
    layer, features = kit.linear(3, 3), {}
    kit.after_forward(layer, lambda layer, args, result: features.update(mean=result.mean()))
    assert_faithful(lambda x: layer(x) + features["mean"], kit.randn(3))


def test_a_built_in_layer_that_forward_reconfigures_is_traced_through(kit):
    def forward(self, x):
        self.up.size = [3, 5]
        return self.up(x)

    model = model_of(kit, forward, up=kit.nn.Upsample([1, 1]))
    assert call_names(assert_faithful(model, kit.randn(1, 1, 2, 2))) == ["interpolate"]


def test_functions_are_seen_however_they_are_reached(kit):
    gelu, bound = kit.F.gelu, functools.partial(kit.F.leaky_relu, negative_slope=0.3)
    traced = assert_faithful(lambda x: bound(kit.F.silu(gelu(x))), kit.randn(3))
    assert call_names(traced) == ["gelu", "silu", "leaky_relu"]


def test_a_function_of_layers_and_tensors(kit):
    body, heads, offset = kit.linear(3, 3), [kit.linear(3, 2)], kit.randn(2)
    traced = assert_faithful(lambda x: kit.nn.Tanh()(heads[0](body(x)) + offset), kit.randn(4, 3))
    assert len(list(traced.module().parameters())) == 4
    assert {"body.weight", "linear.weight", "offset"} <= set(traced.canonical.weights)


def test_a_real_tensor_on_the_left(kit):
    table = kit.randn(3, 2)

    def model(x, index):
        return table > x, table[index], 2 - table, table @ x.T, table.T.clone() * table.shape[0]

    assert_faithful(model, kit.randn(3, 2), kit.of(2, 0))


def test_constants_keep_the_value_they_had_when_used(kit):
    def model(x):
        array = np.ones(3, np.float32)
        total = kit.tensor(array)
        total += x
        array[1] = 5
        return total, x * kit.tensor(array)

    module = assert_faithful(model, kit.randn(3)).module()
    for _ in range(2):
        assert_runs_like(module, model, kit.randn(3))


def test_python_may_read_what_is_the_same_in_every_call(kit):
    def model(x):
        steps = kit.lib.arange(x.shape[0]) * 2
        steps[1:] -= 1
        return x[: int(steps[-1]) - 2] * steps.sum().item() if (steps > 0).any() else x

    assert_faithful(model, kit.randn(4))


def test_unused_random_numbers_do_not_stop_lowering(kit):
    assert_faithful(lambda x: (kit.lib.rand([]), x + 1)[1], kit.randn(3))


def test_a_custom_function_keeps_its_backward(kit):
    layer, function = kit.linear(4, 4), straight_through(kit)
    rounded = function.apply
    for model in (lambda x: rounded(layer(x)), lambda x: function.apply(layer(x))):
        traced = crossfx.trace(model, kit.randn(8, 4))
        assert_runs_like(runner(traced, "reference"), lambda x: layer(x).round(), kit.randn(8, 4))
        kit.clear_gradients(layer)
        traced.module()(kit.randn(8, 4)).sum().backward()
        assert layer.bias.grad.tolist() == [24] * 4


def test_without_inputs(kit):
    inner = block(kit)

    def forward(self, x, *, y):
        batch, _ = x.shape
        first, second = self.inner(x).reshape([batch, -1]).chunk(2, 1)
        return kit.lib.add(first, second) + y.T.sum()

    model = model_of(kit, forward, inner=inner)
    traced = crossfx.trace(model)
    assert [node.name for node in traced.graph.placeholders] == ["x", "y"]
    assert all(node.spec is None for node in traced.graph.nodes if node.op != "get_attr")
    assert_runs_like(traced.module(), model, kit.randn(3, 4), y=kit.randn(2, 2))


def test_the_canonical_graph_is_of_the_mode_that_was_traced(kit):
    model = kit.nn.Sequential(kit.nn.Dropout()).eval()
    traced, x = crossfx.trace(model, kit.randn(8)), kit.randn(8)
    model.train()
    assert_same(runner(traced, "reference")(x), x)
    assert model[0].training


def test_a_model_put_in_eval_mode_later_lowers_unless_its_branches_differ(kit):
    def branching(self, x):
        return self.dropout(x) * (2 if self.training else 1)

    plain, x = kit.nn.Sequential(kit.nn.Dropout()), kit.randn(8)
    models = plain, model_of(kit, branching, dropout=kit.nn.Dropout()).train()
    same, other = (crossfx.trace(model, x) for model in models)
    for model in models:
        model.eval()
    assert_same(runner(same, "reference")(x), x)
    with pytest.raises(crossfx.CrossfxError, match="trace it again"):
        _ = other.canonical


def test_a_rebuilt_module_is_traced_only_where_its_own_trace_holds(kit):
    def model(x):
        return sum(x[index] for index in range(len(x)))

    module = crossfx.trace(model, kit.ones(2)).module()
    with pytest.raises(crossfx.CrossfxError, match=r"float32\[2\] was traced"):
        crossfx.trace(module, kit.ones(4))
    run = runner(crossfx.trace(module, kit.ones(2), dynamic={0: {0: "n"}}), "reference")
    assert_runs_like(run, model, kit.randn(2))
    with pytest.raises(crossfx.CrossfxError, match="n == 2"):
        run(kit.ones(4))


def test_numbers_with_defaults_stay_arguments_without_inputs(kit):
    module = crossfx.trace(model_of(kit, lambda self, x, factor=2.0: x * factor)).module()
    assert (module(kit.ones(1)).item(), module(kit.ones(1), 3.0).item()) == (2, 3)
    with pytest.warns(crossfx.CrossfxWarning, match="has n=2 built in"):
        traced = crossfx.trace(model_of(kit, lambda self, x, n=2: sum(x for _ in range(n))))
    assert traced.module()(kit.ones(1)).item() == 2


def test_builtins_stay_symbolic_in_functions_that_are_looked_up(kit):
    class Halver:
        def cut(self, x):
            return x[: max(len(x) // 2, 1)]

    table = {"mean": lambda x: x / float(len(x))}
    model = model_of(kit, lambda self, x: table["mean"](self.halver.cut(x)), halver=Halver())
    run = runner(crossfx.trace(model, kit.ones(4), dynamic={0: {0: "n"}}), "reference")
    assert_runs_like(run, model, kit.randn(7))


def entry_points(kit):
    lib = kit.lib
    attributes = {**vars(lib.Tensor), **vars(kit.Function), **vars(getattr(lib, "_C_ops", lib))}
    return attributes, kit.Module.__call__, kit.F.relu.__code__, lib.no_grad.__enter__


@pytest.mark.parametrize(
    ("raised", "seen"), [(KeyError, crossfx.CrossfxError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_patches_are_undone_after_an_exception(kit, raised, seen):
    def failing(x):
        with kit.lib.no_grad():
            raise raised("lost")

    crossfx.trace(kit.F.relu, kit.ones(1))  # The framework imports parts of itself on first use.
    before = entry_points(kit)
    with pytest.raises(seen, match="KeyError" if raised is KeyError else "lost"):
        crossfx.trace(failing, kit.ones(1))
    assert entry_points(kit) == before
    assert kit.lib.is_grad_enabled()


def test_other_threads_stay_eager_and_may_trace(kit):
    layer, x, seen = block(kit), kit.randn(2, 4), []

    def work():
        seen.extend([layer(x).detach().numpy(), call_names(crossfx.trace(kit.F.relu, x))])

    def model(y):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return y.sigmoid()

    crossfx.trace(kit.F.relu, x)
    before = entry_points(kit)
    assert call_names(crossfx.trace(model, x)) == ["sigmoid"]
    assert_same(seen[:2], [layer(x), ["relu"]])
    assert entry_points(kit) == before


def test_a_long_chain_needs_no_recursion(kit):
    def model(x):
        for _ in range(1500):
            x = x.T
        return x.add_(kit.ones(2, 3))

    assert_matches_eager(model, kit.randn(2, 3), route="reference")
