"""A log of the ATen calls behind each fake tensor, to compute its data when that is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import torch

from crossfx.errors import TraceError
from crossfx.frontends.common import scalars
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.tensor import Fake, Storage, sizes_in
from crossfx.frontends.torch.internals import OpOverload, without_modes
from crossfx.ir import nest
from crossfx.ir.nest import Arguments, Keywords, Nest


@contextlib.contextmanager
def real_tensor_mode() -> Iterator[None]:
    """Run Torch on real tensors from inside a trace."""
    with without_modes(), internals.DisableTorchFunction(), torch.no_grad():
        yield


@attrs.frozen
class _TapeEntry:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    written: Sequence[Storage] = ()
    source: Storage | None = None

    @property
    def operands(self) -> list[Fake]:
        arguments = nest.leaves((self.args, self.kwargs))
        data = [item for leaf in arguments for item in scalars.items_in(numbers.from_symint(leaf))]
        return [*nest.leaves(arguments, Fake), *(item.source() for item in data)]


@attrs.frozen
class History:
    """The steps that lead to some tensors."""

    steps: Sequence[_TapeEntry]

    @property
    def sources(self) -> list[Storage]:
        return [step.source for step in self.steps if step.source is not None]

    @property
    def can_run(self) -> bool:
        """The steps do not say what value a size that depends on data has."""
        arguments = [
            (step.args, step.kwargs, step.results if step.source else ()) for step in self.steps
        ]
        computed = nest.leaves(nest.map_leaves(numbers.from_symint, arguments), scalars.ScalarExpr)
        return not any(map(scalars.depends_on_data, [*sizes_in(arguments), *computed]))

    def depends_only_on(self, *roles: str) -> bool:
        """Whether the tensors follow from data of those roles, whatever the sizes and the seed."""
        is_fixed = not any(
            torch.Tag.nondeterministic_seeded in getattr(step.function, "tags", ())
            or nest.leaves((step.args, step.kwargs), numbers.SymNumber)
            for step in self.steps
        )
        return is_fixed and all(s.role in roles and s.data is not None for s in self.sources)

    def run(self, wanted: object) -> Nest:
        """The nest `wanted` with real tensors for its fake ones. Nothing outside is written to."""
        values: dict[int, torch.Tensor] = {}
        written = {storage for step in self.steps for storage in step.written}

        def real(leaf: object) -> Any:
            if isinstance(leaf, Fake):
                return values[id(leaf)]
            number = numbers.from_symint(leaf)
            if isinstance(number, scalars.TensorItem):
                return real(number.source()).item()
            return scalars.example(number)

        with real_tensor_mode(), internals.DisableAutocast():
            for step in self.steps:
                args, kwargs = nest.map_leaves(real, (step.args, step.kwargs))
                results = step.function(*args, **kwargs)
                if step.source in written:
                    results = results.clone()
                pairs = zip(nest.leaves(step.results), nest.leaves(_plain(results)), strict=True)
                values.update((id(fake), value) for fake, value in pairs)
        return nest.map_leaves(real, wanted)


class Tape:
    def __init__(self) -> None:
        self.steps: list[_TapeEntry] = []

    def note(
        self,
        op: OpOverload,
        args: Arguments,
        kwargs: Keywords,
        results: object,
        written: Sequence[Storage] = (),
    ) -> None:
        self.steps.append(_TapeEntry(op, args, kwargs, results, written))

    def note_alias(self, fake: Fake, original: Fake) -> None:
        self.note(lambda tensor: tensor, (original,), {}, fake)

    def note_source(self, fake: Fake) -> None:
        storage, layout, device = fake.storage, fake.example, fake.real_device

        def load() -> torch.Tensor:
            if storage.data is None:
                return stand_in(layout.shape, layout.dtype, device)
            return storage.data

        self.steps.append(_TapeEntry(load, (), {}, fake, source=storage))

    def history(self, wanted: object) -> History:
        """What it takes to compute the fake tensors in the nest `wanted`, as they are now."""
        needed: set[int] = set()
        storages: set[Storage] = set()

        def need(fakes: Sequence[Fake]) -> None:
            needed.update(map(id, fakes))
            storages.update(fake.storage for fake in fakes)

        need(nest.leaves(wanted, Fake))
        steps = []
        for step in reversed(self.steps):
            makes = not needed.isdisjoint(map(id, nest.leaves(step.results)))
            if makes or not storages.isdisjoint(step.written):
                need(step.operands)
                steps.append(step)
        return History(steps[::-1])

    def outlived_value(self, fake: Fake) -> torch.Tensor:
        history = self.history(fake)
        if not history.depends_only_on("literal", "constant", "buffer", "parameter"):
            raise TraceError(
                f"{fake} was kept from a trace, by a hook or a cache, and has no data. "
                "Run the model eagerly to get a real one, or clear that cache."
            )
        return history.run(fake)


def stand_in(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Data that most layers accept: floats between 0 and 1, the index 0, a mask that keeps all."""
    if dtype.is_floating_point:
        return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    return torch.full(shape, dtype == torch.bool, dtype=dtype, device=device)


def _plain(results: object) -> Any:
    return list(results) if isinstance(results, tuple) else results
