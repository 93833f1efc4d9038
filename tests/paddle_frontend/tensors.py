"""Seeded tensors for the tests."""

import math

import numpy as np
import paddle

NAN, INF = math.nan, math.inf

paddle.seed(0)
_generator = np.random.default_rng(0)


def rand(*shape, dtype="float32"):
    return paddle.to_tensor(np.asarray(_generator.standard_normal(shape))).astype(dtype)


def positive(*shape):
    return rand(*shape).abs() + 0.1


def ints(*shape, low=-9, high=10, dtype="int64"):
    return paddle.to_tensor(np.asarray(_generator.integers(low, high, shape))).astype(dtype)


def flags(*shape):
    return rand(*shape) > 0


def of(*values, dtype=None):
    return paddle.to_tensor(list(values), dtype)


def special():
    return of(NAN, 1.5, -1.5, INF, -INF, 0.0, 0.25, 30.0, -30.0)
