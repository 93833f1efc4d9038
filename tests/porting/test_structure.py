"""Classes follow the original's, and what repeats is written once."""

import ast
import re
from pathlib import Path

import pytest
import torchvision
from hypothesis import given, settings, strategies as st

import crossfx
from crossfx.porting.generator import generate
from crossfx.porting.targets import TARGETS
from tests.porting import support
from tests.support.kits import KITS, PADDLE, model_of, normal
from tests.support.torch_zoo import MODELS

ROOT = Path(__file__).parents[2]


def classes(source):
    return [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]


def network(kit, blocks):
    """`blocks` has a width, whether there is a gate, and an activation for each."""

    class Block(kit.Module):
        def __init__(self, inputs, outputs, is_gated, activation):
            super().__init__()
            self.expand, self.project = (
                kit.linear(inputs, 3 * inputs),
                kit.linear(3 * inputs, outputs),
            )
            self.act = getattr(kit.nn, activation)()
            self.gate = kit.linear(outputs, outputs) if is_gated else None
            self.shortcut = kit.linear(inputs, outputs) if inputs != outputs else None

        def forward(self, x, shift):
            hidden = self.project(self.act(self.expand(x + shift)))
            if self.gate is not None:
                hidden = hidden * kit.F.sigmoid(self.gate(hidden))
            return hidden + (x if self.shortcut is None else self.shortcut(x))

    class Network(kit.Module):
        def __init__(self):
            super().__init__()
            widths = [4, *(width for width, _, _ in blocks)]
            self.blocks = kit.List(
                [Block(n, *block) for n, block in zip(widths, blocks, strict=False)]
            )

        def forward(self, x):
            shift, features = x.mean(), []
            for block in self.blocks:
                x = block(x, shift)
                features.append(x)
            return features

    model = Network()
    model.eval()
    return model


def source_of(model, inputs, to):
    return generate(crossfx.trace(model, inputs).canonical, TARGETS[to]).source


def test_the_file_does_not_grow_with_depth(kit, ported):
    shallow, _ = ported(network(kit, [(4, True, "ReLU")] * 3), normal(2, 4))
    deep = source_of(network(kit, [(4, True, "ReLU")] * 12), normal(2, 4), support.OTHER[kit.name])
    assert deep == shallow.replace("range(3)", "range(12)") != shallow


def test_blocks_that_differ_a_little_are_one_class(kit, ported):
    blocks = [(4, False, "ReLU"), (6, True, "Tanh"), (6, True, "ReLU"), (8, False, "ReLU")]
    model = network(kit, blocks)
    source, port = ported(model, normal(2, 4))
    assert classes(source) == ["Block", "Network"]
    assert "3 * in_features" in source and "if self.shortcut is not None:" in source
    assert port.state_dict().keys() == model.state_dict().keys()


BLOCKS = st.tuples(st.sampled_from([4, 8]), st.booleans(), st.sampled_from(["ReLU", "Tanh"]))


@settings(max_examples=4)
@given(st.sampled_from(KITS), st.lists(BLOCKS, min_size=1, max_size=5))
def test_any_mix_of_blocks_is_proved(kit, blocks):
    traced = crossfx.trace(network(kit, blocks), normal(2, 4))
    assert crossfx.port(traced, support.OTHER[kit.name]).report


def test_dense_connections_need_one_class(kit, ported):
    class Dense(kit.Module):
        def __init__(self, inputs):
            super().__init__()
            self.fc = kit.linear(inputs, 2)

        def forward(self, features):
            return self.fc(kit.concat(features, 1)).tanh()

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(features))
        return kit.concat(features, 1)

    layers = kit.List([Dense(4 + 2 * depth) for depth in range(6)])
    source, _ = ported(model_of(kit, forward, layers=layers), normal(2, 4))
    assert (
        classes(source) == ["Dense", "Model"]
        and source.count("concat(") + source.count("cat(") <= 2
    )


def test_numbered_members_are_made_and_run_in_a_loop(kit, ported):
    def forward(self, x):
        for layer in self.children():
            x = x + layer(x).tanh()
        return x

    model = model_of(kit, forward, **{f"step{n}": kit.linear(4, 4) for n in range(1, 10)})
    source, port = ported(model, normal(2, 4))
    assert source.count("nn.Linear") == 1 and source.count("tanh") == 1
    assert list(port.state_dict()) == list(model.state_dict())


def test_a_loop_starts_where_the_originals_does(kit, ported):
    def forward(self, x, positions):
        x = x + positions
        for layer in self.layers:
            x = x + layer(x)
        return x.tanh()

    model = model_of(kit, forward, layers=kit.List([kit.linear(4, 4) for _ in range(4)]))
    source, _ = ported(model, (normal(2, 4), normal(4)))
    assert "for layer in self.layers:\n            x = x + layer(x)\n        return" in source


@pytest.mark.parametrize("kit", [PADDLE], ids=repr)
def test_a_projection_does_not_take_the_name_of_its_operand(kit, ported):
    source, _ = ported(kit.nn.TransformerEncoderLayer(8, 2, 16), normal(2, 3, 8))
    assert "v = self.v_proj(" in source


def test_a_pools_stride_is_left_out_where_it_is_the_kernel(kit, ported):
    def forward(self, x):
        return kit.F.max_pool2d(x, 2), kit.F.avg_pool2d(x, 2, 1)

    source, _ = ported(model_of(kit, forward), normal(1, 2, 4, 4))
    assert "F.max_pool2d(x, 2)" in source and "F.avg_pool2d(x, 2, stride=1)" in source


def test_lists_that_share_few_items_are_passed_in_whole(kit, ported):
    class Stage(kit.Module):
        def __init__(self, *layers):
            super().__init__()
            self.layers = kit.nn.Sequential(*layers)

        def forward(self, x):
            return x + self.layers(x)

    kinds = kit.nn.ReLU, kit.nn.Tanh, kit.nn.GELU, kit.nn.Sigmoid
    stages = Stage(kit.linear(4, 4)), Stage(kit.linear(4, 4), *(kind() for kind in kinds))
    source, _ = ported(kit.nn.Sequential(*stages), normal(2, 4))
    assert "def __init__(self, layers):" in source and "else []" not in source


def test_settings_and_parameters_keep_the_originals_names(kit, ported):
    class Heads(kit.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.num_heads, self.has_skip = outputs // 2, inputs == outputs
            self.fc = kit.linear(inputs, outputs)

        def forward(self, tokens):
            result = self.fc(tokens).reshape([3, self.num_heads, 2]).cumsum(1).flatten(1)
            if self.has_skip:
                result += tokens
            return result

    source, _ = ported(kit.nn.Sequential(Heads(4, 4), Heads(4, 8), Heads(8, 12)), normal(3, 4))
    assert "def __init__(self, in_features, out_features):" in source
    assert "self.num_heads = out_features // 2" in source
    assert "self.has_skip = in_features == out_features" in source
    assert "def forward(self, tokens):" in source


def test_a_kind_of_layer_that_is_frozen_throughout_is_frozen_in_a_loop(kit, ported):
    layers = [x for _ in range(4) for x in (kit.linear(4, 4), kit.nn.LayerNorm(4))]
    for parameter in (layers[0].bias, *(x for norm in layers[1::2] for x in norm.parameters())):
        kit.freeze(parameter)
    source, port = ported(kit.nn.Sequential(*layers), normal(2, 4))
    trained = [x.requires_grad for x in port.parameters()]
    assert trained == [x.requires_grad for layer in layers for x in layer.parameters()]
    assert re.search(r"if type\(layer\) is \S+LayerNorm:", source)


def test_a_layer_that_is_shared_stays_shared(kit, ported):
    class Tower(kit.Module):
        def __init__(self, shared):
            super().__init__()
            self.shared, self.own = shared, kit.linear(4, 4)

        def forward(self, x):
            return self.own(self.shared(x).tanh())

    shared = kit.linear(4, 4)
    towers = {"left": Tower(shared), "right": Tower(shared)}
    model = model_of(kit, lambda self, x: self.left(self.left(x)) + self.right(x), **towers)
    _, port = ported(model, normal(2, 4))
    assert len(list(port.parameters())) == 6


@pytest.mark.parametrize(
    ("name", "longest"), [("torchvision.resnet18", 120), ("transformers.LlamaForCausalLM", 260)]
)
def test_real_models_are_short(name, longest):
    model, make_inputs = MODELS[name]()
    source = source_of(model, make_inputs(), "paddle")
    own = {type(layer).__name__ for layer in model.modules()}
    assert len(source.splitlines()) <= longest
    assert {name for name in classes(source) if "Output" not in name} <= own


def test_self_attention_and_cross_attention_are_one_class():
    model = KITS[1].nn.TransformerDecoderLayer(8, 2, 16)
    model.eval()
    source = source_of(model, (normal(2, 3, 8), normal(2, 5, 8)), "torch")
    assert classes(source) == ["MultiHeadAttention", "TransformerDecoderLayer"]


def test_a_block_whose_second_result_only_some_callers_use_is_one_class(kit, ported):
    class Block(kit.Module):
        def __init__(self):
            super().__init__()
            self.fc = kit.linear(4, 4)

        def forward(self, x):
            hidden = self.fc(x)
            return hidden, x + hidden.tanh()

    def forward(self, x):
        hidden, x = self.first(x)
        return hidden, self.second(x)[1]

    source, _ = ported(model_of(kit, forward, first=Block(), second=Block()), normal(2, 4))
    assert classes(source) == ["Block", "Model"] and "_, " in source


def test_torchs_attention_layer_is_written_with_heads(tmp_path):
    model = KITS[0].nn.TransformerEncoderLayer(8, 2, 16).eval()
    ported = crossfx.port(crossfx.trace(model, normal(5, 3, 8)), "paddle")
    assert ported.report and "query, key, value = " in ported.source
    assert ".chunk(3" in ported.source and "query.unflatten(-1, [2, 4])" in ported.source


def test_only_the_guards_that_can_fail_are_asserted(kit, ported):
    def forward(self, x):
        return kit.F.interpolate(kit.F.max_pool2d(x, 4), size=x.shape[2:], mode="bilinear")

    source, _ = ported(model_of(kit, forward), normal(1, 2, 9, 9), dynamic={0: {2: "height"}})
    assert source.count("assert ") == 1 and "assert height >= 4" in source


def test_sizes_follow_from_a_blocks_own_input_at_every_depth(kit, ported):
    class Halving(kit.Module):
        def __init__(self):
            super().__init__()
            self.conv = kit.conv(2, 2, 2, stride=2)

        def forward(self, x):
            return self.conv(kit.F.pad(x, [0, x.shape[3] % 2, 0, 0]))

    model = kit.nn.Sequential(*[Halving() for _ in range(3)])
    inputs = normal(1, 2, 8, 21), normal(1, 2, 8, 14)
    source, _ = ported(model, *inputs, dynamic={0: {3: "width"}})
    assert classes(source) == ["Halving", "Model"] and "0, width % 2" in source


def test_the_readme_shows_what_is_written():
    shown = re.search(r"```py\n(class .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    model, make_inputs = MODELS["torchvision.mobilenet_v3_small"]()
    assert f"\n{shown}\n\n" in source_of(model, make_inputs(), "paddle")


def test_a_round_trip_is_the_original(tmp_path):
    blocks = torchvision.models.resnet.BasicBlock(4, 4), torchvision.ops.SqueezeExcitation(4, 2)
    model, x = KITS[0].nn.Sequential(*blocks).eval(), normal(2, 4, 6, 6)
    there = support.loaded(crossfx.port(crossfx.trace(model, x), "paddle"), tmp_path / "there")
    back = support.loaded(crossfx.port(crossfx.trace(there, x), "torch"), tmp_path / "back")
    assert crossfx.compare(model, back, normal(2, 4, 6, 6, seed=1), gradients=True)
    assert back.state_dict().keys() == model.state_dict().keys()
