import inspect

import numpy as np
import pytest

from crossfx.ir import ops
from crossfx.ir.canonical.op import OPS, Composite
from tests.relax.routes import ROUTES, assert_right, edge_values, graph_of, sample

POOL = {"kernel": (3, 2), "strides": (2, 2), "padding": ((1, 1), (0, 0)), "ceil_mode": True}


def pointwise(x, y):
    plain = ops.relu, ops.gelu, ops.sigmoid, ops.log_sigmoid, ops.silu, ops.softplus, ops.mish
    more = ops.elu, ops.hardsigmoid, ops.hardswish, ops.rsqrt, ops.sign, ops.signbit
    return [
        *(op(y) for op in plain + more),
        *(op(x, y) for op in (ops.prelu, ops.copysign, ops.remainder, ops.floor_divide)),
        ops.gelu(y, approximate=True),
        ops.leaky_relu(y, slope=0.2),
        ops.clip(y, low=-1, high=2),
    ]


def over_rows(x):
    summaries = ops.any, ops.all, ops.mean, ops.variance, ops.logsumexp, ops.vector_norm
    return [
        *(op(x, axes=[1]) for op in summaries),
        *(op(x, axis=1) for op in (ops.softmax, ops.log_softmax, ops.sort)),
        ops.topk(x, k=2, axis=1),
        ops.softmax(x, axis=1, floor=-2.0),
        ops.dropout(x, rate=0.5),
        ops.stop_gradient(x),
        ops.compact(ops.flatten(x) > 0)[1],
    ]


def norms(x, weight):
    return [
        ops.batch_norm(x, weight, abs(weight), weight, weight, epsilon=1e-3),
        ops.layer_norm(x, axes=[2, 3], epsilon=1e-5),
        ops.rms_norm(x, axes=[3], epsilon=1e-5),
        ops.group_norm(x, weight, weight, groups=2, epsilon=1e-5),
        ops.instance_norm(x, weight, epsilon=1e-5),
    ]


def pools(x, weight):
    adaptive = ops.adaptive_avg_pool, ops.adaptive_max_pool, ops.adaptive_max_pool_indices
    return [
        *(op(x, dilations=(1, 1), **POOL) for op in (ops.max_pool, ops.max_pool_indices)),
        ops.avg_pool(x, count_include_pad=False, **POOL),
        *(op(x, size=(3, 2)) for op in adaptive),
    ]


def resampling(x, weight):
    geometry = {"padding": [(1, 0), (0, 1)], "output_padding": (1, 0), "dilations": (1, 2)}
    filters = ops.broadcast_to(ops.along(weight, 0, 4), shape=(4, 1, 2, 2))
    grid = ops.slice(x, axis=3, start=0, size=2)
    boxes, images = ops.constant([[0, 0.4, 2, 1.5]], "float32"), ops.constant([0])
    offsets = ops.slice(x, axis=3, start=1, size=x.shape[3] - 1)
    deformation = {
        "strides": (1, 1),
        "padding": (0, 0),
        "dilations": (1, 1),
        "groups": 4,
        "offset_groups": 1,
    }
    return [
        ops.conv_transpose(x, filters, weight, strides=(2, 3), groups=4, **geometry),
        ops.resize(x, size=(7, 4), mode="linear", coordinates="half_pixel"),
        ops.grid_sample(x, grid, mode="linear", border="zeros", align_corners=False),
        ops.roi_align(x, boxes, images, size=(2, 3), scale=2.0, samples=0, aligned=False),
        ops.roi_pool(x, boxes, images, size=(2, 2), scale=2.0),
        ops.deform_conv(x, offsets, ops.slice(filters, axis=2, start=0, size=1), **deformation),
        ops.pad_edges(x, widths=[(0, 0), (0, 0), (1, 1), (0, 1)], mode="reflect"),
    ]


def indexing(x, index):
    column, lengths = ops.unsqueeze(index, 1), (index + 1, ops.minimum(index, 1))
    return [
        ops.checked_index(index - 4, size=4, wrap=True),
        ops.index_select(x, index, axis=1),
        ops.embedding(x, index),
        ops.one_hot(index, classes=4, dtype="float32"),
        ops.gather(x, column, axis=1),
        ops.scatter_elements(x, column, ops.scalar(2, x.dtype), axis=1, combine="add"),
        ops.index(x, (index, -index)),
        ops.index_put(x, (None, index), ops.scalar(2, x.dtype), combine="multiply"),
        ops.slice_update(x, ops.slice(x, axis=0, start=0, size=2), axis=0, start=1, step=2),
        *(op(x, index, axis=1, label_smoothing=0.1) for op in (ops.nll_loss, ops.cross_entropy)),
        ops.ctc_loss(ops.stack([x, -x, x, x * 2]), column, *lengths, blank=2),
    ]


def sequences(x, weight):
    state, square = ops.select(x, 0, 0), ops.slice(weight, axis=0, start=0, size=4)
    triple = ops.slice(weight, axis=0, start=0, size=12)
    nothing_seen = ops.full(shape=(3, 3), value=False, dtype="bool")
    return [
        ops.linear(x, weight, ops.select(weight, 1, 0)),
        ops.attention(x, x, x, scale=0.5, causal=True),
        ops.attention(x, x, x, nothing_seen, scale=0.5),
        ops.rnn(x, state, square, square),
        ops.gru(x, state, triple, triple, reverse=True),
        ops.lstm(x, state, state, weight, weight),
    ]


EDGES = edge_values("float32")
ROWS = np.random.default_rng(0).choice(EDGES, (60, 3))
IMAGE = sample((2, 4, 5, 7)), sample((4,))
CASES = {
    pointwise: (EDGES[:, None], EDGES),
    over_rows: (np.concatenate([ROWS, np.full((1, 3), -np.inf, "float32")]),),
    norms: IMAGE,
    pools: IMAGE,
    resampling: IMAGE,
    indexing: (sample((4, 4)), np.array([3, 0, 3, 1])),
    sequences: (sample((2, 3, 4)), sample((16, 4))),
}


def test_the_cases_cover_every_composite():
    tested = {node.target for case in CASES for node in graph_of(case, *CASES[case]).nodes}
    composites = [op for op in OPS.values() if isinstance(op, Composite)]
    ours = {op for op in composites if inspect.getmodule(op.expand).__package__ == ops.__name__}
    assert ours - tested == set()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_composites(case, route):
    assert_right(case, *CASES[case], route=route)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", [pools, resampling])
def test_composites_on_images_whose_size_varies(case, route):
    others = [(sample((1, 4, 12, 3)), IMAGE[1])]
    shapes = [("batch", 4, "height", "width"), (4,)]
    assert_right(case, *IMAGE, route=route, shapes=shapes, others=others)
