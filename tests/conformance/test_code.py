"""`Traced.code`, and the doors by which a module leaves."""

import collections
import copy
import dataclasses
import math
import operator
import pickle
import traceback
import weakref

import numpy as np
import paddle
import pytest
import torch
from hypothesis import given, settings, strategies as st

import crossfx
from tests.support.kits import KITS, model_of
from tests.support.oracle import assert_runs_like, assert_same

Pair = collections.namedtuple("Pair", "first second")


def residual(kit):
    def forward(self, x):
        y = self.body(x)
        with kit.lib.no_grad():
            scale = self.gate(x).abs() + 1
        y[:, :1] = 0.5
        return (1 - y) * scale + x[:, -1:] ** 2 * self.gain

    body = kit.nn.Sequential(kit.linear(4, 4), kit.nn.ReLU(), kit.linear(4, 4))
    gain = kit.parameter(np.arange(4))
    return model_of(kit, forward, body=body, gate=kit.linear(4, 4), gain=gain)


def edited(kit, model, x, **options):
    """A trace with tanh for the ReLU, and what it should compute."""
    traced = crossfx.trace(model, x, **options)
    (relu,) = (node for node in traced.graph.nodes if node.target == "body.1")
    with traced.graph.inserting_after(relu):
        relu.replace_all_uses_with(traced.graph.call_function(kit.lib.tanh, relu.args))
    traced.graph.erase_node(relu)
    expected = copy.deepcopy(model)
    expected.body[1] = kit.nn.Tanh()
    return traced, expected


def as_function(kit, code):
    names = {kit.name: kit.lib, "operator": operator, "math": math}
    exec(code, names)
    return names["forward"]


def test_the_code_reads_like_the_model_and_runs_on_it(kit):
    model, x = residual(kit), kit.randn(2, 4)
    traced, expected = edited(kit, model, x)
    lines = [line.strip() for line in traced.code.splitlines()]
    assert lines[:3] == [
        "def forward(self, x):",
        "body_0 = self.body[0](x)",
        f"tanh = {kit.name}.tanh(body_0)",
    ]
    assert {f"with {kit.name}.no_grad():", "body_2[:, :1] = 0.5", "gain = self.gain"} < set(lines)
    assert "= 1 - body_2" in traced.code
    forward = as_function(kit, traced.code)
    assert_runs_like(lambda x: forward(model, x), expected, kit.randn(3, 4))


NAMES = st.sampled_from(["self", "torch", "paddle", "float", "class", "forward", "7"]) | st.text(
    st.characters(codec="utf-8"), min_size=1, max_size=4
)


def test_any_name_stays_a_name(kit):
    x = kit.of(1.0, -2.0)
    traced = crossfx.trace(lambda x: kit.lib.clip(kit.lib.abs(-x), 0, math.inf) * 2, x)

    @settings(max_examples=50, deadline=None, derandomize=True)
    @given(
        st.lists(NAMES.filter(lambda n: n not in ("x", "mul")), min_size=3, max_size=3, unique=True)
    )
    def check(names):
        for node, name in zip(traced.graph.nodes[1:], names, strict=False):
            node.name = name
        assert as_function(kit, traced.code)(None, x).tolist() == [2, 4]

    check()


def test_a_layer_may_have_any_name(kit):
    model, x = kit.nn.Sequential(), kit.randn(2, 3)
    for name in ("1", "0", "class", "a-b", 'it\'s "x"\n', "code"):
        getattr(model, "add_module" if kit.name == "torch" else "add_sublayer")(
            name, kit.linear(3, 3)
        )
    traced = crossfx.trace(model, x)
    assert_same(as_function(kit, traced.code)(model, x), model(x))
    if kit.name == "paddle":
        assert_runs_like(traced.module(), model, x)


def test_a_branch_is_written_out(kit):
    layer = kit.linear(2, 2)

    def model(x):
        return kit.cond(x.sum() > 0, lambda: layer(x), lambda: x - 1) * 2

    traced = crossfx.trace(model, kit.ones(1, 2))
    module, forward = traced.module(), as_function(kit, traced.code)
    copies = [door(module, kit.ones(1, 2)) for door in DOORS[kit.name]]
    for x in (kit.ones(1, 2), -kit.ones(1, 2)):
        for run in (lambda x: forward(module, x), module, *copies):
            assert_same(run(x), (layer(x) if x.sum() > 0 else x - 1) * 2)


def test_a_traceback_shows_the_line_of_code(kit):
    module = crossfx.trace(model_of(kit, lambda s, x: s.head(x), head=kit.linear(4, 2))).module()
    with pytest.raises((RuntimeError, ValueError)) as raised:
        module(kit.randn(1, 3))
    assert "head = self.head(x)" in "".join(traceback.format_exception(raised.value))


def test_values_are_freed_once_they_are_dead(kit):
    seen = []

    def watch(x):
        seen.append((weakref.ref(x), [ref() is not None for ref, _ in seen]))
        return x + 1

    module = crossfx.trace(lambda x: watch(watch(x + 1) + 1), intercept=[watch]).module()
    seen.clear()
    module(kit.ones(2))
    assert seen[1][1] == [False]


def saved_and_loaded(module, x, folder="."):
    spec = paddle.static.InputSpec([None, *x.shape[1:]])
    paddle.jit.save(module, f"{folder}/inference", input_spec=[spec])
    return paddle.jit.load(f"{folder}/inference")


def pickled(module, x):
    return pickle.loads(pickle.dumps(module))


def deep_copied(module, x):
    return copy.deepcopy(module)


def scripted(module, x):
    return torch.jit.script(module)


def exported(module, x):
    return torch.export.export(module, (x,)).module()


def made_static(module, x):
    return paddle.jit.to_static(copy.deepcopy(module))


def converted_whole(module, x):
    return paddle.jit.to_static(copy.deepcopy(module), full_graph=True)


DOORS = {
    "torch": [pickled, deep_copied, scripted, exported],
    "paddle": [pickled, deep_copied, made_static, converted_whole, saved_and_loaded],
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("kit", "door"),
    [pytest.param(k, d, id=f"{k}-{d.__name__}") for k in KITS for d in DOORS[k.name]],
)
def test_an_edited_module_leaves_by_the_usual_doors(kit, door):
    model, x = residual(kit), kit.randn(2, 4)
    traced, expected = edited(kit, model, x)
    module = traced.module()
    assert_runs_like(door(module, x), expected, kit.randn(2, 4))
    assert_runs_like(module, expected, kit.randn(3, 4))


@pytest.mark.parametrize("door", [pickled, deep_copied])
def test_a_copy_keeps_its_structure_its_randomness_and_its_check(kit, door):
    def model(x, flag):
        return Pair(kit.cast(x[len(x) - 1], "float64"), {"noise": kit.lib.randn([8])})

    twin = door(crossfx.trace(model, (kit.ones(2), True)).module(), None)
    first, second = twin(kit.of(1.0, 3.0), True), twin(kit.ones(2), True)
    assert first.first.item() == 3 and "float64" in str(first.first.dtype)
    assert first.second["noise"].tolist() != second.second["noise"].tolist()
    with pytest.raises(crossfx.CrossfxError, match="was traced"):
        twin(kit.ones(3), True)


@dataclasses.dataclass
class Scores:
    best: object


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.round())


def test_a_result_of_a_class_of_its_own(kit):
    x = kit.of(1.0, 2.0)
    traced = crossfx.trace(lambda x: Pair(Scores(kit.lib.abs(x) * np.float64(2)), x), x)
    assert "return Pair(first=Scores(best=mul), second=x)" in traced.code
    assert pickled(traced.module(), x)(x).first.best.tolist() == [2, 4]


def test_torch_scripts_such_results_and_pickles_an_autograd_function():
    x = torch.tensor([1.2])
    pair = torch.jit.script(crossfx.trace(lambda x: Pair(x * np.float64(2), x), x).module())(x)
    assert pair.first == x * 2
    assert torch.jit.script(crossfx.trace(lambda x: Scores(-x), x).module())(x) == {"best": -x}
    assert pickled(crossfx.trace(lambda x: Rounded.apply(x), x).module(), x)(x) == 1


def test_paddle_saves_no_program_for_sizes_that_the_trace_does_not_hold_for():
    module = crossfx.trace(lambda x: x / len(x), paddle.ones([2, 3])).module()
    with pytest.raises(Exception, match=r"holds only for float32\[2, 3\]"):
        saved_and_loaded(module, paddle.ones([2, 3]))


def test_swapping_a_layer_of_the_module_leaves_the_model(kit):
    def forward(self, x):
        with kit.lib.no_grad():
            return self.encoder(self.block(x))

    block = kit.nn.Sequential(kit.linear(4, 4), kit.nn.ReLU())
    model = model_of(kit, forward, block=block, encoder=kit.nn.TransformerEncoderLayer(4, 2, 4))
    x = kit.randn(1, 3, 4)
    before, expected, module = model(x), copy.deepcopy(model), crossfx.trace(model, x).module()
    head = kit.linear(4, 4)
    for changed in (module, expected):
        changed.block[1], changed.encoder.linear2 = kit.nn.Tanh(), head
    assert_same(model(x), before)
    assert list(module.block) == [model.block[0], module.block[-1]]
    assert_runs_like(module, expected, x)


def test_layers_that_were_cut_leave_the_state_dict(kit):
    model, x = residual(kit), kit.randn(2, 4)
    traced = crossfx.trace(model, x)
    traced.graph.output_node.args = (traced.graph.nodes[1],)
    for node in reversed(traced.graph.nodes[2:-1]):
        traced.graph.erase_node(node)
    assert list(traced.module().state_dict()) == ["body.0.weight", "body.0.bias"]
