import math

import numpy as np
import pytest

from crossfx.backends.relax import scalar
from crossfx.errors import ShapeError
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.op import OPS
from tests.relax.routes import (
    ROUTES,
    assert_right,
    edge_values,
    graph_of,
    runner,
    sample,
)

ELEMENTWISE = [op for op in OPS.values() if isinstance(op, ops.Elementwise)]


def every_op_that_takes(*operands):
    results = []
    for op in ELEMENTWISE:
        if len(op.signature.parameters) == len(operands):
            try:
                results.append(op(*operands))
            except ShapeError:
                continue
    return results


def test_every_elementwise_primitive_has_an_expression():
    assert set(ELEMENTWISE) <= set(scalar.ELEMENTWISE)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_op_on_every_pair_of_edge_values(dtype, route):
    def everything(x, y):
        return [*every_op_that_takes(x), *every_op_that_takes(x, y), ops.where(x < y, y, x)]

    values = edge_values(dtype)
    assert_right(everything, values[:, None], values, route=route)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_casts(dtype, route):
    values = edge_values(dtype)
    finite = values[np.isfinite(values.astype("float64"))]

    def casts(x, finite):
        return [ops.cast(finite if to in dtypes.INTEGERS else x, dtype=to) for to in dtypes.ALL]

    assert_right(casts, values, finite, route=route)


@pytest.mark.parametrize("route", [*ROUTES, "fused"])
def test_algebra_that_fails_for_nan_and_infinity_is_not_applied(route):
    def traps(x, y):
        return [
            x * 0,
            0 / x,
            x / 0,
            x - x,
            x == x,
            x != x,
            ~(x < y),
            (x < y) | (x >= y),
            (x + y) - y,
            (x + 1e10) + -1e10,
            ops.full_like(x, 0) * x,
            ops.maximum(x, math.nan),
            ops.clip(x, low=-1, high=1),
            x + 1e300,
        ]

    values = edge_values("float32")
    assert_right(traps, values[:, None], values, route=route)


@pytest.mark.parametrize("route", [*ROUTES, "fused"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_integers_wrap_around(dtype, route):
    def traps(x):
        largest = dtypes.highest(dtype)
        return [
            x + 1 > x,
            ops.trunc_divide(x * 4, 4),
            ops.fmod(x * 6364136223846793005 + largest, 7),
            x - dtypes.lowest(dtype),
            ops.trunc_divide(x, 0),
            ops.floor_divide(x, ops.full_like(x, -1)),
            x**5,
            abs(ops.full_like(x, -3)) - x,
            ops.cumsum(x + -1, axis=0),
        ]

    assert_right(traps, edge_values(dtype), route=route)


@pytest.mark.parametrize("route", [*ROUTES, "fused"])
@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_a_round_trip_through_half_precision_rounds(dtype, route):
    loud_nan = np.array([0x7FFFFFFF, 0xFFFFFFFF], "uint32").view("float32")
    x = np.concatenate([sample((30,)), loud_nan])
    assert_right(lambda x: ops.cast(ops.cast(x, dtype=dtype), dtype="float32"), x, route=route)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_arguments_keep_their_digits(dtype, route):
    x = np.logspace(-20, -0.01, 50).astype(dtype)
    graph = graph_of(lambda x: [ops.tanh(x), ops.atanh(x), ops.expm1(x), ops.log1p(x)], x)
    functions = np.tanh, np.arctanh, np.expm1, np.log1p
    for actual, function in zip(runner(graph, route)([x]), functions, strict=True):
        np.testing.assert_allclose(actual, function(x), rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("route", ROUTES)
def test_bitcasts_keep_every_bit(route):
    def casts(x, half):
        return [ops.bitcast(x, dtype="int32"), ops.bitcast(half, dtype="int16"), ops.signbit(half)]

    assert_right(casts, edge_values("float32"), edge_values("bfloat16"), route=route)
