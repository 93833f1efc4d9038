"""Reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from crossfx.frontends.torch import internals
from crossfx.frontends.torch.rules.operands import Operand, as_tensor, on_scalars_too
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir import dtypes, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim

_COMBINE: dict[str | None, ops.Combine] = {
    None: "replace",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "multiply",
    "prod": "multiply",
    "amax": "max",
    "amin": "min",
}


@rule("select")
def select(self: Value, dim: int, index: Operand) -> Value:
    if isinstance(index, Value):
        return ops.index_select(self, index, axis=dim, wrap=True)
    return ops.select(self, dim, index)  # type: ignore[arg-type]


@rule("index_select")
@on_scalars_too
def index_select(self: Value, dim: int, index: Value) -> Value:
    return ops.index_select(self, ops.flatten(index), axis=dim)


@rule("embedding", ignores=("scale_grad_by_freq", "sparse"))
def embedding(weight: Value, indices: Value, padding_idx: int = -1) -> Value:
    return ops.embedding(weight, indices, padding_idx=padding_idx if padding_idx >= 0 else None)


@rule("one_hot")
def one_hot(self: Value, num_classes: Dim) -> Value:
    if num_classes == -1:
        num_classes = ops.size_from(ops.max(self) + 1)
    return ops.one_hot(self, classes=num_classes, dtype="int64")


@rule("take")
def take(self: Value, index: Value) -> Value:
    return ops.index_select(ops.flatten(self), index, axis=0, wrap=True)


@rule("gather", ignores=("sparse_grad",))
def gather(self: Value, dim: int, index: Value) -> Value:
    if index.size == 0:
        return ops.full(shape=index.shape, value=0, dtype=self.dtype)
    picked = ops.gather(_with_an_axis(self), _with_an_axis(index), axis=dim)
    return ops.reshape(picked, shape=index.shape)


@rule("scatter", "scatter_reduce")
@on_scalars_too
def scatter(
    self: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if index.size == 0:
        return self
    index = _with_an_axis(index)
    updates = as_tensor(value, self.dtype) if src is None else src
    for axis in range(updates.ndim):
        updates = ops.slice(updates, axis=axis, start=0, size=index.shape[axis])

    def put(x: Value, values: Operand, combine: ops.Combine = "replace") -> Value:
        return ops.scatter_elements(x, index, as_tensor(values, x.dtype), axis=dim, combine=combine)

    combine = _COMBINE[reduce]
    result = put(
        self if include_self else put(self, _identity(combine, self.dtype)), updates, combine
    )
    if reduce != "mean":
        return result
    count = ops.maximum(put(ops.full_like(self, int(include_self)), 1, "add"), 1)
    return result / count if self.dtype in dtypes.FLOATS else ops.floor_divide(result, count)


@rule("scatter_add")
def scatter_add(self: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(self, dim=dim, index=index, src=src, reduce="add")


@rule("index_copy", "index_reduce")
@on_scalars_too
def index_reduce(
    self: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    source = _with_an_axis(source)
    spread = ops.broadcast_to(ops.along(index, dim % self.ndim, self.ndim), shape=source.shape)
    return scatter(
        self, dim=dim, index=spread, src=source, reduce=reduce, include_self=include_self
    )


@rule("index_add")
def index_add(self: Value, dim: int, index: Value, source: Value, alpha: float) -> Value:
    scaled = source if alpha == 1 else source * alpha
    return index_reduce(self, dim=dim, index=index, source=scaled, reduce="add")


@rule("slice_scatter")
def slice_scatter(
    self: Value, src: Value, dim: int, start: Dim | None, end: Dim | None, step: int
) -> Value:
    first, _ = ops.slice_bounds(self.shape[dim], start, end, step)
    return ops.slice_update(self, as_tensor(src, self.dtype), axis=dim, start=first, step=step)


@rule("index", "_unsafe_index")
def index(self: Value, indices: Sequence[Value | None]) -> Value:
    return ops.index(self, indices)


@rule("index_put", "_index_put_impl", "_unsafe_index_put", ignores=("unsafe",))
def index_put(
    self: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    combine: ops.Combine = "add" if accumulate else "replace"
    return ops.index_put(self, indices, as_tensor(values, self.dtype), combine=combine)


rule("masked_scatter")(lambda self, mask, source: ops.masked_scatter(self, mask, source))


@decomposition("index")
def index_by_mask(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return torch.ops.aten.index(x, _positions(x, indices)) if _masks(indices) else NotImplemented


@decomposition("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


@decomposition("index_put")
def put_by_mask(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    """Writing the same values wherever a mask holds needs no shape that depends on the mask."""
    masks = _masks(indices)
    if not masks:
        return NotImplemented
    axis, mask = masks[0]
    behind = x.ndim - axis - mask.ndim
    is_only_index = sum(index is not None for index in indices) == 1
    is_alike = values.ndim <= behind or statically_known_true(values.shape[-behind - 1] == 1)
    if not is_only_index or not is_alike:
        return torch.ops.aten.index_put(x, _positions(x, indices), values, accumulate)
    values = values.to(x.dtype)
    if values.ndim > behind:
        ahead, rest = values.shape[: -behind - 1], values.shape[values.ndim - behind :]
        values = values.reshape((*ahead[max(len(ahead) - axis, 0) :], *[1] * mask.ndim, *rest))
    mask = mask.bool().reshape((*mask.shape, *[1] * behind))
    return torch.where(mask, x + values if accumulate else values, x)


@decomposition("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


@decomposition("searchsorted")
def searchsorted(
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """The same bisection as Torch's, so that NaN and unsorted sequences give the same answers."""
    if not isinstance(values, Tensor):
        values = torch.scalar_tensor(values, dtype=torch.result_type(sequence, values))
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    wanted = values.flatten() if sequence.ndim == 1 else values
    length = int(sequence.shape[-1])
    low = torch.zeros_like(wanted, dtype=torch.int64)
    high = low + length
    for _ in range(length.bit_length()):
        middle = (low + high) >> 1
        found = sequence.gather(-1, middle.clamp(max=length - 1))
        is_above = found > wanted if right or side == "right" else found >= wanted
        goes_up = ~is_above & (low < high)
        low, high = torch.where(goes_up, middle + 1, low), torch.where(goes_up, high, middle)
    return low.view(values.shape).to(torch.int32 if out_int32 else torch.int64)


@decomposition("embedding_bag")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_index: int | None = None,
) -> tuple[Tensor | None, ...]:
    """The other three results serve only the backward pass."""
    rows = torch.nn.functional.embedding(indices, table)
    rows = rows if weights is None else rows * weights[:, None]
    count = offsets.shape[0] - include_last_offset
    bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    if padding_index is not None:
        bags = bags.masked_fill(indices == padding_index % table.shape[0], count)
    # Rows that belong to no bag are gathered in one more, which is dropped.
    pooled = table.new_zeros(count + 1, table.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return pooled[:count], None, None, None


def _with_an_axis(x: Value) -> Value:
    return x if x.ndim else ops.flatten(x)


def _identity(combine: ops.Combine, dtype: str) -> float:
    return {"max": dtypes.lowest(dtype), "min": dtypes.highest(dtype), "multiply": 1}.get(
        combine, 0
    )


def _masks(indices: Sequence[Tensor | None]) -> list[tuple[int, Tensor]]:
    return [
        (axis, index)
        for axis, index in enumerate(indices)
        if index is not None and index.dtype in (torch.bool, torch.uint8)
    ]


def _positions(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """`indices` with each mask replaced by where it holds."""
    masks = dict(_masks(indices))
    spelled: list[Tensor | None] = []
    for position, index in enumerate(indices):
        if position not in masks:
            spelled.append(index)
            continue
        mask, axis = masks[position], len(spelled)
        for size, length in zip(mask.shape, x.shape[axis:], strict=False):
            internals.check_index(
                size == length, lambda: "the mask has another shape than the tensor"
            )
        spelled += mask.nonzero().unbind(1)
    return spelled
