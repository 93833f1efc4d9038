"""Finds out whether a model minds the order of keys, one tensor twice, or a list for a tuple.

Such things leave no sign in a graph, and most models ignore them. So the model is run eagerly with
and without the variation, and a call may have it only if no result changes.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from crossfx.api.eager import ArrayCall, example_of, run_eagerly
from crossfx.api.inputs import random_arrays
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.protocol import Capture
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.convention import Variation
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec
from crossfx.runtime.agreement import disagreements

# Random inputs with fewer elements than this may hide a difference by chance, so more are drawn.
# Integers are only 0 or 1, and need the most.
_FEW_ELEMENTS, _DRAWS_OF_FLOATS, _DRAWS_OF_INTEGERS = 32, 4, 12
# With more inputs of one spec than this, as in a cache, they are tried only all as one.
_MOST_FOR_PAIRS = 4

# A call, and one that differs from it only by the variation.
Trial = tuple[ArrayCall, ArrayCall]


def try_variations_on_demand(capture: Capture) -> None:
    if capture.inputs is not None:
        # Each run puts the model's state back, so two must not overlap.
        try_out = functools.partial(_ignores_in_thread, capture, threading.Lock())
        capture.inputs.convention.try_out = try_out


def _ignores_in_thread(capture: Capture, lock: threading.Lock, variation: Variation) -> bool:
    """A thread of its own is outside any trace, autocast or other mode that the caller is in."""
    with lock, ThreadPoolExecutor(1) as thread:
        return thread.submit(_ignores, capture, variation).result()


def _ignores(capture: Capture, variation: Variation) -> bool:
    inputs = capture.inputs
    assert inputs is not None
    trials = functools.partial(_TRIALS[variation], inputs)
    # The specs can stand for the tensors, to see whether there is anything to try.
    if not any(trials(dict(inputs.specs))):
        return True
    has_evidence = False
    for plain, varied in itertools.chain.from_iterable(map(trials, _calls(inputs))):
        try:
            expected = run_eagerly(capture, plain, capture.model)
        except Exception:  # Made-up data need not be valid.
            continue
        try:
            found = run_eagerly(capture, varied, capture.model)
        except Exception:
            return False
        if _layout(found) != _layout(expected) or disagreements(found, expected):
            return False
        has_evidence = True
    return has_evidence


def _layout(result: Nest) -> object:
    items = nest.children(result)
    return None if items is None else (type(result), [(k, _layout(v)) for k, v in items.items()])


def _calls(inputs: Inputs) -> Iterator[ArrayCall]:
    """An example is valid but may be all ones, and random data is the other way about."""
    specs, sizes = dict(inputs.specs), inputs.shapes.examples
    draws = [
        _DRAWS_OF_FLOATS if spec.dtype in dtypes.FLOATS else _DRAWS_OF_INTEGERS
        for spec in nest.leaves(specs, TensorSpec)
        if dims.evaluate(spec.size, sizes) < _FEW_ELEMENTS
    ]
    for seed in range(max(draws, default=1)):
        yield random_arrays(specs, sizes, seed)
    if example := example_of(inputs):
        yield example


def _reordered(inputs: Inputs, call: ArrayCall) -> Iterator[Trial]:
    """Reversing swaps every pair of keys, and rotating moves every key."""
    extra = list(filter(inputs.convention.is_extra_keyword, list(call)[inputs.positional :]))
    seen = [_layout(dict(call))]
    for arrange in (lambda keys: keys[::-1], lambda keys: keys[1:] + keys[:1]):
        names = [name for name in call if name not in extra] + arrange(extra)
        varied = {name: _with_keys(arrange, call[name]) for name in names}
        if _layout(varied) not in seen:
            seen.append(_layout(varied))
            yield call, varied


def _with_keys(arrange: Callable[[list[object]], list[object]], value: Nest) -> Nest:
    items = nest.children(value)
    if items is None:
        return value
    has_keys = type(value) is dict or getattr(value, "form", "tuple") != "tuple"
    keys = arrange(list(items)) if has_keys else items
    return nest.with_children(value, {key: _with_keys(arrange, items[key]) for key in keys})


def _aliased(inputs: Inputs, call: ArrayCall) -> Iterator[Trial]:
    """Inputs that could be one tensor, at some sizes, are made one."""
    specs = nest.leaves(dict(inputs.specs), TensorSpec)
    tensors = nest.leaves(dict(call), np.ndarray | TensorSpec)
    groups: dict[frozenset[int], int] = {}
    for source, spec in enumerate(specs):
        takers = [place for place, other in enumerate(specs) if _fits(spec, other)]
        pairs = [[source, taker] for taker in takers] if len(takers) <= _MOST_FOR_PAIRS else []
        for group in map(frozenset, (takers, *pairs)):
            groups.setdefault(group, source)
    for group, source in groups.items():
        if len(group) > 1:
            shared = [tensors[source] if place in group else x for place, x in enumerate(tensors)]
            varied = nest.fill(dict(call), shared, np.ndarray | TensorSpec)
            yield nest.map_leaves(np.array, varied, np.ndarray), varied


def _fits(spec: TensorSpec, other: TensorSpec) -> bool:
    """Whether a tensor of `spec` would do for `other` too."""
    sizes = zip(spec.shape, other.shape, strict=False)
    is_alike = (spec.dtype, spec.ndim) == (other.dtype, other.ndim)
    return is_alike and all(size == wanted or not isinstance(wanted, int) for size, wanted in sizes)


def _swapped(inputs: Inputs, call: ArrayCall) -> Iterator[Trial]:
    def swap(value: Nest) -> Nest:
        if (items := nest.children(value)) is None:
            return value
        other = [] if type(value) is tuple else () if type(value) is list else value
        return nest.with_children(other, {key: swap(item) for key, item in items.items()})

    varied = swap(dict(call))
    if _layout(varied) != _layout(dict(call)):
        yield call, varied


_TRIALS = {"order": _reordered, "identity": _aliased, "container": _swapped}
