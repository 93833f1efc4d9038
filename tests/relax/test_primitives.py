import math

import numpy as np
import pytest

from crossfx.backends.relax.rules import RULES
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import OPS, Primitive
from tests.relax.routes import ROUTES, assert_right, edge_values, sample

pytestmark = pytest.mark.parametrize("route", ROUTES)

KINDS = ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"]


def reductions(x, axis):
    results = [
        ops.max(x, axes=[axis]),
        ops.min(x, axes=[axis], keepdims=True),
        ops.argmax(x, axis=axis, keepdims=True),
        ops.argmin(x, axis=axis),
        ops.cummax(x, axis=axis),
        ops.argsort(x, axis=axis),
        ops.argsort(x, axis=axis, descending=True),
    ]
    return results if x.dtype == "bool" else results + totals(x, axis)


def totals(x, axis):
    sums = ops.sum(x, axes=[axis]), ops.prod(x, axes=[axis], keepdims=True)
    return [*sums, ops.cumsum(x, axis=axis), ops.cumprod(x, axis=axis)]


def movements(x):
    return [
        ops.reshape(x, shape=(x.size,)),
        ops.transpose(x, permutation=(1, 0)),
        ops.broadcast_to(x, shape=(2, *x.shape)),
        ops.slice_range(x, 1, 1, None, 2),
        ops.concat([x, ops.flip(x, axes=[0, 1]), ops.slice(x, axis=0, start=0, size=0)], axis=0),
        ops.pad(x, widths=[(1, 0), (2, 1)], value=dtypes.lowest(x.dtype)),
        ops.full(shape=x.shape, value=dtypes.highest(x.dtype), dtype=x.dtype),
    ]


def test_every_primitive_has_a_rule(route):
    primitives = {op for op in OPS.values() if isinstance(op, Primitive)}
    ours = {op for op in primitives if op.rule.__module__.startswith("crossfx.ir.ops")}
    assert ours - set(RULES) == {ops.scan, ops.while_loop}  # The lowering itself writes loops.


@pytest.mark.parametrize("dtype", KINDS)
def test_reductions_with_ties_and_extremes(dtype, route):
    values = edge_values(dtype)
    rows = np.random.default_rng(0).choice(values, (40, 3))
    x = np.concatenate([rows, np.repeat(values[:, None], 3, axis=1)])
    assert_right(lambda x: reductions(x, 1), x, route=route)


@pytest.mark.parametrize("dtype", KINDS)
def test_movements_and_indexing(dtype, route):
    def everything(x, index):
        combines = ["replace", "add", "multiply", "max", "min"]
        return [
            *movements(x),
            ops.windows(x, axis=1, size=2, step=2, dilation=2),
            ops.take(x, ops.reshape(index, shape=(2, 2)), axis=1),
            *(ops.scatter(x, index, ops.flip(x, axes=[0]), combine=how) for how in combines),
        ]

    x = np.resize(edge_values(dtype), (4, 7))
    far_outside = np.array([2**62, -(2**63), 10**9, -1])
    assert_right(everything, x, np.array([2, 0, 2, 1]), route=route, others=[(x, far_outside)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype, route):
    def long_sums(x):
        ones = ops.reshape(x, shape=(1, 4096, 1))
        return [
            ops.sum(x),
            ops.cumsum(x, axis=0),
            ops.matrix_product(x, x),
            ops.conv(ones, ones, strides=[1], padding=[(0, 0)], dilations=[1]),
            ops.scatter(ops.slice_range(x, 0, 0, 1), ops.iota(size=4096) * 0, x, combine="add"),
        ]

    assert_right(long_sums, np.ones(4096, dtypes.to_numpy(dtype)), route=route)


def test_a_long_float32_sum_keeps_its_digits(route):
    assert_right(ops.sum, np.full(3_000_000, 0.1, "float32"), route=route)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_tensors(shape, route):
    def everything(x):
        product = ops.matmul(x, ops.transpose(x, permutation=(1, 0)))
        return [*movements(x), *totals(x, 1), ops.argsort(x, axis=1), ops.exp(x), product, x]

    assert_right(everything, sample(shape), route=route)


def test_tensors_with_no_axes(route):
    def everything(x, index, vector):
        picked = ops.take(vector, index, axis=0)
        return [ops.exp(x) + picked, x < 1, ops.broadcast_to(x, shape=(2,)), ops.max(vector), x]

    assert_right(everything, sample(()), np.array(1), sample((3,)), route=route)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64"])
def test_matmul_broadcasts(dtype, route):
    assert_right(ops.matmul, sample((2, 1, 3, 5), dtype), sample((4, 5, 2), dtype), route=route)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_convolution(rank, dtype, route):
    def conv(x, weight, bias):
        padding = [(1, 2), (0, 1), (2, 0), (1, 1)][:rank]
        strides, dilations = (2, 1, 3, 1)[:rank], (1, 2, 1, 1)[:rank]
        return ops.conv(
            x, weight, bias, strides=strides, padding=padding, dilations=dilations, groups=2
        )

    shapes = (2, 4, *(5, 6, 4, 3)[:rank]), (6, 2, *(3, 2, 1, 2)[:rank]), (6,)
    assert_right(conv, *(sample(shape, dtype) for shape in shapes), route=route)


def test_a_convolution_of_no_channels_is_its_bias(route):
    def conv(x, weight, bias):
        return ops.conv(x, weight, bias, strides=[1], padding=[(0, 0)], dilations=[1])

    assert_right(conv, sample((2, 0, 4)), sample((3, 0, 2)), sample((3,)), route=route)


def test_a_long_concat(route):
    def pieces(x):
        return ops.concat([x, x + 1, ops.full_like(x, math.inf)] * 100, axis=1)

    assert_right(pieces, sample((2, 1)), route=route)


def test_a_sort_is_stable(route):
    x = sample((2, 300), "int32")
    assert_right(lambda x: ops.sort(x, axis=1, descending=True), x, route=route)


def test_sizes_that_vary(route):
    def everything(x):
        rows, columns = x.shape
        inner = ops.slice_range(x, 1, 1, None)  # It is empty when there is one column.
        return [
            *movements(x),
            *reductions(x, 1),
            *totals(inner, 1),
            ops.matmul(inner, ops.transpose(inner, permutation=(1, 0))),
            ops.iota(size=rows * columns // 2) * columns,
            ops.softmax(x, axis=1) / rows,
            ops.pad(x, widths=[(rows // 2, 0), (0, rows)]),
            ops.windows(x, axis=0, size=rows, step=columns),
        ]

    others = [[sample(shape)] for shape in [(1, 1), (7, 2), (2, 33)]]
    shapes = [("rows", "columns")]
    assert_right(everything, sample((3, 4)), route=route, shapes=shapes, others=others)


def test_sizes_that_are_equal_only_by_a_guard(route):
    def everything(x, y):
        halves = ops.reshape(x, shape=(x.shape[0] // 2, 2, 3))
        return [
            x + y,
            ops.reshape(halves, shape=(x.shape[0] // 2 * 2, 3)) * x,
            ops.concat([x, y], axis=1),
            ops.matmul(ops.transpose(x, permutation=(1, 0)), y),
            ops.matmul(ops.unsqueeze(x, 1), ops.unsqueeze(y, 2)),
            ops.scatter(x, ops.iota(size=x.shape[0]), y),
        ]

    arrays, others = [[sample((rows, 3), seed=seed) for seed in (0, 1)] for rows in (4, 10)]
    assert_right(everything, *arrays, route=route, shapes=[("a", 3), ("b", 3)], others=[others])


def test_convolution_of_an_image_whose_size_varies(route):
    def network(x, weight):
        for padding in ([(1, 1), (1, 1)], [(x.shape[2] % 2, 1), (0, 2)]):
            x = ops.conv(x, weight, strides=[2, 2], padding=padding, dilations=[1, 1])
        return x

    weight = sample((2, 2, 3, 3)) / 4
    others = [(sample((2, 2, 5, 12)), weight)]
    shapes = [("batch", 2, "height", "width"), weight.shape]
    assert_right(network, sample((1, 2, 8, 9)), weight, route=route, shapes=shapes, others=others)
