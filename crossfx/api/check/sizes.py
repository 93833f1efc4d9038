"""Makes a second call from the example, in which each size that varies has another value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from crossfx.api.eager import ArrayCall
from crossfx.errors import InputError
from crossfx.ir import dims, nest
from crossfx.ir.contract import CallContract, check_guards
from crossfx.ir.specs import TensorSpec


def other_sizes(contract: CallContract, example: Mapping[str, int]) -> dict[str, int]:
    """A size stays as it is only if the guards allow it none of a few other values."""
    sizes = dict(example)
    for name, size in example.items():
        # A guard may tie sizes together, as a square image does.
        equal = [other for other in example if sizes[other] == example[other] == size]
        options = (
            {**sizes, **dict.fromkeys(names, value)}
            for names in ([name], equal)
            for value in sorted(_near(size), key=lambda value: value in sizes.values())
        )
        if sizes[name] == size:
            sizes = next((option for option in options if _holds(contract, option)), sizes)
    return sizes


def resized(call: ArrayCall, contract: CallContract, sizes: Mapping[str, int]) -> ArrayCall:
    """Each array cut or repeated, which keeps ids, masks and images valid."""

    def resize(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
        shape = [dims.evaluate(size, sizes) for size in spec.shape]
        result = np.zeros_like(array, shape=shape)
        if array.size:
            places = (np.arange(new) % old for new, old in zip(shape, array.shape, strict=True))
            result[...] = array[np.ix_(*places)]
        return result

    arrays, specs = (
        nest.leaves(dict(call), np.ndarray),
        nest.leaves(dict(contract.specs), TensorSpec),
    )
    return nest.fill(dict(call), map(resize, arrays, specs), np.ndarray)


def _near(size: int) -> Iterator[int]:
    """Smaller ones first, since a model may have a limit. A size of 1 would hide faults."""
    steps = (1, 2, 4, 8, 16, 32, 64)
    smaller, larger = [size - step for step in steps], [size + step for step in steps]
    return (value for value in (*smaller, size // 2, *larger, size * 2) if value > 1)


def _holds(contract: CallContract, sizes: Mapping[str, int]) -> bool:
    try:
        check_guards(contract.guards, sizes)
    except InputError:
        return False
    return True
