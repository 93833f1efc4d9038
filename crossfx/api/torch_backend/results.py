"""Gives a graph's results the memory that eager's would have.

A compiled model returns dense copies. The code after a graph break may write through a view, or
call `view` on a transposed result, so strides and shared storage are part of Dynamo's contract.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NoReturn

import attrs
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from crossfx.api.torch_backend.graph import DynamoGraph
from crossfx.errors import CrossfxError
from crossfx.ir.nest import Nest


@attrs.frozen
class _SymbolValues:
    """The values of Dynamo's symbols in one call."""

    symbols: dict[object, int]
    _known: dict[object, int] = attrs.Factory(dict)

    def bind(self, fake: Nest, real: Nest) -> None:
        pairs = [(fake, real)]
        if torch.is_tensor(fake):
            pairs = list(zip(_geometry(fake), _geometry(real), strict=True))
        for size, value in pairs:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self.symbols.setdefault(size.node.expr, value)

    def of(self, size: Nest) -> int:
        if not isinstance(size, torch.SymInt):
            return int(size)
        expression = size.node.expr
        if expression not in self._known:
            self._known[expression] = int(expression.xreplace(self.symbols))
        return self._known[expression]


def _geometry(tensor: torch.Tensor) -> tuple[Nest, ...]:
    return (*tensor.shape, *tensor.stride(), tensor.storage_offset())


class ResultLayout:
    def __init__(self, graph: DynamoGraph) -> None:
        self._graph = graph
        self._inputs = {
            _storage(fake): position
            for position, fake in reversed(list(enumerate(graph.arguments)))
            if torch.is_tensor(fake)
        }
        self._storages = [_storage(x) if torch.is_tensor(x) else None for x in graph.results]
        self._sharers = collections.Counter(self._storages)
        self._symbolic = [
            position
            for position, fake in enumerate(graph.arguments)
            if not all(
                type(size) is int for size in (_geometry(fake) if torch.is_tensor(fake) else [fake])
            )
        ]

    def arrange(self, args: Sequence[Nest], results: Sequence[Nest]) -> tuple[Nest, ...]:
        graph, sizes = self._graph, _SymbolValues({})
        for position in self._symbolic:
            sizes.bind(graph.arguments[position], args[position])
        memory: dict[object, torch.UntypedStorage] = {}
        arranged: dict[int, Nest] = {}
        for fake, storage, result in zip(graph.results, self._storages, results, strict=True):
            if storage is None or id(fake) in arranged:
                continue
            if fake.dtype != result.dtype:
                raise CrossfxError(
                    f"a result is {result.dtype}, and Torch's is {fake.dtype}. "
                    "Cast explicitly in place of autocast, or use another backend."
                )
            for pair in zip(fake.shape, result.shape, strict=True):
                sizes.bind(*pair)  # A size may depend on the data.
            if storage in self._inputs:
                position = self._inputs[storage]
                result = _view_of(args[position], graph.arguments[position], fake, sizes)
            else:
                result = self._placed(result, fake, sizes, memory)
            if fake.requires_grad and not result.requires_grad:
                result = without_backward(result, args)
            arranged[id(fake)] = result
        return tuple(
            arranged.get(id(fake), x) for fake, x in zip(graph.results, results, strict=True)
        )

    def _placed(
        self,
        result: torch.Tensor,
        fake: torch.Tensor,
        sizes: _SymbolValues,
        memory: dict[object, torch.UntypedStorage],
    ) -> torch.Tensor:
        storage, strides = _storage(fake), tuple(map(sizes.of, fake.stride()))
        if self._sharers[storage] > 1:
            if storage not in memory:
                count = sizes.of(fake.untyped_storage().nbytes())
                zeros = torch.zeros(count, dtype=torch.uint8, device=fake.device)
                memory[storage] = zeros.untyped_storage()
            offset = sizes.of(fake.storage_offset())
            placed = torch.empty(0, dtype=fake.dtype, device=fake.device)
            placed.set_(memory[storage], offset, result.shape, strides)
        elif result.stride() == strides and result.device == fake.device:
            return result
        else:
            placed = torch.empty_strided(
                result.shape, strides, dtype=fake.dtype, device=fake.device
            )
        # Along an axis that is broadcast there is only one element to write.
        part = tuple(slice(None if step else 1) for step in strides)
        placed[part].copy_(result[part])
        return placed


def _storage(fake: torch.Tensor) -> object:
    return StorageWeakRef(fake.untyped_storage())


def _view_of(
    real: torch.Tensor, fake_input: torch.Tensor, fake: torch.Tensor, sizes: _SymbolValues
) -> torch.Tensor:
    if fake is fake_input:
        return real
    # Dynamo does not guard on where an input starts in its storage.
    shift = (real.storage_offset() - sizes.of(fake_input.storage_offset())) * real.itemsize
    offset = sizes.of(fake.storage_offset()) + shift // fake.itemsize
    shape, strides = (list(map(sizes.of, part)) for part in (fake.shape, fake.stride()))
    if fake.dtype != real.dtype:
        view = torch.empty(0, dtype=fake.dtype, device=real.device)
        return view.set_(real.untyped_storage(), offset, shape, strides)
    return (real if fake.requires_grad else real.detach()).as_strided(shape, strides, offset)


def without_backward(result: torch.Tensor, args: Sequence[Nest]) -> torch.Tensor:
    """Without this, a backward pass would silently leave out the compiled part of a model."""
    trained = next((x for x in args if torch.is_tensor(x) and x.requires_grad), None)
    if trained is None:
        return result.requires_grad_()
    with torch.enable_grad():
        return _NoBackward.apply([result], trained)


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: object, result: list[torch.Tensor], trained: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(context: object, gradient: torch.Tensor) -> NoReturn:
        raise CrossfxError("the crossfx backend runs only inference. Train with another backend.")
