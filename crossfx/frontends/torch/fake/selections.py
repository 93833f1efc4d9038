"""``y[mask] = f(y[mask])``, for an elementwise `f` and a mask that depends on data.

The shape of ``y[mask]`` is not known, so it stands for all of `y`'s rows, and may only be computed
on element by element and be written back under the same mask.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import attrs
import torch

from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.ir import nest

aten = torch.ops.aten

_ELEMENTWISE = (aten._to_copy, aten.to, aten.clone, aten.detach, aten.alias, aten.where)


@attrs.frozen(eq=False)
class Selection:
    """`refuse` raises the error for any other use."""

    mask: Fake
    refuse: Callable[[], NoReturn]


def refuse_selections(value: Any) -> None:
    for fake in nest.leaves(nest.pack(value, torch.is_tensor), Fake):
        if fake.memory.selection:
            fake.memory.selection.refuse()


def is_one_mask(indices: Sequence[Any]) -> bool:
    return len(indices) == 1 and indices[0].dtype == torch.bool and indices[0].ndim > 0


def select(x: Fake, mask: Fake, refuse: Callable[[], NoReturn]) -> Fake:
    torch._check(mask.shape == x.shape[: mask.ndim], lambda: "the mask has another shape")
    rows = x.flatten(0, mask.ndim - 1).clone()
    rows.memory.selection = Selection(mask.clone(), refuse)
    return rows


def run_on_selections(op: Any, selected: Sequence[Fake], args: Any, kwargs: Any) -> Any:
    selection = selected[0].memory.selection
    is_write_back = op is aten.index_put_.default and list(map(id, selected)) == [id(args[2])]
    if is_write_back and is_one_mask(args[1]):
        masks = [args[1][0]]
    elif torch.Tag.pointwise in op.tags or op.overloadpacket in _ELEMENTWISE:
        masks = [fake.memory.selection.mask for fake in selected]
        # Any other operand must leave the axis of unknown size alone.
        others = [fake for fake in nest.leaves((args, kwargs), Fake) if not fake.memory.selection]
        ranks = {fake.ndim for fake in selected}
        if len(ranks) > 1 or any(fake.ndim >= selected[0].ndim for fake in others):
            selection.refuse()
    else:
        selection.refuse()
    for mask in masks:
        if mask is not selection.mask:
            message = "values chosen by one mask meet another. Use where() instead."
            torch._assert_async((mask.flatten() == selection.mask.flatten()).all(), message)
    with _as_whole_tensors(selected):
        if is_write_back:
            return _write_back(args[0], selection.mask, *args[2:])
        result = op(*args, **kwargs)
    for fake in nest.leaves(result, Fake):
        fake.memory.selection = selection
    return result


def _write_back(x: Fake, mask: Fake, rows: Fake, accumulate: bool = False) -> Fake:
    values = rows.reshape(x.shape)
    spread = mask.reshape((*mask.shape, *[1] * (x.ndim - mask.ndim)))
    return x.copy_(torch.where(spread, x + values if accumulate else values, x))


@contextlib.contextmanager
def _as_whole_tensors(selected: Sequence[Fake]) -> Iterator[None]:
    marks = [(fake.memory, fake.memory.selection) for fake in selected]
    for storage, _ in marks:
        storage.selection = None
    try:
        yield
    finally:
        for storage, selection in marks:
            storage.selection = selection
