"""torch.fx's tools: specs after an edit, added layers, `Interpreter` and `replace_pattern`."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import crossfx
from crossfx import CrossfxError, CrossfxWarning, Interpreter, TensorSpec, replace_pattern
from tests.support.kits import model_of, state_of
from tests.support.oracle import assert_runs_like, assert_same, runner


def network(kit):
    body = kit.nn.Sequential(kit.linear(4, 6), kit.nn.ReLU(), kit.linear(6, 2))
    return model_of(kit, lambda self, x: kit.lib.sin(self.body(x)) * 2, body=body)


def node_at(traced, target):
    return next(node for node in traced.graph.walk() if node.target == target)


def assert_computes(traced, expected, *inputs):
    for run in (traced.module(), runner(traced, "reference")):
        assert_runs_like(run, expected, *inputs)


def test_new_nodes_get_specs_and_those_after_them_follow(kit):
    traced = crossfx.trace(network(kit), kit.randn(3, 4), dynamic={0: {0: "n"}})
    graph, relu = traced.graph, node_at(traced, "body.1")
    with graph.inserting_after(relu):
        joined = graph.call_function(kit.lib.concat, ([relu, relu],))
    assert str(joined.spec) == "float32[2 * n, 6]"
    relu.replace_all_uses_with(joined)
    graph.lint()
    assert str(graph.output_node.spec) == "float32[2 * n, 2]"


def test_specs_need_no_lowering(kit):
    model = model_of(kit, lambda self, x: self.drop(x), drop=kit.nn.Dropout()).train()
    graph = crossfx.trace(model, kit.randn(3, 4)).graph
    assert graph.call_method("sum", (graph.nodes[1], 0)).spec == TensorSpec((4,))


def test_a_node_that_cannot_run_has_no_spec(kit):
    graph = crossfx.trace(network(kit), kit.randn(3, 4)).graph
    broken = graph.call_method("reshape", (graph.nodes[0], [5]))
    assert broken.spec is None and "reshape" in graph.tabular()
    broken.update_arg(1, [12])
    assert broken.spec == TensorSpec((12,))


def test_meta_belongs_to_its_node_and_is_copied(kit):
    graph = crossfx.trace(network(kit)).graph
    graph.nodes[1].meta["seen"] = True
    twin = graph.copy()
    twin.nodes[1].meta["more"] = 1
    assert [node.meta for node in graph.nodes[:3]] == [{}, {"seen": True}, {}]
    assert twin.nodes[1].meta == {"seen": True, "more": 1}


@pytest.mark.parametrize("path", ["extra", "body.extra", "new.place.extra"])
def test_a_layer_is_added_to_the_trace_and_not_to_the_model(kit, path):
    model, x, extra = network(kit), kit.randn(3, 4), kit.linear(6, 6)
    traced, before = crossfx.trace(model, x), list(model.state_dict())
    assert traced.add_submodule(path, extra) and traced.get_submodule(path) is extra
    relu = node_at(traced, "body.1")
    with traced.graph.inserting_after(relu):
        relu.replace_all_uses_with(added := traced.graph.call_module(path, (relu,)))
    body = model.body
    assert_computes(traced, lambda x: kit.lib.sin(body[2](extra(body[1](body[0](x))))) * 2, x)
    assert (added.spec, added.parameter_count) == (TensorSpec((3, 6)), 42)
    assert f"{path}.weight" in traced.canonical.weights.keys() & traced.module().state_dict().keys()
    assert list(model.state_dict()) == before


def test_a_layer_added_at_a_path_that_is_taken_replaces_that_one(kit):
    model, x = network(kit), kit.randn(3, 4)
    traced, expected, before = crossfx.trace(model, x), copy.deepcopy(model), state_of(model)
    _ = traced.canonical
    expected.body[2] = kit.linear(6, 5)
    traced.add_submodule("body.2", expected.body[2])
    assert_computes(traced, expected, x)
    assert traced.graph.output_node.spec == TensorSpec((3, 5))
    assert_same(state_of(model), before)


def test_paths_and_layers_that_do_not_fit_are_refused(kit):
    model = kit.nn.Sequential(kit.nn.TransformerEncoderLayer(4, 2, 4))
    traced = crossfx.trace(model)
    assert traced.get_submodule("0.linear1") is model[0].linear1
    with pytest.raises(AttributeError, match=r"no layer at '0\.linear1\.weight'"):
        traced.get_submodule("0.linear1.weight")
    for path, layer, message in [
        ("0.linear1", kit.linear(4, 4), "calls as a whole"),
        ("a..b", kit.linear(4, 4), "not a path"),
        ("a", abs, "cannot add a builtin"),
        ("a", kit.nn.ReLU, "cannot add a"),
    ]:
        with pytest.raises(CrossfxError, match=message):
            traced.add_submodule(path, layer)


def test_an_interpreter_sees_each_node_and_may_change_it(kit):
    model, x, seen = network(kit), kit.randn(3, 4), []

    class Changed(Interpreter):
        def run_node(self, node):
            result = super().run_node(node)
            seen.append((node.op, list(result.shape)))
            return result

        def call_module(self, target, args, kwargs):
            return args[0] if target == "body.1" else super().call_module(target, args, kwargs)

        def call_function(self, target, args, kwargs):
            return super().call_function(
                kit.lib.tanh if target is kit.lib.sin else target, args, kwargs
            )

    traced = crossfx.trace(model, kit.randn(2, 4))
    assert_same(Interpreter(traced).run(x.numpy()), model(x))
    assert_same(Changed(traced).run(x=x), model.body[2](model.body[0](x)).tanh() * 2)
    assert seen[:2] == [("placeholder", [3, 4]), ("call_module", [3, 6])]
    assert len(seen) == len(traced.graph.nodes)


def test_an_interpreter_keeps_values_and_takes_given_ones(kit):
    model, x = network(kit), kit.randn(3, 4)
    traced = crossfx.trace(model, x)
    relu, keeping = node_at(traced, "body.1"), Interpreter(traced, garbage_collect_values=False)
    keeping.run(x)
    assert_same(keeping.env[relu], model.body[1](model.body[0](x)))
    given = kit.ones(3, 6)
    result = Interpreter(traced).run(x, initial_env={relu: given})
    assert_same(result, kit.lib.sin(model.body[2](given)) * 2)


def test_an_interpreter_enters_blocks_and_the_arm_that_is_taken(kit):
    def model(x):
        with kit.lib.no_grad():
            x = kit.lib.exp(x)
        return kit.cond(x.sum() > 2, lambda: kit.lib.sin(x), lambda: kit.lib.cos(x))

    class Naming(Interpreter):
        def call_function(self, target, args, kwargs):
            names.append(target.__name__.lstrip("_"))
            return super().call_function(target, args, kwargs)

    names = []
    result = Naming(crossfx.trace(model, kit.ones(1))).run(kit.zeros(1))
    assert result.tolist() == pytest.approx([np.cos(1)])
    assert {"exp", "cos"} <= set(names) and "sin" not in names


def test_an_interpreter_refuses_what_the_module_refuses(kit):
    traced = crossfx.trace(lambda x: kit.lib.abs(x) / len(x), kit.ones(2))
    with pytest.raises(CrossfxError, match="was traced"):
        Interpreter(traced).run(kit.ones(3))
    with pytest.raises(CrossfxError, match=r"crossfx\.trace"):
        Interpreter(network(kit))


@pytest.mark.parametrize("has_inputs", [True, False])
def test_a_pattern_is_replaced_wherever_it_occurs(kit, has_inputs):
    layer, x = kit.linear(4, 4), kit.randn(3, 4)

    def model(x):
        y = layer(x * kit.F.sigmoid(x))
        with kit.lib.no_grad():
            y = y * kit.F.sigmoid(y)
        return y * kit.F.sigmoid(x)

    traced = crossfx.trace(model, x if has_inputs else None)
    matches = replace_pattern(traced, lambda x: x * kit.F.sigmoid(x), lambda x: kit.lib.tanh(x) + 1)
    assert len(matches) == 2 and [len(match.replacements) for match in matches] == [2, 2]
    assert_runs_like(
        traced.module(), lambda x: (layer(x.tanh() + 1).tanh() + 1) * kit.F.sigmoid(x), x
    )
    assert traced.code.count("sigmoid(") == 1


def test_a_match_is_left_if_an_inner_value_is_used_or_a_constant_differs(kit):
    def model(x):
        inner = kit.lib.exp(x)
        return inner + 1, inner, kit.lib.exp(x) + 2, kit.lib.exp(x) + 1.0, kit.lib.exp(-x) + 1

    x = kit.randn(3)
    traced = crossfx.trace(model, x)
    assert len(replace_pattern(traced, lambda x: kit.lib.exp(x) + 1, lambda x: x * 3)) == 1
    assert_computes(traced, lambda x: (*model(x)[:4], -x * 3), x)


def test_matches_do_not_overlap_and_replacements_are_not_matched(kit):
    sin, x = kit.lib.sin, kit.randn(3)
    traced = crossfx.trace(lambda x: sin(sin(sin(sin(sin(x))))), x)
    assert len(replace_pattern(traced, lambda x: sin(sin(x)), lambda x: sin(x * 2))) == 2
    assert_computes(traced, lambda x: sin(sin(sin(x * 2) * 2)), x)


def test_a_parameter_matches_weights_and_constants_however_the_call_is_spelled(kit):
    gain, x = kit.parameter(np.arange(3)), kit.randn(3)
    traced = crossfx.trace(lambda x: kit.lib.add(x * gain, x) + (x * 2 + x), x)
    assert len(replace_pattern(traced, lambda x, k: x * k + x, lambda x, k: x - k)) == 2
    assert_computes(traced, lambda x: (x - gain) + (x - 2), x)


def test_a_pattern_may_have_several_results_and_use_layers(kit):
    model, x, other = network(kit), kit.randn(3, 4), kit.linear(4, 6)
    traced = crossfx.trace(lambda x: model(x).sum() + x.sin().sum() * x.cos().max(), x)
    assert replace_pattern(traced, lambda x: (x.sin(), x.cos()), lambda x: (x + 1, x + 2))
    first = model.body[0]
    assert replace_pattern(traced, lambda x: first(x), lambda x: other(x))
    expected = copy.deepcopy(model)
    expected.body[0] = other
    assert_computes(traced, lambda x: expected(x).sum() + (x + 1).sum() * (x + 2).max(), x)


def test_a_write_in_the_middle_of_a_match_keeps_it(kit):
    def model(x):
        y = x * 1
        z = kit.lib.exp(y)
        y[:1] = 5
        return kit.lib.sin(z) + y

    x = kit.randn(3)
    traced = crossfx.trace(model, x)
    with pytest.warns(CrossfxWarning, match="may overwrite"):
        assert not replace_pattern(traced, lambda x: kit.lib.sin(kit.lib.exp(x)), lambda x: x + 1)
    assert_computes(traced, model, x)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (lambda x: x, lambda x: x, "does not compute"),
        (lambda x, y: x + 1, lambda x, y: x, "`y` in the pattern does not lead"),
        (lambda x: x + 1, lambda x, y: x + y, "takes 1 values"),
        (lambda x: x + 1 if x > 0 else x, lambda x: x, "cannot trace the pattern"),
        (lambda x: x + 1, "relu", "Pass a function"),
    ],
)
def test_functions_that_cannot_be_patterns(kit, pattern, replacement, message):
    traced = crossfx.trace(lambda x: x + 1, kit.ones(2))
    before = traced.code
    with pytest.raises(CrossfxError, match=message):
        replace_pattern(traced, pattern, replacement)
    assert traced.code == before


def test_a_trace_is_traced_anew_at_other_sizes_until_it_is_edited(kit):
    traced = crossfx.trace(lambda x: kit.lib.abs(x) / len(x), kit.ones(2))
    assert crossfx.trace(traced, kit.ones(4)).module()(kit.ones(4)).tolist() == [0.25] * 4
    traced.graph.nodes[1].target = kit.lib.exp
    with pytest.raises(CrossfxError, match="edited"):
        crossfx.trace(traced, kit.ones(4))


def test_a_copy_of_a_deep_trace_is_edited_on_its_own(kit):
    model, x = kit.nn.Sequential(kit.linear(2, 2), *[kit.nn.Identity()] * 400), kit.randn(1, 2)
    traced = crossfx.trace(model, x)
    for twin in (copy.deepcopy(traced), pickle.loads(pickle.dumps(traced))):
        twin.add_submodule("1", kit.nn.Hardtanh(0.0, 0.25))
        twin.graph.output_node.args = (twin.graph.nodes[2],)
        twin.graph.eliminate_dead_code()
        assert_computes(twin, lambda x: model(x).clip(0, 0.25), x)
    assert_runs_like(traced.module(), model, x)
    with pytest.raises(CrossfxError, match="cannot pickle this trace"):
        pickle.dumps(crossfx.trace(lambda x: kit.lib.abs(x), x))


def test_an_intercepted_call_follows_an_edit_of_its_input_or_is_refused(kit):
    def doubled(x):
        return kit.concat([x, x], 0)

    traced = crossfx.trace(lambda x: doubled(kit.lib.sin(x)), kit.ones(2), intercept=[doubled])
    sin = traced.graph.nodes[1]
    sin.target, sin.args, sin.kwargs = kit.lib.concat, ([sin.args[0]] * 3,), {}
    traced.graph.lint()
    assert traced.graph.output_node.spec in (TensorSpec((12,)), None)
    with contextlib.suppress(CrossfxError):
        assert traced.canonical.output_node.spec == TensorSpec((12,))
