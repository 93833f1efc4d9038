"""Whether a result agrees with the one that the framework computes eagerly."""

from __future__ import annotations

from typing import Any

import numpy as np

from crossfx.ir import nest
from crossfx.ir.constants import digest
from crossfx.ir.convention import label
from crossfx.ir.nest import Nest
from crossfx.runtime import frameworks

# Of the largest finite value that is expected, by dtype. Integers and booleans must be equal.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


def as_arrays(result: object) -> Nest:
    """A model's result as a nest with NumPy arrays for its tensors."""
    return nest.map_leaves(
        lambda leaf: frameworks.to_numpy(leaf) if frameworks.is_tensor(leaf) else leaf,
        nest.pack(result, frameworks.is_tensor),
    )


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value. NaN and infinities must coincide."""
    if expected.dtype.name not in TOLERANCES:
        return 0.0 if np.array_equal(actual, expected) else np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0.0)
    if difference == 0 or not np.isfinite(difference):
        return 0.0 if difference == 0 else np.inf
    return float(difference / (np.abs(expected[finite]).max() or 1.0))


def largest_error(actual: object, expected: object) -> float:
    """The largest `relative_error` between two results that have no `disagreements`."""
    pairs = zip(*(nest.leaves(as_arrays(r), np.ndarray) for r in (actual, expected)), strict=True)
    return max((relative_error(*pair) for pair in pairs), default=0.0)


def disagreements(actual: object, expected: object) -> list[str]:
    """How two results differ in structure, shape, dtype or value, one line for each leaf."""
    found, wanted = (dict(nest.paths(as_arrays(result))) for result in (actual, expected))
    if found.keys() != wanted.keys():
        return [f"the result has the parts {list(found)} instead of {list(wanted)}"]
    faults = {path: fault(found[path], wanted[path]) for path in wanted}
    return [f"{label('result', *path)} {text}" for path, text in faults.items() if text]


def fault(actual: Any, expected: Any) -> str | None:
    """How one leaf of a result differs, if it does."""
    spec, expected_spec = frameworks.spec_of(actual), frameworks.spec_of(expected)
    if spec != expected_spec:
        return f"is {spec or actual} instead of {expected_spec or expected}"
    if spec is None:
        is_same = _is_same_constant(actual, expected)
        return None if is_same else f"is {actual!r} instead of {expected!r}"
    error, tolerance = relative_error(actual, expected), TOLERANCES.get(spec.dtype, 0.0)
    if error <= tolerance:
        return None
    if np.isinf(error):
        return "differs in an integer, a boolean, a NaN or an infinity"
    return f"is off by {error:.1e} of its largest value, where {tolerance:.0e} is allowed"


def _is_same_constant(actual: object, expected: object) -> bool:
    """Each call makes its own plain objects, which equal only themselves."""
    if type(expected).__eq__ is object.__eq__ and type(expected).__repr__ is object.__repr__:
        return type(actual) is type(expected)
    return (
        digest(actual) == digest(expected)
        or bool(actual == expected)
        or repr(actual) == repr(expected)
    )
