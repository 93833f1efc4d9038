"""Checks a call against the one that was traced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import dims, nest
from crossfx.ir.specs import TensorSpec
from crossfx.ir.tables import describe_value

_RETRACE = "trace the model again with such an input"


@attrs.frozen
class CallContract:
    """What a trace holds for: each argument's nest of TensorSpecs and constants, and the guards."""

    specs: Mapping[str, Any]
    guards: Mapping[dims.Condition, str]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A value for each argument. One that holds no tensor may be left out."""
        names = list(self.specs)
        given = dict(zip(names, args, strict=False))
        expected = f"Pass ({', '.join(names)}), as when the model was traced."
        if len(args) > len(names):
            raise InputError(f"got {len(args)} arguments instead of {len(names)}. {expected}")
        for name in kwargs:
            if name in given or name not in self.specs:
                fault = "was given twice" if name in given else "was not traced"
                raise InputError(f"the argument {name!r} {fault}. {expected}")
        given.update(kwargs)
        for name, spec in self.specs.items():
            if name not in given and nest.leaves(spec, TensorSpec):
                raise InputError(f"the argument {name!r} is missing. {expected}")
        return {
            name: given[name] if name in given else nest.unpack(self.specs[name]) for name in names
        }

    def match(
        self, arguments: Mapping[str, Any], spec_of: Callable[[Any], TensorSpec | None]
    ) -> tuple[list[Any], dict[str, int]]:
        """The tensors of the bound `arguments` in the traced order, and the size of each symbol.

        `spec_of` gives None for a value that is no tensor. Raises InputError on any mismatch.
        """
        matcher = _ArgumentMatcher(spec_of)
        for name, expected in self.specs.items():
            given = nest.pack(arguments[name], lambda value: spec_of(value) is not None)
            matcher.match(name, expected, given)
        check_guards(self.guards, matcher.sizes)
        return matcher.tensors, matcher.sizes


@attrs.define
class _ArgumentMatcher:
    spec_of: Callable[[Any], TensorSpec | None]
    tensors: list[Any] = attrs.Factory(list)
    sizes: dict[str, int] = attrs.Factory(dict)

    def match(self, name: str, expected: Any, given: Any) -> None:
        if isinstance(expected, TensorSpec):
            self._match_tensor(name, expected, given)
            return
        wanted, found = nest.children(expected), nest.children(given)
        if wanted is not None and found is not None and wanted.keys() == found.keys():
            for key, item in wanted.items():
                self.match(f"{name}[{key!r}]", item, found[key])
        elif wanted is not None or self.spec_of(given) or not _same_constant(expected, given):
            raise InputError(
                f"{name} is {self._describe(given)}, but the trace holds only for "
                f"{self._describe(expected)}. Pass that, or {_RETRACE}."
            )

    def _match_tensor(self, name: str, expected: TensorSpec, given: Any) -> None:
        given = np.asarray(given) if isinstance(given, np.generic) else given
        spec = self.spec_of(given)
        mismatch = f"{name} is {self._describe(given)}, but {expected} was traced"
        if spec is None:
            raise InputError(f"{mismatch}. Pass a NumPy array, or a Torch or Paddle tensor.")
        if spec.dtype != expected.dtype:
            raise InputError(f"{mismatch}. Cast it to {expected.dtype}, or {_RETRACE}.")
        if spec.ndim != expected.ndim:
            raise InputError(f"{mismatch}. Give it that shape, or {_RETRACE}.")
        for dim, size in zip(expected.shape, map(int, spec.shape), strict=True):
            symbol = dims.symbol_name(dim)
            if symbol is None and size != dim:
                raise InputError(f"{mismatch}. Give it that shape, or trace with dynamic=.")
            if symbol is not None and size < 1:
                raise InputError(f"{mismatch}. {symbol} must be at least 1.")
            if symbol is not None and self.sizes.setdefault(symbol, size) != size:
                raise InputError(
                    f"{mismatch}, and {symbol} is {self.sizes[symbol]} elsewhere. "
                    "Make the sizes agree, or trace them under two names."
                )
        self.tensors.append(given)

    def _describe(self, value: Any) -> str:
        shown = nest.map_leaves(lambda leaf: self.spec_of(leaf) or leaf, value)
        return describe_value(shown)


def _same_constant(expected: Any, given: Any) -> bool:
    """Stricter than ``==``, since 1, 1.0 and True can lead a model to different dtypes."""
    if isinstance(expected, nest.Described):
        return expected == given or expected.text == describe_value(given)
    if isinstance(expected, float):
        return isinstance(given, float) and float.hex(expected) == float.hex(given)
    return expected is given or (type(expected) is type(given) and bool(expected == given))


def check_guards(guards: Mapping[dims.Condition, str], sizes: Mapping[str, int]) -> None:
    for guard, place in guards.items():
        try:
            holds = guard.holds(sizes)
        except ZeroDivisionError:
            holds = False
        if not holds:
            given = ", ".join(f"{name} is {size}" for name, size in sizes.items())
            where = f"\n  {place}" if place else ""
            raise InputError(
                f"the trace holds only when {guard}, but {given}{where}\n"
                "Pass such sizes, or trace again with an example like this input."
            )
