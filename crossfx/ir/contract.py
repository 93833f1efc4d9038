"""Checks a call against the one that was traced."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.ir import dims, nest
from crossfx.ir.constants import digest
from crossfx.ir.convention import Convention, label, name_arguments
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec
from crossfx.ir.tables import describe_value

SpecOf = Callable[[Nest], TensorSpec | None]

_RETRACE = "trace the model again with such an input"


@attrs.frozen
class CallContract:
    """What a trace holds for: each argument's nest of TensorSpecs and constants, and the guards."""

    specs: Mapping[str, Nest]
    guards: Mapping[dims.Condition, str]
    convention: Convention = attrs.field(factory=Convention, eq=False)

    def bind(self, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> dict[str, Nest]:
        """A value for each traced argument, bound as the model would bind them."""
        given, convention = self._name(args, kwargs), self.convention
        for name, value in given.items():
            if name not in self.specs and not convention.is_default(name, value):
                raise self._misfit(f"the argument {name!r} was not traced")
        for name, spec in self.specs.items():
            if name in given:
                continue
            if nest.leaves(spec, TensorSpec):
                raise self._misfit(f"the argument {name!r} is missing")
            if convention.optional is not None and name not in convention.optional:
                raise InputError(
                    f"the argument {name!r} is left out, but the trace holds only for "
                    f"{describe_value(spec)}, which is not the model's default. Pass that, or "
                    "trace the model again without it."
                )
            given[name] = nest.unpack(spec)
        keywords = [name for name in given if convention.is_extra_keyword(name)]
        traced = [name for name in self.specs if convention.is_extra_keyword(name)]
        if keywords != traced and not convention.ignores("order"):
            raise _other_order("the call", keywords, traced)
        return {name: given[name] for name in self.specs}

    def match(
        self, arguments: Mapping[str, Nest], spec_of: SpecOf
    ) -> tuple[list[Nest], dict[str, int]]:
        """The tensors of the bound `arguments` in the traced order, and the size of each symbol.

        `spec_of` gives None for a value that is no tensor. Raises InputError on any mismatch.
        Inside another trace it may give symbolic sizes, and that trace then gets the guards.
        """
        matcher = _ArgumentMatcher(self.convention, spec_of)
        for name, expected in self.specs.items():
            given = nest.pack(arguments[name], lambda value: spec_of(value) is not None)
            matcher.match(name, expected, given)
        check_guards(self.guards, matcher.sizes)
        return matcher.tensors, matcher.sizes

    def _name(self, args: Sequence[Nest], kwargs: Mapping[str, Nest]) -> dict[str, Nest]:
        if self.convention.signature is not None:
            # A call that the model itself would reject can only mean the traced order.
            with contextlib.suppress(TypeError):
                return name_arguments(self.convention.signature.bind_partial(*args, **kwargs))
        if len(args) > len(self.specs):
            raise self._misfit(f"got {len(args)} arguments instead of {len(self.specs)}")
        given = dict(zip(self.specs, args, strict=False))
        for name in given.keys() & kwargs.keys():
            raise self._misfit(f"the argument {name!r} was given twice")
        return {**given, **kwargs}

    def _misfit(self, cause: str) -> InputError:
        signature, shown = self.convention.signature, list(self.specs)
        own = list(signature.parameters) if signature else shown
        # After a parameter that was not traced, position no longer tells which one is meant.
        if gaps := [i for i, name in enumerate(shown) if name in own and own.index(name) != i]:
            shown[gaps[0] :] = [f"{name}=..." for name in shown[gaps[0] :]]
        return InputError(f"{cause}. Pass ({', '.join(shown)}), as when the model was traced.")


@attrs.define
class _ArgumentMatcher:
    convention: Convention
    spec_of: SpecOf
    tensors: list[Nest] = attrs.Factory(list)
    sizes: dict[str, Nest] = attrs.Factory(dict)
    _names: dict[int, str] = attrs.Factory(dict)

    def match(self, name: str, expected: Nest, given: Nest) -> None:
        if isinstance(expected, TensorSpec):
            self._match_tensor(name, expected, given)
            return
        wanted, found = nest.children(expected), nest.children(given)
        if wanted is None:
            self._match_constant(name, expected, given)
            return
        if found is None or wanted.keys() != found.keys() or _is_other_class(expected, given):
            raise self._mismatch(name, expected, given)
        if list(wanted) != list(found) and not self.convention.ignores("order"):
            raise _other_order(name, list(found), list(wanted))
        is_swapped = {type(expected), type(given)} == {list, tuple}
        if is_swapped and not self.convention.ignores("container"):
            raise InputError(
                f"{name} is a {type(given).__name__}, and the model may treat that otherwise than "
                f"the {type(expected).__name__} that was traced. Convert it, or {_RETRACE}."
            )
        for key, item in wanted.items():
            self.match(label(name, key), item, found[key])

    def _match_constant(self, name: str, expected: Nest, given: Nest) -> None:
        traced = self.convention.constants.get(name)
        if isinstance(given, nest.Described):
            is_same = given is expected or given == expected
        elif self.spec_of(given) or nest.children(given) is not None:
            is_same = False
        elif isinstance(expected, nest.Described):
            # A file of format version 1 has only the text.
            is_same = traced == digest(given) if traced else expected.text == describe_value(given)
        else:
            is_plain = type(expected) in (type(None), bool, int, float, str)
            found = digest(given)
            is_same = found == traced or ((is_plain or not traced) and found == digest(expected))
        if not is_same:
            raise self._mismatch(name, expected, given)

    def _match_tensor(self, name: str, expected: TensorSpec, given: Nest) -> None:
        given = np.asarray(given) if isinstance(given, np.generic) else given
        spec = self.spec_of(given)

        def mismatch(remedy: str) -> InputError:
            return InputError(
                f"{name} is {self._describe(given)}, but {expected} was traced{remedy}"
            )

        if spec is None:
            raise mismatch(". Pass a NumPy array, or a Torch or Paddle tensor.")
        if spec.dtype != expected.dtype:
            raise mismatch(f". Cast it to {expected.dtype}, or {_RETRACE}.")
        if spec.ndim != expected.ndim:
            raise mismatch(f". Give it that shape, or {_RETRACE}.")
        for dim, size in zip(expected.shape, spec.shape, strict=True):
            symbol = dims.symbol_name(dim)
            if symbol is None and not dims.equal(size, dim):
                raise mismatch(". Give it that shape, or trace with dynamic=.")
            if symbol is not None and not dims.equal(self.sizes.setdefault(symbol, size), size):
                raise mismatch(
                    f", and {symbol} is {self.sizes[symbol]} elsewhere. "
                    "Make the sizes agree, or trace them under two names."
                )
        first = self._names.setdefault(id(given), name)
        if first != name and not self.convention.ignores("identity"):
            raise InputError(
                f"{first} and {name} are one tensor. The model may notice that, as `is` does, and "
                "the trace holds for two. Pass a copy as one of them, or trace a function that "
                "takes the tensor once and passes it twice."
            )
        self.tensors.append(given)

    def _mismatch(self, name: str, expected: Nest, given: Nest) -> InputError:
        found, wanted = self._describe(given), self._describe(expected)
        if found == wanted:
            return InputError(
                f"{name} is {found}, but it does not hold the values that were traced. "
                f"Pass those, or {_RETRACE}."
            )
        return InputError(
            f"{name} is {found}, but the trace holds only for {wanted}. Pass that, or {_RETRACE}."
        )

    def _describe(self, value: Nest) -> str:
        return describe_value(nest.map_leaves(lambda leaf: self.spec_of(leaf) or leaf, value))


def _is_other_class(expected: Nest, given: Nest) -> bool:
    """A class has methods of its own. A mapping or a namespace may stand in for any."""
    return (
        isinstance(expected, nest.Record)
        and isinstance(given, nest.Record)
        and expected.form == given.form == "object"
        and given.kind is not types.SimpleNamespace
        and expected.name != given.name
    )


def _other_order(name: str, found: Sequence[object], wanted: Sequence[object]) -> InputError:
    return InputError(
        f"{name} has its keys in the order {found}, and the model may depend on that. "
        f"Pass them in the order {wanted}, or {_RETRACE}."
    )


def check_guards(guards: Mapping[dims.Condition, str], sizes: Mapping[str, int]) -> None:
    is_fixed = all(isinstance(size, int) for size in sizes.values())
    for guard, place in guards.items():
        try:
            holds = guard.holds(sizes) if is_fixed else bool(guard.substituted(sizes))
        except ZeroDivisionError:
            holds = False
        if not holds:
            given = ", ".join(f"{name} is {size}" for name, size in sizes.items())
            where = f"\n  {place}" if place else ""
            raise InputError(
                f"the trace holds only when {guard}, but {given}{where}\n"
                "Pass such sizes, or trace again with an example like this input."
            )
