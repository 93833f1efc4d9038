"""The shapes of results that no rule describes, from trying the call at several sizes.

A trial proves nothing about other sizes. So the call either has no lowering anyway, or its result
is checked at each run: by the backend, and in a rebuilt module by `assert_result`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from crossfx.errors import InputError
from crossfx.frontends.common import scalars
from crossfx.frontends.common.fingerprint import spelling
from crossfx.frontends.common.location import TraceLocation
from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.dims import Dim, Shape, ShapeEnv, SymDim
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec, tensor_specs

Sizes: TypeAlias = Mapping[str, int]
# The shapes of a call's results, where -1 is a size that the framework says depends on data.
Shapes: TypeAlias = Sequence[Sequence[int]]
# (position, multiplier, divisor, offset): a size in terms of one of `_sizes_of` the operands.
Formula: TypeAlias = tuple[int, int, int, int]

_SCALES = ((1, 1), (2, 1), (1, 2))


def trial_sizes(given: Sequence[Dim], factors: Sequence[int], count: int = 0) -> list[Sizes]:
    """The example's sizes, and a multiple of them for each factor. In the last, all differ.

    `count`, if given, is the example for each size that depends on data.
    """
    names = sorted({name for size in given for name in dims.symbols_of(size)})
    first = {name: ShapeEnv.current().example(dims.symbol(name)) for name in names}
    first |= {name: count for size in given for name in dims.data_symbols(size) if count}
    return [
        {
            name: size * (factor + (index if factor == max(factors, default=0) else 0))
            for index, (name, size) in enumerate(first.items())
        }
        for factor in (1, *(factors if names else ()))
    ]


def fit(arguments: Nest, trials: Sequence[tuple[Sizes, Shapes]]) -> list[list[Dim | None]]:
    """For each axis of each result, a dim that agrees with every trial, or else None."""
    given = [
        *_sizes_of([spec.shape for spec in tensor_specs(arguments)]),
        *nest.leaves(arguments, SymDim),
    ]
    varying = dict.fromkeys(size for size in given if isinstance(size, SymDim))
    candidates = [0, *(size * times // over for times, over in _SCALES for size in varying)]

    def fit_axis(seen: Sequence[int]) -> Dim | None:
        for candidate in candidates if min(seen) >= 0 else ():
            pairs = zip(seen, trials, strict=True)
            offsets = {size - dims.evaluate(candidate, sizes) for size, (sizes, _) in pairs}
            if len(offsets) == 1:
                return candidate + offsets.pop()
        return None

    results = zip(*(shapes for _, shapes in trials), strict=True)
    return [[*map(fit_axis, zip(*versions, strict=True))] for versions in results]


def shapes_at_any_size(arguments: Nest, infer: Callable[[Sizes], Shapes]) -> list[Shape]:
    """For an op without a rule, whose framework can infer shapes only at fixed sizes.

    `arguments` has specs and dims. An axis that follows no simple formula gets a symbol of its own.
    """
    given = symbolic_sizes(arguments)
    # One trial is large, to get past a size such as min(n, 64).
    first, *others = trial_sizes(given, (2, 61))
    trials = [(first, infer(first))]
    for sizes in others:
        with contextlib.suppress(RuntimeError, ValueError):  # The op does not take such sizes.
            trials.append((sizes, infer(sizes)))
    ranks = {tuple(map(len, shapes)) for _, shapes in trials}
    if len(ranks) > 1 or len(trials) <= len(others):
        trials = trials[:1]
        for size in given:
            scalars.specialise(size)
    return [
        tuple(Builder.current().fresh_size() if size is None else size for size in shape)
        for shape in fit(arguments, trials)
    ]


def symbolic_sizes(arguments: Nest) -> list[SymDim]:
    return nest.leaves((arguments, [spec.shape for spec in tensor_specs(arguments)]), SymDim)


def expectation(
    spec: Nest, operands: Sequence[TensorSpec], has_sizes: bool = True
) -> tuple[object, ...]:
    """For `assert_result`: each leaf of a result in plain data, which a written graph can hold."""
    given = _sizes_of([operand.shape for operand in operands])

    def formulas(size: Dim) -> Iterator[int | Formula]:
        if isinstance(size, int):
            yield size
        for position, source in enumerate(given):
            for times, over in _SCALES:
                if isinstance(offset := size - source * times // over, int):
                    yield position, times, over, offset

    def describe(leaf: object) -> object:
        if isinstance(leaf, TensorSpec):
            return [next(formulas(size), None) if has_sizes else None for size in leaf.shape]
        return None if isinstance(leaf, SymDim) else spelling(leaf)

    return tuple(map(describe, nest.leaves(spec)))


def assert_result(result: object, operands: Sequence[Nest], expected: Sequence[Nest]) -> None:
    """Raise unless a call's result has the sizes and constants that later nodes rely on."""
    if TraceLocation.current() is not None:
        return  # A canonical graph checks for itself.
    given = _sizes_of([tuple(operand.shape) for operand in operands])

    def holds(size: int, formula: int | Formula | None) -> bool:
        if isinstance(formula, tuple):
            position, times, over, offset = formula
            return size == given[position] * times // over + offset
        return formula in (None, size)

    def matches(leaf: Nest, wanted: object) -> bool:
        if not isinstance(wanted, list):
            return wanted in (None, spelling(leaf))
        shape = getattr(leaf, "shape", None)
        return shape is not None and len(shape) == len(wanted) and all(map(holds, shape, wanted))

    leaves = nest.leaves(nest.pack(result, lambda leaf: hasattr(leaf, "shape")))
    if len(leaves) != len(expected) or not all(map(matches, leaves, expected)):
        found = [tuple(leaf.shape) if hasattr(leaf, "shape") else leaf for leaf in leaves]
        raise InputError(
            f"for this input a call returned {found}, and the trace holds only for the sizes and "
            "constants that it returned when traced. Run the model eagerly on such inputs, or "
            "intercept the code that uses that result along with it."
        )


def _sizes_of(shapes: Sequence[Shape]) -> list[Dim]:
    """Every axis, and then each number of elements."""
    return [*(size for shape in shapes for size in shape), *map(dims.product, shapes)]
