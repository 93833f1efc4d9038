"""The graph passes: what they remove, and that eager Torch still agrees."""

import collections

import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn

import crossfx
from crossfx.ir import passes
from crossfx.ir.canonical import reference
from tests.cpu.support import assert_right_at_all_sizes, noise
from tests.support.oracle import assert_same, randomise_weights


def optimised(model, x):
    graph = passes.fold_scales(passes.simplify(crossfx.trace(model, torch.ones_like(x)).canonical))
    graph = passes.merge_branches(graph)
    graph.lint()
    with torch.no_grad():
        assert_same(reference.run(graph, [x.numpy()])[0], model(x).numpy())
    return graph


def calls(graph):
    return [node for node in graph.nodes if node.op == "call_function"]


def counts(graph):
    return collections.Counter(node.target.name for node in calls(graph))


def test_what_depends_on_weights_alone_is_computed_once():
    table = noise(4, 3)
    graph = optimised(lambda x: x + (table.T.exp() * torch.arange(4)).softmax(0), noise(3, 4))
    assert counts(graph) == {"add": 1}
    assert len(graph.weights) == 1


def test_a_constant_far_larger_than_its_operands_is_not_stored():
    column = noise(400, 1)
    graph = optimised(lambda x: x + column * column.T, noise(1))
    assert all(weight.spec.size <= 400 for weight in graph.weights.values())


def test_equal_calls_merge_and_keep_both_origins():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Tanh(), nn.Tanh()

        def forward(self, x):
            return self.left(x) + self.right(x)

    tanh, _ = calls(optimised(Twice(), noise(5)))
    assert [origin.module_path for origin in tanh.origins] == ["left", "right"]


def test_zeros_of_either_sign_do_not_merge():
    graph = optimised(lambda x: torch.stack([1 / (x * 0.0), 1 / (x * -0.0)]), noise(5))
    assert counts(graph)["divide"] == 2


@pytest.mark.parametrize(
    ("layers", "shape", "expected"),
    [
        ((nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), (2, 3, 6, 6), {"conv": 1}),
        ((nn.Conv1d(4, 4, 2, groups=2, bias=False), nn.BatchNorm1d(4)), (2, 4, 5), {"conv": 1}),
        ((nn.Linear(3, 4), nn.BatchNorm1d(4)), (6, 3), {"matmul": 1, "add": 1}),
    ],
)
def test_batch_norm_is_folded(layers, shape, expected):
    model = randomise_weights(nn.Sequential(*layers), noise(*shape) + 1)
    before = [parameter.clone() for parameter in model.parameters()]
    graph = optimised(model, noise(*shape))
    assert counts(graph) == expected
    assert {origin.module_path for origin in calls(graph)[0].origins} == {"0", "1"}
    assert all(map(torch.equal, before, model.parameters()))


def test_batch_norm_over_the_rows_of_a_linear_stays():
    model = randomise_weights(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), noise(2, 4, 3))
    assert counts(optimised(model, noise(2, 4, 3) + 1))["multiply"] == 1


def test_a_result_that_is_used_twice_is_not_scaled():
    weight, scale = noise(4, 3, 1), noise(4, 1)

    def model(x):
        y = torch.conv1d(x, weight)
        return y * scale + y

    assert counts(optimised(model, noise(2, 3, 5))) == {"conv": 1, "multiply": 1, "add": 1}


def test_an_infinite_scale_is_not_folded():
    weight, scale = noise(2, 3, 1), torch.tensor([[torch.inf], [2.0]])
    graph = optimised(lambda x: torch.conv1d(x, weight) * scale, noise(2, 3, 5))
    assert counts(graph)["multiply"] == 1


class Summed(nn.Module):
    def __init__(self, *branches):
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x):
        return sum(branch(x) for branch in self.branches)


def branch(kernel, dilation=1, **options):
    padding = tuple(size // 2 * dilation for size in kernel)
    return nn.Sequential(
        nn.Conv2d(4, 4, kernel, padding=padding, dilation=dilation, **options), nn.BatchNorm2d(4)
    )


@pytest.mark.parametrize(
    ("branches", "convolutions"),
    [
        ((nn.BatchNorm2d(4), branch((1, 1)), branch((3, 3)), branch((3, 3))), 1),
        ((branch((1, 3)), branch((3, 1)), branch((3, 3))), 1),
        ((branch((3, 3), 2), branch((5, 5))), 1),
        ((branch((1, 3)), branch((3, 1))), 2),
        ((branch((3, 3), 2), branch((3, 3))), 2),
        ((branch((1, 1), groups=2), branch((3, 3))), 2),
        ((nn.Sequential(branch((1, 1)), nn.ReLU()), branch((3, 3))), 2),
        ((nn.Sequential(nn.Tanh(), branch((1, 1))), branch((3, 3)), branch((1, 1))), 2),
    ],
)
def test_summed_branches_merge_where_one_covers_the_other(branches, convolutions):
    model = randomise_weights(Summed(*branches), noise(2, 4, 6, 7) + 1)
    assert counts(optimised(model, noise(2, 4, 6, 7)))["conv"] == convolutions


_SIZES = st.sampled_from([1, 3, 5])


@given(
    st.lists(st.tuples(st.tuples(_SIZES, _SIZES), st.integers(1, 2)), min_size=2, max_size=4),
    st.integers(1, 3),
    st.sampled_from([1, 2, 4]),
)
def test_merged_branches_give_their_sum(shapes, stride, groups):
    model = Summed(*(branch(*shape, stride=stride, groups=groups) for shape in shapes))
    graph = optimised(randomise_weights(model), noise(1, 4, 7, 8))
    assert counts(graph)["conv"] <= len(set(shapes))


def test_a_branch_that_is_read_elsewhere_is_kept():
    model = randomise_weights(Summed(branch((3, 3)), branch((1, 1))))

    def forward(x):
        wide, narrow = (branch(x) for branch in model.branches)
        return (wide + narrow) * narrow

    assert counts(optimised(forward, noise(1, 4, 5, 5)))["conv"] == 2


def test_merged_branches_take_sizes_that_vary():
    model = randomise_weights(Summed(branch((3, 3), stride=2), branch((1, 1), stride=2)))
    assert_right_at_all_sizes(model, {2: "height", 3: "width"}, (1, 4, 8, 9), (1, 4, 1, 4))
