"""Intercepted calls on fake tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs
import numpy as np
import torch

from crossfx.frontends.common import opaque, scalars
from crossfx.frontends.common.opaque import Behaviour
from crossfx.frontends.common.opaque.trials import Trials
from crossfx.frontends.torch import bridge, internals
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.tape import real_tensor_mode
from crossfx.frontends.torch.fake.tensor import Fake, sizes_in
from crossfx.frontends.torch.model import TorchModel
from crossfx.frontends.torch.trace import patches
from crossfx.frontends.torch.trace.session import Session, as_untraced
from crossfx.ir import nest
from crossfx.ir.canonical.graph import data_symbols_in
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.specs import TensorSpec


@attrs.frozen
class ObservedCall:
    """What an intercepted call does, and its `result` for the model to go on with."""

    result: object
    behaviour: Behaviour
    was_traced: bool


@attrs.define
class OpaqueCalls:
    """Finds out what intercepted calls do. A replay reuses what the trace found out."""

    _known: dict[opaque.CallKey, Behaviour] = attrs.Factory(dict)
    _tried: dict[opaque.CallKey, tuple[Behaviour, list[torch.Tensor]]] = attrs.Factory(dict)

    def replay(
        self, session: Session, subject: Callable[..., object], args: Arguments, kwargs: Keywords
    ) -> object:
        """Add the call to the canonical graph. After an edit it may have to be observed anew."""
        call = _pack(session, (args, kwargs))
        key = opaque.CallKey(subject, nest.map_leaves(_spec_of, call))
        if key not in self._known:
            body = getattr(subject, "apply", subject) if isinstance(subject, type) else subject
            self.observe(
                session, subject, body, *nest.unpack(nest.map_leaves(torch.clone, call, Fake))
            )
        return emit(session, subject, self._known[key], args, kwargs)

    def observe(
        self,
        session: Session,
        subject: object,
        body: Callable[..., object],
        args: Arguments,
        kwargs: Keywords,
    ) -> ObservedCall:
        """Try `body` on fake tensors, and if that fails on real ones."""
        call = _pack(session, (args, kwargs))
        key = opaque.CallKey(subject, nest.map_leaves(_spec_of, call))
        operands = nest.leaves(call, Fake)
        writes = [fake.storage.writes for fake in operands]
        steps, refusals = len(session.factory.tape.steps), _count_refusals(session)
        # What the body keeps between calls is its converter's business, and no part of the graph.
        with opaque.attempt(session.place) as attempt, TorchModel(subject).preserved():
            result = body(*args, **kwargs)
            packed = _pack(session, result)
            spec = nest.map_leaves(_spec_of, packed)
        if not attempt.has_succeeded or opaque.hides_sizes(spec):
            del session.factory.tape.steps[steps:]
            return self._observe_real_runs(session, subject, body, call)
        behaviour = Behaviour.of(
            [fake.spec for fake in operands],
            spec,
            [*operands, *nest.leaves(packed, Fake)],
            [fake.storage.writes != count for fake, count in zip(operands, writes, strict=True)],
            _may_share_memory,
        )
        has_guess = bool(sizes_in(call)) and _count_refusals(session) > refusals
        self._known[key] = attrs.evolve(behaviour, is_checked=attempt.assumes or has_guess)
        return ObservedCall(result, self._known[key], was_traced=True)

    def _observe_real_runs(
        self, session: Session, subject: object, body: Callable[..., object], call: Nest
    ) -> ObservedCall:
        operands, arguments = nest.leaves(call, Fake), nest.map_leaves(_spec_of, call)

        def make(position: int, array: np.ndarray) -> torch.Tensor:
            return bridge.from_numpy(array).to(operands[position].real_device)

        key = opaque.CallKey(subject, arguments)
        if key not in self._tried:
            history, model = session.factory.tape.history(operands), TorchModel(subject)
            can_run = history.can_run and not data_symbols_in(arguments)
            with patches.handled_by(None), real_tensor_mode(), model.preserving_random_state():
                example = [*map(bridge.to_numpy, history.run(operands))] if can_run else None
                trials = Trials(model, body, arguments, make, internals.is_alias_of)
                self._tried[key] = trials.observe(example)
        behaviour, data = self._tried[key]
        self._known[key] = behaviour
        args, kwargs = nest.unpack(call)
        return ObservedCall(emit(session, subject, behaviour, args, kwargs, data), behaviour, False)


def emit(
    session: Session,
    subject: object,
    behaviour: Behaviour,
    args: Arguments,
    kwargs: Keywords,
    data: Sequence[torch.Tensor] = (),
) -> object:
    """The call's result as fake tensors, which have the real `data` if that is known."""
    call = _pack(session, (args, kwargs))
    operands, factory = nest.leaves(call, Fake), session.factory
    if session.builder is not None:
        result = behaviour.emit(
            subject, nest.map_leaves(_value_of, call), [x.cell for x in operands]
        )
    elif data_symbols_in(behaviour.spec):
        raise scalars.NeedsSymbolicShapes
    else:
        result = behaviour.spec
    fakes = []
    for position, leaf in enumerate(nest.leaves(result, Cell | TensorSpec)):
        spec, value = (leaf.initial.spec, leaf.initial) if isinstance(leaf, Cell) else (leaf, None)
        fakes.append(factory.source(spec, "intercepted", value, data[position] if data else None))
        fakes[-1].cell = leaf if isinstance(leaf, Cell) else fakes[-1].cell
    for position, operand in behaviour.identical.items():
        if operand in behaviour.written:
            factory.note_write(operands[operand], fakes[position - len(operands)])
    return nest.unpack(
        nest.map_leaves(numbers.to_symint, nest.fill(result, fakes, Cell | TensorSpec))
    )


def _count_refusals(session: Session) -> int:
    return len(session.builder.refusals) if session.builder else 0


def _pack(session: Session, value: object) -> Nest:
    packed = nest.pack(value, lambda leaf: isinstance(leaf, torch.Tensor | numbers.SymNumber))
    return nest.map_leaves(
        session.factory.adopt, nest.map_leaves(as_untraced, packed), torch.Tensor
    )


def _spec_of(leaf: object) -> object:
    return leaf.spec if isinstance(leaf, Fake) else _number_of(leaf)


def _value_of(leaf: object) -> object:
    return leaf.cell.read() if isinstance(leaf, Fake) else _number_of(leaf)


def _number_of(leaf: object) -> object:
    return scalars.dim_or_plain(numbers.from_symint(leaf))


def _may_share_memory(first: Fake, second: Fake) -> bool:
    group = first.alias_set.group
    return first.storage is second.storage or (
        group is not None and group is second.alias_set.group
    )
