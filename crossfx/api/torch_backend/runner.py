"""Compiles one of Dynamo's graphs, as often as its arguments need, and runs it.

The tuned CPU path wants the weights as constants, so each call compares them with a copy: a write
through ``.data`` leaves no other sign. A graph that has met many sets of weights, as that of a
block in a deep model does, is compiled once more to take them as inputs.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs
import numpy as np
import torch
from torch import fx

from crossfx.api import compiling, tracing
from crossfx.api.torch_backend.graph import ArgumentKind, DynamoGraph, is_written
from crossfx.api.torch_backend.results import ResultLayout, without_backward
from crossfx.errors import CrossfxError, InputError
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.bridge import from_numpy
from crossfx.ir.nest import Nest

_OPTIONS = ("target", "converters", "threads", "check", "frozen")
_SETS_OF_WEIGHTS = 4
_VARIANTS_KEPT = 12


# What a variant is specialised on, and the addresses of the weights that are built into it.
_Key = tuple[Hashable, tuple[int, ...]]


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    options: Mapping[str, Nest] | None = None,
    mode: str | None = None,
) -> Callable[..., Nest]:
    """`options` are those of `crossfx.compile`, and ``frozen``: the weights will never change.

    `mode` chooses among Inductor's settings, and has no effect here.
    """
    return _DynamoRunner(DynamoGraph(module), dict(options or {}))


@attrs.frozen
class _Variant:
    """One compilation, of the arguments at the positions `passed`.

    `weights` has the bits of those that are built in, as they were, unless they are frozen.
    """

    compiled: compiling.Compiled
    passed: Sequence[int]
    weights: Mapping[int, torch.Tensor]

    def holds_for(self, args: Sequence[Nest]) -> bool:
        return all(torch.equal(_bits(args[p]), bits) for p, bits in self.weights.items())


class _DynamoRunner:
    def __init__(self, graph: DynamoGraph, options: dict[str, Nest]) -> None:
        self._graph, self._layout, self._options = graph, ResultLayout(graph), options
        self._is_frozen = options.pop("frozen", False)
        self._may_fall_back = internals.suppresses_errors()
        self._is_refused = False
        self._variants: collections.OrderedDict[_Key, _Variant] = collections.OrderedDict()
        self._sets_of_weights = 0
        self._lock = threading.Lock()
        self._inputs = graph.positions(ArgumentKind.INPUT)
        self._weights = graph.positions(ArgumentKind.WEIGHT)
        self._sizes = graph.positions(ArgumentKind.SIZE)
        self._numbers = graph.positions(ArgumentKind.NUMBER)
        self._is_dynamic = bool(graph.varying_axes([*self._inputs, *self._sizes]))
        self._written = [p for p in self._inputs if is_written(graph.arguments[p])]

    def __call__(self, *args: Nest) -> Nest:
        if self._is_refused or self._writes_to_shared_memory(args):
            return self._graph.module.forward(*args)
        try:
            results = self._run(args)
        except Exception:
            if not self._may_fall_back:
                raise
            self._is_refused = True
            return self(*args)
        for position in self._written:
            if self._graph.arguments[position].grad_fn is not None:
                with torch.enable_grad():
                    args[position].copy_(without_backward(args[position].detach().clone(), args))
        results = [from_numpy(x) if isinstance(x, np.ndarray) else x for x in results]
        results = self._layout.arrange(args, results)
        self._graph.set_modes()
        return results

    def _writes_to_shared_memory(self, args: Sequence[Nest]) -> bool:
        """A compiled graph reads each input as it was, so only Torch itself can run such a call."""
        if not self._written:
            return False
        storages = [args[p].untyped_storage().data_ptr() for p in (*self._inputs, *self._weights)]
        written = (args[position] for position in self._written)
        return any(
            x.numel() and storages.count(x.untyped_storage().data_ptr()) > 1 for x in written
        )

    def _run(self, args: Sequence[Nest]) -> Nest:
        numbers = tuple(repr(args[position].item()) for position in self._numbers)
        sizes = tuple(args[position] for position in self._sizes)
        if self._is_dynamic and min(sizes, default=1) > 0:
            variant = None
            try:
                variant = self._variant(args, numbers, is_dynamic=True)
                return variant.compiled(*_given(args, variant.passed))
            except CrossfxError:
                # An op that needs fixed sizes will need them at every call.
                self._is_dynamic = variant is not None
        # Sizes that the symbolic trace does not hold for get a trace of their own.
        shapes = tuple(args[position].shape for position in self._inputs)
        variant = self._variant(args, (numbers, sizes, shapes), is_dynamic=False)
        return variant.compiled(*_given(args, variant.passed))

    def _variant(self, args: Sequence[Nest], settings: Hashable, is_dynamic: bool) -> _Variant:
        instance = tuple(args[position].data_ptr() for position in self._weights)
        with self._lock:
            key, takes_weights = (settings, instance), False
            variant = self._variants.get(key)
            if variant is None or not variant.holds_for(args):
                is_new = variant is not None or all(instance != k[1] for k in self._variants)
                self._variants.pop(key, None)
                self._sets_of_weights += is_new
                if is_new and self._weights and self._sets_of_weights > _SETS_OF_WEIGHTS:
                    key, takes_weights = (settings, ()), True
                if key not in self._variants:
                    self._variants[key] = self._compile(args, is_dynamic, takes_weights)
            self._variants.move_to_end(key)
            if len(self._variants) > _VARIANTS_KEPT:
                self._variants.popitem(last=False)
            return self._variants[key]

    def _compile(self, args: Sequence[Nest], is_dynamic: bool, takes_weights: bool) -> _Variant:
        if unknown := self._options.keys() - set(_OPTIONS):
            raise InputError(f"there is no option {min(unknown)!r}. Choose among {_OPTIONS}.")
        passed = [*self._inputs, *self._sizes * is_dynamic, *self._weights * takes_weights]
        traced = tracing.trace(
            self._graph.specialised(args, passed),
            _given(args, passed),
            dynamic=self._graph.varying_axes(passed) if is_dynamic else None,
        )
        watched = [] if takes_weights or self._is_frozen else self._weights
        weights = {position: _bits(args[position]).clone() for position in watched}
        return _Variant(compiling.compile(traced, **self._options), passed, weights)


def _given(args: Sequence[Nest], positions: Sequence[int]) -> tuple[torch.Tensor, ...]:
    values = (args[position] for position in positions)
    return tuple(x if torch.is_tensor(x) else torch.empty(x, 0, dtype=torch.bool) for x in values)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, so that a NaN equals itself, and as wide ones, which compare faster."""
    data = tensor.detach().contiguous().view(-1).view(torch.uint8)
    is_whole = data.numel() % 8 == data.storage_offset() % 8 == 0
    return data.view(torch.int64) if is_whole else data
