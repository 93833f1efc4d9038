"""Torch's `while_loop` and `scan`, over flat tuples of tensors, which is how a graph holds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.internals import pytree
from crossfx.frontends.torch.trace import patches
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.specs import TensorSpec
from crossfx.ir.written.regions import Loop

if TYPE_CHECKING:
    from crossfx.frontends.torch.trace.session import Session

Tensors = tuple[Tensor, ...]
Body = Callable[..., Any]


def while_loop(condition: Body, body: Body, carries: Tensors) -> Tensors:
    """Runs as Python does, where Torch's own would first compile the two functions."""
    if session := patches.current():
        return session.loop(while_target(len(carries)), (condition, body), carries)
    if torch.compiler.is_compiling():
        return torch.while_loop(lambda *x: condition(*x), lambda *x: body(*x), carries)
    while condition(*carries):
        carries = tuple(body(*carries))
    return carries


def scan(body: Body, carries: Tensors, xs: Tensors) -> Tensors:
    """``body(*carries, *rows)`` gives the next carries, and then a row of each further result."""
    count = len(carries)
    if session := patches.current():
        return session.loop(scan_target(count, len(xs)), (body,), (*carries, *xs))
    ys = []
    for rows in zip(*xs, strict=True):
        results = body(*carries, *rows)
        carries = tuple(results[:count])
        ys.append(results[count:])
    if ys:
        return *carries, *map(torch.stack, zip(*ys, strict=True))
    # One step on zeros tells the shapes of the empty results.
    results = body(*carries, *(x.new_zeros(x.shape[1:]) for x in xs))
    return *carries, *(y.new_empty(0, *y.shape) for y in results[count:])


# Generated code calls this in its place.
vars(while_loop)["subject"] = torch.while_loop


def while_target(carried: int) -> Loop:
    return Loop("while_loop", while_loop, ("condition", "body"), (carried,))


def scan_target(carried: int, scanned: int) -> Loop:
    return Loop("scan", scan, ("body",), (carried, scanned))


def call_while_loop(condition: Body, body: Body, carries: Sequence[object], extra: Tensors) -> Any:
    """As Torch's operator is called. A carried integer is held in a tensor."""
    structures = []

    def held(values: Sequence[object]) -> Tensors:
        return tuple(x if isinstance(x, Tensor) else torch.full((), x) for x in values)

    def as_given(state: Tensors) -> list[object]:
        pairs = zip(state, carries, strict=True)
        return [x if isinstance(like, Tensor) else x.item() for x, like in pairs]

    def step(*state: Tensor) -> Tensors:
        leaves, structure = pytree.tree_flatten(body(*as_given(state), *extra))
        structures.append(structure)
        return held(leaves)

    results = while_loop(lambda *x: held([condition(*as_given(x), *extra)])[0], step, held(carries))
    return pytree.tree_unflatten(as_given(results), structures[0])


def call_scan(
    body: Body, carries: Sequence[Tensor], xs: Sequence[Tensor], extra: Tensors = ()
) -> Any:
    """As Torch's operator is called. The results are nested as those of `body` are."""
    found = []

    def step(*inputs: Tensor) -> Tensors:
        found.extend(pytree.tree_flatten(body(*inputs, *extra)))
        return tuple(leaf for leaf in found[0] if leaf is not None)

    results = iter(scan(step, tuple(carries), tuple(xs)))
    return pytree.tree_unflatten([x if x is None else next(results) for x in found[0]], found[1])


def run_on_fakes(
    session: Session, loop: Loop, bodies: Sequence[Body], operands: Tensors
) -> Tensors:
    """Run each body once. With a Builder, that also adds the canonical loop."""
    factory, count = session.factory, loop.counts[0]
    fakes = [factory.adopt(operand) for operand in operands]
    carries, xs = fakes[:count], fakes[count:]
    specs = [*(fake.spec for fake in carries), *(ops.row_spec(fake.spec) for fake in xs)]
    returned: list[Fake] = []

    def run(body: Body, values: Sequence[Value | None]) -> list[Value]:
        assertions = len(session.dispatch.assertions)
        inputs = [factory.source(spec, "loop", x) for spec, x in zip(specs, values, strict=True)]
        returned[:] = map(factory.adopt, pytree.tree_leaves(body(*inputs)))
        if any(fake.storage.writes for fake in inputs):
            session.place.refuse("a loop writes to its own operand", "Write to a clone of it.")
        if body is bodies[-1]:
            session.place.check_carries(specs[:count], [fake.spec for fake in returned[:count]])
        return session.dispatch.checked([x.cell.read() for x in returned if x.cell], assertions)

    results: Sequence[Value | None]
    if session.builder is None:
        for body in bodies:
            run(body, [None] * len(specs))
        results = [None] * len(returned)
    elif loop.function is scan:
        values = [fake.cell.read() for fake in fakes]

        def step(state: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            both = run(bodies[0], [*state, *rows])
            return both[:count], both[count:]

        results = [x for part in ops.scan_over(step, values[:count], values[count:]) for x in part]
    else:
        condition, body = bodies
        values = [fake.cell.read() for fake in fakes]
        results = ops.loop_while(lambda *x: run(condition, x)[0], lambda *x: run(body, x), values)
    stacked = [TensorSpec((xs[0].dims[0], *y.dims), y.spec.dtype) for y in returned[count:]]
    pairs = zip([*specs[:count], *stacked], results, strict=True)
    return tuple(factory.source(spec, "loop", value) for spec, value in pairs)
