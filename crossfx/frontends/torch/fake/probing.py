"""Symbolic shapes for the results of code that no rule describes, from trying it at other sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from crossfx.frontends.torch.fake import numbers
from crossfx.ir import dims
from crossfx.ir.dims import Dim, Shape, ShapeEnv, SymDim

Shapes = Sequence[Sequence[int]]


def fit_shapes(given: Sequence[Dim], found: Shapes, run: Callable[[], Shapes]) -> list[Shape]:
    """The shapes `found` at the example's sizes, in terms of the sizes `given` to the code.

    `run` repeats the call at the ambient example sizes. If no simple formula fits every trial,
    the symbols are fixed under guards.
    """
    symbolic = list(dict.fromkeys(size for size in given if isinstance(size, SymDim)))
    trials = [(ShapeEnv.current(), found)]
    try:
        for scale in (2, 3) if symbolic else ():
            sizes = enumerate(trials[0][0].examples.items())
            with ShapeEnv(
                {name: size * (scale + n) for n, (name, size) in sizes}
            ).activate() as env:
                trials.append((env, run()))
        return [
            tuple(
                _fit(symbolic, [(env, shapes[result][axis]) for env, shapes in trials])
                for axis in range(len(shape))
            )
            for result, shape in enumerate(found)
        ]
    except Exception:  # Whatever the code raises at other sizes, it holds at the example's.
        for size in symbolic:
            numbers.pin(size)
        return [tuple(shape) for shape in found]


def _fit(symbolic: Sequence[Dim], trials: Sequence[tuple[ShapeEnv, int]]) -> Dim:
    for candidate in _candidates(symbolic):
        offsets = {size - env.example(candidate) for env, size in trials}
        if len(offsets) == 1:
            return candidate + offsets.pop()
    raise LookupError


def _candidates(symbolic: Sequence[Dim]) -> Iterator[Dim]:
    yield 0
    yield from symbolic
    for size in symbolic:
        yield from (size * 2, size // 2)
    yield dims.product(symbolic)
