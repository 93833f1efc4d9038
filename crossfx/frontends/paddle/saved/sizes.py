"""Names for the sizes that a saved program leaves open, and examples to trace them at.

A file says only -1. It does not say which of those are one size, nor which sizes the model takes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from crossfx.errors import InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.paddle.saved.program import Variable
from crossfx.ir import dims, nest
from crossfx.ir.dims import Condition, ShapeEnv
from crossfx.ir.graph import Namespace
from crossfx.ir.specs import TensorSpec

_AXES = {
    2: ("batch", "length"),
    3: ("batch", "length", "width"),
    4: ("batch", "channels", "height", "width"),
    5: ("batch", "channels", "depth", "height", "width"),
}
_CHANNELS_LAST = ("batch", "height", "width", "channels")
# Tried in turn, as (first axis, middle axes, last axis). The last differs from the others where
# it can, so that no guard takes a picture to be square. Text recognisers take a height of 48 or 32.
_EXAMPLES = (
    *((2, 64, 96), (2, 48, 192), (2, 32, 128), (2, 224, 224)),
    *((1, 64, 96), (2, 640, 640), (1, 640, 640), (32, 64, 96)),
)


def declared_specs(inputs: Mapping[str, Variable]) -> dict[str, TensorSpec]:
    """Each -1 gets a name of its own: ``batch`` in the first input, then ``mask_batch``."""
    names, specs = Namespace(), {}
    for name, variable in inputs.items():
        stated = variable.shape or ()
        shape: list[int | str] = list(stated)
        for axis, word in enumerate(_axis_names(stated)):
            if stated[axis] < 0:
                shape[axis] = names.claim(f"{name}_{word}" if word in names.taken else word)
        specs[name] = TensorSpec(shape, variable.dtype)
    return specs


def _axis_names(shape: tuple[int, ...]) -> tuple[str, ...]:
    if len(shape) == 4 and shape[1] < 0 < shape[3]:
        return _CHANNELS_LAST
    return _AXES.get(len(shape), ("batch", *["size"] * len(shape))[: len(shape)])


def check_inputs(inputs: Inputs, declared: Mapping[str, Variable]) -> None:
    """A program has its fixed sizes built in, and Paddle's executor does not check them."""
    for name, variable in declared.items():
        given, stated = inputs.specs[name], variable.shape or ()
        fits = (
            isinstance(given, TensorSpec)
            and (given.ndim, given.dtype) == (len(stated), variable.dtype)
            and all(theirs in (ours, -1) for ours, theirs in zip(given.shape, stated, strict=True))
        )
        if not fits:
            raise InputError(
                f"{name} is {given}, but the program was saved for {variable}. Pass such an input, "
                "or save the model again with -1 for each size that varies."
            )


def with_examples(inputs: Inputs) -> Iterator[Inputs]:
    """`inputs` with one set of examples after another, for the symbols that were given none."""
    given = {
        dims.symbol_name(size)
        for name, spec in inputs.specs.items()
        for size, example in zip(spec.shape, inputs.examples[name].shape, strict=True)
        if isinstance(example, int)
    }
    kinds = {
        symbol: 0 if axis == 0 else 1 if axis < spec.ndim - 1 else 2
        for spec in reversed(list(inputs.specs.values()))
        for axis, size in enumerate(spec.shape)
        if (symbol := dims.symbol_name(size)) and symbol not in given
    }
    for sizes in dict.fromkeys(tuple(row[kind] for kind in kinds.values()) for row in _EXAMPLES):
        examples = inputs.shapes.examples | dict(zip(kinds, sizes, strict=True))
        yield attrs.evolve(inputs, shapes=ShapeEnv(examples))


def unified(inputs: Inputs) -> Inputs | None:
    """`inputs` with one name for the sizes that their guards make equal, if there are any."""
    order = [dims.symbol_name(size) for spec in inputs.specs.values() for size in spec.shape]
    specs = dict(inputs.specs)
    renamed = {name: name for name in inputs.shapes.examples if name in order}
    for guard in inputs.shapes.guards:
        if pair := _equated(guard, renamed):
            kept, dropped = sorted(pair, key=order.index)
            renamed = {old: kept if new == dropped else new for old, new in renamed.items()}
    if all(old == new for old, new in renamed.items()):
        return None
    symbols = {old: dims.symbol(new) for old, new in renamed.items()}
    specs = nest.map_leaves(
        lambda spec: TensorSpec([dims.evaluate(size, symbols) for size in spec.shape], spec.dtype),
        specs,
        TensorSpec,
    )
    examples = {name: inputs.shapes.examples[name] for name in renamed.values()}
    return attrs.evolve(inputs, specs=specs, shapes=ShapeEnv(examples), examples=specs)


def _equated(guard: Condition, renamed: Mapping[str, str]) -> list[str] | None:
    """The present names of two symbols, if the guard says that they are equal."""
    names = sorted(dims.symbols_of(guard.left - guard.right))
    if guard.relation != "==" or len(names) != 2 or not renamed.keys() >= set(names):
        return None
    first, second = map(dims.symbol, names)
    is_plain = guard.left - guard.right in (first - second, second - first)
    return [renamed[name] for name in names] if is_plain else None
