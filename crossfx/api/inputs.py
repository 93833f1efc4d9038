"""Turns the `inputs` and `dynamic` arguments of `trace` into what a frontend takes."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from crossfx.errors import InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.ir import dims, dtypes, nest
from crossfx.ir.convention import Convention, name_arguments
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.specs import TensorSpec
from crossfx.runtime import frameworks

Call = tuple[Arguments, Keywords]

_DYNAMIC_FORM = 'Write dynamic={input position or name: {axis: "name"}}.'
# Symbols with no example get multiples of this, which suits strides of up to 32 in any network.
_EXAMPLE_STEP = 32


def as_call(inputs: object) -> Call:
    """A tuple is positional, a mapping is keywords, and anything else is the one argument."""
    if type(inputs) is list and inputs and all(map(_is_input_spec, inputs)):
        inputs = tuple(inputs)  # As paddle.jit.save takes them.
    packed = nest.pack(inputs, lambda value: _is_input_spec(value) or is_example(value))
    if any(map(_is_input_spec, nest.leaves(packed))):
        names = fresh_size_names()
        inputs = nest.unpack(nest.map_leaves(lambda leaf: _from_input_spec(leaf, names), packed))
    if type(inputs) is tuple:
        return inputs, {}
    return ((), dict(inputs)) if isinstance(inputs, Mapping) else ((inputs,), {})


def is_example(value: object) -> bool:
    return isinstance(value, TensorSpec) or frameworks.is_tensor(value)


def bind_inputs(signature: inspect.Signature, call: Call, dynamic: Any) -> Inputs:
    examples = nest.pack(_name_arguments(signature, *call), is_example)
    specs = nest.map_leaves(lambda leaf: frameworks.spec_of(leaf) or leaf, examples)
    sizes: dict[str, int] = {}
    if not isinstance(dynamic or {}, Mapping):
        raise InputError(f"dynamic is {dynamic!r}. {_DYNAMIC_FORM}")
    for key, axes in (dynamic or {}).items():
        name = _key_among(list(specs), key)
        specs[name] = _make_dynamic(name, specs[name], axes, sizes)
    for spec in nest.leaves(specs, TensorSpec):
        for axis, dim in enumerate(spec.shape):
            symbol = dims.symbol_name(dim)
            if symbol and re.fullmatch(r"any\d+", symbol):
                sizes.setdefault(symbol, small_size(axis))
            elif symbol:
                sizes.setdefault(symbol, _EXAMPLE_STEP * (len(sizes) + 2))
            elif not isinstance(dim, int):
                raise InputError(
                    f"an input has the size `{dim}`. Give that size a name of its own."
                )
    convention = Convention.of(signature, specs)
    return Inputs(specs, len(call[0]), dims.ShapeEnv(sizes), examples, convention)


def fresh_size_names() -> Iterator[str]:
    """For sizes that were given as -1 or None. Each varies on its own."""
    return (f"any{index}" for index in itertools.count())


def small_size(axis: int) -> int:
    """A value for a size that has none. Alike axes get alike values, as ids and their mask need."""
    return _EXAMPLE_STEP * axis or 2


def random_arrays(specs: object, sizes: Mapping[str, int], seed: int = 0) -> Nest:
    """A nest with an array for each TensorSpec. Integers are 0 or 1, valid as any id or mask."""
    rng = np.random.default_rng(seed)

    def fill(spec: TensorSpec) -> np.ndarray:
        missing = set().union(*map(dims.symbols_of, spec.shape)) - sizes.keys()
        if missing:
            raise InputError(
                f"{spec} needs a size to run. Give an array, or --size {min(missing)}=N."
            )
        shape = [dims.evaluate(size, sizes) for size in spec.shape]
        try:
            is_float = spec.dtype in dtypes.FLOATS
            values = rng.standard_normal(shape) if is_float else rng.integers(0, 2, shape)
        except (MemoryError, ValueError) as error:
            raise InputError(f"an input of {spec} does not fit in memory. Check it.") from error
        return np.asarray(values).astype(dtypes.to_numpy(spec.dtype))

    return nest.map_leaves(fill, specs, TensorSpec)


def _is_input_spec(value: object) -> bool:
    return type(value).__name__ == "InputSpec" and type(value).__module__.startswith("paddle.")


def _from_input_spec(leaf: Any, names: Iterator[str]) -> object:
    if not _is_input_spec(leaf):
        return leaf
    shape = [next(names) if size in (None, -1) else size for size in leaf.shape]
    dtype = dtypes.name_of(leaf.dtype).replace("fp", "float").replace("bf16", "bfloat16")
    return TensorSpec(shape, dtype)


def _name_arguments(
    signature: inspect.Signature, args: Arguments, kwargs: Keywords
) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(
            f"the inputs do not fit the model's parameters ({', '.join(signature.parameters)}): "
            f"{error}. A tuple is passed by position and a dict by keyword; wrap either in a tuple "
            "to pass it as one argument."
        ) from None
    return name_arguments(bound)


def _key_among(keys: list[Any], key: object) -> Any:
    if key in keys:
        return key
    if isinstance(key, int) and -len(keys) <= key < len(keys):
        return keys[key]
    raise InputError(f"dynamic names the input {key!r}, but there are only {keys}. {_DYNAMIC_FORM}")


def _make_dynamic(name: str, spec: Any, axes: Any, sizes: dict[str, int]) -> Nest:
    """In a container, `axes` applies to every tensor, unless it is keyed as the container is."""
    if not isinstance(axes, Mapping) or not nest.leaves(spec, TensorSpec):
        raise InputError(f"dynamic gives {axes!r} for {name}, which is {spec}. {_DYNAMIC_FORM}")
    items = nest.children(spec)
    if items is None:
        return _name_axes(name, spec, axes, sizes)
    if not all(isinstance(inner, Mapping) for inner in axes.values()):
        return nest.map_leaves(lambda leaf: _name_axes(name, leaf, axes, sizes), spec, TensorSpec)
    updated = dict(items)
    for key, inner in axes.items():
        key = _key_among(list(items), key)
        updated[key] = _make_dynamic(f"{name}[{key!r}]", items[key], inner, sizes)
    return nest.fill(spec, nest.leaves(updated))


def _name_axes(
    name: str, spec: TensorSpec, axes: Mapping[Any, Any], sizes: dict[str, int]
) -> TensorSpec:
    shape = list(spec.shape)
    for axis, symbol in axes.items():
        if not isinstance(axis, int) or not -spec.ndim <= axis < spec.ndim:
            raise InputError(f"{name} is {spec}, which has no axis {axis!r}. {_DYNAMIC_FORM}")
        if not isinstance(symbol, str) or not symbol.isidentifier():
            raise InputError(f"{symbol!r} is not a name for a size. {_DYNAMIC_FORM}")
        size = shape[axis]
        if isinstance(size, int) and sizes.setdefault(symbol, size or 2) != (size or 2):
            raise InputError(
                f"{symbol} is {size} in {name} and {sizes[symbol]} elsewhere. "
                "Make the examples agree, or use two names."
            )
        shape[axis] = dims.symbol(symbol)
    return attrs.evolve(spec, shape=tuple(shape))
