"""Drops the guards that set a size of 0 or 1 apart, where the model does the same either way."""

from __future__ import annotations

import itertools

import attrs

from crossfx.frontends.common.fingerprint import fingerprint
from crossfx.frontends.common.tracing import Trace, Tracing, retrace
from crossfx.ir import dims
from crossfx.ir.dims import Condition, ShapeEnv
from crossfx.ir.specs import DimSpec

_MOST_SYMBOLS_RETRACED = 4


def admit_small_sizes(trace: Trace, tracing: Tracing) -> Trace:
    return _admit_size_zero(_admit_size_one(trace, tracing), tracing)


def _admit_size_zero(trace: Trace, tracing: Tracing) -> Trace:
    """`trace`, without the guards against one empty axis, if the model does the same for that.

    A cache's ``0 if empty else length`` is the length either way. The last axis that was named is
    tried first, since a cache follows the other inputs.
    """
    if trace.inputs is None:
        return trace
    shapes = trace.inputs.shapes
    for name in reversed(shapes.examples):
        asked = [g for g in shapes.guards if g in shapes.branches and _sets_zero_apart(g, name)]
        inputs = attrs.evolve(
            trace.inputs, shapes=ShapeEnv(shapes.examples | {name: 0}), examples=trace.inputs.specs
        )
        empty = retrace(tracing, inputs) if asked else None
        empty = empty and _admit_size_one(empty, tracing)
        if not empty or not empty.inputs or _at_zero(empty, name) != _at_zero(trace, name):
            continue
        guards = {g: place for g, place in shapes.guards.items() if g not in asked}
        for guard in asked:
            others = map(dims.symbol, dims.symbols_of(guard) - {name})
            guards |= {Condition(0, "<", other): shapes.guards[guard] for other in others}
        for guard, place in empty.inputs.shapes.guards.items():
            guards.setdefault(guard.substituted({name: 0}), place)
        if all(guard.holds(shapes.examples) for guard in guards):
            guards = {guard: place for guard, place in guards.items() if not guard.prove()}
            shapes = attrs.evolve(shapes.copy(), guards=guards)
            return attrs.evolve(trace, inputs=attrs.evolve(trace.inputs, shapes=shapes))
    return trace


def _sets_zero_apart(guard: Condition, name: str) -> bool:
    """Whether `guard` says no more than that some axes, `name` among them, are not empty."""
    not_empty = {other: dims.symbol(other) + 1 for other in dims.symbols_of(guard)}
    return (
        bool(guard.substituted(not_empty).prove()) and guard.substituted({name: 0}).prove() is False
    )


def _at_zero(trace: Trace, name: str) -> list[object]:
    """The fingerprint of the graph with each size as its value where `name` is 0."""
    graph = trace.graph.copy()
    for node in graph.walk():
        if isinstance(node.spec, DimSpec):
            node.replace_all_uses_with(dims.substitute(node.spec.size, {name: 0}))
    graph.eliminate_dead_code()
    return fingerprint(graph.nodes, trace.model.data_of)


def _admit_size_one(trace: Trace, tracing: Tracing) -> Trace:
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
    # What was dropped may have set 0 apart as well.
    guards |= {
        Condition(0, "<", dims.symbol(name)): place
        for _, env in traces
        for guard, place in env.guards.items()
        if (name := _sets_one_apart(guard)) in names
    }
    if not all(guard.holds(examples) for guard in guards):
        return trace
    shapes = attrs.evolve(shapes.copy(), guards=guards)
    return attrs.evolve(general, inputs=attrs.evolve(inputs, shapes=shapes))


def _sets_one_apart(guard: Condition) -> str | None:
    """The symbol of a guard that says no more than whether it is 1."""
    names = dims.symbols_of(guard)
    if len(names) != 1:
        return None
    (name,) = names
    verdict = guard.substituted({name: dims.symbol(name) + 2}).prove()
    return name if verdict is not None and verdict != guard.holds({name: 1}) else None
