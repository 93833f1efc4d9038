"""Finds out what an intercepted layer or function returns, even if its body cannot be traced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import torch
from torch import nn

from crossfx.frontends.common.state import Snapshot
from crossfx.frontends.torch import bridge
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.probing import fit_shapes
from crossfx.frontends.torch.fake.selections import refuse_selections
from crossfx.frontends.torch.fake.tape import eagerly, stand_in
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.trace import patches
from crossfx.frontends.torch.trace.session import Args, Kwargs, Session, as_untraced
from crossfx.ir import nest
from crossfx.ir.specs import TensorSpec


@attrs.frozen
class Outcome:
    """`overwrites` maps each tensor argument that the call wrote to, by its position among them,
    to the position of the result that is that same tensor, or to None."""

    result: Any
    overwrites: dict[int, int | None]
    was_traced: bool


def run_black_box(
    session: Session, subject: Any, body: Callable[..., Any], args: Args, kwargs: Kwargs
) -> Outcome:
    """Try `body` on fake tensors, and if that fails on real ones."""
    packed = nest.pack((args, kwargs), torch.is_tensor)
    packed = nest.map_leaves(session.memory.adopt, packed, torch.Tensor)
    refuse_selections(packed)
    operands = nest.leaves(packed, Fake)
    writes = [fake.memory.writes for fake in operands]
    steps, refusal = len(session.memory.tape.steps), session.place.refusal
    attributes = Snapshot((torch.Tensor, nn.Module))
    for path, layer in subject.named_modules() if isinstance(subject, nn.Module) else ():
        attributes.include(path, layer)
    try:
        result = body(*args, **kwargs)
        refuse_selections(result)
        is_traceable = session.place.refusal is refusal
    except Exception:
        is_traceable = False
    # What the body keeps between calls is its converter's business, and no part of the graph.
    attributes.restore()
    if is_traceable:
        changed = [
            fake.memory.writes != count for fake, count in zip(operands, writes, strict=True)
        ]
        return Outcome(result, _overwrites(operands, changed, result), was_traced=True)
    del session.memory.tape.steps[steps:]
    session.place.refusal = refusal
    try:
        return _run_for_real(session, subject, body, nest.map_leaves(as_untraced, packed))
    finally:
        attributes.restore()


def _run_for_real(session: Session, subject: Any, body: Callable[..., Any], call: Any) -> Outcome:
    def run(real: Any) -> Any:
        args, kwargs = nest.unpack(real)
        with patches.serving(None), eagerly(), _keeping_buffers(subject):
            return nest.pack(body(*args, **kwargs), torch.is_tensor)

    def at_other_sizes(leaf: Any) -> Any:
        if not isinstance(leaf, Fake):
            return numbers.example(numbers.reveal(leaf))
        with eagerly():
            return stand_in([*map(numbers.example, leaf.dims)], leaf.example.dtype, leaf.home)

    def shapes_of(result: Any) -> list[tuple[int, ...]]:
        return [tuple(tensor.shape) for tensor in nest.leaves(result, torch.Tensor)]

    real = session.memory.tape.history(call).run(call)
    with eagerly():
        copies = nest.map_leaves(torch.clone, real, torch.Tensor)
        result = run(copies)
        operands = nest.leaves(copies, torch.Tensor)
        changed = [
            bridge.to_numpy(before).tobytes() != bridge.to_numpy(after).tobytes()
            for before, after in zip(nest.leaves(real, torch.Tensor), operands, strict=True)
        ]
        given = [size for fake in nest.leaves(call, Fake) for size in fake.dims]
        shapes = fit_shapes(
            given, shapes_of(result), lambda: shapes_of(run(nest.map_leaves(at_other_sizes, call)))
        )
        fakes = [
            session.memory.source(TensorSpec(shape, tensor.dtype), "intercepted", data=tensor)
            for shape, tensor in zip(shapes, nest.leaves(result, torch.Tensor), strict=True)
        ]
    returned = nest.unpack(nest.fill(result, fakes, torch.Tensor))
    return Outcome(returned, _overwrites(operands, changed, result), was_traced=False)


def _overwrites(operands: list[Any], changed: list[bool], result: Any) -> dict[int, int | None]:
    returned = [id(leaf) for leaf in nest.leaves(nest.pack(result, torch.is_tensor), torch.Tensor)]
    return {
        position: returned.index(id(operand)) if id(operand) in returned else None
        for position, operand in enumerate(operands)
        if changed[position]
    }


@contextlib.contextmanager
def _keeping_buffers(subject: Any) -> Iterator[None]:
    """A real run may update statistics or renormalise weights."""
    tensors = [*subject.buffers(), *subject.parameters()] if isinstance(subject, nn.Module) else []
    saved = [(tensor, tensor.clone()) for tensor in tensors if not tensor.is_meta]
    try:
        yield
    finally:
        for tensor, original in saved:
            if not torch.equal(tensor, original):
                tensor.data.copy_(original)
