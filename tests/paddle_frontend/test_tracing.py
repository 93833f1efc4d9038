import collections
import dataclasses
import functools
import threading

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle._C_ops import tanh as tanh_kernel
from paddle.nn.functional import gelu

import crossfx
from crossfx.ir import ops
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_matches_eager, assert_same


def calls(traced):
    return [node.name for node in traced.graph.nodes if node.op.startswith("call")]


def assert_faithful(model, *args, **kwargs):
    """Both the canonical graph and the rebuilt layer give the eager result."""
    traced = assert_matches_eager(model, *args, route="reference", **kwargs)
    assert_same(traced.module()(*args, **kwargs), model(*args, **kwargs))
    return traced


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.gain = self.create_parameter([4])
        self.register_buffer("shift", rand(4))

    def forward(self, x):
        return F.relu(self.linear(x)) * self.gain.exp() + self.shift


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = nn.LayerList([Block(), Block()])
        self.again = self.blocks[0]

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.again(x)


def test_nodes_know_their_spec_kind_and_place():
    traced = assert_faithful(Net(), rand(2, 4))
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
    assert (relu.target, relu.spec) == (F.relu, crossfx.TensorSpec((2, 4), "float32"))
    assert relu.source.file == __file__
    assert relu.source.text.startswith("return F.relu")


def test_a_shared_layer_has_one_path_and_one_set_of_weights():
    traced = crossfx.trace(Net(), rand(2, 4))
    layers = [node.target for node in traced.graph.nodes if node.op == "call_module"]
    assert layers == ["blocks.0.linear", "blocks.1.linear", "blocks.0.linear"]
    assert len(traced.canonical.weights) == 8


def test_weights_are_not_copied():
    model = nn.Linear(4, 4)
    array = crossfx.trace(model, rand(4)).canonical.weights["weight"].array()
    assert array.ctypes.data == model.weight.data_ptr()


def test_origins_name_the_innermost_layer():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16)).eval()
    traced = crossfx.trace(model, rand(1, 3, 8))
    assert calls(traced) == ["_0"]
    linears = [node.origins[0] for node in traced.canonical.nodes if node.target is ops.linear]
    assert [origin.module_path for origin in linears][2:5] == [
        "0.self_attn.v_proj",
        "0.self_attn.out_proj",
        "0.linear1",
    ]
    assert {(origin.node, origin.label) for origin in linears} == {("_0", "Linear")}


def test_without_inputs():
    class Model(Block):
        def forward(self, x, *, y, scale=2):
            batch, _ = x.shape
            first, second = super().forward(x).reshape([batch, -1]).split(2, 1)
            return paddle.add(x=first, y=second) * scale + y.T.sum() + paddle.ones([2])

    model = Model()
    traced = crossfx.trace(model)
    assert [node.name for node in traced.graph.placeholders] == ["x", "y"]
    assert all(node.spec is None for node in traced.graph.nodes)
    x, y = rand(3, 4), rand(2, 2)
    assert_same(traced.module()(x, y=y), model(x, y=y))


def test_functions_are_seen_however_they_are_reached():
    stored, bound = F.silu, functools.partial(F.leaky_relu, negative_slope=0.3)

    def model(x):
        return paddle._C_ops.sin(tanh_kernel(bound(stored(gelu(x)))))

    assert calls(assert_faithful(model, rand(3))) == ["gelu", "silu", "leaky_relu", "tanh", "sin"]


def test_a_real_tensor_on_the_left():
    table = rand(3, 2)

    def model(x, index):
        return table > x, table[index], 2 - table, table @ x.T, table.T.clone() * table.shape[0]

    assert_faithful(model, rand(3, 2), paddle.to_tensor([2, 0]))


def test_layers_that_the_model_does_not_hold():
    linear = nn.Linear(3, 3)
    traced = assert_faithful(lambda x: nn.Softmax()(linear(x)), rand(3))
    assert len(traced.module().parameters()) == 2


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Result:
    total: object
    parts: dict


def test_nested_and_keyword_inputs_and_outputs():
    def model(pair, batch, scale=1.0):
        batch["sum"] = pair.first + pair.second
        total = batch.pop("sum") * scale
        return Result(total, {"rows": [row + 1 for row in batch["rows"]], "count": len(total)})

    assert_faithful(model, Pair(rand(2), rand(2)), batch={"rows": [rand(1), rand(3)]}, scale=0.5)


def test_a_proxy_passes_for_a_tensor():
    def model(x):
        checks = isinstance(x, paddle.Tensor), type(x) is paddle.Tensor, paddle.is_tensor(x)
        facts = x.ndim, x.size, x.size(0), len(x), x.dtype == paddle.float32, x.is_floating_point()
        return sum(row for row in x), checks, [int(fact) for fact in facts], hasattr(x, "nothing")

    assert_faithful(model, rand(2, 3))


def test_hooks_are_traced():
    model = nn.Sequential(nn.Linear(3, 3), nn.utils.weight_norm(nn.Linear(3, 3)))
    model[0].register_forward_pre_hook(lambda layer, inputs: inputs[0] * 2)
    model[0].register_forward_post_hook(lambda layer, inputs, output: output + inputs[0])
    model.register_forward_post_hook(lambda layer, inputs, output: output.exp())
    assert_faithful(model, rand(2, 3))


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 7


double = Doubled.apply


@pytest.mark.parametrize("model", [lambda x: Doubled.apply(x), lambda x: double(x)])
def test_a_py_layer_keeps_its_backward(model):
    traced = assert_faithful(model, rand(3))
    x = paddle.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)
    traced.module()(x).sum().backward()
    assert x.grad.tolist() == [7, 7, 7]


def test_to_static_is_seen_through():
    model = paddle.jit.to_static(Block(), full_graph=True)
    assert calls(crossfx.trace(model, rand(2, 4)))[:2] == ["linear", "relu"]


def test_an_array_that_changes_after_use_is_recorded_as_it_was():
    def model(x):
        array = np.zeros(3, "float32")
        first = x + paddle.to_tensor(array)
        array[0] = 5
        return first, x + array

    assert_faithful(model, rand(3))


def test_the_model_is_left_as_it_was():
    class Caching(Block):
        def __init__(self):
            super().__init__()
            self.table = None

        def forward(self, x):
            if self.table is None:
                self.table = paddle.arange(4.0)
            self.last, self.gain.stop_gradient = x, True
            return F.dropout(x + self.table, training=True) + paddle.rand([4])

    model, x = Caching(), rand(4)
    paddle.seed(1)
    expected = paddle.rand([2])
    paddle.seed(1)
    with paddle.no_grad():
        crossfx.trace(model, x)
        assert not paddle.is_grad_enabled()
    assert_same(paddle.rand([2]), expected)
    assert model.table is None
    assert list(model._buffers) == ["shift"]
    assert not model.gain.stop_gradient


def test_a_built_in_layer_that_forward_reconfigures_is_traced_through():
    class Resizing(nn.Layer):
        def __init__(self):
            super().__init__()
            self.up = nn.Upsample([1, 1])

        def forward(self, x):
            self.up.size = [3, 5]
            return self.up(x)

    assert calls(assert_faithful(Resizing(), rand(1, 1, 2, 2))) == ["interpolate"]


def test_the_canonical_graph_is_of_the_mode_that_was_traced():
    model = nn.Sequential(nn.Dropout()).eval()
    traced = crossfx.trace(model, rand(2))
    model.train()
    assert traced.canonical.outputs == traced.canonical.inputs
    assert model[0].training


def entry_points():
    return (
        {**vars(paddle.Tensor), **vars(paddle._C_ops), **vars(paddle.autograd.PyLayer)},
        (nn.Layer.__call__, F.relu.__code__, paddle.no_grad.__enter__, tanh_kernel),
    )


def test_patches_are_undone_after_an_exception():
    def failing(x):
        with paddle.no_grad():
            raise KeyboardInterrupt

    before = entry_points()
    with pytest.raises(KeyboardInterrupt):
        crossfx.trace(failing, rand(2))
    assert entry_points() == before
    assert paddle.in_dynamic_mode()
    assert paddle.is_grad_enabled()


def test_other_threads_stay_eager_and_may_trace():
    block, x = Block(), rand(2, 4)
    seen = []

    def work():
        seen.extend([block(x).numpy(), calls(crossfx.trace(F.relu, x))])

    def model(y):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return F.sigmoid(y)

    before = entry_points()
    assert calls(crossfx.trace(model, x)) == ["sigmoid"]
    assert_same(seen, [block(x).numpy(), ["relu"]])
    assert entry_points() == before


def test_a_lazy_model_lowers_with_its_weights_as_inputs():
    with paddle.LazyGuard():
        model = nn.Sequential(nn.Linear(2**20, 2**20), nn.LayerNorm(2**20))
    traced = crossfx.trace(model, crossfx.TensorSpec((1, 2**20)))
    assert len(crossfx.to_relax(traced, params="inputs")["main"].params) == 5
    with pytest.raises(crossfx.CrossfxError, match="LazyGuard"):
        crossfx.to_relax(traced)


def test_a_long_chain_needs_no_recursion():
    def model(x):
        for _ in range(1500):
            x = x[:]
        x.add_(x)

    assert_matches_eager(model, rand(2), route="reference")
