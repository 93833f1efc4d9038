"""How the model itself takes its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias, get_args

import attrs

from crossfx.ir import nest
from crossfx.ir.constants import digest
from crossfx.ir.nest import Nest
from crossfx.ir.specs import TensorSpec

# Ways in which a call can differ from the traced one that only Python code could notice: the order
# of a dict's keys, one tensor in two places, and a list for a tuple.
Variation: TypeAlias = Literal["order", "identity", "container"]
VARIATIONS: tuple[Variation, ...] = get_args(Variation)


@attrs.define(eq=False)
class Convention:
    """The model's signature, and what it makes of calls that are a little unlike the traced one.

    An empty one, as of a graph that was built by hand, takes arguments in the traced order.

    Attributes:
        signature: The model's parameters, with the digest of each default in its place.
        constants: The digest of each constant as it was when traced, by its `label`.
        optional: The traced arguments that a call may leave out.
        try_out: Finds out whether the model ignores a variation. It runs the model, so it is asked
            only when a call or a file needs the answer, which `verdicts` then keeps.
    """

    signature: inspect.Signature | None = None
    constants: Mapping[str, str] = attrs.Factory(dict)
    optional: frozenset[str] | None = None
    verdicts: dict[Variation, bool] = attrs.Factory(dict)
    try_out: Callable[[Variation], bool] | None = None

    @classmethod
    def of(cls, signature: inspect.Signature, specs: Mapping[str, Nest]) -> Convention:
        """`specs` has each traced argument's nest of TensorSpecs and constants."""
        parameters = {
            name: inspect.Parameter(
                name, p.kind, default=p.empty if p.default is p.empty else digest(p.default)
            )
            for name, p in signature.parameters.items()
        }
        constants = {
            label(name, *path): digest(leaf)
            for name, spec in specs.items()
            for path, leaf in nest.paths(spec)
            if not isinstance(leaf, TensorSpec)
        }
        # Where the model has no default, leaving a constant out can only mean the traced one.
        optional = frozenset(
            name
            for name, spec in specs.items()
            if name in parameters
            and not nest.leaves(spec, TensorSpec)
            and parameters[name].default in (inspect.Parameter.empty, digest(nest.unpack(spec)))
        )
        return cls(inspect.Signature(list(parameters.values())), constants, optional)

    def ignores(self, variation: Variation) -> bool:
        if variation not in self.verdicts:
            self.verdicts[variation] = self.try_out is None or self.try_out(variation)
        return self.verdicts[variation]

    def is_default(self, name: str, value: object) -> bool:
        parameter = self.signature.parameters.get(name) if self.signature else None
        return parameter is not None and parameter.default == digest(value)

    def is_extra_keyword(self, name: str) -> bool:
        """Whether the argument goes into ``**kwargs``, which keeps the order of the call."""
        return self.signature is not None and name not in self.signature.parameters

    def __deepcopy__(self, memo: dict[int, object]) -> Convention:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        verdicts = {variation: self.ignores(variation) for variation in VARIATIONS}
        return Convention, (self.signature, self.constants, self.optional, verdicts)


def label(name: str, *keys: object) -> str:
    """A part of an argument, as in ``batch['mask']``."""
    return name + "".join(f"[{key!r}]" for key in keys)


def name_arguments(bound: inspect.BoundArguments) -> dict[str, Nest]:
    """Each argument under a name of its own, those of ``*args`` and ``**kwargs`` too."""
    named: dict[str, Nest] = {}
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named.update({f"{name}_{index}": item for index, item in enumerate(value)})
        else:
            named.update(value if kind is inspect.Parameter.VAR_KEYWORD else {name: value})
    return named
