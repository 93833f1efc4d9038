"""The composites' definitions against Torch, with no frontend or backend in between."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, strategies as st

from crossfx import CrossfxError, TensorSpec
from crossfx.ir import dims, ops
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.op import Composite
from crossfx.ir.canonical.rewrite import expand
from tests.core.support import build, evaluate
from tests.support.oracle import assert_same


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def check(ours, theirs, *arrays):
    expected = torch.utils._pytree.tree_map(np.asarray, theirs(*map(torch.from_numpy, arrays)))
    assert_same(evaluate(ours, *arrays), expected)


@given(
    st.integers(3, 9),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(0, 2),
    st.booleans(),
    st.data(),
)
def test_pools(size, kernel, stride, padding, ceil, data):
    assume(2 * padding <= kernel <= size)
    x, counted = np.round(normal(1, 2, size, size + 1)), data.draw(st.booleans())
    shared = {"kernel": [kernel] * 2, "strides": [stride] * 2, "padding": [[padding] * 2] * 2}
    check(
        lambda x: (
            ops.max_pool(x, **shared, dilations=[1, 1], ceil_mode=ceil),
            ops.max_pool_indices(x, **shared, dilations=[1, 1], ceil_mode=ceil),
            ops.avg_pool(x, **shared, ceil_mode=ceil, count_include_pad=counted),
            ops.adaptive_avg_pool(x, size=[kernel, 5]),
            ops.adaptive_max_pool(x, size=[kernel, 5]),
            ops.adaptive_max_pool_indices(x, size=[kernel, 5]),
        ),
        lambda x: (
            *F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil, return_indices=True),
            F.avg_pool2d(x, kernel, stride, padding, ceil, counted),
            F.adaptive_avg_pool2d(x, (kernel, 5)),
            *F.adaptive_max_pool2d(x, (kernel, 5), return_indices=True),
        ),
        x,
    )


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"),
    [(1, 0, 1, 1), (2, 1, 1, 2), (3, 3, 2, 4), (2, 3, 1, 1)],
)
def test_convolutions(stride, padding, dilation, groups):
    shared = {"strides": [stride] * 2, "padding": [[padding] * 2] * 2, "dilations": [dilation] * 2}
    x, weight, extra = normal(2, 4, 6, 7), normal(4, 4 // groups, 3, 2), stride - 1
    check(
        lambda x, w, b: (
            ops.conv(x, w, b, **shared, groups=groups),
            ops.conv_transpose(x, w, b, **shared, groups=groups, output_padding=[extra] * 2),
        ),
        lambda x, w, b: (
            F.conv2d(x, w, b, stride, padding, dilation, groups),
            F.conv_transpose2d(x, w, b, stride, padding, extra, groups, dilation),
        ),
        x,
        weight,
        normal(4),
    )


@pytest.mark.parametrize("size", [(8, 9), (3, 2), (1, 14)])
@pytest.mark.parametrize(
    ("name", "mode", "coordinates", "antialias"),
    [
        ("nearest", "nearest", "asymmetric", False),
        ("nearest-exact", "nearest", "half_pixel", False),
        *(
            (f"bi{mode}", mode, *rest)
            for mode in ("linear", "cubic")
            for rest in itertools.product(("half_pixel", "align_corners"), (False, True))
        ),
    ],
)
def test_resize(size, name, mode, coordinates, antialias):
    corners = None if mode == "nearest" else coordinates == "align_corners"
    check(
        lambda x: ops.resize(x, size=size, mode=mode, coordinates=coordinates, antialias=antialias),
        lambda x: F.interpolate(x, size, mode=name, align_corners=corners, antialias=antialias),
        normal(1, 2, 5, 7),
    )


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, border, corners):
    name = mode if mode == "nearest" else f"bi{mode}"
    check(
        lambda x, g: ops.grid_sample(x, g, mode=mode, border=border, align_corners=corners),
        lambda x, g: F.grid_sample(x, g, name, border, corners),
        normal(2, 3, 4, 5),
        2 * normal(2, 6, 7, 2),
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("...ij,...j", [(2, 1, 3, 4), (5, 4)]),
        ("iij,jk,kl->li", [(3, 3, 2), (2, 4), (4, 5)]),
        ("ij,kj->", [(3, 1), (2, 4)]),
        ("ba", [(2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    check(lambda *xs: ops.einsum(equation, xs), lambda *xs: torch.einsum(equation, *xs), *arrays)


@pytest.mark.parametrize("pattern", ["i..", ".ii", "i.i", ".i."])
def test_advanced_indexing(pattern):
    x, index = normal(3, 4, 5), np.array([[0, -1], [2, 0]])

    def ours(x, index):
        indices = [index if mark == "i" else None for mark in pattern]
        picked = ops.index(x, indices)
        return picked, ops.index_put(x, indices, picked * 2)

    def theirs(x, index):
        key = tuple(index if mark == "i" else slice(None) for mark in pattern)
        written = x.clone()
        written[key] = x[key] * 2
        return x[key], written

    check(ours, theirs, x, index)
    with pytest.raises(CrossfxError, match="outside"):
        evaluate(ours, x, index + 9)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers(name):
    torch.manual_seed(0)
    layer = getattr(torch.nn, name)(3, 4, num_layers=2, bidirectional=True).requires_grad_(False)
    states = [normal(4, 2, 4)] * (2 if name == "LSTM" else 1)

    def ours(x, *states):
        weights = [[ops.constant(w.numpy()) for w in group] for group in layer.all_weights]
        return ops.stack_layers(getattr(ops, name.lower()), x, states, weights, 2)

    def theirs(x, *states):
        output, final = layer(x, states if name == "LSTM" else states[0])
        return output, *(final if name == "LSTM" else [final])

    check(ours, theirs, normal(5, 2, 3), *states)


def test_cross_entropy():
    check(
        lambda x, t, w: ops.cross_entropy(x, t, w, axis=1, label_smoothing=0.2),
        lambda x, t, w: F.cross_entropy(x, t, w, label_smoothing=0.2),
        normal(2, 3, 2),
        np.array([[0, -100], [2, 1]]),
        np.abs(normal(3)),
    )


def test_attention_with_grouped_queries_and_a_fully_masked_row():
    mask = normal(3, 5) > 0
    mask[1] = False
    check(
        lambda q, k, m: ops.attention(q, k, k, m, scale=0.3),
        lambda q, k, m: F.scaled_dot_product_attention(q, k, k, m, scale=0.3, enable_gqa=True),
        normal(2, 4, 3, 8),
        normal(2, 2, 5, 8),
        mask,
    )


def test_division_rounds_as_python_does():
    values = np.array([-7.5, -2, -0.0, 0.1, 1, 3, np.inf, np.nan], "float32")
    check(
        lambda x, y: (ops.floor_divide(x, y), ops.remainder(x, y)),
        lambda x, y: (x // y, x % y),
        *map(np.ascontiguousarray, np.meshgrid(values, values)),
    )


@given(st.integers(0, 5), *[st.none() | st.integers(-7, 7)] * 2, st.sampled_from([-2, -1, 1, 3]))
def test_one_symbolic_slice_serves_every_length(extra, start, stop, step):
    graph = build(lambda x: ops.slice_range(x, 0, start, stop, step), TensorSpec(("n",)), n=4)
    x = normal(1 + extra)
    np.testing.assert_array_equal(reference.run(graph, [x])[0], x[start:stop:step])


def test_a_shape_rule_records_what_it_assumes():
    graph = build(ops.add, TensorSpec(("a",)), TensorSpec(("b",)), a=3, b=3)
    assert list(graph.shapes.guards) == [dims.Condition(dims.symbol("a"), "==", dims.symbol("b"))]
    with pytest.raises(CrossfxError, match="holds only when a == b"):
        reference.run(graph, [normal(3), normal(1)])


def test_expansion_reaches_into_the_arms_of_a_cond():
    def model(x, y):
        return ops.branch(ops.sum(x) > 0, lambda: ops.gelu(y) + x, lambda: ops.softmax(x, axis=0))

    graph = expand(build(model, TensorSpec((4,)), TensorSpec((4,))))
    graph.lint()
    assert not any(isinstance(node.target, Composite) for node in graph.walk())
    x, y = torch.rand(4), torch.randn(4)
    assert_same(reference.run(graph, [x.numpy(), y.numpy()]), [F.gelu(y) + x])
    assert_same(reference.run(graph, [-x.numpy(), y.numpy()]), [F.softmax(-x, 0)])


def test_nothing_is_promoted_implicitly():
    with pytest.raises(CrossfxError, match="one dtype"):
        build(ops.add, TensorSpec((2,), "int64"), TensorSpec((2,)))
    with pytest.raises(CrossfxError, match="cast the tensor first"):
        build(lambda x: x * 0.5, TensorSpec((2,), "int64"))
