"""Tells a difference that rounding explains from one that it does not.

A deep or ill-conditioned model magnifies rounding errors, and a near tie in argmax or sort turns
one into another answer. No fixed tolerance allows for that. So the graph is run in NumPy with a
little noise wherever it rounds, and what that noise can move is not held against the compiler.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from crossfx.ir import dtypes, nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque
from crossfx.ir.canonical.op import HigherOrder, Op, Trait, has_trait
from crossfx.ir.canonical.reference import RunOpaque
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node, target_of
from crossfx.ir.specs import TensorSpec
from crossfx.runtime.agreement import TOLERANCES

# The relative noise, a good deal more than one rounding, since a kernel rounds many times. Paddle
# holds the settings of some float64 ops in float32.
_NOISE = {"float64": 1e-7, "float32": 4e-6, "float16": 1e-3, "bfloat16": 8e-3}
# How many times what the noise moves an element it may be off.
_MARGIN = 4
_PAIRS_OF_RUNS = 3

_ROUND, _SHUFFLE_TIES = Opaque(("round",)), Opaque(("shuffle ties",))
_EXACT = {
    *(ops.abs, ops.negative, ops.sign, ops.floor, ops.ceil, ops.trunc, ops.round, ops.relu),
    *(ops.maximum, ops.minimum, ops.max, ops.min, ops.clip, ops.where, ops.full, ops.iota),
    *(ops.concat, ops.pad, ops.broadcast_to, ops.take, ops.gather, ops.index, ops.embedding),
    *(ops.index_select, ops.max_pool, ops.cast, ops.bitcast),
}
# Eager's algorithms for these are not stable.
_SORTING = {ops.argsort, ops.sort, ops.topk}


def with_noise(graph: CanonicalGraph) -> CanonicalGraph:
    """The graph with an intercepted call at each place for noise. A `Noise` runs those."""

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        op, builder = node.target, Builder.current()
        if op in _SORTING:
            return _sorted_with_ties_shuffled(node, args, kwargs)
        if op in _EXACT or isinstance(op, HigherOrder) or has_trait(node, Trait.MOVES_DATA):
            return None
        if not any(spec.dtype in dtypes.FLOATS for spec in nest.leaves(node.spec, TensorSpec)):
            return None
        # Noise in the operands stands for the rounding of a sum whose terms cancel.
        args = nest.map_leaves(_rounded, args, Value)
        return nest.map_leaves(_rounded, builder.emit(op, args, kwargs, node.spec), Value)

    return rewrite(graph, visit)


def _rounded(x: Value) -> Value:
    return Builder.current().emit(_ROUND, (x,), {}, x.spec) if x.dtype in dtypes.FLOATS else x


def _sorted_with_ties_shuffled(node: Node, args: Arguments, kwargs: Keywords) -> Nest:
    wide = ops.cast(args[0], dtype="float64")
    result = target_of(node, Op)(
        Builder.current().emit(_SHUFFLE_TIES, (wide,), {}, wide.spec), **kwargs
    )

    def narrowed(x: Value) -> Value:
        if x.dtype != "float64":
            return x
        return ops.cast(x if args[0].dtype in dtypes.FLOATS else ops.round(x), dtype=args[0].dtype)

    return nest.map_leaves(narrowed, result, Value)


@attrs.define
class Noise:
    """One run's noise. It leaves the model's own intercepted calls to `run_opaque`."""

    run_opaque: RunOpaque | None
    generator: np.random.Generator
    sign: int

    @classmethod
    def pairs(cls, run_opaque: RunOpaque | None) -> Iterator[list[Noise]]:
        """With opposite signs, one run of a pair is sure to fall on the other side of a tie."""
        for seed in range(_PAIRS_OF_RUNS):
            yield [cls(run_opaque, np.random.default_rng(seed), sign) for sign in (1, -1)]

    def __call__(self, node: Node, args: Arguments, kwargs: Keywords) -> Nest:
        if node.target not in (_ROUND, _SHUFFLE_TIES):
            assert self.run_opaque is not None
            return self.run_opaque(node, args, kwargs)
        (x,) = args
        noise = self.sign * self.generator.standard_normal(x.shape)
        with np.errstate(all="ignore"):
            if node.target is _SHUFFLE_TIES:
                finite = np.nan_to_num(x, nan=np.nan, posinf=1e300, neginf=-1e300)
                return np.asarray(finite + noise * (1e-13 * np.abs(finite) + 1e-200))
            noisy = np.asarray(x * (1 + _NOISE[x.dtype.name] * noise)).astype(x.dtype)
            return np.where(np.isfinite(noisy), noisy, x)


def is_rounding(
    actual: np.ndarray, expected: np.ndarray, exact: np.ndarray, noisy: Sequence[np.ndarray]
) -> bool:
    """Whether `actual` is as near to `expected` as noise leaves the runs `noisy` to `exact`."""
    if any(run.shape != exact.shape for run in noisy):
        return True  # Even the size, which depends on the data, turns on a tie.
    if not actual.shape == expected.shape == exact.shape:
        return False
    spread = np.max([_distance(run, exact) for run in noisy], axis=0)
    if expected.dtype.name in TOLERANCES:
        values = np.abs(expected.astype(np.float64))
        tolerance = TOLERANCES[expected.dtype.name] * values[np.isfinite(values)].max(initial=0)
        # A few runs can miss an element by chance, so each is granted the usual spread too.
        usual = np.median(spread) if spread.size else 0.0
        allowed = tolerance + _MARGIN * np.maximum(spread, usual)
    else:
        tolerance, allowed = 0.0, np.where(spread > 0, np.inf, 0)
    # Where the noise flips many ties, it will have missed some.
    return bool(
        np.sum(_distance(actual, expected) > allowed) <= np.sum(spread > 100 * tolerance) // 4
    )


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Infinite between a NaN and a number."""
    if first.dtype.name not in TOLERANCES:
        return np.asarray(first != second, np.float64)
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(invalid="ignore"):
        is_same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(is_same, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
