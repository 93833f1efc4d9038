"""Drops the guards that set a size of 1 apart, where the model does the same either way."""

from __future__ import annotations

import itertools

import attrs

from crossfx.frontends.common.capture import Tracing, retrace
from crossfx.frontends.common.tracing import Trace
from crossfx.ir import dims
from crossfx.ir.dims import Condition, ShapeEnv

_MOST_SYMBOLS_RETRACED = 4


def admit_size_one(trace: Trace, tracing: Tracing) -> Trace:
    """`trace`, or one of the same program that holds both at 1 and above.

    Code often asks ``length > 1`` for an answer that it then does not use. Tracing on both sides
    of each such question proves whether the graph depends on it. The trace that is kept is the one
    at sizes above 1, where views and copies are what they are in general.
    """
    inputs = trace.inputs
    if inputs is None:
        return trace
    examples = inputs.shapes.examples
    asked = {name for guard in inputs.shapes.guards if (name := _sets_one_apart(guard))}
    names = sorted(asked | {name for name, size in examples.items() if size == 1})
    if not names or len(names) > _MOST_SYMBOLS_RETRACED:
        return trace
    traces = []
    for sizes in itertools.product(*((max(examples[name], 2), 1) for name in names)):
        shapes = ShapeEnv(examples | dict(zip(names, sizes, strict=True)))
        resized = attrs.evolve(inputs, shapes=shapes, examples=inputs.specs)
        other = trace if shapes.examples == examples else retrace(tracing, resized)
        if other is None or other.inputs is None or other.fingerprint != trace.fingerprint:
            return trace
        traces.append((other, other.inputs.shapes))
    general, shapes = traces[0]
    guards = {
        guard: place
        for _, env in traces
        for guard, place in env.guards.items()
        if _sets_one_apart(guard) not in names
    }
    if not all(guard.holds(examples) for guard in guards):
        return trace
    shapes = attrs.evolve(shapes.copy(), guards=guards)
    return attrs.evolve(general, inputs=attrs.evolve(inputs, shapes=shapes))


def _sets_one_apart(guard: Condition) -> str | None:
    """The symbol of a guard that says no more than whether it is 1."""
    names = dims.symbols_of(guard.left) | dims.symbols_of(guard.right)
    if len(names) != 1:
        return None
    (name,) = names
    symbol = dims.symbol(name)
    above_one = {name: symbol + 2 - int(dims.bounds(symbol)[0])}
    left, right = (dims.evaluate(side, above_one) for side in (guard.left, guard.right))
    verdict = Condition(left, guard.relation, right).prove()
    return name if verdict is not None and verdict != guard.holds({name: 1}) else None
